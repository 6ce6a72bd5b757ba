"""LSTM, GRU and RNN on integers.

Gates, the cell and the hidden state have 32 bits, 15 of them fraction. Only the vectors that the int8 weights multiply
have 16. So nothing inside the loop depends on a calibrated range, and it computes what the float layer does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorferry.execute.integer.fixed_point import Multiplier, high_product, round_away, saturate
from tensorferry.execute.integer.parameters import quantization, scale, zero_point
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics.arguments import Clamp
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN, LENGTHS, Activation, Loop, as_loop

FRACTION_BITS, BITS = 15, 30
"""Numbers saturate at `BITS`, so that the four parts of a gate can be summed."""
ONE = 2**FRACTION_BITS
LARGEST_TERM = 2.0**12
"""For a bias, a peephole or the offset of an activation."""
LARGEST_ROW_SUM = 2**16 - 1
"""Of the magnitudes of a row's weights. Its products with any int16 then sum to 32 bits."""
LOGISTIC = np.minimum(np.rint(2**16 / (1 + np.exp(-np.arange(-256, 257) / 16))), 2**16 - 1).astype(np.uint16)
"""The sigmoid at every 16th of a unit, from -16 to 16."""
_LARGEST_SHIFT = 15
_BYTE_SHIFT = 7
"""An int8, less its zero point, fills 16 bits when it is shifted by this."""


class Factors(NamedTuple):
    """Real numbers as mantissa * 2**(shift - 31), with one shift for all. The mantissas have at most `BITS`."""

    mantissas: Array
    shift: int

    @classmethod
    def of(cls, reals: Array) -> Factors:
        shift = max(math.frexp(np.abs(reals).max(initial=0))[1] + 32 - BITS, 0) if reals.any() else 0
        return cls(saturate(round_away(reals * 2.0 ** (31 - shift)), BITS), shift)

    def times(self, a: Any, more_shift: Any = 0, rows: slice | int = slice(None)) -> Any:
        shift = self.shift + more_shift
        bound = 2 ** (BITS - 1) >> shift
        return np.clip(high_product(a, self.mantissas[rows]), -bound, bound) << shift


def as_fixed(real: Any) -> Any:
    """Infinity saturates."""
    return saturate(round_away(np.clip(real, -ONE, ONE) * ONE), BITS)


def fixed_clamp(clamp: Clamp) -> tuple[int, int]:
    return int(as_fixed(clamp[0])), int(as_fixed(clamp[1]))


def to_fixed(value: Value) -> Multiplier:
    return Multiplier.of(scale(value) * ONE)


def from_fixed(value: Value) -> Multiplier:
    return Multiplier.of(1 / (scale(value) * ONE))


def input_shift(loop: Loop) -> int:
    return _BYTE_SHIFT if loop.node.inputs[0].stored_dtype == "int8" else 0


def weight_factors(loop: Loop) -> tuple[Factors, Factors]:
    """For each row of weights: from its products with the input, and with the hidden state, to a part of a gate."""
    x, w, r = loop.node.inputs[:3]
    from_input = np.broadcast_to(scale(w), w.size(1)) * scale(x) * (ONE >> input_shift(loop))
    return Factors.of(from_input), Factors.of(np.broadcast_to(scale(r), r.size(1)))


def peephole_factors(loop: Loop) -> Factors:
    return Factors.of(loop.peepholes())


def may_exceed_one(loop: Loop) -> bool:
    """Whether the hidden state may need a shift to fit 16 bits."""
    initial = loop.initial(HIDDEN)
    reach = max(abs(limit - zero_point(initial)) for limit in quantization(initial).limits) if initial else 0
    return max(map(abs, loop.output.range)) > 1 or bool(initial and reach * scale(initial) > 1)


def takes(node: Node) -> bool:
    if not (loop := as_loop(node)):
        return False
    tensors = filter(None, (node.inputs[0], loop.initial(HIDDEN), loop.initial(CELL), *node.outputs))
    if not (all(map(_is_integer_tensor, tensors)) and all(map(_are_integer_weights, node.inputs[1:3]))):
        return False
    offsets = [activation.line[1] for activation in (loop.gate, loop.candidate, loop.output)]
    has_room = all((np.abs(terms) <= LARGEST_TERM).all() for terms in (loop.biases(), loop.peepholes(), offsets))
    return has_room and all(factors.shift <= _LARGEST_SHIFT for factors in weight_factors(loop))


def _is_integer_tensor(value: Value) -> bool:
    quant = value.quant
    if not quant or quant.axis is not None or not 2.0**-40 < quant.scale < 2.0**10:
        return False
    return (quant.dtype, quant.bits) == ("int8", 8) or (quant.dtype == "int16" and quant.is_symmetric)


def _are_integer_weights(w: Value) -> bool:
    if not (w.quant and w.quant.dtype == "int8" and w.quant.is_symmetric and w.quant.axis in (None, 1)):
        return False
    return not w.quant.block_size and bool(np.abs(w.stored.astype(np.int32)).sum(2).max() <= LARGEST_ROW_SUM)


def _logistic(x: Any, bits: int) -> Any:
    """`bits` of `x` lie between two entries of the table, and the result has so many more than an entry."""
    x = saturate(x, 9 + bits)
    left, right = (LOGISTIC[(x >> bits) + first].astype(np.int64) for first in (256, 257))
    return (left << bits) + (right - left) * (x % 2**bits)


def _product(share: Any, a: Any) -> Any:
    return high_product(share, a, FRACTION_BITS)


def _activated(activation: Activation, x: Any) -> Any:
    if activation.kind == "sigmoid":
        return (_logistic(x, 11) + 2**11) >> 12
    if activation.kind == "tanh":
        return ((_logistic(x, 10) + 2**9) >> 10) - ONE
    slope, offset = map(as_fixed, activation.line)
    return np.clip(_product(slope, saturate(x, BITS)) + offset, *fixed_clamp(activation.range))


def _converted(a: Any, by: Multiplier) -> Any:
    return saturate(high_product(a, by.mantissa, 31 - by.exponent), BITS)


class _Cell:
    """One step for a batch. Gates are [gates, batch, units], in ONNX's order."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._is_shifted = loop, may_exceed_one(loop)
        self._weights, self._recurrent = (w.stored[0].astype(np.float64) for w in loop.node.inputs[1:3])
        self._from_input, self._from_hidden = weight_factors(loop)
        self._biases, self._peepholes = as_fixed(loop.biases())[:, None], peephole_factors(loop)
        self._clip, self._cell_clip = fixed_clamp(loop.clamp("clip")), fixed_clamp(loop.clamp("cell_clip"))

    def step(self, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        fresh = self._by_gate(self._from_input.times((x @ self._weights.T).astype(np.int64)))
        fresh += self._biases[: len(fresh)]
        if self._loop.kind == "GRU":
            return self._gru(fresh, h), c
        gates = fresh + self._held(h)
        return self._lstm(gates, c) if self._loop.kind == "LSTM" else (self._candidate(gates[0]), c)

    def _by_gate(self, rows: Array) -> Array:
        return rows.reshape(len(rows), -1, self._loop.units).swapaxes(0, 1)

    def _held(self, h: Array) -> Array:
        """The hidden state's part of each gate. A sequence's numbers are shifted until all of them fit 16 bits."""
        length = np.frexp(np.maximum(h, ~h).max(1, keepdims=True))[1].astype(np.int64)
        shift = np.maximum(length - FRACTION_BITS, 0) * self._is_shifted
        narrow = saturate((h + (1 << shift >> 1)) >> shift, 16)
        return self._by_gate(self._from_hidden.times((narrow @ self._recurrent.T).astype(np.int64), shift))

    def _gate(self, total: Array) -> Any:
        return _activated(self._loop.gate, np.clip(total, *self._clip))

    def _candidate(self, total: Array) -> Any:
        return _activated(self._loop.candidate, np.clip(total, *self._clip))

    def _gru(self, fresh: Array, h: Array) -> Any:
        held = self._held(h)
        update, reset = self._gate(fresh[:2] + held[:2])
        if self._loop.resets_first:
            recalled = self._held(_product(reset, h))[2]
        else:
            recalled = _product(reset, saturate(held[2] + self._biases[3], BITS))
        return saturate(_product(ONE - update, self._candidate(fresh[2] + recalled)) + _product(update, h), BITS)

    def _peek(self, row: int, c: Array) -> Any:
        return self._peepholes.times(c, rows=row) if self._peepholes.mantissas.size else 0

    def _lstm(self, gates: Array, c: Array) -> tuple[Array, Array]:
        admit = self._gate(gates[0] + self._peek(0, c))
        keep = ONE - admit if self._loop.couples_gates else self._gate(gates[2] + self._peek(2, c))
        c = np.clip(_product(keep, c) + _product(admit, self._candidate(gates[3])), *self._cell_clip)
        return _product(self._gate(gates[1] + self._peek(1, c)), _activated(self._loop.output, c)), c


def run(node: Node, arrays: Sequence[Any]) -> list[Array]:
    """The stored results of a node that it `takes`. Those of a sequence without steps are zeros, as in ONNX Runtime."""
    loop, (steps, batch, _) = Loop.of(node), node.inputs[0].static_shape

    def initial(position: int) -> Array:
        if not (value := loop.initial(position)):
            return np.zeros((batch, loop.units), np.int64)
        return np.asarray(_converted(arrays[position][0].astype(np.int64) - zero_point(value), to_fixed(value)))

    x = (arrays[0].astype(np.int64) - zero_point(node.inputs[0])) << input_shift(loop)
    lengths = arrays[LENGTHS][:, None] if node.argument(LENGTHS) else steps
    cell, state, y = _Cell(loop), np.array([initial(HIDDEN), initial(CELL)]), np.zeros(node.output.static_shape, int)
    for t in range(steps)[:: -1 if loop.is_reverse else 1]:
        state = np.where(t < lengths, cell.step(x[t], *state), state)
        y[t, 0] = state[0] * (t < lengths)
    results = zip(node.outputs, (y, *(state[:, None] * (lengths > 0))), strict=False)
    return [_stored(value, numbers) for value, numbers in results]


def _stored(value: Value, numbers: Array) -> Array:
    steps = _converted(numbers, from_fixed(value)) + zero_point(value)
    return np.asarray(np.clip(steps, *quantization(value).limits), value.stored_dtype)
