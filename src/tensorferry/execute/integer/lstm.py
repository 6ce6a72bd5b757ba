"""TFLite's fused LSTM on int8, with 16 bits in its gates and its cell."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensorferry.execute.integer.activations import is_eight_bit
from tensorferry.execute.integer.fixed_point import Multiplier, saturate
from tensorferry.execute.integer.parameters import quantization, scale, zero_point
from tensorferry.ir import Array, Node, Value

_GATE_STEP, _ACTIVATION_STEP = 2.0**-12, 2.0**-15
_CORRECTIONS = (
    "0110101011111111111111111111221112121111111211111111111111111111"
    "1011101011111111111110111100011001111101000110111011101100010011"
    "0101001100011010111110111100110010000001010001000110101001110000"
    "0111001101101010101001011011001100110001100001110000011111000001"
)
SIGMOID = (2**16 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64) + list(map(int, _CORRECTIONS))
"""At every 24th of a unit. TFLite raises some entries, which halves the error of interpolating between them."""


class Lstm(NamedTuple):
    """The operands of a SequenceLSTM. Gates are in the order input, forget, candidate, output."""

    node: Node
    x: Value
    weights: list[Value]
    recurrent: list[Value]
    biases: list[Value]
    hidden: Value
    cell: Value

    @classmethod
    def of(cls, node: Node) -> Lstm | None:
        """None for what TFLite Micro does not have: peepholes, a projection, normalization, or other types."""
        given = node.inputs
        if node.op != "SequenceLSTM" or (len(node.arguments), len(given)) != (20, 15) or any(node.arguments[9:12]):
            return None
        if any(node.arguments[16:18]) or node.attrs["fused_activation_function"] != "TANH":
            return None
        lstm = cls(node, given[0], given[1:5], given[5:9], given[9:13], given[13], given[14])
        types = ["int8"] * 9 + ["int32"] * 4 + ["int8", "int16"]
        if [v.quant and v.quant.axis is None and v.quant.dtype.name for v in given] != types:
            return None
        is_fixed = all(v.is_constant and not zero_point(v) for v in given[1:13]) and not zero_point(lstm.cell)
        keeps_scales = [v.quant for v in node.outputs] == [lstm.hidden.quant, lstm.hidden.quant, lstm.cell.quant]
        has_cell = 2**-24 <= scale(lstm.cell) <= 1 and np.frexp(scale(lstm.cell))[0] == 0.5
        return lstm if is_fixed and keeps_scales and has_cell and is_eight_bit(lstm.hidden) else None

    def gate_multipliers(self) -> tuple[Multiplier, Multiplier]:
        """From the products with the input, and with the hidden state."""
        inputs, hidden = (
            Multiplier.of([scale(x) * scale(w) / _GATE_STEP for w in weights])
            for x, weights in ((self.x, self.weights), (self.hidden, self.recurrent))
        )
        return inputs, hidden

    def product_multipliers(self) -> list[Multiplier]:
        """For what the cell keeps, what it admits, and the output."""
        squared = _ACTIVATION_STEP**2
        return list(map(Multiplier.of, (_ACTIVATION_STEP, squared / scale(self.cell), squared / scale(self.hidden))))

    @property
    def cell_shift(self) -> int:
        """From the cell's steps to a gate's, to the left."""
        return round(math.log2(scale(self.cell) / _GATE_STEP))

    @property
    def cell_bounds(self) -> tuple[int, int]:
        clip = int(min(self.node.attrs["cell_clip"] / scale(self.cell), 2**15 - 1))
        return (-clip, clip) if self.node.attrs["cell_clip"] > 0 else quantization(self.cell).limits


def _interpolated(magnitude: Any, bits: int, beyond: int) -> Any:
    index = np.minimum(magnitude >> bits, 254)
    inside = (SIGMOID[index] << bits) + magnitude % 2**bits * (SIGMOID[index + 1] - SIGMOID[index])
    return np.where(magnitude >> bits < 255, inside, beyond)


def _sigmoid(x: Any) -> Any:
    return sigmoid_of_tripled(3 * x)


def sigmoid_of_tripled(x: Any) -> Any:
    above = _interpolated(np.abs(x), 9, 0x7FFF << 10)
    return np.where(x >= 0, above + 2**9, 2**25 - above + 2**9 - 1) >> 10


def _tanh(x: Any, shift: int = 0) -> Any:
    return tanh_of_tripled(3 * x << shift if shift >= 0 else (3 * x + (1 << -shift >> 1)) >> -shift)


def tanh_of_tripled(x: Any) -> Any:
    above = _interpolated(np.abs(x), 8, 0xFFFF << 8) - 2**23
    return np.where(x >= 0, above + 2**7, 2**7 - 1 - above) >> 8


def run(lstm: Lstm, x: Array, hidden: Array, cell: Array) -> list[Array]:
    """Every step's output, the last of them, and the cell; all as they are stored."""
    time, zero = int(not lstm.node.attrs["time_major"]), zero_point(lstm.hidden)
    weights, recurrent, biases = (np.array([v.stored for v in part], np.int64) for part in lstm[2:5])
    (from_input, from_hidden), (keep, admit, emit) = lstm.gate_multipliers(), lstm.product_multipliers()
    outputs = []
    for step in np.moveaxis(x.astype(np.int64) - zero_point(lstm.x), time, 0):
        fresh = from_input.times(np.einsum("gud,bd->bug", weights, step) + biases.T)
        held = from_hidden.times(np.einsum("gud,bd->bug", recurrent, hidden.astype(np.int64) - zero))
        gates = np.moveaxis(saturate(saturate(fresh, 16) + saturate(held, 16), 16), 2, 0)
        parts = keep.times(_sigmoid(gates[1]) * cell), admit.times(_sigmoid(gates[0]) * _tanh(gates[2]))
        cell = np.clip(saturate(parts[0], 16) + saturate(parts[1], 16), *lstm.cell_bounds)
        hidden = saturate(emit.times(_tanh(cell, lstm.cell_shift) * _sigmoid(gates[3])) + zero, 8).astype(np.int8)
        outputs.append(hidden)
    return [np.stack(outputs, time), hidden, cell.astype(np.int16)]
