"""Nodes in the terms that kernels of any processor think in."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorferry.execute.integer import parameters
from tensorferry.execute.integer.fixed_point import Multiplier
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP


@dataclass(frozen=True)
class Window:
    """The sizes of a convolution or a pool, channels last, as in `struct window`."""

    batch: int
    in_height: int
    in_width: int
    in_channels: int
    out_height: int
    out_width: int
    out_channels: int
    kernel_height: int = 1
    kernel_width: int = 1
    stride_down: int = 1
    stride_across: int = 1
    dilation_down: int = 1
    dilation_across: int = 1
    pad_top: int = 0
    pad_left: int = 0

    @classmethod
    def of(cls, node: Node) -> Window:
        """A Dense, and whatever else is pointwise, is one row of pixels."""
        x, y, attrs = node.inputs[0].static_shape, node.output.static_shape, node.attrs
        if node.op != "Dense":
            kernel = attrs.get("kernel_shape") or node.inputs[1].static_shape[1:3]
            window = cls(*x, *y[1:], *kernel, *attrs["strides"], *attrs.get("dilations", (1, 1)), *attrs["pads"][:2])
            if not window.is_pointwise:
                return window
        return cls(1, 1, math.prod(x[:-1]), x[-1], 1, math.prod(x[:-1]), y[-1])

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the output depends on the same pixel of the input alone."""
        keeps_size = (self.in_height, self.in_width) == (self.out_height, self.out_width)
        is_plain = self.taps == self.stride_down == self.stride_across == 1 and self.pad_top == self.pad_left == 0
        return keeps_size and is_plain

    @property
    def taps(self) -> int:
        return self.kernel_height * self.kernel_width

    @property
    def pixels(self) -> int:
        return self.batch * self.out_height * self.out_width

    @property
    def constants(self) -> dict[str, int]:
        return dataclasses.asdict(self)

    def rows_read(self, rows: int) -> int:
        """By so many rows of the output, padding included."""
        return (rows - 1) * self.stride_down + (self.kernel_height - 1) * self.dilation_down + 1

    def columns_read(self, columns: int) -> int:
        return (columns - 1) * self.stride_across + (self.kernel_width - 1) * self.dilation_across + 1

    def lead(self, itemsize: int = 1, together: int = 1, *, buffered: bool = False) -> int:
        """For `Step.leads`, if pixels are written in order, so many `together`.

        With `buffered`, all that those pixels need has been read before the first of them is written.
        """
        rows = np.clip(np.arange(self.out_height) * self.stride_down - self.pad_top, 0, self.in_height - 1)
        columns = np.clip(np.arange(self.out_width) * self.stride_across - self.pad_left, 0, self.in_width - 1)
        corners = (np.arange(self.batch)[:, None, None] * self.in_height + rows[:, None]) * self.in_width + columns
        needed = np.minimum.accumulate(corners.reshape(-1)[::-1])[::-1][::together] * self.in_channels
        written = np.minimum(np.arange(1, len(needed) + 1) * together, self.pixels) * self.out_channels
        return int((written[:-1] - needed[1:] if buffered else written - needed).max(initial=0)) * itemsize


def result_constants(node: Node) -> dict[str, Any]:
    """`low` and `high`, which bound the stored result; and for a quantized one `x_zero` and `y_zero`."""
    if not node.output.quant:
        low, high = arguments.clamp_bounds(node) or node.attrs.get("clamp", NO_CLAMP)
        return {"low": low, "high": high}
    low, high = parameters.bounds(node)
    zeros = {"x_zero": parameters.zero_point(node.inputs[0]), "y_zero": parameters.zero_point(node.output)}
    return {"low": low, "high": high, **zeros}


def multiplier_constants(multiplier: Multiplier) -> dict[str, int]:
    """As in `struct multiplier`."""
    return {"mantissa": int(multiplier.mantissa), "exponent": int(multiplier.exponent)}


class Convolution:
    """A Conv2D, a DepthwiseConv2D or a Dense, in float32 or in int8."""

    def __init__(self, node: Node) -> None:
        self.node, self.window, self.x, self.y = node, Window.of(node), node.inputs[0], node.output
        self.is_depthwise, self.is_quantized = node.op == "DepthwiseConv2D", self.y.quant is not None
        w, bias, window = node.inputs[1], node.argument(2), self.window
        stored = np.moveaxis(w.stored, 3, 0) if self.is_depthwise else w.stored
        self.weights = stored.reshape(window.out_channels, window.kernel_height, window.kernel_width, -1)
        """[outputs, height, width, inputs], as they are stored. A depthwise filter has one input."""
        self.weight_zero = parameters.zero_point(w) if w.quant else 0
        self.bias = np.zeros(window.out_channels, np.int32 if self.is_quantized else np.float32)
        self.bias += bias.stored.reshape(-1) if bias else 0
        self.constants = {**window.constants, **result_constants(node), "weight_zero": self.weight_zero}
        if self.is_quantized:
            parts = parameters.product_multiplier(node)
            self.multiplier = Multiplier(*(np.resize(part, len(self.bias)) for part in parts))
            """With an entry for each output channel."""
            self._tame_constant_channels()

    def _tame_constant_channels(self) -> None:
        """A dead channel often has a vanishing scale and a bias near 2**31. Small numbers give the same result."""
        reach, zero = self.largest_sums() - np.abs(self.bias.astype(np.int64)), self.constants["y_zero"]
        ends = self.multiplier.times(np.clip([self.bias - reach, self.bias + reach], -(2**31), 2**31 - 1))
        low, high = np.clip(ends, self.constants["low"] - zero, self.constants["high"] - zero)
        is_wild = (self.largest_sums() >= 2**30) | (self.multiplier.mantissa == 0)
        if (dead := is_wild & (low == high) & (self.multiplier.exponent <= 0)).any():
            self.weights = self.weights.copy()
            self.weights[dead], self.bias[dead] = self.weight_zero, 4 * low[dead]
            self.multiplier.mantissa[dead], self.multiplier.exponent[dead] = Multiplier.of(1 / 4)

    def _centred(self) -> Array:
        return self.weights.reshape(len(self.bias), -1).astype(np.int32) - self.weight_zero

    def folded_bias(self, offset: int = 0) -> Array:
        """The bias for a kernel that multiplies the stored input plus `offset`, and pads with the zero point."""
        return np.asarray(self.bias - (self.constants["x_zero"] + offset) * self._centred().sum(1)).astype(np.int32)

    def largest_sums(self) -> Array:
        """For each channel, a bound on the magnitude of the accumulator that is rescaled."""
        reach = max(127 - self.constants["x_zero"], self.constants["x_zero"] + 128)
        return np.asarray(np.abs(self.bias.astype(np.int64)) + reach * np.abs(self._centred()).sum(1))


def padded(array: Array, axis: int, multiple: int) -> Array:
    """With zeros at the end of one axis, up to a multiple."""
    return np.pad(array, [(0, -size % multiple if i == axis else 0) for i, size in enumerate(array.shape)])


def element_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def merged_loops(sizes: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The fewest nested loops, each (size, *strides), that walk some tensors together."""
    loops: list[tuple[int, ...]] = []
    for size, *steps in zip(sizes, *strides, strict=True):
        if size > 1 and loops and list(loops[-1][1:]) == [size * step for step in steps]:
            loops[-1] = (loops[-1][0] * size, *steps)
        elif size > 1:
            loops.append((size, *steps))
    return loops


def broadcast_strides(value: Value, shape: Sequence[int]) -> list[int]:
    own = (1,) * (len(shape) - value.rank) + value.static_shape
    return [stride * (size > 1) for size, stride in zip(own, element_strides(own), strict=True)]


def broadcast_loops(node: Node) -> list[tuple[int, ...]]:
    shape = node.output.static_shape
    return merged_loops(shape, *(broadcast_strides(value, shape) for value in node.inputs))


def loop_constants(loops: Sequence[tuple[int, ...]], depth: int, names: Sequence[str]) -> dict[str, Any]:
    """`sizes` and the named strides, for a kernel that has `depth` loops."""
    filled = [(1, *[0] * len(names))] * (depth - len(loops)) + list(loops)
    return dict(zip(("sizes", *names), zip(*filled, strict=True), strict=False))


def in_place(node: Node) -> dict[Value, int]:
    """The leads of an element-wise kernel that goes forward. Only bytes may alias another type."""
    y = node.output
    return {
        x: 0
        for x in node.inputs
        if x.elements == y.elements and (x.stored_dtype == y.stored_dtype or y.stored_dtype.itemsize == 1)
    }


def around_axes(x: Value, axes: Sequence[int]) -> dict[str, int]:
    """The elements before, along and after some neighbouring axes."""
    shape = x.static_shape
    parts = {"outer": shape[: axes[0]], "count": shape[axes[0] : axes[-1] + 1], "inner": shape[axes[-1] + 1 :]}
    return {name: math.prod(part) for name, part in parts.items()}
