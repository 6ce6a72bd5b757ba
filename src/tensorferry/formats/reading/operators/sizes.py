"""Sizes that are Python numbers where they are fixed, and values where they are open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from tensorferry.ir import Builder, Value
from tensorferry.ir.types import INT64

Size: TypeAlias = int | Value


def as_tensor(b: Builder, x: Value | float, dtype: npt.DTypeLike) -> Value:
    if isinstance(x, Value):
        return b.cast(x, dtype)
    with np.errstate(over="ignore"):
        return Value.constant(np.asarray(x).astype(dtype))


def size_of(b: Builder, x: Value, dim: int) -> Size:
    size = x.shape[dim]
    return size if isinstance(size, int) else b.Gather(b.Shape(x), dim % x.rank)


def sizes_of(b: Builder, x: Value, axes: slice = slice(None)) -> list[Size]:
    return [size_of(b, x, axis) for axis in range(x.rank)[axes]]


def as_vector(b: Builder, sizes: Sequence[Size]) -> Value:
    if not any(isinstance(size, Value) for size in sizes):
        return Value.constant(np.array(sizes, INT64))
    return b.Concat(*(b.reshape(as_tensor(b, size, INT64), (1,)) for size in sizes), axis=0)


def reshaped(b: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    return b.Reshape(x, as_vector(b, sizes), allowzero=int(0 in sizes))
