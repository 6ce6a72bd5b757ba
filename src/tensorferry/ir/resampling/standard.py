"""Which input cells ONNX's Resize reads for each output cell, and with what weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorferry.errors import Declined
from tensorferry.ir.nodes import Node
from tensorferry.ir.types import Array

_ROUNDERS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def axis_scales(node: Node) -> list[float | None]:
    """For each axis, the scale that the coordinates are computed with; None where open sizes hide it."""
    x, y, given = node.inputs[0], node.output, node.argument(2)
    axes = [axis % x.rank for axis in node.attrs.get("axes") or range(x.rank)]
    if given and given.shape != (0,):
        by_axis = dict(zip(axes, given.array.tolist(), strict=True))
        return [by_axis.get(axis, 1.0) for axis in range(x.rank)]
    if (policy := node.attrs["keep_aspect_ratio_policy"]) != "stretch":
        ratios = [size / x.size(axis) for axis, size in zip(axes, node.inputs[-1].ints(), strict=True)]
        return [(min if policy == "not_larger" else max)(ratios) if axis in axes else 1.0 for axis in range(x.rank)]
    pairs = zip(x.shape, y.shape, strict=True)
    return [1.0 if a == z else z / a if isinstance(a, int) and isinstance(z, int) else None for a, z in pairs]


def _coordinates(mode: str, old: int, new: int, scale: float, roi: tuple[float, float]) -> Array:
    # Runtimes compute in float32, which decides on which side of a cell's edge a coordinate falls.
    at, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    if mode == "tf_crop_and_resize":
        span = (roi[1] - roi[0]) * (old - 1)
        return np.asarray(roi[0] * (old - 1) + (at * span / (new - 1) if new > 1 else at + span / 2))
    if mode == "align_corners":
        return np.asarray(at * (old - 1) / max(new - 1, 1))
    if mode in ("asymmetric", "tf_half_pixel_for_nn"):
        return np.asarray((at + (0 if mode == "asymmetric" else 0.5)) / factor)
    if mode not in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"):
        raise Declined(f"there is no coordinate transformation '{mode}'")
    if mode == "pytorch_half_pixel" and new == 1:
        return at
    offset = old / 2 * (1 - new / (scale * old)) if mode == "half_pixel_symmetric" else 0
    return np.asarray(offset + (at + 0.5) / factor - 0.5)


def triangle(distance: Array) -> Array:
    """The weight of a cell in linear interpolation."""
    return np.asarray(np.maximum(1 - distance, 0))


def cubic(distance: Array, a: float = -0.5) -> Array:
    """The weight of a cell in Keys's cubic interpolation."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def nearest_cells(attrs: Mapping[str, Any], old: int, new: int, scale: float) -> Array:
    """The cell of one axis that each of the result's is copied from."""
    at = _coordinates(attrs["coordinate_transformation_mode"], old, new, scale, (0, 1)).astype(np.float64)
    return np.asarray(np.clip(_ROUNDERS[attrs["nearest_mode"]](at), 0, old - 1), np.int64)


def sampling_matrix(
    attrs: Mapping[str, Any], old: int, new: int, scale: float, roi: tuple[float, float] = (0, 1)
) -> Array:
    """The [new, old] weights of one axis. A row of zeros is a cell outside the input, which is extrapolated."""
    mode = attrs["coordinate_transformation_mode"]
    at = _coordinates(mode, old, new, scale, roi).astype(np.float64)
    if attrs["mode"] == "nearest":
        cells, weights = _ROUNDERS[attrs["nearest_mode"]](at)[:, None], np.ones((new, 1))
    else:
        stretch = min(scale, 1) if attrs.get("antialias") else 1
        reach = math.ceil((1 if attrs["mode"] == "linear" else 2) / stretch)
        cells = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
        distances = np.abs(cells - at[:, None]) * stretch
        weights = triangle(distances) if attrs["mode"] == "linear" else cubic(distances, attrs["cubic_coeff_a"])
        if attrs.get("exclude_outside"):
            weights = weights * ((cells >= 0) & (cells < old))
        weights = weights / weights.sum(axis=1, keepdims=True)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], np.clip(cells, 0, old - 1).astype(int)), weights)
    return np.asarray(matrix * ((at >= 0) & (at <= old - 1))[:, None]) if mode == "tf_crop_and_resize" else matrix
