"""Convolutions, pools and resizing, with their channels first."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir.dims import Dim, Shape, product, quotient, total
from tensorferry.ir.nodes import Node
from tensorferry.ir.resampling.standard import axis_scales
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.axes import Axis, kept, kept_except, mixed, reduced, windowed
from tensorferry.ir.semantics.families import POOLS
from tensorferry.ir.semantics.inference import known_sizes, with_open_sizes
from tensorferry.ir.semantics.registry import AXES, MACS, SHAPES
from tensorferry.ir.types import fixed_product


@SHAPES.of("Conv", *POOLS)
def _window_shape(node: Node) -> Shape | None:
    """Pooling that rounds up drops an empty window."""
    attrs, old = node.attrs, node.inputs[0].shape
    if "pads" not in attrs or "kernel_shape" not in attrs or "dilations" not in attrs:
        return None
    shape: list[Dim | None] = [old[0], node.inputs[1].shape[0] if node.op == "Conv" else old[1]]
    rank = len(old) - 2
    for axis, span in enumerate(windows.extents(attrs["kernel_shape"], attrs["dilations"])):
        size, stride, (begin, end) = old[2 + axis], attrs["strides"][axis], attrs["pads"][axis::rank]
        if isinstance(size, int):
            shape.append(windows.window_count(size, span, stride, begin, end, ceil=bool(attrs.get("ceil_mode"))))
        else:
            room = None if attrs.get("ceil_mode") and stride > 1 else total([size, begin, end, stride], less=[span])
            shape.append(None if room is None else quotient(room, stride))
    return with_open_sizes(shape)


@SHAPES.of("Resize")
def _resize_shape(node: Node) -> Shape | None:
    shape: list[Dim | None] = list(node.inputs[0].shape)
    axes = node.attrs.get("axes") or range(len(shape))
    scales, sizes = node.argument(2), node.argument(3)
    if sizes and sizes.shape != (0,):
        wanted = known_sizes(sizes)
        if wanted is None or len(wanted) != len(axes) or node.attrs["keep_aspect_ratio_policy"] != "stretch":
            return None
        for axis, size in zip(axes, wanted, strict=True):
            shape[axis] = size
    elif scales and scales.is_constant and scales.elements == len(axes):
        for axis, scale in zip(axes, scales.array, strict=True):
            old = shape[axis]
            shape[axis] = math.floor(np.float32(old) * scale) if isinstance(old, int) else _times(old, scale)
    else:
        return None
    return with_open_sizes(shape)


def _times(size: Dim | None, scale: float) -> Dim | None:
    return product((size, int(scale))) if size is not None and scale % 1 == 0 else None


@AXES.of("Conv", *POOLS)
def _window_axes(node: Node, position: int) -> list[Axis] | None:
    attrs, x = node.attrs, node.inputs[0]
    if position or "kernel_shape" not in attrs:
        return None
    keeps_channels = node.op in POOLS or attrs["group"] == x.shape[1] == node.output.shape[1]
    spans = windows.extents(attrs["kernel_shape"], attrs["dilations"])
    spatial = [
        windowed(2 + i, span, attrs["strides"][i], attrs["pads"][i]) if "pads" in attrs else mixed(2 + i)
        for i, span in enumerate(spans)
    ]
    return [kept(0), kept(1) if keeps_channels else mixed(1), *spatial]


@AXES.of("ConvTranspose")
def _transposed_window_axes(node: Node, position: int) -> list[Axis] | None:
    return None if position else [kept(0), *map(mixed, range(1, node.output.rank))]


@AXES.of("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _global_pool_axes(node: Node, position: int) -> list[Axis]:
    return [kept(0), kept(1), *map(reduced, range(2, node.output.rank))]


@AXES.of("LRN")
def _local_response_axes(node: Node, position: int) -> list[Axis]:
    size = node.attrs["size"]
    return kept_except(node.output.rank, {1: windowed(1, size, padding=(size - 1) // 2)})


@AXES.of("Resize")
def _resize_axes(node: Node, position: int) -> list[Axis] | None:
    is_computed = any(value and not value.is_constant for value in node.arguments[1:3])
    if position or is_computed or node.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
        return None
    if node.attrs["keep_aspect_ratio_policy"] != "stretch":
        return None
    return [kept(axis) if scale == 1 else mixed(axis) for axis, scale in enumerate(axis_scales(node))]


@MACS.of("Conv", "ConvInteger", "ConvTranspose")
def _convolution_macs(node: Node) -> int:
    x, w = node.inputs[:2]
    return (x if node.op == "ConvTranspose" else node.output).elements * fixed_product(w.shape[1:])
