"""The integers of TFLite's fused LSTM: 8 bits with one scale for each gate's weights, and 16 in the cell."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Array, Node, Quantization, Value
from tensorferry.quantization.fit.weights import quantized_constant, scale_for_bias
from tensorferry.quantization.schemes import FILTERS, Range, Scheme
from tensorferry.rewrite.lower.integers import bias_quantization

_GATES = 4
_NARROWEST_CELL, _WIDEST_CELL = 8, 64
"""A narrower one would be finer than the gates that fill it, and LiteRT's tanh takes no wider."""
_CELL_HEADROOM = 2
"""Calibration sees the cell after the last step only."""


def round_parameters(node: Node, scheme: Scheme, last_cell: Range | Quantization) -> None:
    """Of a node whose input and first result have their scales."""
    (x, weights, recurrent, bias), hidden = node.inputs[:4], node.output.quant
    assert x.quant and hidden
    from_input = _by_gate(weights, scale_for_bias(scheme, x.quant, bias.array))
    quants = from_input, _by_gate(recurrent, np.zeros(_GATES)), bias_quantization(x.quant, from_input)
    for position, (value, quant) in enumerate(zip((weights, recurrent, bias), quants, strict=True), 1):
        node.set_argument(position, quantized_constant(value.array, quant, value))
    if isinstance(last_cell, Quantization):
        wanted = float(last_cell.scale) * 2 ** (last_cell.bits - 1)
    else:
        wanted = _CELL_HEADROOM * max(map(abs, last_cell))
    reach = min(max(wanted, _NARROWEST_CELL), _WIDEST_CELL)
    node.outputs[2].quant = cell = Quantization(2.0 ** (math.ceil(math.log2(reach)) - 15), 0, "int16")
    node.attrs |= {"is_integer": True, "stored_as": (hidden, cell)}


def _by_gate(w: Value, least_scales: Array) -> Quantization:
    peaks, least = (np.abs(array).reshape(_GATES, -1).max(1) for array in (w.array, least_scales))
    peaks, least = (np.repeat(array, w.size(0) // _GATES) for array in (peaks, least))
    return FILTERS.spanning(-peaks, peaks, 0, least)
