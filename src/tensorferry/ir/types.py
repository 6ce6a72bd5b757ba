"""Element types, shapes and permutations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from tensorferry.ir.dims import Dim, Shape

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Perm: TypeAlias = tuple[int, ...]

OPSET = 21
FLOAT32: DType = np.dtype(np.float32)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

_T = TypeVar("_T")


def format_shape(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "?"
    return "x".join(str(dim) if isinstance(dim, int) else "?" for dim in shape) or "scalar"


def fixed_product(shape: Sequence[Dim]) -> int:
    """The number of elements, with open dimensions taken as 1."""
    return math.prod(dim for dim in shape if isinstance(dim, int))


def compatible(a: Shape | None, b: Shape | None) -> bool:
    """Whether nothing that is known tells the two shapes apart."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(
        x == y or isinstance(x, str) or isinstance(y, str) for x, y in zip(a, b, strict=True)
    )


def permuted(items: Sequence[_T], perm: Sequence[int]) -> tuple[_T, ...]:
    """`items` in the order of `perm`. For permutations: transposing by `items`, then by `perm`."""
    return tuple(items[axis] for axis in perm)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def is_identity(perm: Sequence[int]) -> bool:
    return all(axis == place for place, axis in enumerate(perm))


def moves_data(shape: Shape, perm: Sequence[int]) -> bool:
    """False if the permutation shifts only axes of size 1, and so is a reshape."""
    axes = [axis for axis in perm if shape[axis] != 1]
    return axes != sorted(axes)


def channels_first_perm(rank: int) -> Perm:
    return (0, rank - 1, *range(1, rank - 1))


def channels_last_perm(rank: int) -> Perm:
    return (0, *range(2, rank), 1)


def reshape_target(old: Shape | None, new: Shape) -> list[int] | None:
    """The constant that makes Reshape turn `old` into `new`, or None if it takes sizes known only at run time."""
    unknown = [place for place, dim in enumerate(new) if isinstance(dim, str) or dim == -1]
    copied = [place for place in unknown if old is not None and old[place : place + 1] == (new[place],)]
    if len(unknown) == 1:
        copied = []
    if 0 in new or len(unknown) - len(copied) > 1:
        return None
    return [0 if place in copied else dim if isinstance(dim, int) else -1 for place, dim in enumerate(new)]
