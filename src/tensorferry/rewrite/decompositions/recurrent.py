"""LSTM, GRU and RNN unrolled over time, so that any runtime with Dense and activations runs them, without state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorferry.errors import TensorferryError
from tensorferry.ir import Builder, Node, Value, limits
from tensorferry.ir.semantics import recurrence
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.rewrite import op, rule, var

Activation = Callable[[Value], Value]
_OPERATORS = {name.lower(): name for name in ("Elu", "HardSigmoid", "LeakyRelu", "ThresholdedRelu")}


def _activation(b: Builder, described: recurrence.Activation) -> Activation:
    name, numbers = described.kind, described.numbers
    if name == "affine":
        return lambda x: b.Add(b.Mul(x, numbers[0]), numbers[1])
    if name == "scaledtanh":
        return lambda x: b.Mul(b.Tanh(b.Mul(x, numbers[1])), numbers[0])
    attrs = dict(zip(("alpha", "beta"), numbers, strict=False))
    return lambda x: b.add(_OPERATORS.get(name, name.title()), [x], attrs)[0]


@dataclass
class _Cell:
    """One direction's weights. A state of None is all zeros, which spares the first step some work."""

    b: Builder
    node: Node
    recurrent: Value
    recurrent_bias: Value | None
    peepholes: list[Value] | None
    activations: list[Activation]

    def __post_init__(self) -> None:
        self.size = self.recurrent.size(1)
        if self.node.op == "GRU" and not self.node.attrs["linear_before_reset"]:
            self.gate_weights, self.candidate_weights = self.b.split(self.recurrent, [2 * self.size, self.size], 0)

    def _activate(self, which: int, x: Value) -> Value:
        limit = self.node.attrs.get("clip")
        return self.activations[which](self.b.Clip(x, -limit, limit) if limit else x)

    def _parts(self, x: Value, count: int) -> list[Value]:
        return self.b.split(x, [self.size] * count, 1)

    def _mixed(self, x: Value, h: Value | None, weights: Value) -> Value:
        return self.b.Add(x, self.b.Dense(h, weights)) if h else x

    def rnn(self, x: Value, h: Value | None) -> list[Value]:
        return [self._activate(0, self._mixed(x, h, self.recurrent))]

    def gru(self, x: Value, h: Value | None) -> list[Value]:
        b, sizes = self.b, [2 * self.size, self.size]
        gates, candidate = b.split(x, sizes, 1)
        if self.node.attrs["linear_before_reset"]:
            held = b.Dense(h, self.recurrent, self.recurrent_bias) if h else self.recurrent_bias
            held_gates, held_candidate = b.split(b.with_rank(held, 2), sizes, 1) if held else (None, None)
            update, reset = self._parts(self._activate(0, b.Add(gates, held_gates) if held else gates), 2)
            candidate = b.Add(candidate, b.Mul(reset, held_candidate)) if held else candidate
        else:
            update, reset = self._parts(self._activate(0, self._mixed(gates, h, self.gate_weights)), 2)
            candidate = self._mixed(candidate, h and b.Mul(reset, h), self.candidate_weights)
        fresh = b.Mul(b.Sub(1, update), self._activate(1, candidate))
        return [b.Add(fresh, b.Mul(update, h)) if h else fresh]

    def lstm(self, x: Value, h: Value | None, c: Value | None) -> list[Value]:
        b = self.b
        admit, emit, keep, candidate = self._parts(self._mixed(x, h, self.recurrent), 4)
        if self.peepholes and c:
            admit, keep = b.Add(admit, b.Mul(c, self.peepholes[0])), b.Add(keep, b.Mul(c, self.peepholes[2]))
        admit = self._activate(0, admit)
        cell = b.Mul(admit, self._activate(1, candidate))
        if c:
            cell = b.Add(
                b.Mul(b.Sub(1, admit) if self.node.attrs["input_forget"] else self._activate(0, keep), c), cell
            )
        emit = b.Add(emit, b.Mul(cell, self.peepholes[1])) if self.peepholes else emit
        return [b.Mul(self._activate(0, emit), self.activations[2](cell)), cell]


def _one_direction(b: Builder, node: Node, direction: int, activations: list[Activation]) -> list[Value]:
    """The outputs as [steps, batch, size], then the last states as [batch, size]."""

    def own(position: int) -> Value | None:
        value = node.argument(position)
        return value and b.Squeeze(b.slice(value, {0: slice(direction, direction + 1)}), [0])

    x, lengths, weights, recurrent, bias, peepholes = node.inputs[0], node.argument(4), own(1), own(2), own(3), own(7)
    assert weights and recurrent
    steps, recurrent_bias = x.size(0), None
    if bias:
        bias, recurrent_bias = b.split(b.requantize(bias, None), [weights.size(0)] * 2, 0)
        if not node.attrs.get("linear_before_reset"):
            bias, recurrent_bias = b.Add(bias, recurrent_bias), None
    cell = _Cell(
        b,
        node,
        recurrent,
        recurrent_bias,
        b.split(peepholes, [recurrent.size(1)] * 3, 0) if peepholes else None,
        activations,
    )
    state = [own(5), own(6)][: 1 + (node.op == "LSTM")]
    state = [None if value and value.is_constant and not value.array.any() else value for value in state]
    projected = b.Dense(x, weights, bias)
    rows = [b.Squeeze(b.slice(projected, {0: slice(t, t + 1)}), [0]) for t in range(steps)]
    outputs: dict[int, Value] = {}
    for t in range(steps)[:: -1 if direction or node.attrs["direction"] == "reverse" else 1]:
        updated = getattr(cell, node.op.lower())(rows[t], *state)
        outputs[t] = updated[0]
        if lengths and not (lengths.is_constant and (lengths.stored > t).all()):
            is_running = b.Unsqueeze(b.Greater(lengths, t), [1])
            outputs[t] = b.Where(is_running, updated[0], 0)
            updated = [b.Where(is_running, new, old or 0) for new, old in zip(updated, state, strict=True)]
        state = updated
    return [b.Concat(*(b.Unsqueeze(outputs[t], [0]) for t in range(steps)), axis=0), *filter(None, state)]


@rule(op[RECURRENT](var.x, ..., layout=0))
def unroll_recurrent(b: Builder, root: Node, x: Value) -> list[Value]:
    """LSTM, GRU, RNN -> one cell for each step"""
    if not 0 < x.size(0) <= limits.MOST_UNROLLED_STEPS:
        raise TensorferryError(
            f"{root} has {x.size(0):,} steps, and at most {limits.MOST_UNROLLED_STEPS:,} can be unrolled"
        )
    activations = [[_activation(b, each) for each in own] for own in recurrence.activations(root)]
    runs = [_one_direction(b, root, direction, own) for direction, own in enumerate(activations)]
    axes = [1, 0, 0][: len(runs[0])]
    return [b.Concat(*(b.Unsqueeze(run[i], [axis]) for run in runs), axis=axis) for i, axis in enumerate(axes)]
