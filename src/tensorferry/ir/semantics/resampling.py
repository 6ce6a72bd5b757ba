"""Which input cells a Resize reads for each output cell, and with what weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorferry.errors import Declined
from tensorferry.ir.nodes import Node
from tensorferry.ir.types import Array

_TENSORFLOW_ROUNDING = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}
_PROBE_SIZES = (2, 3, 7)
_ROUNDERS = {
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


def _kernel(attrs: Mapping[str, Any], distance: Array) -> Array:
    if attrs["mode"] == "linear":
        return np.asarray(np.maximum(1 - distance, 0))
    a = attrs["cubic_coeff_a"]
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def sampling_matrix(
    attrs: Mapping[str, Any], old: int, new: int, scale: float, roi: tuple[float, float] = (0, 1)
) -> Array:
    """The [new, old] weights of one axis. A row of zeros is a cell outside the input, which is extrapolated."""
    mode = attrs["coordinate_transformation_mode"]
    at = _coordinates(mode, old, new, scale, roi).astype(np.float64)
    if attrs["mode"] == "nearest":
        cells, weights = _ROUNDERS[attrs["nearest_mode"]](at)[:, None], np.ones((new, 1))  # type: ignore[operator]
    else:
        stretch = min(scale, 1) if attrs.get("antialias") else 1
        reach = math.ceil((1 if attrs["mode"] == "linear" else 2) / stretch)
        cells = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
        weights = _kernel(attrs, np.abs(cells - at[:, None]) * stretch)
        if attrs.get("exclude_outside"):
            weights = weights * ((cells >= 0) & (cells < old))
        weights = weights / weights.sum(axis=1, keepdims=True)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], np.clip(cells, 0, old - 1).astype(int)), weights)
    return np.asarray(matrix * ((at >= 0) & (at <= old - 1))[:, None]) if mode == "tf_crop_and_resize" else matrix


def tensorflow_mode(node: Node) -> str | None:
    """The one of TensorFlow's coordinate transformations that reads the same cells as this Resize, if any."""
    attrs, given = node.attrs, node.attrs["coordinate_transformation_mode"]
    if attrs["mode"] == "cubic" or given == "tf_crop_and_resize":
        return None
    cases = []
    for old, new, scale in list(zip(node.inputs[0].shape, node.output.shape, axis_scales(node), strict=True))[2:]:
        if scale is None:
            exact = attrs["mode"] == "linear" or attrs["nearest_mode"] == _TENSORFLOW_ROUNDING.get(given)
            return given if given in _TENSORFLOW_ROUNDING and exact and not attrs["antialias"] else None
        if isinstance(old, int) and isinstance(new, int):
            cases.append((old, new, scale))
        elif scale % 1:
            return None
        else:
            cases += [(size, size * int(scale), scale) for size in _PROBE_SIZES]
    for mode in sorted(_TENSORFLOW_ROUNDING, key=lambda mode: mode != given):
        theirs = {
            "mode": attrs["mode"],
            "coordinate_transformation_mode": mode,
            "nearest_mode": _TENSORFLOW_ROUNDING[mode],
        }
        if all(_samples_alike(attrs, theirs, *case) for case in cases):
            return mode
    return None


def _samples_alike(ours: Mapping[str, Any], theirs: Mapping[str, Any], old: int, new: int, scale: float) -> bool:
    wanted = sampling_matrix(ours, old, new, scale)
    if ours["mode"] != "nearest":
        return np.allclose(wanted, sampling_matrix(theirs, old, new, new / old), rtol=0, atol=1e-5)
    return np.array_equal(wanted.argmax(axis=1), tensorflow_nearest(theirs["coordinate_transformation_mode"], old, new))


def tensorflow_nearest(mode: str, old: int, new: int) -> Array:
    """The cells that TensorFlow's nearest-neighbour kernels read, in their own float32 arithmetic."""
    step = (
        np.float32(old - 1) / np.float32(new - 1)
        if mode == "align_corners" and new > 1
        else np.float32(old) / np.float32(new)
    )
    at = (np.arange(new, dtype=np.float32) + np.float32(0.5 * (mode == "half_pixel"))) * step
    return np.minimum(np.floor(at.astype(np.float64) + 0.5 * (mode == "align_corners")), old - 1).astype(np.int64)
