"""Convolutions, pooling, matrix products and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.mace.schema import PADDINGS, POOLS, filter_order
from tensorferry.formats.mace.writes.table import Takes, fused_activation, kernel_type, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.walks import is_read_only_by

_CAFFE = 1


def _window(node: Node, kernel: Sequence[int]) -> dict[str, Any]:
    x, attrs = node.inputs[0], node.attrs
    strides, dilations, pads = attrs["strides"], attrs.get("dilations", (1, 1)), attrs["pads"]
    spans = windows.extents(kernel, dilations)
    require(attrs["auto_pad"] == "NOTSET", "its padding must be known")
    require(all(pad < span for pad, span in zip(pads, spans * 2, strict=True)), "its padding is wider than its window")
    require(all(min(pair) == 1 for pair in zip(strides, dilations, strict=True)), "it is both strided and dilated")
    args = {"strides": strides, "dilations": dilations}
    if style := windows.padding_style(x.shape[1:3], kernel, attrs):
        return {**args, "padding": PADDINGS.index(style)}
    totals = []
    for i in range(2):
        size, before = x.size(1 + i), pads[i]
        counts = [windows.window_count(size, spans[i], strides[i], before, before + odd) for odd in range(2)]
        require(node.output.shape[1 + i] in counts, "its padding must be the same on both sides, or one more after")
        totals.append(2 * before + counts.index(node.output.size(1 + i)))
    return {**args, "padding_values": totals}


def _convolution(op: str, node: Node, filters: Value, **args: Any) -> Emit:
    """`filters` is in the order that `filter_order` starts from."""
    stored = Builder().transpose(filters, filter_order(op, kernel_type(node.output)))
    stored.name = node.inputs[1].name
    return Emit(op, [node.inputs[0], stored, *node.inputs[2:]], {**args, **fused_activation(node)}, native=Takes.NCHW)


def _weights(node: Node) -> Value:
    """A copy, so that rearranging it leaves no trace in the graph."""
    require(node.inputs[1].is_constant, "its weights must be constant")
    return node.inputs[1].detached()


@writes("Conv2D")
def conv_2d(node: Node) -> Emit:
    require(node.attrs["group"] == 1, "it has no groups")
    require(not node.inputs[0].quant or set(node.attrs["dilations"]) == {1}, "its integer kernel has no dilation")
    w = _weights(node)
    return _convolution("Conv2D", node, Builder().to_channels_first(w), **_window(node, w.static_shape[1:3]))


@writes("DepthwiseConv2D")
def depthwise_conv_2d(node: Node) -> Emit:
    b, w = Builder(), _weights(node)
    filters = b.transpose(b.reshape(w, (*w.shape[1:3], node.inputs[0].size(3), -1)), (3, 2, 0, 1))
    return _convolution("DepthwiseConv2d", node, filters, **_window(node, w.static_shape[1:3]))


@writes("ConvTranspose2D")
def deconv_2d(node: Node) -> Emit:
    """It crops half of a total from the start, and the rest from the end."""
    pads, filters = node.attrs["pads"], Builder().to_channels_first(_weights(node))
    totals = [sum(pads[i::2]) - node.attrs["output_padding"][i] for i in range(2)]
    require(min(totals) >= 0 and [total // 2 for total in totals] == list(pads[:2]), "it must crop both sides alike")
    args = {"strides": node.attrs["strides"], "padding_values": totals, "framework_type": _CAFFE}
    return _convolution("Deconv2D", node, filters, **args)


@writes("AveragePool2D", "MaxPool2D")
def pooling(node: Node) -> Emit:
    require(node.attrs["clamp"] == NO_CLAMP, "it takes no activation")
    kernel = node.attrs["kernel_shape"]
    args = {"pooling_type": POOLS[node.op.removesuffix("2D")], "kernels": kernel, "round_mode": 0}
    return Emit("Pooling", node.inputs, {**args, **_window(node, kernel)}, native=Takes.NCHW)


@writes("Dense")
def dense(node: Node) -> Emit:
    x, w = node.inputs[:2]
    require(node.attrs["clamp"] == NO_CLAMP, "MatMul ignores an activation")
    require(x.rank >= 2, "it takes no vectors")
    require(not node.argument(2) or w.size(0) > 1 or x.size(-2) == 1, "it misreads the bias of a single column")
    require(all(value.shape == w.shape[:1] for value in node.inputs[2:]), "its bias must be a vector")
    return Emit("MatMul", node.inputs, {"transpose_b": 1}, native=Takes.NHWC)


@writes("MatMul")
def matmul(node: Node) -> Emit:
    x, y = node.inputs
    require(min(x.rank, y.rank) == 2 or (x.rank > 2 and x.shape[:-2] == y.shape[:-2]), "it does not broadcast")
    return Emit("MatMul", node.inputs, {}, native=Takes.NHWC)


@writes("LogSoftmax", "Softmax")
def softmax(node: Node) -> Emit:
    """Without an axis it takes the channels, and naming them would be wrong."""
    require(node.attrs["axis"] == node.output.rank - 1 > 0, "it supports only the last of several axes")
    require(node.op == "Softmax" or is_read_only_by(node.output, "ReduceMax"), "it gives -inf where a share underflows")
    return Emit("Softmax", node.inputs, {"use_log": 1} if node.op == "LogSoftmax" else {})


@writes("LRN2D")
def local_response_norm(node: Node) -> Emit:
    size, attrs = node.attrs["size"], node.attrs
    require(size % 2, "its window must be odd")
    args = {"depth_radius": size // 2, "alpha": attrs["alpha"] / size, "beta": attrs["beta"], "bias": attrs["bias"]}
    return Emit("LocalResponseNorm", node.inputs, args, native=Takes.NCHW)


@writes("Resize2D")
def resize(node: Node) -> Emit:
    mode = node.attrs["coordinate_transformation_mode"]
    args = {
        "size": node.output.shape[1:3],
        "align_corners": mode == "align_corners",
        "coordinate_transformation_mode": mode == "half_pixel",
    }
    op = "ResizeBilinear" if node.attrs["mode"] == "linear" else "ResizeNearestNeighbor"
    return Emit(op, node.inputs[:1], args, native=Takes.NCHW)
