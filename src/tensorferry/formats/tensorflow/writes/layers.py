"""Convolutions, pooling, matrix products and normalizations, all with their channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tensorflow.writes.table import (
    FLOATS,
    NUMBERS,
    Operand,
    as_int32,
    cast,
    gathered,
    ints,
    joined,
    require_kernel,
    reshaped,
    shape_of,
    tf_node,
    transposed,
    writes,
)
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Dim, Node, Value
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.types import INT32, INT64, channels_first_perm, channels_last_perm

_SINGLE = ("float32",)
_WIDE = ("float32", "float64")


def _steps(node: Node, name: str) -> list[int]:
    return [1, *node.attrs[name], 1]


def _window(node: Node, sizes: Sequence[Dim], kernel: Sequence[int], *, explicit: bool = False) -> dict[str, Any]:
    require(node.attrs.get("clamp", NO_CLAMP) == NO_CLAMP, "it has no fused activation")
    attrs = {"strides": _steps(node, "strides"), "padding": windows.padding_style(sizes, kernel, node.attrs)}
    if attrs["padding"] is None:
        require(explicit and node.attrs.get("auto_pad", "NOTSET") == "NOTSET", "its padding must be SAME or VALID")
        pads = node.attrs["pads"]
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *pads[::2], *pads[1::2], 0, 0]}
    return attrs


def _weights(w: Value, perm: Sequence[int], shape: Sequence[int] | None = None) -> Operand:
    """Constant ones are rearranged now."""
    if w.is_constant:
        return w.array.transpose(perm).reshape(shape) if shape else w.array.transpose(perm)
    return reshaped(transposed(w, perm), shape) if shape else transposed(w, perm)


def _with_bias(y: Emit, node: Node) -> Emit:
    bias = node.argument(2)
    if not bias or (bias.is_constant and not bias.array.any()):
        return y
    # Without oneDNN, TensorFlow fuses a Conv2D and a BiasAdd into a kernel that has no groups.
    is_grouped = y.op == "Conv2D" and (node.op == "DepthwiseConv2D" or node.attrs["group"] > 1)
    return tf_node("BiasAdd" if bias.rank == 1 and bias.elements > 1 and not is_grouped else "AddV2", [y, bias])


@writes("Conv2D")
def conv_2d(node: Node) -> Emit:
    require_kernel(node, _WIDE)
    x, w = node.inputs[:2]
    require(node.attrs["group"] == 1 or x.dtype == "float32", "its kernel takes groups only in float32")
    attrs = {**_window(node, x.shape[1:3], w.static_shape[1:3]), "dilations": _steps(node, "dilations")}
    return _with_bias(tf_node("Conv2D", [x, _weights(w, (1, 2, 3, 0))], attrs), node)


@writes("DepthwiseConv2D")
def depthwise_conv_2d(node: Node) -> Emit:
    """The depthwise kernel takes equal strides, and overlooks dilations, which the grouped one has."""
    require_kernel(node, _SINGLE)
    x, w = node.inputs[:2]
    attrs = _window(node, x.shape[1:3], w.static_shape[1:3])
    if len(set(node.attrs["strides"])) > 1 or max(node.attrs["dilations"]) > 1:
        grouped = tf_node("Conv2D", [x, _weights(w, (1, 2, 0, 3))], {**attrs, "dilations": _steps(node, "dilations")})
        return _with_bias(grouped, node)
    filters = _weights(w, (1, 2, 0, 3), (*w.static_shape[1:3], x.size(3), -1))
    return _with_bias(tf_node("DepthwiseConv2dNative", [x, filters], attrs), node)


@writes("Conv3D")
def conv_3d(node: Node) -> Emit:
    """Its CPU kernel has no dilation, so that becomes zeros between the taps."""
    require_kernel(node, _WIDE)
    (x, w), dilations = node.inputs[:2], node.attrs["dilations"]
    window = _window(node, x.shape[1:4], w.static_shape[:3])
    filters: Operand = w
    if max(dilations) > 1:
        filters = np.zeros([*windows.extents(w.static_shape[:3], dilations), *w.static_shape[3:]], w.dtype)
        filters[tuple(slice(None, None, step) for step in dilations)] = w.array
    return _with_bias(tf_node("Conv3D", [x, filters], window), node)


@writes("ConvTranspose2D")
def conv_transpose_2d(node: Node) -> Emit:
    """It is told by the convolution that it undoes. Open sizes are the input's times the stride, plus a constant."""
    require_kernel(node, _SINGLE)
    (x, w), y, attrs = node.inputs[:2], node.output, node.attrs
    kernel, strides, extra = w.static_shape[1:3], attrs["strides"], attrs["output_padding"]
    require(all(extra[i] < strides[i] for i in range(2)), "its output padding must be below its stride")
    require(all(pad < size for pad, size in zip(attrs["pads"], kernel * 2, strict=True)), "it crops too much")
    offsets = [kernel[i] - strides[i] - sum(attrs["pads"][i::2]) + extra[i] for i in range(2)]
    scaled = tf_node("Mul", [shape_of(x, INT32), ints([1, *strides, 0])])
    sizes = ints(y.shape) if y.is_static else tf_node("AddV2", [scaled, ints([0, *offsets, y.size(3)])])
    window = _window(node, y.shape[1:3], kernel, explicit=True)
    return _with_bias(tf_node("Conv2DBackpropInput", [sizes, _weights(w, (1, 2, 0, 3)), x], window, data=2), node)


@writes("AveragePool2D", "MaxPool2D")
def pool_2d(node: Node) -> Emit:
    require_kernel(node, _WIDE)
    attrs = {
        **_window(node, node.inputs[0].shape[1:3], node.attrs["kernel_shape"]),
        "ksize": _steps(node, "kernel_shape"),
    }
    return tf_node("MaxPool" if node.op == "MaxPool2D" else "AvgPool", node.inputs, attrs)


@writes("AveragePool", "MaxPool")
def pool_3d(node: Node) -> Emit:
    require_kernel(node, _SINGLE)
    x, attrs = node.inputs[0], node.attrs
    is_plain = not (attrs["ceil_mode"] or attrs.get("count_include_pad")) and max(attrs["dilations"]) == 1
    require(x.rank == 5 and is_plain, "TensorFlow has no such pooling")
    window = {**_window(node, x.shape[2:], attrs["kernel_shape"]), "ksize": _steps(node, "kernel_shape")}
    pooled = tf_node(
        "MaxPool3D" if node.op == "MaxPool" else "AvgPool3D", [transposed(x, channels_last_perm(5))], window
    )
    return transposed(pooled, channels_first_perm(5))


@writes("Dense")
def dense(node: Node) -> Emit:
    require_kernel(node, FLOATS)
    require(node.attrs["clamp"] == NO_CLAMP, "it has no fused activation")
    x, w = node.inputs[:2]
    require(x.rank >= 2, "it takes no vectors")
    return _with_bias(tf_node("MatMul" if x.rank == 2 else "BatchMatMulV2", [x, _weights(w, (1, 0))]), node)


@writes("MatMul")
def matmul(node: Node) -> Emit:
    require_kernel(node, NUMBERS)
    require(min(value.rank for value in node.inputs) >= 2, "it takes no vectors")
    return tf_node("MatMul" if node.output.rank == 2 else "BatchMatMulV2", node.inputs)


@writes("Softmax", "LogSoftmax")
def softmax(node: Node) -> Emit:
    require(node.attrs["axis"] == node.inputs[0].rank - 1, "it supports the last axis only")
    return tf_node(node.op, node.inputs)


@writes("LRN2D")
def local_response_normalization(node: Node) -> Emit:
    require_kernel(node, _SINGLE)
    size, attrs = node.attrs["size"], node.attrs
    require(size % 2, "its window must be odd")
    numbers = {"alpha": attrs["alpha"] / size, "beta": float(attrs["beta"]), "bias": float(attrs["bias"])}
    return tf_node("LRN", node.inputs, {"depth_radius": size // 2, **numbers})


@writes("Resize2D")
def resize_2d(node: Node) -> Emit:
    mode, is_linear = node.attrs["coordinate_transformation_mode"], node.attrs["mode"] == "linear"
    require_kernel(node, _SINGLE if is_linear else NUMBERS)
    attrs = {"align_corners": mode == "align_corners", "half_pixel_centers": mode == "half_pixel"}
    return tf_node(
        "ResizeBilinear" if is_linear else "ResizeNearestNeighbor", [node.inputs[0], as_int32(node.inputs[1])], attrs
    )


@writes("DepthToSpace2D", "SpaceToDepth2D")
def block_move(node: Node) -> Emit:
    require(node.attrs["blocksize"] > 1, "its blocks must be larger than 1")
    return tf_node(node.op.removesuffix("2D"), node.inputs, {"block_size": node.attrs["blocksize"]})


_MOST_SUPPRESSIONS = 1024


@writes("NonMaxSuppression")
def suppress(node: Node) -> Emit:
    """One for each image and class. The result's rows are (image, class, box)."""
    boxes, scores = node.inputs[:2]
    require(scores.size(0) * scores.size(1) <= _MOST_SUPPRESSIONS, "it has too many images and classes")
    defaults = (ints(0), np.zeros((), np.float32), np.asarray(-np.inf, np.float32))
    given = [node.argument(2 + place) for place in range(3)]
    limits = [
        reshaped(as_int32(value) if value.dtype == INT64 else value, ()) if value else default
        for value, default in zip(given, defaults, strict=True)
    ]
    corners: Operand = boxes
    if node.attrs["center_point_box"]:
        halves = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32)
        corners = tf_node("BatchMatMulV2", [boxes, halves])
    rows = []
    for image, kind in np.ndindex(scores.size(0), scores.size(1)):
        operands = [gathered(corners, ints(image)), gathered(gathered(scores, ints(image)), ints(kind)), *limits]
        kept = reshaped(tf_node("NonMaxSuppressionV3", operands, dtype=INT32), (-1, 1))
        rows.append(tf_node("AddV2", [tf_node("Mul", [kept, ints([0, 0, 1])]), ints([image, kind, 0])]))
    return tf_node("Identity", [cast(joined(rows, 0), INT64)])
