"""LSTM, GRU and RNN unrolled over time, so that any runtime with Dense and activations runs them, without state."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import TensorferryError
from tensorferry.ir import Builder, Node, Value, limits
from tensorferry.ir.ops.recurrent_loop import CellKind, Operands
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.ir.semantics.recurrence import BIAS, CELL, HIDDEN, LENGTHS, PEEPHOLES, Activation, activations
from tensorferry.ir.walks import moves_or_casts, source_of
from tensorferry.rewrite import op, rule, var

_OPERATORS = {name.lower(): name for name in ("Elu", "HardSigmoid", "LeakyRelu", "ThresholdedRelu")}


def kinds_of(node: Node) -> list[CellKind]:
    """One for each direction."""
    attrs = node.attrs
    options = attrs.get("clip"), bool(attrs.get("input_forget")), bool(attrs.get("linear_before_reset"))
    return [
        CellKind(node.op, tuple(own), bool(place) or attrs["direction"] == "reverse", *options)
        for place, own in enumerate(activations(node))
    ]


def is_zeros(value: Value) -> bool:
    """Also if their number is open, as that of a first state is with an open batch."""
    origin = source_of(value, lambda node: moves_or_casts(node) or node.op in ("Expand", "Tile"))
    if filling := origin.produced_by("ConstantOfShape"):
        return "value" not in filling.attrs or not filling.attrs["value"].any()
    return origin.is_constant and not origin.array.any()


def has_short_sequences(node: Node) -> bool:
    """Whether its `sequence_lens` may end a sequence before the last step."""
    steps, lengths = node.inputs[0].shape[0], node.argument(LENGTHS)
    return bool(lengths and not (lengths.is_constant and isinstance(steps, int) and (lengths.stored >= steps).all()))


def operands_of(b: Builder, node: Node, direction: int) -> Operands:
    def own(position: int) -> Value | None:
        value = node.argument(position)
        return value and b.slice(value, {0: slice(direction, direction + 1)})

    weights, recurrent, bias, peepholes = (
        value and b.Squeeze(value, [0]) for value in map(own, (1, 2, BIAS, PEEPHOLES))
    )
    assert weights and recurrent
    recurrent_bias = None
    if bias:
        bias, recurrent_bias = b.split(b.requantize(bias, None), [weights.size(0)] * 2, 0)
        if not node.attrs.get("linear_before_reset"):
            bias, recurrent_bias = b.Add(bias, recurrent_bias), None
    lengths = node.argument(LENGTHS) if has_short_sequences(node) else None
    states = (None if value and is_zeros(value) else value for value in map(own, (HIDDEN, CELL)))
    return Operands(node.inputs[0], recurrent, weights, bias, recurrent_bias, peepholes, lengths, *states)


def _activate(b: Builder, activation: Activation, x: Value) -> Value:
    name, numbers = activation.kind, activation.numbers
    if name == "affine":
        return b.Add(b.Mul(x, numbers[0]), numbers[1])
    if name == "scaledtanh":
        return b.Mul(b.Tanh(b.Mul(x, numbers[1])), numbers[0])
    return b.add(_OPERATORS.get(name, name.title()), [x], dict(zip(("alpha", "beta"), numbers, strict=False)))[0]


class Cell:
    """One direction's weights. A state of None is all zeros, which spares the first step some work."""

    def __init__(self, b: Builder, kind: CellKind, given: Operands) -> None:
        self.b, self.kind, self.size = b, kind, given.recurrent.size(1)
        self.recurrent, self.recurrent_bias, self.lengths = given.recurrent, given.recurrent_bias, given.lengths
        self.peepholes = self._parts(given.peepholes, 3) if given.peepholes else None
        if kind.op == "GRU" and not kind.linear_before_reset:
            self.gate_weights, self.candidate_weights = b.split(self.recurrent, [2 * self.size, self.size], 0)

    def step(self, x: Value, states: Sequence[Value | None], time: Value | int) -> list[Value]:
        """From the input's share of the gates, the output and then the new states."""
        b, lengths = self.b, self.lengths
        updated: list[Value] = getattr(self, f"_{self.kind.op.lower()}")(x, *states)
        if not lengths or (isinstance(time, int) and lengths.is_constant and (lengths.stored > time).all()):
            return [updated[0], *updated]
        is_running = b.Unsqueeze(b.Greater(lengths, time), [1])
        pairs = zip((updated[0], *updated), (None, *states), strict=True)
        return [b.Where(is_running, new, old or 0) for new, old in pairs]

    def _gate(self, which: int, x: Value) -> Value:
        limit = self.kind.clip
        return _activate(self.b, self.kind.activations[which], self.b.Clip(x, -limit, limit) if limit else x)

    def _parts(self, x: Value, count: int) -> list[Value]:
        return self.b.split(x, [self.size] * count, -1)

    def _mixed(self, x: Value, h: Value | None, weights: Value) -> Value:
        return self.b.Add(x, self.b.Dense(h, weights)) if h else x

    def _rnn(self, x: Value, h: Value | None) -> list[Value]:
        return [self._gate(0, self._mixed(x, h, self.recurrent))]

    def _gru(self, x: Value, h: Value | None) -> list[Value]:
        b, sizes = self.b, [2 * self.size, self.size]
        gates, candidate = b.split(x, sizes, -1)
        if self.kind.linear_before_reset:
            held = b.Dense(h, self.recurrent, self.recurrent_bias) if h else self.recurrent_bias
            held_gates, held_candidate = b.split(b.with_rank(held, 2), sizes, -1) if held else (None, None)
            update, reset = self._parts(self._gate(0, b.Add(gates, held_gates) if held else gates), 2)
            candidate = b.Add(candidate, b.Mul(reset, held_candidate)) if held else candidate
        else:
            update, reset = self._parts(self._gate(0, self._mixed(gates, h, self.gate_weights)), 2)
            candidate = self._mixed(candidate, h and b.Mul(reset, h), self.candidate_weights)
        fresh = b.Mul(b.Sub(1, update), self._gate(1, candidate))
        return [b.Add(fresh, b.Mul(update, h)) if h else fresh]

    def _lstm(self, x: Value, h: Value | None, c: Value | None) -> list[Value]:
        b = self.b
        admit, emit, keep, candidate = self._parts(self._mixed(x, h, self.recurrent), 4)
        if self.peepholes and c:
            admit, keep = b.Add(admit, b.Mul(c, self.peepholes[0])), b.Add(keep, b.Mul(c, self.peepholes[2]))
        admit = self._gate(0, admit)
        cell = b.Mul(admit, self._gate(1, candidate))
        if c:
            cell = b.Add(b.Mul(b.Sub(1, admit) if self.kind.input_forget else self._gate(0, keep), c), cell)
        emit = b.Add(emit, b.Mul(cell, self.peepholes[1])) if self.peepholes else emit
        return [b.Mul(self._gate(0, emit), _activate(b, self.kind.activations[2], cell)), cell]


def last_states(b: Builder, kind: CellKind, given: Operands, states: Sequence[Value]) -> list[Value]:
    """ONNX Runtime gives zeros for a sequence of no steps, and not the state that it started with."""
    lengths = given.lengths
    if not lengths or not any(given.states(kind)) or (lengths.is_constant and lengths.stored.all()):
        return list(states)
    has_run = b.Unsqueeze(b.Greater(lengths, 0), [1])
    return [b.Where(has_run, state, 0) for state in states]


def joined(b: Builder, runs: Sequence[Sequence[Value]]) -> list[Value]:
    """ONNX's results, from each direction's outputs as [steps, batch, size] and last states as [1, batch, size]."""
    outputs, *states = zip(*runs, strict=True)
    return [b.stack(outputs, 1), *(b.Concat(*parts, axis=0) for parts in states)]


def _unrolled(b: Builder, kind: CellKind, given: Operands) -> list[Value]:
    cell, steps = Cell(b, kind, given), given.x.size(0)
    states: Sequence[Value | None] = [state and b.Squeeze(state, [0]) for state in given.states(kind)]
    projected = b.Dense(given.x, given.weights, given.bias)
    rows = [b.Squeeze(b.slice(projected, {0: slice(t, t + 1)}), [0]) for t in range(steps)]
    outputs: dict[int, Value] = {}
    for t in range(steps)[:: -1 if kind.is_reversed else 1]:
        outputs[t], *states = cell.step(rows[t], states, t)
    last = last_states(b, kind, given, list(filter(None, states)))
    return [b.stack([outputs[t] for t in range(steps)], 0), *(b.Unsqueeze(state, [0]) for state in last)]


@rule(op[RECURRENT](var.x, ..., layout=0))
def unroll_recurrent(b: Builder, root: Node, x: Value) -> list[Value]:
    """LSTM, GRU, RNN -> one cell for each step"""
    if not 0 < x.size(0) <= limits.MOST_UNROLLED_STEPS:
        raise TensorferryError(
            f"{root} has {x.size(0):,} steps, and at most {limits.MOST_UNROLLED_STEPS:,} can be unrolled"
        )
    return joined(b, [_unrolled(b, kind, operands_of(b, root, place)) for place, kind in enumerate(kinds_of(root))])
