"""Quantized products, which may round the other way than the reference only where the exact result is near a tie."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Quantization, Value

_PRODUCTS = ("Conv", "Conv2D", "Dense", "DepthwiseConv2D")
_AFTER_PRODUCTS = ("Clip", "Relu", "Requantize", "Reshape", "Transpose")
_NEAR_A_TIE = 0.1
"""In steps. Integer kernels round twice, and the first time is off by a unit of the accumulator at most."""
_ON_THE_GRID = 1e-3


class RoundedProduct(NamedTuple):
    chain: list[Value]
    """From the value that is seen back to the product's result. The reference must not round these."""
    quant: Quantization
    slack: float
    """In steps."""

    def rounded(self, exact: Array) -> Array:
        return self.quant.dequantize(self.quant.quantize(exact))

    def fault(self, exact: Array, got: Array) -> str | None:
        """A wrong weight may move a channel by less than one step, which this still shows."""
        step = float(self.quant.scale)
        if exact.shape != got.shape or np.abs(got - self.rounded(got)).max(initial=0) > _ON_THE_GRID * step:
            return None  # The target gave it another scale.
        low, high = self.quant.dequantize(np.array(self.quant.limits))
        beyond = np.count_nonzero(np.abs(np.clip(exact, low, high) - got) > (0.5 + self.slack) * step)
        return f"{beyond} of its {got.size} numbers are a step off, and not for being near a tie" if beyond else None


def _is_bytes(value: Value) -> bool:
    return bool(value.quant and value.quant.bits == 8 and value.quant.axis is None)


def rounded_product(value: Value, seen: Collection[Value]) -> RoundedProduct | None:
    """If `value` is the 8-bit result of a product, and of nothing else that rounds."""
    chain = [value]
    while node := chain[-1].produced_by(*_AFTER_PRODUCTS):
        if (x := node.inputs[0]) in seen or x.sole_consumer is not node or x.quant not in (None, value.quant):
            return None
        chain.append(x)
    if not (node := chain[-1].produced_by(*_PRODUCTS)) or not _is_bytes(value) or not _is_bytes(node.inputs[0]):
        return None
    x, w = node.inputs[:2]
    if not (value.quant and x.quant and w.quant and w.is_constant):
        return None
    unit = float(x.quant.scale * w.quant.scale.max() / value.quant.scale)
    return RoundedProduct(chain, value.quant, _NEAR_A_TIE + 2 * unit)
