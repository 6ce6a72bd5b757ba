"""LSTM, GRU and RNN, as layers and as cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.table import (
    aten,
    refuse_training,
)
from tensorferry.formats.reading.operators import slicing
from tensorferry.ir import Builder, Value, limits


class _Kind(NamedTuple):
    op: str
    gates: tuple[int, ...]
    """Where PyTorch keeps each gate, in ONNX's order."""
    attrs: Mapping[str, Any] = {}
    activation: str = ""


_KINDS = {
    "lstm": _Kind("LSTM", (0, 3, 1, 2)),
    "gru": _Kind("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "rnn_tanh": _Kind("RNN", (0,)),
    "rnn_relu": _Kind("RNN", (0,), activation="Relu"),
}


def _layer(
    b: Builder, kind: _Kind, x: Value, states: Sequence[Value], directions: Sequence[Sequence[Value]]
) -> list[Value]:
    """`x` is [steps, batch, size], and a state [directions, batch, size]. A direction lists weights, then biases."""
    size = states[0].size(-1)
    rows = np.add.outer(np.array(kind.gates) * size, np.arange(size)).reshape(-1)
    weights, recurrent, *biases = (
        b.stack([b.Gather(own, rows) for own in parts], 0) for parts in zip(*directions, strict=True)
    )
    attrs = {**kind.attrs, "hidden_size": size, "direction": "bidirectional" if len(directions) == 2 else "forward"}
    attrs["activations"] = [kind.activation] * len(directions) if kind.activation else None
    y, *lasts = b.add(
        kind.op,
        [x, weights, recurrent, b.Concat(*biases, axis=1) if biases else None, None, *states],
        attrs,
        1 + len(states),
    )
    return [b.Reshape(b.transpose(y, (0, 2, 1, 3)), [0, 0, size * len(directions)]), *lasts]


def _lstm_cell(b: Builder, projected: Value, h: Value, c: Value, recurrent: Value, bias: Value | None) -> list[Value]:
    admit, keep, candidate, emit = slicing.split_evenly(b, b.Add(projected, b.Dense(h, recurrent, bias)), 4, -1)
    c = b.Add(b.Mul(b.Sigmoid(keep), c), b.Mul(b.Sigmoid(admit), b.Tanh(candidate)))
    return [b.Mul(b.Sigmoid(emit), b.Tanh(c)), c]


def _projected_layer(
    b: Builder, kind: _Kind, x: Value, states: Sequence[Value], directions: Sequence[Sequence[Value]]
) -> list[Value]:
    """An LSTM with `proj_size`, which ONNX's lacks, step by step."""
    require(x.size(0) <= limits.MOST_UNROLLED_STEPS, "it has too many steps to unroll")
    runs = []
    for direction, (weights, recurrent, *biases, projection) in enumerate(directions):
        h, c = (b.Gather(state, direction) for state in states)
        rows, outputs = slicing.unstack(b, b.Dense(x, weights, *biases[:1]), x.size(0), 0), []
        for row in rows[:: -1 if direction else 1]:
            h, c = _lstm_cell(b, row, h, c, recurrent, biases[1] if biases else None)
            outputs.append(h := b.Dense(h, projection))
        runs.append((b.stack(outputs[:: -1 if direction else 1], 0), h, c))
    sequences, *lasts = zip(*runs, strict=True)
    return [b.Concat(*sequences, axis=2), *(b.stack(last, 0) for last in lasts)]


def _define(name: str, kind: _Kind) -> None:
    @aten(f"{name}.input")
    def layers(
        b: Builder,
        x: Value,
        start: Value | Sequence[Value],
        parameters: Sequence[Value],
        has_biases: bool,
        count: int,
        dropout: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        refuse_training(training and dropout and count > 1)
        states, sides = [start] if isinstance(start, Value) else start, 1 + bidirectional
        each, perm = len(parameters) // (count * sides), (1, 0, 2) if batch_first else (0, 1, 2)
        directions = [parameters[at : at + each] for at in range(0, len(parameters), each)]
        x, lasts = b.transpose(x, perm), []
        for at in range(0, len(directions), sides):
            own = [b.slice(state, {0: slice(at, at + sides)}) for state in states]
            x, *last = (_projected_layer if each % 2 else _layer)(b, kind, x, own, directions[at : at + sides])
            lasts.append(last)
        return [b.transpose(x, perm), *(b.Concat(*parts, axis=0) for parts in zip(*lasts, strict=True))]

    @aten(f"{name}_cell")
    def cell(
        b: Builder,
        x: Value,
        start: Value | Sequence[Value],
        weights: Value,
        recurrent: Value,
        bias: Value | None = None,
        recurrent_bias: Value | None = None,
    ) -> list[Value]:
        zeros = Value.constant(np.zeros(weights.size(0), x.dtype))
        states = [b.Unsqueeze(state, [0]) for state in ([start] if isinstance(start, Value) else start)]
        _, *lasts = _layer(
            b, kind, b.Unsqueeze(x, [0]), states, [[weights, recurrent, bias or zeros, recurrent_bias or zeros]]
        )
        return [b.Squeeze(last, [0]) for last in lasts]


for _name, _kind in _KINDS.items():
    _define(_name, _kind)
