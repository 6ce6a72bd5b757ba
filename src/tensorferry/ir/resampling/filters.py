"""TensorFlow's other ways to resize, which Keras shares, as the [new, old] weights of one axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import limits
from tensorferry.ir.resampling.scaled import step_between_cells
from tensorferry.ir.resampling.standard import cubic, triangle
from tensorferry.ir.types import Array

CUBIC_STEPS = 1024
"""TensorFlow looks the weights of bicubic resizing up in a table with this many steps between two cells."""


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda distance: np.sinc(distance) * np.sinc(distance / radius) * (distance < radius)


def _mitchell(distance: Array) -> Array:
    near, far = np.polyval([7 / 6, -2, 0, 8 / 9], distance), np.polyval([-7 / 18, 2, -10 / 3, 16 / 9], distance)
    return np.where(distance < 1, near, far * (distance < 2))


_FILTERS: dict[str, Callable[[Array], Array]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": lambda distance: np.exp(-2 * distance**2) * (distance < 1.5),
    "keyscubic": cubic,
    "mitchellcubic": _mitchell,
    "triangle": triangle,
}
"""The weight of a cell by its distance."""


def filter_weights(name: str, old: int, new: int, scale: float, shift: float, antialias: bool) -> Array:
    """Antialiasing widens the filter by as much as the image shrinks."""
    require(name in _FILTERS, f"the interpolation '{name}' is not supported")
    limits.check_tensor_size((old, new, 4), np.float64)
    points = (np.arange(new)[:, None] + 0.5 - shift) / scale
    distances = np.abs(np.arange(old) + 0.5 - points) * (min(scale, 1) if antialias else 1)
    weights = np.where((points >= 0) & (points <= old), _FILTERS[name](distances), 0)
    totals = weights.sum(1, keepdims=True)
    return np.asarray(weights / np.where(totals == 0, 1, totals))


def cubic_weights(old: int, new: int, align_corners: bool, half_pixel: bool) -> Array:
    limits.check_tensor_size((old, new, 4), np.float64)
    half, a = (np.float32(0.5), -0.5) if half_pixel else (np.float32(0), -0.75)
    points = (np.arange(new, dtype=np.float32) + half) * step_between_cells(old, new, align_corners) - half
    floors = np.floor(points)
    fractions, weights = np.rint((points - floors) * CUBIC_STEPS) / CUBIC_STEPS, np.zeros((new, old))
    for tap in (-1, 0, 1, 2):
        weight, cells = cubic(np.abs(fractions - tap), a), floors.astype(int) + tap
        inside = np.clip(cells, 0, old - 1)
        weights[np.arange(new), inside] += weight * (cells == inside) if half_pixel else weight
    return np.asarray(weights / weights.sum(1, keepdims=True))


def area_weights(old: int, new: int, align_corners: bool) -> Array:
    limits.check_tensor_size((old, new, 4), np.float64)
    ratio = step_between_cells(old, new, align_corners)
    starts, edges = np.arange(new)[:, None] * ratio, np.append(np.arange(old), np.inf)
    return np.asarray(np.maximum(np.minimum(starts + ratio, edges[1:]) - np.maximum(starts, edges[:-1]), 0) / ratio)
