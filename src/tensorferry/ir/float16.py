"""Weights stored as float16 in a model that computes in float32."""

from __future__ import annotations

import numpy as np

from tensorferry.ir.nodes import Value
from tensorferry.ir.types import Array

_FEWEST_ELEMENTS = 16


def as_half(value: Value) -> Array | None:
    """A constant as float16, if it is a weight worth storing so, and that changes none of its numbers."""
    if not value.is_constant or value.stored_dtype != "float32" or value.elements < _FEWEST_ELEMENTS:
        return None
    with np.errstate(over="ignore"):
        half = value.stored.astype(np.float16)
    return half if np.array_equal(half, value.stored) else None
