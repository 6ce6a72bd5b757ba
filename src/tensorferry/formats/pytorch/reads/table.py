"""The table of operators, and what their translations share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorferry.errors import Declined, InvalidModelError, UnsupportedError
from tensorferry.formats.reading.operators.sizes import Size, as_tensor
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Array, Builder, DType, Value
from tensorferry.ir.types import FLOAT32, INT64, inverse

INERT = ("device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory")
reads = ReaderTable(inert=INERT)
"""A translation may also ask for what the file records: the `input_type` of its first argument, the `result_type` and
`result_rank` of its first result, which carry PyTorch's type promotion, the `count` of its results, and how many of
them are `needed`.
"""
Number: TypeAlias = bool | int | float
Operand: TypeAlias = Value | Number
Ints: TypeAlias = Sequence[int]
_F = TypeVar("_F", bound=Callable[..., Any])
_KINDS = "bif"


def aten(names: str, inert: Iterable[str] = ()) -> Callable[[_F], _F]:
    """Enter overloads, such as "relu add.Tensor". Their in-place twins follow from them."""
    return reads(*(f"aten.{name}" for name in names.split()), inert=inert)


def refuse_training(is_training: object) -> None:
    if is_training:
        raise UnsupportedError("the model was saved in training mode", hint="call model.eval() before exporting it")


def as_number(item: Any) -> Any:
    """A number that is known by now is a Python number, as it is for PyTorch."""
    return item.stored.item() if isinstance(item, Value) and item.is_constant else item


def promoted(b: Builder, *operands: Operand) -> list[Value]:
    """In one type, of the highest kind. Tensors with axes set its width, or else those without, or else numbers."""

    def rating(x: Operand) -> tuple[int, int, DType]:
        dtype = x.dtype if isinstance(x, Value) else FLOAT32 if isinstance(x, float) else np.asarray(x).dtype
        return _KINDS.index(dtype.kind.replace("u", "i")), 1 + bool(x.rank) if isinstance(x, Value) else 0, dtype

    ratings = list(map(rating, operands))
    highest = max(rated[:2] for rated in ratings)
    dtype = np.result_type(*(rated[2] for rated in ratings if rated[:2] == highest))
    return [as_tensor(b, x, dtype) for x in operands]


def axis_of(x: Value, dim: int, added: int = 0) -> int:
    """A scalar counts as having one axis."""
    rank = max(x.rank + added, 1)
    if not -rank <= dim < rank:
        raise InvalidModelError(f"a tensor of {rank} axes has no axis {dim}")
    return dim % rank


def axes_of(x: Value, dim: int | Ints | None) -> list[int]:
    """No axes stand for all."""
    listed = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis_of(x, axis) for axis in listed) if x.rank else []


def arithmetic_on_sizes(b: Builder, op: str, *sizes: Size) -> Size:
    result: Size = as_number(functools.reduce(getattr(b, op), [as_tensor(b, size, INT64) for size in sizes]))
    return result


def fixed(sizes: Sequence[Size]) -> list[int]:
    if any(isinstance(size, Value) for size in sizes):
        raise Declined("it needs a size that is open", hint="give the input shapes with --inputs")
    return [size for size in sizes if isinstance(size, int)]


def for_each_axis(sizes: Size | Sequence[Size], rank: int) -> list[int]:
    listed = fixed(sizes if isinstance(sizes, Sequence) else [sizes])
    return listed * rank if len(listed) == 1 else listed


def broadcast_to(b: Builder, x: Value, like: Value) -> Value:
    return x if x.shape == like.shape else b.Expand(x, b.Shape(like))


def along_axis(b: Builder, x: Value, axis: int, matrix: Array) -> Value:
    """Mix the cells of one axis by a matrix of [new size, old size]."""
    perm = (*range(axis), *range(axis + 1, x.rank), axis)
    return b.transpose(b.Dense(b.transpose(x, perm), matrix.astype(x.dtype)), inverse(perm))
