"""Resizing channels-last images, as TensorFlow does it."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import Array, Builder, Shape, Value
from tensorferry.ir.ops.channels_last import is_standard_resize, resize_2d
from tensorferry.ir.resampling.scaled import step_between_cells

_EXACT_STEPS = 64
"""With weights that are multiples of a fraction this coarse, float32 interpolates bytes without rounding."""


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


def rounds_inexactly(old: Shape, new: Sequence[int]) -> bool:
    """Whether the order of a bilinear resize's arithmetic can decide on which side of .5 a pixel falls."""
    steps = [Fraction(before, after) for before, after in zip(old, new, strict=True) if isinstance(before, int)]
    return len(steps) == 2 and any(_EXACT_STEPS % step.denominator for step in steps)


def interpolate_in_order(b: Builder, x: Value, size: Sequence[int]) -> Value:
    """ResizeBilinear between the centres of pixels, with each rounding of TensorFlow's kernel."""
    for axis, new in ((x.rank - 2, size[1]), (x.rank - 3, size[0])):
        old, half = x.size(axis), np.float32(0.5)
        at = (np.arange(new, dtype=np.float32) + half) * step_between_cells(old, new, False) - half
        first, second = (
            b.Gather(x, np.clip(cells, 0, old - 1).astype(np.int64), axis=axis) for cells in (np.floor(at), np.ceil(at))
        )
        weights = (at - np.floor(at)).reshape(-1, *[1] * (x.rank - 1 - axis))
        x = b.Add(first, b.Mul(b.Sub(second, first), weights))
    return x
