"""The weights and the bias of a convolution, as kernels of any processor start from them."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.structs import Storage
from tensorferry.codegen.select.window import Window
from tensorferry.execute.integer import parameters
from tensorferry.execute.integer.fixed_point import Multiplier
from tensorferry.ir import Array, Node


class Convolution:
    """A Conv2D, a DepthwiseConv2D or a Dense, on float32, int8 or int16."""

    def __init__(self, node: Node, part: Window | None = None) -> None:
        self.node, self.window, self.x, self.y = node, part or Window.of(node), node.inputs[0], node.output
        self.is_depthwise, self.is_quantized = node.op == "DepthwiseConv2D", self.y.quant is not None
        w, bias, window = node.inputs[1], node.argument(2), self.window
        stored = np.moveaxis(w.stored, 3, 0) if self.is_depthwise else w.stored
        self.weights = stored.reshape(window.out_channels, window.kernel_height, window.kernel_width, -1)
        """[outputs, height, width, inputs], as they are stored. A depthwise filter has one input."""
        self.weight_zero = parameters.zero_point(w) if w.quant else 0
        self.weight_bits = 4 if w.quant and w.quant.bits <= 4 else 8 * w.stored_dtype.itemsize
        self.is_wide, self.rounds_once = parameters.is_wide(node), parameters.rounds_once(node)
        self.bias = np.zeros(
            window.out_channels, "int64" if self.is_wide else "int32" if self.is_quantized else "float32"
        )
        self.bias += bias.stored.reshape(-1) if bias else 0
        if self.is_quantized:
            self.x_zero, self.storage = parameters.zero_point(self.x), Storage.of(node)
            parts = parameters.product_multiplier(node)
            self.multiplier = Multiplier(*(np.resize(part, len(self.bias)) for part in parts))
            """With an entry for each output channel."""
            self._tame_constant_channels()

    def _tame_constant_channels(self) -> None:
        """A dead channel often has a vanishing scale and a huge bias. Small numbers give the same result."""
        reach, zero = self.largest_sums() - np.abs(self.bias.astype(np.int64)), self.storage.y_zero
        ends = parameters.rescaled_sum(self.node, self.multiplier, np.array([self.bias - reach, self.bias + reach]))
        low, high = np.clip(ends, self.storage.low - zero, self.storage.high - zero)
        is_wild = (self.largest_sums() >= 2**30) | (self.multiplier.mantissa == 0)
        if (dead := is_wild & (low == high) & (self.multiplier.exponent <= 0)).any():
            self.weights = self.weights.copy()
            self.weights[dead], self.bias[dead] = self.weight_zero, 4 * low[dead]
            self.multiplier.mantissa[dead], self.multiplier.exponent[dead] = Multiplier.of(1 / 4)

    def _centred(self) -> Array:
        return self.weights.reshape(len(self.bias), -1).astype(np.int32) - self.weight_zero

    def folded_bias(self, offset: int = 0) -> Array:
        """The bias for a kernel that multiplies the stored input plus `offset`, and pads with the zero point."""
        return np.asarray(self.bias - (self.x_zero + offset) * self._centred().sum(1)).astype(self.bias.dtype)

    def largest_sums(self) -> Array:
        """For each channel, a bound on the magnitude of the accumulator that is rescaled."""
        reach = max(abs(limit - self.x_zero) for limit in parameters.quantization(self.x).limits)
        return np.asarray(np.abs(self.bias.astype(np.int64)) + reach * np.abs(self._centred()).sum(1))


def nibbles(high: Array, low: Array) -> Array:
    """Two arrays of 4-bit integers in one of int8."""
    return np.asarray(16 * high.astype(np.int16) + low % 16).astype(np.int8)


def padded(array: Array, axis: int, multiple: int) -> Array:
    """With zeros at the end of one axis, up to a multiple."""
    return np.pad(array, [(0, -size % multiple if i == axis else 0) for i, size in enumerate(array.shape)])
