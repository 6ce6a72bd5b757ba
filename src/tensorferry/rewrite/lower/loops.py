"""Recurrent layers in the form that one kernel runs as a loop over time."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.ops import lstm
from tensorferry.ir.semantics import recurrence
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.rewrite import op, rule, var

_GATES = (0, 3, 1, 2)
"""For each of ONNX's gates, its place among TFLite's."""


@rule(op[RECURRENT](var.x, ..., layout=0, direction="bidirectional"))
def split_directions(b: Builder, root: Node, x: Value) -> list[Value]:
    """A bidirectional layer -> Concat(a forward one, a reverse one)"""
    runs = []
    for place, activations in enumerate(recurrence.activations(root)):
        operands = [
            value and (value if position in (0, recurrence.LENGTHS) else b.slice(value, {0: slice(place, place + 1)}))
            for position, value in enumerate(root.arguments)
        ]
        alphas, betas = ([each.numbers[i] for each in activations if len(each.numbers) > i] for i in range(2))
        own = {
            "direction": ("forward", "reverse")[place],
            "activations": [each.name for each in activations],
            "activation_alpha": alphas or None,
            "activation_beta": betas or None,
        }
        runs.append(b.rebuild(root, operands, **own))
    return [b.Concat(*halves, axis=int(not place)) for place, halves in enumerate(zip(*runs, strict=True))]


@rule(op.SequenceLSTM(var.x, ..., fused_activation_function="TANH"))
def fused_lstm_as_loop(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """SequenceLSTM in float, without peepholes, projection or normalization -> ClippedLSTM"""
    weights, recurrent, biases = (
        [root.argument(first + gate) for gate in _GATES] for first in (lstm.WEIGHTS, lstm.RECURRENT, lstm.BIASES)
    )
    trained = list(filter(None, (*weights, *recurrent, *biases)))
    states = list(filter(None, map(root.argument, (lstm.HIDDEN, lstm.CELL))))
    if len(trained) != 12 or root.inputs != [x, *root.inputs[1:13], *states]:
        return None
    if not all(value.is_constant for value in trained) or any(value.quant for value in (x, *states, *root.outputs)):
        return None
    w, r, bias = (_joined(trained[first : first + 4]) for first in (0, 4, 8))
    perm = (0, 1, 2) if root.attrs["time_major"] else (1, 0, 2)
    operands = [b.transpose(x, perm), w, r, np.hstack([bias, np.zeros_like(bias)]), None]
    initial = [b.Unsqueeze(state, [0]) for state in states]
    y, *last = b.add("ClippedLSTM", [*operands, *initial], {"cell_clip": max(root.attrs["cell_clip"], 0)}, 3)
    return [b.transpose(b.Squeeze(y, [1]), perm), *(b.Squeeze(state, [0]) for state in last)]


def _joined(gates: list[Value]) -> Array:
    return np.concatenate([value.array for value in gates])[None]
