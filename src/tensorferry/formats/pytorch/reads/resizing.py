"""Interpolation, sampling on a grid, and moving cells between space and channels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.shapes import flatten
from tensorferry.formats.pytorch.reads.table import (
    aten,
    fixed,
)
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.reading.operators.sizes import Size, as_vector, reshaped, sizes_of
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.resampling.standard import nearest_cells
from tensorferry.ir.types import INT64

_NEAREST = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
_NEAREST_EXACT = {
    "mode": "nearest",
    "nearest_mode": "round_prefer_ceil",
    "coordinate_transformation_mode": "half_pixel",
}
_ANTIALIASED = {"antialias": 1, "exclude_outside": 1}
_MODES: dict[str, dict[str, Any]] = {
    **{f"upsample_nearest{rank}d": _NEAREST for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _NEAREST_EXACT for rank in (1, 2, 3)},
    **{f"upsample_{name}": {"mode": "linear"} for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": {"mode": "cubic"},
    "_upsample_bilinear2d_aa": {"mode": "linear", **_ANTIALIASED},
    "_upsample_bicubic2d_aa": {"mode": "cubic", "cubic_coeff_a": -0.5, **_ANTIALIASED},
}


def _resize(
    b: Builder, x: Value, attrs: Mapping[str, Any], sizes: Sequence[Size] | None, factors: Sequence[float] | None
) -> Value:
    """Where there are `factors`, they place the cells, even if the size is then rounded down."""
    old = x.shape[2:]
    if not sizes and factors and all(isinstance(size, int) for size in old):
        sizes = [math.floor(x.size(2 + i) * factor) for i, factor in enumerate(factors)]
    if not sizes:
        return b.Resize(x, None, np.array([1, 1, *(factors or ())], np.float32), **attrs)
    if attrs.get("coordinate_transformation_mode") == "align_corners":
        factors = None
    if any(isinstance(size, Value | str) for size in (*old, *sizes)):
        require(
            not factors or all(factor % 1 == 0 for factor in factors), "it has both open sizes and a fractional factor"
        )
        return b.Resize(x, None, None, as_vector(b, [*sizes_of(b, x, slice(2)), *sizes]), **attrs)
    new = fixed(sizes)
    ratios = [after / x.size(2 + i) for i, after in enumerate(new)]
    if attrs["mode"] == "nearest":
        cells = [_nearest_cells(attrs, x.size(2 + i), new[i], factor) for i, factor in enumerate(factors or ratios)]
        if not all(
            np.array_equal(own, nearest_cells(attrs, x.size(2 + i), new[i], ratios[i])) for i, own in enumerate(cells)
        ):
            return functools.reduce(lambda y, i: b.Gather(y, cells[i], axis=2 + i), range(len(new)), x)
    elif factors and list(factors) != ratios:
        kept = attrs["mode"] == "linear" and "antialias" not in attrs  # This kernel copies an axis that keeps its size.
        scales = [1 if kept and ratio == 1 else factor for factor, ratio in zip(factors, ratios, strict=True)]
        return b.Resize(x, None, np.array([1, 1, *scales], np.float32), **attrs)
    if all(ratio % 1 == 0 for ratio in ratios):
        return b.Resize(x, None, np.array([1, 1, *ratios], np.float32), **attrs)
    return b.Resize(x, None, None, as_vector(b, [*sizes_of(b, x, slice(2)), *new]), **attrs)


def _nearest_cells(attrs: Mapping[str, Any], old: int, new: int, factor: float) -> Array:
    """PyTorch multiplies by the inverse of the factor in float32, and ONNX divides, so they can pick other cells."""
    limits.check_tensor_size([new], INT64)
    at = np.arange(new, dtype=np.float32) + np.float32(0.5 * (attrs["nearest_mode"] != "floor"))
    return np.asarray(np.minimum(at * np.float32(1 / factor), old - 1), INT64)


def _define(name: str, attrs: Mapping[str, Any]) -> None:
    def with_corners(align_corners: bool) -> dict[str, Any]:
        require(not (align_corners and "antialias" in attrs), "it has both align_corners and antialias")
        return {**attrs, "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel"}

    def given(factors: Sequence[float | None]) -> list[float] | None:
        return [factor for factor in factors if factor] or None

    if attrs["mode"] == "nearest":
        aten(f"{name}.vec")(lambda b, x, sizes, factors: _resize(b, x, attrs, sizes, factors))
        aten(name)(lambda b, x, sizes, *factors: _resize(b, x, attrs, sizes, given(factors)))
    else:
        aten(f"{name}.vec")(lambda b, x, sizes, align, factors: _resize(b, x, with_corners(align), sizes, factors))
        aten(name)(lambda b, x, sizes, align, *factors: _resize(b, x, with_corners(align), sizes, given(factors)))


for _name, _attrs in _MODES.items():
    _define(_name, _attrs)


@aten("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(b: Builder, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    mode_name, padding_name = (
        dict(enumerate(("linear", "nearest", "cubic")))[mode],
        dict(enumerate(("zeros", "border", "reflection")))[padding],
    )
    return b.GridSample(x, grid, mode=mode_name, padding_mode=padding_name, align_corners=int(align_corners))


@aten("affine_grid_generator")
def affine_grid(b: Builder, theta: Value, size: Sequence[Size], align_corners: bool) -> Value:
    sizes = fixed(size[2:])
    limits.check_tensor_size([*sizes, len(sizes) + 1], theta.dtype)
    lines = [np.linspace(-1, 1, count) * (count > 1 if align_corners else (count - 1) / count) for count in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    return reshaped(
        b, b.MatMul(points.astype(theta.dtype), arithmetic.swap_last_axes(b, theta)), [size[0], *sizes, len(sizes)]
    )


def _on_images(b: Builder, x: Value, layer: Callable[[Value], Value]) -> Value:
    """With any number of axes before the channels."""
    if x.rank == 4:
        return layer(x)
    y = layer(b.Unsqueeze(x, [0]) if x.rank == 3 else flatten(b, x, 0, -4))
    return reshaped(b, y, [*sizes_of(b, x, slice(-3)), *sizes_of(b, y, slice(1, None))])


@aten("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Value, factor: int) -> Value:
    return _on_images(b, x, lambda x: b.DepthToSpace(x, blocksize=factor, mode="CRD"))


@aten("pixel_unshuffle")
def pixel_unshuffle(b: Builder, x: Value, factor: int) -> Value:
    return _on_images(b, x, lambda x: b.ChannelShuffle(b.SpaceToDepth(x, blocksize=factor), axis=1, groups=factor**2))


aten("channel_shuffle")(lambda b, x, groups: b.ChannelShuffle(x, axis=1, groups=groups))
