"""Convolutions with only the padding, groups and dilations that a target has."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import windows
from tensorferry.rewrite import op, optional, rule, var, weight

_LOWERED = ("Conv2D", "Conv3D", "DepthwiseConv2D")


def _spatial_axes(node: Node) -> range:
    return range(1, node.output.rank - 1) if node.op in _LOWERED else range(2, node.output.rank)


@rule(op.Conv(var.x, var.w, optional(var.bias), auto_pad="NOTSET").where(lambda node: node.output.rank == 3))
def conv_1d_as_2d(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """A convolution over a signal -> one over an image of one row"""
    attrs = {name: (1, *root.attrs[name]) for name in ("strides", "dilations")}
    y = b.rebuild(
        root,
        [b.Unsqueeze(x, [2]), b.Unsqueeze(w, [2]), bias],
        pads=(0, root.attrs["pads"][0], 0, root.attrs["pads"][1]),
        **attrs,
    )
    return b.Squeeze(y[0], [2])


@rule(op[("Conv", *_LOWERED)](var.x, ...))
def conv_with_explicit_padding(b: Builder, root: Node, x: Value) -> Value | None:
    """Conv(x, pads) -> Conv(Pad(x))"""
    pads, axes = root.attrs.get("pads", ()), _spatial_axes(root)
    if not any(pads):
        return None
    widths = [pads[axes.index(axis) :: len(axes)] if axis in axes else (0, 0) for axis in range(x.rank)]
    return b.rebuild(root, [b.pad(x, widths), *root.arguments[1:]], pads=(0,) * len(pads))[0]


@rule(op.Conv(var.x, var.w, ...).where(lambda node: "pads" not in node.attrs))
def conv_with_computed_padding(b: Builder, root: Node, x: Value, w: Value) -> Value:
    """Conv(x, auto_pad) -> Conv(Pad(x)), with the pads worked out at run time from open sizes"""
    strides = np.array(root.attrs["strides"])
    spans = np.array(windows.extents(w.static_shape[2:], root.attrs["dilations"]))
    total = b.Max(b.Sub(spans - 1, b.Mod(b.Sub(b.Shape(x, start=2), 1), strides)), 0)
    half = b.Div(total, 2)
    sides = [half, b.Sub(total, half)][:: 1 if root.attrs["auto_pad"] == "SAME_UPPER" else -1]
    padded = b.Pad(x, b.Concat([0, 0], sides[0], [0, 0], sides[1], axis=0))
    padded.dims = (*x.shape[:2], *padded.shape[2:])
    return b.rebuild(root, [padded, *root.arguments[1:]], auto_pad="NOTSET")[0]


@rule(op["Conv", "Conv2D"](var.x, var.w, optional(var.bias)).where(lambda node: node.attrs["group"] > 1))
def grouped_conv_as_concat(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """A convolution in groups -> one for each group"""
    axis, groups = 1 if root.op == "Conv" else 3, root.attrs["group"]
    inputs = b.split(x, [x.size(axis) // groups] * groups, axis)
    filters = b.split(w, [w.size(0) // groups] * groups, 0)
    biases = b.split(bias, [w.size(0) // groups] * groups, 0) if bias else [None] * groups
    parts = [b.rebuild(root, operands, group=1)[0] for operands in zip(inputs, filters, biases, strict=True)]
    return b.Concat(*(b.stored_as(part, root.output.quant) for part in parts), axis=axis)


def _with_holes(w: Value, axes: Sequence[int], dilations: Sequence[int]) -> Value:
    spans = iter(windows.extents([w.size(axis) for axis in axes], dilations))
    zero = w.to_stored(
        np.zeros([next(spans) if axis in axes else size for axis, size in enumerate(w.static_shape)], w.dtype)
    )
    zero[tuple(slice(None, None, dilations[axes.index(axis)] if axis in axes else 1) for axis in range(w.rank))] = (
        w.stored
    )
    return Value.constant(zero, w.name, quant=w.quant)


@rule(op["Conv", "Conv2D", "ConvTranspose", "DepthwiseConv2D"](var.x, weight.w, optional(var.bias)))
def dilation_into_kernel(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """A dilated convolution -> one whose kernel has zeros between its taps"""
    dilations = root.attrs["dilations"]
    if set(dilations) == {1}:
        return None
    return b.rebuild(root, [x, _with_holes(w, _spatial_axes(root), dilations), bias], dilations=(1,) * len(dilations))[
        0
    ]


@rule(op.ConvTranspose2D(var.x, var.w, optional(var.bias)))
def conv_transpose_with_cropping(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """ConvTranspose2D(x, pads) -> Slice(ConvTranspose2D(x))"""
    pads, extra, strides = root.attrs["pads"], root.attrs["output_padding"], root.attrs["strides"]
    if not any(pads) and all(more < stride for more, stride in zip(extra, strides, strict=True)):
        return None
    # More rows of zeros at the input's end give the rows that the output padding asks for.
    rows = [-(-max(extra[i] - pads[2 + i], 0) // strides[i]) for i in range(2)]
    grown = b.pad(x, [(0, 0), (0, rows[0]), (0, rows[1]), (0, 0)])
    whole = b.stored_as(b.rebuild(root, [grown, w, bias], pads=(0,) * 4, output_padding=(0, 0))[0], root.output.quant)
    ends = [extra[i] - pads[2 + i] - rows[i] * strides[i] for i in range(2)]
    return b.slice(whole, {1 + i: slice(pads[i] or None, ends[i] or None) for i in range(2)})


def _spread(b: Builder, x: Value, axis: int, stride: int) -> Value:
    """`x` with stride - 1 zeros after each cell of one axis."""
    if stride == 1:
        return x
    inner = math.prod(x.size(later) for later in range(axis + 1, x.rank))
    padded = b.pad(b.reshape(x, (-1, 1, inner)), [(0, 0), (0, stride - 1), (0, 0)])
    return b.reshape(padded, (*x.shape[:axis], x.size(axis) * stride, *x.shape[axis + 1 :]), x)


@rule(op.ConvTranspose(var.x, var.w, optional(var.bias), auto_pad="NOTSET"))
def conv_transpose_as_conv(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """ConvTranspose(x, w) -> Conv(x with zeros between its cells, w reversed)"""
    attrs, rank, groups, kernel = root.attrs, x.rank - 2, root.attrs["group"], w.static_shape[2:]
    filters = b.transpose(b.reshape(w, (groups, w.size(0) // groups, w.size(1), -1)), (0, 2, 1, 3))
    filters = b.reshape(
        b.slice(filters, {3: slice(None, None, -1)}), (groups * w.size(1), w.size(0) // groups, *kernel)
    )
    begins, ends = [], []
    for axis, span in enumerate(windows.extents(kernel, attrs["dilations"])):
        x = _spread(b, x, 2 + axis, attrs["strides"][axis])
        begins.append(span - 1 - attrs["pads"][axis])
        ends.append(span - attrs["strides"][axis] - attrs["pads"][rank + axis] + attrs["output_padding"][axis])
    pads = [max(pad, 0) for pad in (*begins, *ends)]
    y = b.stored_as(b.Conv(x, filters, bias, group=groups, dilations=attrs["dilations"], pads=pads), root.output.quant)
    return b.slice(y, {2 + i: slice(max(-begins[i], 0) or None, min(ends[i], 0) or None) for i in range(rank)})


@rule(op.ConvInteger(var.x, var.w, optional(var.x_zero), optional(var.w_zero)))
def conv_integer_as_float(
    b: Builder, root: Node, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None
) -> Value | None:
    """ConvInteger -> Conv in float32, where every sum is small enough to be exact"""
    if w.elements // w.size(0) * 255 * 255 >= 2**24:
        return None
    data, filters = b.cast(x, "float32"), b.cast(w, "float32")
    data = b.Sub(data, b.cast(x_zero, "float32")) if x_zero else data
    filters = b.Sub(filters, b.reshape(b.cast(w_zero, "float32"), (-1, *[1] * (w.rank - 1)))) if w_zero else filters
    return b.cast(b.Round(b.Conv(data, filters, **root.attrs)), "int32")
