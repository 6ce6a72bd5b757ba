"""Nearest and linear resizing as TensorFlow, TFLite and MACE do it, which is what Resize2D means.

They multiply each coordinate by old / new in float32, where ONNX divides it by new / old. A coordinate that lies on the
edge between two cells may then fall on the other side.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorferry.ir import limits
from tensorferry.ir.builder import Builder
from tensorferry.ir.dims import Dim, product
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.resampling.standard import axis_scales, nearest_cells, sampling_matrix
from tensorferry.ir.types import Array

_ROUNDING = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}


RESIZE_BITS = 10
"""Of fraction, in the weights of integer kernels."""
_PROBE_SIZES = (2, 3, 7)
_LONG_AXIS, _LARGEST_PROBED_FACTOR = 4096, 64
"""An open axis that grows by a whole factor is judged by a long one, whose cells begin with those of any shorter."""


def scaled_transformation(node: Node) -> str | None:
    """The one of TensorFlow's coordinate transformations that reads the same cells as this Resize, if any."""
    attrs, given = node.attrs, node.attrs["coordinate_transformation_mode"]
    if attrs["mode"] == "cubic" or given == "tf_crop_and_resize":
        return None
    cases = []
    for old, new, scale in list(zip(node.inputs[0].shape, node.output.shape, axis_scales(node), strict=True))[2:]:
        if scale is None:
            exact = attrs["mode"] == "linear" or attrs["nearest_mode"] == _ROUNDING.get(given)
            return given if given in _ROUNDING and exact and not attrs["antialias"] else None
        if isinstance(old, int) and isinstance(new, int):
            cases.append((old, new, scale))
        elif scale % 1:
            return None
        else:
            cases += [(size, size * int(scale), scale) for size in _PROBE_SIZES]
    for mode in sorted(_ROUNDING, key=lambda mode: mode != given):
        if all(_samples_alike(attrs, mode, *case) for case in cases):
            return mode
    return None


def standard_attributes(mode: str, transformation: str) -> dict[str, str]:
    """Those of the Resize that is the same but for rounding."""
    return {"mode": mode, "coordinate_transformation_mode": transformation, "nearest_mode": _ROUNDING[transformation]}


def _samples_alike(attrs: Mapping[str, Any], transformation: str, old: int, new: int, scale: float) -> bool:
    if attrs["mode"] == "nearest":
        return np.array_equal(nearest_cells(attrs, old, new, scale), scaled_nearest_cells(transformation, old, new))
    theirs = sampling_matrix(standard_attributes(attrs["mode"], transformation), old, new, new / old)
    return np.allclose(sampling_matrix(attrs, old, new, scale), theirs, rtol=0, atol=1e-5)


def step_between_cells(old: int, new: int, align_corners: bool) -> np.float32:
    """How far the result's cells lie apart, in the input's."""
    return np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)


def scaled_nearest_cells(transformation: str, old: int, new: int) -> Array:
    """The cell of one axis that each of the result's is copied from."""
    is_aligned = transformation == "align_corners"
    centres = np.arange(new, dtype=np.float32) + np.float32(0.5 * (transformation == "half_pixel"))
    at = centres * step_between_cells(old, new, is_aligned)
    return np.minimum(np.floor(at.astype(np.float64) + 0.5 * is_aligned), old - 1).astype(np.int64)


def computed_nearest_cells(b: Builder, transformation: str, old: Value, new: Value) -> Value:
    """The same for sizes that are known only as the model runs, as int64 scalars."""
    centres, span, steps = (b.cast(value, "float32") for value in (b.Range(0, new, 1), old, new))
    if transformation == "align_corners":
        at = b.Add(b.Mul(centres, b.Div(b.Sub(span, 1), b.Max(b.Sub(steps, 1), 1))), 0.5)
    else:
        at = b.Mul(b.Add(centres, 0.5) if transformation == "half_pixel" else centres, b.Div(span, steps))
    return b.cast(b.Min(b.Floor(at), b.Sub(span, 1)), "int32")


def is_standard_nearest(transformation: str, old: Dim, new: Dim | None) -> bool:
    """Whether ONNX's Resize picks the same cells, in a runtime that computes in float32 and in an exact one."""
    if isinstance(old, str) or not isinstance(new, int):
        factor = None if new is None else product([new], over=[old])
        if not isinstance(factor, int) or not 0 < factor <= _LARGEST_PROBED_FACTOR:
            return False
        is_periodic = transformation != "align_corners" or factor == 1
        return is_periodic and is_standard_nearest(transformation, _LONG_AXIS, _LONG_AXIS * factor)
    if not old or not new:
        return True
    limits.check_tensor_size((new,), np.float64)
    halves = 2 * np.arange(new) + (transformation == "half_pixel")
    if transformation == "align_corners":
        exact = (halves * (old - 1) + new - 1) // max(2 * (new - 1), 1)
    else:
        exact = halves * old // (2 * new)
    rounded = nearest_cells(standard_attributes("nearest", transformation), old, new, new / old)
    return np.array_equal(exact, rounded) and np.array_equal(exact, scaled_nearest_cells(transformation, old, new))


class Interpolation(NamedTuple):
    """For each position of a resized axis: its neighbours in the input, and the weight of the second."""

    first: Array
    second: Array
    weight: Array


def linear_cells(transformation: str, old: int, new: int, bits: int | None = None) -> Interpolation:
    """Along one axis. With `bits`, the weights are integers with so many bits of fraction, as in integer kernels."""
    span, steps = (old - 1, new - 1) if transformation == "align_corners" and new > 1 else (old, new)
    is_centred = transformation == "half_pixel"
    if bits:
        one, step = 2**bits, (2**bits * span + steps // 2) // steps
        places = np.arange(new) * step + (step // 2 - one // 2) * is_centred
    else:
        one, places = 1, np.arange(new) * span / steps + (span / steps - 1) / 2 * is_centred
    places = np.clip(places, 0, (old - 1) * one)
    first = (places // one).astype(np.int64)
    return Interpolation(first, np.minimum(first + 1, old - 1), places - first * one)
