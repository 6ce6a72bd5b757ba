"""Resizing and sampling, in Gathers and arithmetic."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.ops.channels_last import gather_nearest
from tensorferry.ir.resampling.standard import axis_scales, sampling_matrix
from tensorferry.rewrite import op, optional, rule, var


@rule(op.Resize(var.x, None, optional(var.scales), optional(var.sizes)).where(lambda node: "axes" in node.attrs))
def resize_without_axes(b: Builder, root: Node, x: Value, scales: Value | None) -> Value | None:
    """Resize(x, axes) -> Resize(x), with a scale or a size for every axis"""
    if root.attrs["keep_aspect_ratio_policy"] != "stretch":
        return None
    operands = (
        [np.array(axis_scales(root), np.float32)]
        if scales and scales.elements
        else [None, b.sizes(root.output.shape, x)]
    )
    return b.rebuild(root, [x, None, *operands], axes=None)[0]


@rule(op.Resize(var.x, ...).where(lambda node: node.output.rank == 4 and "axes" not in node.attrs))
def resize_with_channels_first(b: Builder, root: Node, x: Value) -> Value | None:
    """A Resize of the middle axes -> Transpose(Resize(Transpose(x)))"""
    y, given = root.output, [value if value and value.elements else None for value in map(root.argument, (2, 3))]
    if (
        x.shape[3] != y.shape[3]
        or x.shape[1] == y.shape[1]
        or root.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
    ):
        return None
    reordered = [value and b.Gather(value, [0, 3, 1, 2]) for value in given]
    return b.to_channels_last(b.rebuild(root, [b.to_channels_first(x), None, *reordered])[0])


def _resample(b: Builder, x: Value, axis: int, matrix: Array) -> Value:
    taps = max(int(np.count_nonzero(matrix, axis=1).max()), 1)
    cells = np.argsort(matrix == 0, axis=1, kind="stable")[:, :taps]
    weights = np.take_along_axis(matrix, cells, axis=1).reshape(-1, taps, *[1] * (x.rank - 1 - axis))
    if (weights == 1).all():
        return b.Gather(x, cells[:, 0], axis=axis)
    terms = [b.Mul(b.Gather(x, cells[:, k], axis=axis), weights[:, k].astype(x.dtype)) for k in range(taps)]
    return functools.reduce(b.Add, terms)


@rule(op.Resize(var.x, optional(var.roi), ...))
def resize_as_gathers(b: Builder, root: Node, x: Value, roi: Value | None) -> Value | None:
    """Resize(x) -> a weighted sum of Gathers, one axis after another"""
    if x.dtype.kind != "f" and root.attrs["mode"] != "nearest":
        return None
    regions: dict[int, tuple[float, float]] = {}
    if roi and root.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
        axes = [axis % x.rank for axis in root.attrs.get("axes") or range(x.rank)]
        regions = dict(zip(axes, map(tuple, roi.array.reshape(2, -1).T.tolist()), strict=True))
    inside = np.ones([1] * x.rank, bool)
    for axis, scale in enumerate(axis_scales(root)):
        if scale == 1 and regions.get(axis, (0, 1)) == (0, 1):
            continue
        old, new = x.size(axis), root.output.size(axis)
        matrix = sampling_matrix(root.attrs, old, new, scale or new / old, regions.get(axis, (0, 1)))
        inside = inside & matrix.any(axis=1).reshape(-1, *[1] * (x.rank - 1 - axis))
        x = _resample(b, x, axis, matrix)
    return x if inside.all() else b.Where(inside, x, root.attrs["extrapolation_value"])


@rule(op.Resize2D(var.x, var.size, mode="nearest"))
def nearest_as_gathers(b: Builder, root: Node, x: Value, size: Value) -> Value:
    """Resize2D(x, nearest) -> Gather(Gather(x, columns), rows)"""
    return gather_nearest(b, x, size, root.attrs["coordinate_transformation_mode"])


def _reflected(b: Builder, at: Value, low: float, high: float) -> Value:
    period = 2 * (high - low) or 1
    shifted = b.Sub(at, low)
    phase = b.Sub(shifted, b.Mul(b.Floor(b.Div(shifted, period)), period))
    return b.Add(b.Min(phase, b.Sub(period, phase)), low)


def _cubic_weights(b: Builder, fraction: Value) -> list[Value]:
    a = -0.75

    def near(d: Value) -> Value:
        return b.Add(b.Mul(b.Mul(b.Sub(b.Mul(d, a + 2), a + 3), d), d), 1)

    def far(d: Value) -> Value:
        return b.Sub(b.Mul(b.Add(b.Mul(b.Sub(b.Mul(d, a), 5 * a), d), 8 * a), d), 4 * a)

    return [far(b.Add(fraction, 1)), near(fraction), near(b.Sub(1, fraction)), far(b.Sub(2, fraction))]


def _grid_taps(b: Builder, node: Node, normalized: Value, size: int) -> list[tuple[Value, Value]]:
    """The cells of one axis that each point reads, with their weights."""
    mode, padding = node.attrs["mode"], node.attrs["padding_mode"]
    low, high = (0.0, size - 1.0) if node.attrs["align_corners"] else (-0.5, size - 0.5)
    at = b.Add(b.Mul(b.Add(normalized, 1), (high - low) / 2), low)
    if padding != "zeros" and mode != "cubic":
        at = b.Clip(_reflected(b, at, low, high) if padding == "reflection" else at, 0, size - 1)
    start = b.Round(at) if mode == "nearest" else b.Floor(at)
    fraction = b.Sub(at, start)
    if mode == "nearest":
        weights = [b.Add(b.Mul(fraction, 0), 1)]
    else:
        weights = _cubic_weights(b, fraction) if mode == "cubic" else [b.Sub(1, fraction), fraction]
    taps = []
    for offset, share in enumerate(weights, -(mode == "cubic")):
        cell = b.Add(start, offset)
        kept = b.Clip(_reflected(b, cell, low, high) if padding == "reflection" else cell, 0, size - 1)
        share = b.Mul(share, b.cast(b.Equal(cell, kept), share.dtype)) if padding == "zeros" else share
        taps.append((b.cast(b.Round(kept), "int32"), share))
    return taps


@rule(op.GridSample(var.x, var.grid))
def grid_sample_as_gathers(b: Builder, root: Node, x: Value, grid: Value) -> Value | None:
    """GridSample(x, grid) -> a weighted sum of Gathers"""
    if x.dtype != grid.dtype:
        return None
    sizes = x.static_shape[2:]
    points = b.split(b.reshape(grid, (-1, len(sizes))), [1] * len(sizes), 1)[::-1]
    pixels = b.reshape(b.to_channels_last(x), (-1, x.size(1)))
    images = np.repeat(np.arange(x.size(0), dtype=np.int32), math.prod(grid.static_shape[1:-1])).reshape(-1, 1)
    terms = []
    for corner in itertools.product(*(_grid_taps(b, root, *pair) for pair in zip(points, sizes, strict=True))):
        row = Value.constant(images if x.size(0) > 1 else np.int32(0))
        for (cell, _), size in zip(corner, sizes, strict=True):
            row = b.Add(b.Mul(row, size), cell)
        terms.append(
            b.Mul(b.take(pixels, b.reshape(row, (-1,))), functools.reduce(b.Mul, [share for _, share in corner]))
        )
    return b.to_channels_first(b.reshape(functools.reduce(b.Add, terms), (*grid.shape[:-1], x.size(1))))
