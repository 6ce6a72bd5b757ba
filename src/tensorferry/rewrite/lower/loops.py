"""Recurrent layers in the form that one kernel runs as a loop over time."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.builder import Operand
from tensorferry.ir.ops.fused_lstm import has_plain_operands, joined_gates
from tensorferry.ir.semantics import recurrence
from tensorferry.ir.semantics.families import LOOPS, RECURRENT, RESHAPES
from tensorferry.ir.semantics.kernels import apply_kernel
from tensorferry.rewrite import op, rule, var


@rule(op[RECURRENT](var.x, ..., layout=0, direction="bidirectional"))
def split_directions(b: Builder, root: Node, x: Value) -> list[Value]:
    """A bidirectional layer -> Concat(a forward one, a reverse one)"""
    runs = []
    for place, activations in enumerate(recurrence.activations(root)):
        operands = [
            value and (value if position in (0, recurrence.LENGTHS) else b.slice(value, {0: slice(place, place + 1)}))
            for position, value in enumerate(root.arguments)
        ]
        own = {"direction": ("forward", "reverse")[place], **recurrence.as_attributes(activations)}
        runs.append(b.rebuild(root, operands, **own))
    return [b.Concat(*halves, axis=int(not place)) for place, halves in enumerate(zip(*runs, strict=True))]


@rule(op.SequenceLSTM(var.x, ..., fused_activation_function="TANH"))
def fused_lstm_as_loop(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """SequenceLSTM in float, without peepholes, projection or normalization -> ClippedLSTM"""
    is_plain = has_plain_operands(root) and all(value.is_constant for value in root.inputs[1:-2])
    if not is_plain or any(value.quant for value in (*root.inputs, *root.outputs)):
        return None
    (w, r, bias), states = (joined[None] for joined in joined_gates(root)), root.inputs[-2:]
    perm = (0, 1, 2) if root.attrs["time_major"] else (1, 0, 2)
    operands: list[Operand] = [b.transpose(x, perm), w, r, np.hstack([bias, np.zeros_like(bias)]), None]
    initial = [b.Unsqueeze(state, [0]) for state in states]
    y, *last = b.add("ClippedLSTM", [*operands, *initial], {"cell_clip": max(root.attrs["cell_clip"], 0)}, 3)
    return [b.transpose(b.Squeeze(y, [1]), perm), *(b.Squeeze(state, [0]) for state in last)]


@rule(op["Gather", "Slice"](var.x, ...))
def last_step_as_state(b: Builder, root: Node, x: Value) -> Value | None:
    """The last step of a recurrent layer's outputs -> its last hidden state, so that the others need not be stored"""
    chain = [root]
    while x.sole_consumer and (node := x.produced_by(*RESHAPES, "Transpose")):
        chain.append(node)
        x = node.inputs[0]
    loop = recurrence.as_loop(layer) if (layer := x.produced_by(*LOOPS)) else None
    if not (layer and loop and x is layer.output and x.sole_consumer) or x.quant or layer.argument(recurrence.LENGTHS):
        return None
    places = taken = np.arange(x.elements).reshape(x.static_shape)
    try:
        for node in reversed(chain):
            (taken,) = apply_kernel(node, [taken, *(value.stored if value else None for value in node.arguments[1:])])
    except IndexError:
        return None
    if not np.array_equal(np.ravel(taken), places[0 if loop.is_reverse else -1].ravel()):
        return None
    results = layer.outputs if len(layer.outputs) > 1 else b.add(layer.op, layer.arguments, layer.attrs, 2)
    return b.reshape(results[1], root.output.shape)


SPELLINGS = [split_directions, fused_lstm_as_loop]
"""For the layers that are no loop as they are."""
