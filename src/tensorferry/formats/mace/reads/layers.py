"""Convolutions, pooling, matrix products, normalizations and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.mace.reads.table import Kernel, activate, chosen, finish, reads
from tensorferry.formats.mace.schema import PADDINGS, POOLS, TENSORFLOW, Layout, filter_order
from tensorferry.formats.reading.operators import resizing
from tensorferry.formats.reading.operators.arithmetic import swap_last_axes
from tensorferry.ir import Builder, Value
from tensorferry.ir.resampling.scaled import standard_attributes
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.windows import transposed_window
from tensorferry.ir.types import inverse

Ints = Sequence[int]


def _window(
    x: Value, size: Ints, strides: Ints, dilations: Ints, padding: int, totals: Ints, *, ceil: bool = False
) -> dict[str, Any]:
    """Half of each total goes before the image. What goes after it follows from the number of windows."""
    require(len(strides) == len(dilations) == len(size) == 2, "its window must have a height and a width")
    require(all(min(pair) == 1 for pair in zip(strides, dilations, strict=True)), "it is both strided and dilated")
    style, begins, ends = chosen(PADDINGS, padding, "padding"), [], []
    for i, (span, stride) in enumerate(zip(windows.extents(size, dilations), strides, strict=True)):
        length = x.size(2 + i)
        total = totals[i] if totals else (span - 1) * PADDINGS.index(style)
        count = windows.window_count(length, span, stride, 0, total + (stride - 1) * bool(ceil and totals))
        needed = max((count - 1) * stride + span - length, 0)
        require(total >= 0, "its padding is negative")
        begins.append((total if totals else needed) // 2)
        ends.append(max(needed - begins[-1], 0))
    return {"strides": strides, "dilations": dilations, "pads": (*begins, *ends)}


def _filter(b: Builder, w: Value, op: str, kernel: Kernel) -> Value:
    require(w.is_constant and w.rank == 4, "its filter must be a constant of four axes")
    return b.transpose(w, inverse(filter_order(op, kernel.dtype)))


@reads("Conv2D", inert=("group", "kernels"))
def conv_2d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    kernel: Kernel,
    strides: Ints,
    dilations: Ints = (1, 1),
    padding: int = 1,
    padding_values: Ints = (),
    **fused: Any,
) -> Value:
    require(kernel.dtype != "uint8" or set(dilations) == {1}, "its uint8 kernel has no dilation")
    x, w = kernel.channels_first(b, x), _filter(b, w, "Conv2D", kernel)
    window = _window(x, w.static_shape[2:], strides, dilations, padding, padding_values)
    is_plain_product = kernel.dtype == "uint8" and w.shape[2:] == tuple(strides) == (1, 1)
    require(not (is_plain_product and any(window["pads"])), "its uint8 kernel cannot pad for a 1x1 filter")
    return finish(b, b.Conv(x, w, bias, **window), kernel, fused)


@reads("DepthwiseConv2d", inert=("group", "kernels"))
def depthwise_conv_2d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    kernel: Kernel,
    strides: Ints,
    dilations: Ints = (1, 1),
    padding: int = 1,
    padding_values: Ints = (),
    **fused: Any,
) -> Value:
    x, w = kernel.channels_first(b, x), _filter(b, w, "DepthwiseConv2d", kernel)
    window = _window(x, w.static_shape[2:], strides, dilations, padding, padding_values)
    filters = b.reshape(b.transpose(w, (1, 0, 2, 3)), (-1, 1, *w.shape[2:]))
    return finish(b, b.Conv(x, filters, bias, group=w.size(1), **window), kernel, fused)


@reads("Deconv2D", inert=("kernels",))
def deconv_2d(
    b: Builder,
    x: Value,
    w: Value,
    *rest: Value,
    kernel: Kernel,
    strides: Ints,
    padding: int = 1,
    padding_values: Ints = (),
    dilations: Ints = (1, 1),
    group: int = 1,
    framework_type: int = TENSORFLOW,
    **fused: Any,
) -> Value:
    require(group == 1 and set(dilations) == {1}, "it has neither groups nor dilation")
    x, w = kernel.channels_first(b, x), _filter(b, w, "Deconv2D", kernel)
    if framework_type == TENSORFLOW:
        wanted, rest = rest[0].ints()[1:3], rest[1:]
        style = chosen(PADDINGS[:2], padding, "padding")
        window = transposed_window(x.shape[2:], wanted, w.static_shape[2:], style, strides, (1, 1))
        require(not any(window["output_padding"]), "its result is larger than its filter reaches")
    else:
        require(len(padding_values) == 2, "it does not state its padding")
        window = {"strides": strides, "pads": windows.split_pads(padding_values)}
    return finish(b, b.ConvTranspose(x, b.transpose(w, (1, 0, 2, 3)), *rest, **window), kernel, fused)


@reads("Pooling")
def pooling(
    b: Builder,
    x: Value,
    *,
    kernel: Kernel,
    kernels: Ints,
    strides: Ints,
    dilations: Ints = (1, 1),
    padding: int = 1,
    padding_values: Ints = (),
    pooling_type: int = 1,
    round_mode: int = 1,
) -> Value:
    x = kernel.channels_first(b, x)
    window = _window(x, kernels, strides, dilations, padding, padding_values, ceil=round_mode != 0)
    return kernel.restored(b, b.add(chosen(POOLS, pooling_type, "type"), [x], {"kernel_shape": kernels, **window})[0])


@reads("FullyConnected")
def fully_connected(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, kernel: Kernel, **fused: Any
) -> Value:
    x, w = kernel.channels_first(b, x), _filter(b, w, "FullyConnected", kernel)
    require(x.shape[1:] == w.shape[1:], "its weights must cover its whole input")
    return finish(b, b.Conv(x, w, bias), kernel, fused)


@reads("MatMul", inert=("activation", "activation_coefficient", "max_limit"))
def matmul(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    kernel: Kernel,
    transpose_a: int = 0,
    transpose_b: int = 0,
) -> Value:
    """It ignores an activation, and in uint8 its bias too."""
    require(min(x.rank, y.rank) == 2 or (x.rank > 2 and x.shape[:-2] == y.shape[:-2]), "it does not broadcast")
    product = b.MatMul(swap_last_axes(b, x) if transpose_a else x, swap_last_axes(b, y) if transpose_b else y)
    if not bias or kernel.dtype == "uint8":
        return product
    require(transpose_a or product.shape[-1] != 1 or product.shape[-2] == 1, "its bias is read along the wrong axis")
    return b.Add(product, bias)


@reads("BatchNorm")
def batch_norm(
    b: Builder,
    x: Value,
    gain: Value,
    offset: Value,
    *moments: Value,
    kernel: Kernel,
    epsilon: float = 1e-4,
    **fused: Any,
) -> Value:
    x = kernel.channels_first(b, x)
    if moments:
        return finish(b, b.BatchNormalization(x, gain, offset, *moments, epsilon=epsilon), kernel, fused)
    return finish(b, b.Add(b.Mul(x, b.reshape(gain, (-1, 1, 1))), b.reshape(offset, (-1, 1, 1))), kernel, fused)


@reads("Activation")
def activation(b: Builder, x: Value, slopes: Value | None = None, *, kernel: Kernel, **attrs: Any) -> Value:
    if attrs.get("activation") == "PRELU" and slopes:
        require(slopes.elements == kernel.channels_first(b, x).shape[1], "it needs a slope for each channel")
        return kernel.restored(b, b.PRelu(kernel.channels_first(b, x), b.reshape(slopes, (-1, 1, 1))))
    require(attrs.get("activation", "NOOP") != "NOOP", "without an activation it leaves its result unwritten")
    return activate(b, x, **attrs)


@reads("Softmax")
def softmax(
    b: Builder, x: Value, *, kernel: Kernel, axis: int = 1, use_log: int = 0, has_data_format: int = 0
) -> Value:
    """Any axis but 1 means the last one in memory."""
    require(x.rank >= 2, "it takes no vectors")
    require(kernel.is_float or (x.rank in (2, 4) and not use_log), "its integer kernel takes 2 or 4 axes, and no log")
    is_nchw = kernel.is_float and x.rank == 4 and (has_data_format or kernel.layout == Layout.NCHW)
    return b.add("LogSoftmax" if use_log else "Softmax", [x], {"axis": 1 if is_nchw and axis == 1 else -1})[0]


@reads("LocalResponseNorm")
def local_response_norm(
    b: Builder,
    x: Value,
    *,
    kernel: Kernel,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Value:
    size = 2 * depth_radius + 1
    return kernel.restored(b, b.LRN(kernel.channels_first(b, x), size=size, alpha=alpha * size, beta=beta, bias=bias))


def _resized(
    b: Builder,
    x: Value,
    given: Value | None,
    how: dict[str, str],
    *,
    kernel: Kernel,
    size: Ints = (),
    height_scale: float = 0,
    width_scale: float = 0,
    **unknown: Any,
) -> Value:
    require(not unknown, f"its attribute {', '.join(sorted(unknown))} is not understood")
    x = kernel.channels_first(b, x)
    if height_scale > 0:
        exact = np.array([height_scale, width_scale], np.float32) * np.array(x.static_shape[2:], np.float32)
        require(not (exact % 1).any(), "its scales must give whole sizes")
        size = exact.astype(int).tolist()
    elif given and min(size, default=0) < 1:
        size = given.ints()
    require(len(size) == 2 and min(size) > 0, "it does not state the size of its result")
    transformation = how["coordinate_transformation_mode"]
    if how["mode"] == "nearest" and how == standard_attributes("nearest", transformation):
        flags = {"align_corners": transformation == "align_corners", "half_pixel": transformation == "half_pixel"}
        y = resizing.resize(b, b.to_channels_last(x), b.sizes(size), "nearest", **flags)
        return kernel.restored(b, b.to_channels_first(y))
    return kernel.restored(b, b.Resize(x, None, None, [*x.static_shape[:2], *size], **how))


def _transformation(align_corners: int, number: int) -> str:
    require(not (align_corners and number), "align_corners and half-pixel centres exclude each other")
    return (
        "align_corners" if align_corners else chosen(("asymmetric", "half_pixel", "pytorch_half_pixel"), number, "mode")
    )


@reads("ResizeBilinear")
def resize_bilinear(
    b: Builder,
    x: Value,
    given: Value | None = None,
    *,
    kernel: Kernel,
    align_corners: int = 0,
    coordinate_transformation_mode: int = 0,
    **sizes: Any,
) -> Value:
    mode = _transformation(align_corners, coordinate_transformation_mode)
    return _resized(b, x, given, {"mode": "linear", "coordinate_transformation_mode": mode}, kernel=kernel, **sizes)


@reads("ResizeNearestNeighbor")
def resize_nearest(
    b: Builder,
    x: Value,
    given: Value | None = None,
    *,
    kernel: Kernel,
    align_corners: int = 0,
    coordinate_transformation_mode: int = 0,
    nearest_mode: str = "floor",
    **sizes: Any,
) -> Value:
    """With half-pixel centres it rounds a coordinate that is half a pixel further than ONNX's."""
    mode = _transformation(align_corners, int(coordinate_transformation_mode == 1))
    require(nearest_mode in ("floor", "round_prefer_floor"), f"its rounding {nearest_mode} is not supported")
    if mode == "half_pixel":
        rounding = "round_prefer_ceil" if nearest_mode == "floor" else "ceil"
    else:
        rounding = "round_prefer_ceil" if align_corners else nearest_mode
    how = {"mode": "nearest", "coordinate_transformation_mode": mode, "nearest_mode": rounding}
    return _resized(b, x, given, how, kernel=kernel, **sizes)
