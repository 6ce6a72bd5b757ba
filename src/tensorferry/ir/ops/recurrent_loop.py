"""One direction of an LSTM, a GRU or an RNN, as a target that has loops runs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.recurrence import Activation, as_attributes
from tensorferry.ir.semantics.registry import MACS, operator

LOOP, REPLACE_ROW = "RecurrentLoop", "ReplaceRow"


@dataclass(frozen=True)
class CellKind:
    """What ONNX's attributes say of one direction."""

    op: str
    activations: tuple[Activation, ...]
    is_reversed: bool
    clip: float | None
    input_forget: bool
    linear_before_reset: bool


class Operands(NamedTuple):
    """Those of one direction. Gates are in ONNX's order."""

    x: Value
    """[steps, batch, features]"""
    recurrent: Value
    weights: Value | None = None
    """None if `x` is already the input's share of the gates."""
    bias: Value | None = None
    recurrent_bias: Value | None = None
    """Only a GRU that is linear before its reset has one. Any other is part of `bias`."""
    peepholes: Value | None = None
    lengths: Value | None = None
    hidden: Value | None = None
    """[1, batch, units], or None for zeros."""
    cell: Value | None = None

    @classmethod
    def of(cls, node: Node) -> Operands:
        return cls(node.inputs[0], node.inputs[1], *node.arguments[2:])

    def states(self, kind: CellKind) -> list[Value | None]:
        return [self.hidden, self.cell] if kind.op == "LSTM" else [self.hidden]


@operator(LOOP)
def recurrent_loop(b: Builder, x: Value, recurrent: Value, *others: Value | None, kind: CellKind) -> list[Value]:
    """Gives the outputs as [steps, batch, units], then the last states as [1, batch, units]."""
    given, (rows, units) = Operands(x, recurrent, *others), recurrent.static_shape
    zeros = np.zeros(rows, x.dtype)
    weights = given.weights or Value.constant(np.eye(rows, dtype=x.dtype))
    bias = b.Concat(given.bias or zeros, given.recurrent_bias or zeros, axis=0)
    attrs = {
        "hidden_size": units,
        "direction": "reverse" if kind.is_reversed else "forward",
        **as_attributes(kind.activations),
        "clip": kind.clip,
        "input_forget": int(kind.input_forget) or None,
        "linear_before_reset": int(kind.linear_before_reset) or None,
    }
    *parameters, peepholes = (
        value and b.Unsqueeze(value, [0]) for value in (weights, recurrent, bias, given.peepholes)
    )
    operands = [x, *parameters, given.lengths, given.hidden, given.cell, peepholes]
    y, *states = b.add(kind.op, operands, attrs, 1 + len(given.states(kind)))
    return [b.Squeeze(y, [1]), *states]


@MACS.of(LOOP)
def _loop_macs(node: Node) -> int:
    given = Operands.of(node)
    rows = node.output.elements // node.output.size(2)
    return rows * sum(w.elements for w in (given.weights, given.recurrent) if w)


@operator(REPLACE_ROW)
def replace_row(b: Builder, x: Value, row: Value, place: Value) -> Value:
    """`x` with x[place : place + 1] = row, where `place` is a vector of one index."""
    return b.ScatterND(x, b.Unsqueeze(b.cast(place, "int64"), [0]), row)
