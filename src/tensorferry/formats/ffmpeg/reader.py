"""Reads a `.model` file as the native backend runs it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.ffmpeg.container import OPEN, read_net
from tensorferry.formats.ffmpeg.convolution import activate, ffmpeg_conv
from tensorferry.formats.reading.operators.windows import channels_last, pool
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.types import compatible

reads = ReaderTable()


class FFmpegSource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__()
        net = read_net(path)
        self.layers, self.inputs, self.outputs = net.layers, [net.input], net.outputs
        sizes = zip(net.size, ("height", "width", "channels"), strict=True)
        self.tensors[net.input] = Value(net.input, shape=(1, *(name if n == OPEN else n for n, name in sizes)))
        self.details["layout"] = "4.2" if net.is_legacy else "4.3 to 6.0"

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        return reads.translate(b, layer.op, inputs, layer.attrs)


@reads("conv2d")
def conv2d(
    b: Builder, x: Value, *, weights: Array, bias: Array | None, dilation: int, padding: str, activation: str
) -> Value:
    w, shift = Value.constant(weights), None if bias is None else Value.constant(bias)
    return ffmpeg_conv(b, x, w, shift, dilation=dilation, padding=padding, activation=activation)


@reads("dense")
def dense(b: Builder, x: Value, *, weights: Array, bias: Array | None, activation: str) -> Value:
    return activate(b, b.Dense(x, weights, bias), activation)


@reads("depth_to_space")
def depth_to_space(b: Builder, x: Value, *, block: int) -> Value:
    require(x.size(3) % block**2 == 0, f"its {x.size(3)} channels do not fill blocks of {block}x{block}")
    return channels_last(b, "DepthToSpace", x, blocksize=block)


@reads("pad")
def pad(b: Builder, x: Value, *, mode: str, widths: list[list[int]]) -> Value:
    require(mode != "constant", "FFmpeg fills a constant pad from uninitialised memory, so its result is undefined")
    require(mirror_fits(x, widths, mode), "it mirrors more than its input holds")
    limits.check_tensor_size([1 + sum(pair) for pair in widths], np.float32)
    return b.pad(x, widths, mode=mode)


def mirror_fits(x: Value, widths: Sequence[Sequence[int]], mode: str) -> bool:
    return all(
        min(pair) >= 0 and (isinstance(size, str) or max(pair) + (mode == "reflect") <= size)
        for size, pair in zip(x.shape, widths, strict=True)
    )


@reads("maximum")
def maximum(b: Builder, x: Value, *, least: float) -> Value:
    return b.Max(x, least)


@reads("binary")
def binary(b: Builder, *tensors: Value, function: str, left: float | None = None, right: float | None = None) -> Value:
    require(tensors, "both its operands are numbers")
    require(compatible(tensors[0].dims, tensors[-1].dims), "its operands differ in shape")
    x = tensors[0] if left is None else Value.constant(np.float32(left))
    y = tensors[-1] if right is None else Value.constant(np.float32(right))
    if function == "Mod":
        return b.Mod(*(b.cast(b.cast(value, "int32"), "float32") for value in (x, y)), fmod=1)
    return b.add(function, [x, y])[0]


@reads("unary")
def unary(b: Builder, x: Value, *, function: str) -> Value:
    if function != "Round":
        return b.add(function, [x])[0]
    # Halves go away from zero.
    size = b.Abs(x)
    return b.Mul(b.Sign(x), b.Sub(b.Floor(b.Mul(size, 2)), b.Floor(size)))


@reads("average_pool")
def average_pool(b: Builder, x: Value, *, stride: int, padding: str, kernel: int) -> Value:
    return pool(b, "AveragePool", x, (kernel, kernel), padding, (stride, stride))
