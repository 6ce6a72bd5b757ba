"""The integer weights of a recurrent layer that stays a loop."""

from __future__ import annotations

import numpy as np

from tensorferry.execute.integer.recurrent import LARGEST_ROW_SUM, ONE
from tensorferry.ir import Array, Node, Quantization
from tensorferry.ir.semantics.recurrence import BIAS, PEEPHOLES
from tensorferry.quantization.fit.weights import quantized_constant, weight_quantization
from tensorferry.quantization.schemes import FILTERS

_TERMS = Quantization(1 / ONE, 0, "int32")


def round_parameters(node: Node) -> None:
    """To the nearest integers. The weights have 8 bits in every scheme."""
    for position in (1, 2):
        w = node.inputs[position]
        node.set_argument(position, quantized_constant(w.array, _row_scales(w.array), w))
    for position in (BIAS, PEEPHOLES):
        if terms := node.argument(position):
            node.set_argument(position, quantized_constant(terms.array, _TERMS, terms))


def _row_scales(w: Array) -> Quantization:
    """A row of thousands of weights gets a coarser scale, so that its sum fits. Rounding may add a step to each."""
    room = max(LARGEST_ROW_SUM - w.shape[2], LARGEST_ROW_SUM // 2)
    return weight_quantization(FILTERS, w, 1, np.abs(w[0]).sum(1, dtype=np.float64) / room)
