"""Convolutions, and the patches that they see."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.shapes import flatten, pad
from tensorferry.formats.pytorch.reads.table import (
    Ints,
    along_axis,
    aten,
    for_each_axis,
)
from tensorferry.formats.reading.operators.sizes import Size, reshaped, sizes_of
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.semantics import windows
from tensorferry.ir.types import INT64


def batched(b: Builder, x: Value, rank: int, layer: Callable[[Value], Value]) -> Value:
    """PyTorch's layers over `rank` axes also take one sample without an axis for the batch."""
    return layer(x) if x.rank == rank + 2 else b.Squeeze(layer(b.Unsqueeze(x, [0])), [0])


@aten("convolution _convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *cudnn_settings: bool,
) -> Value:
    rank = weight.rank - 2
    attrs = {"strides": for_each_axis(stride, rank), "dilations": for_each_axis(dilation, rank), "group": groups}
    if isinstance(padding, str):
        require(padding in ("same", "valid"), f"there is no padding '{padding}'")
        spans = windows.extents(weight.static_shape[2:], for_each_axis(dilation, rank))
        attrs["pads"] = windows.split_pads([(span - 1) * (padding == "same") for span in spans])
    else:
        attrs["pads"] = for_each_axis(padding, rank) * 2
    if transposed:
        attrs["output_padding"] = for_each_axis(output_padding, rank)
    return batched(b, x, rank, lambda x: b.add("ConvTranspose" if transposed else "Conv", [x, weight, bias], attrs)[0])


@aten("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def plain_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Value:
    return convolution(b, x, weight, bias, stride, padding, dilation, False, (), groups)


@aten("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def transposed_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Value:
    return convolution(b, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _taps(size: int, kernel: int, dilation: int, padding: int, stride: int) -> Array:
    """The cell of one padded axis that each tap meets in each window, as [taps, windows]."""
    count = windows.window_count(size, (kernel - 1) * dilation + 1, stride, padding, padding)
    limits.check_tensor_size([kernel, count], INT64)
    return np.add.outer(np.arange(kernel) * dilation, np.arange(count) * stride)


def _taps_by_axis(sizes: Ints, *geometry: Ints) -> list[Array]:
    return list(map(_taps, sizes, *(for_each_axis(numbers, 2) for numbers in geometry)))


@aten("im2col")
def patches(b: Builder, x: Value, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Value:
    down, across = _taps_by_axis([x.size(-2), x.size(-1)], kernel, dilation, padding, stride)
    rows, columns = for_each_axis(padding, 2)
    padded = pad(b, x, [columns, columns, rows, rows])
    cells = down[:, None, :, None] * padded.size(-1) + across[None, :, None, :]
    taken = b.Gather(flatten(b, padded, -2), cells.reshape(-1), axis=-1)
    return reshaped(b, taken, [*sizes_of(b, x, slice(-3)), x.size(-3) * len(down) * len(across), cells[0, 0].size])


@aten("col2im")
def sum_of_patches(
    b: Builder, x: Value, size: Sequence[Size], kernel: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    sizes, batch = for_each_axis(size, 2), sizes_of(b, x, slice(-2))
    down, across = _taps_by_axis(sizes, kernel, dilation, padding, stride)
    parted = reshaped(b, x, [-1, len(down), len(across), down.shape[1], across.shape[1]])
    y = b.reshape(b.transpose(parted, (0, 1, 3, 2, 4)), (-1, down.size, across.size))
    for axis, taps, length, border in zip((1, 2), (down, across), sizes, for_each_axis(padding, 2), strict=True):
        y = along_axis(b, y, axis, np.arange(length)[:, None] + border == taps.reshape(-1))
    return reshaped(b, y, [*batch, x.size(-2) // (len(down) * len(across)), *sizes])
