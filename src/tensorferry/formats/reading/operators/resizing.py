"""Resizing channels-last images, as TensorFlow does it."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.ir import Array, Builder, Value
from tensorferry.ir.ops.channels_last import is_standard_resize, resize_2d


def resize(b: Builder, x: Value, size: Value, mode: str, *, align_corners: bool, half_pixel: bool) -> Value:
    """ResizeBilinear or ResizeNearestNeighbor to `size`, [height, width]."""
    require(not (align_corners and half_pixel), "align_corners and half_pixel_centers exclude each other")
    transformation = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    size = b.reshape(size, (2,))
    if is_standard_resize(x, size, mode, transformation):
        return resize_2d(b, x, size, mode=mode, coordinate_transformation_mode=transformation)
    return b.Resize2D(x, size, mode=mode, coordinate_transformation_mode=transformation)


def resize_by_weights(b: Builder, x: Value, down: Array, across: Array) -> Value:
    """Each matrix is [new size, old size]."""
    rows = b.Dense(b.transpose(x, (0, 3, 2, 1)), down.astype(x.dtype))
    return b.to_channels_last(b.Dense(b.transpose(rows, (0, 1, 3, 2)), across.astype(x.dtype)))
