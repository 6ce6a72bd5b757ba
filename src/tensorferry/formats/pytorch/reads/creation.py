"""Tensors that are made from sizes and numbers, and copies in another type."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorferry.formats.pytorch.reads.table import (
    Operand,
    aten,
    broadcast_to,
    promoted,
)
from tensorferry.formats.reading.operators import slicing
from tensorferry.formats.reading.operators.sizes import Size, as_tensor, as_vector, sizes_of
from tensorferry.ir import Builder, DType, Value, limits
from tensorferry.ir.types import FLOAT32, INT64

Sizes = Sequence[Size]


def filled(b: Builder, sizes: Sizes, fill: Operand, dtype: DType) -> Value:
    return slicing.fill(b, as_vector(b, sizes), as_tensor(b, fill, dtype))


def _define_filled(fill: int, plain: str, like: str, new: str) -> None:
    aten(plain)(lambda b, sizes, *, result_type: filled(b, sizes, fill, result_type))
    aten(like)(lambda b, x, *, result_type: filled(b, sizes_of(b, x), fill, result_type))
    aten(new)(lambda b, x, sizes, *, result_type: filled(b, sizes, fill, result_type))


# What `empty` holds is not defined, so zeros will do.
_define_filled(0, "zeros empty.memory_format", "zeros_like empty_like zero", "new_zeros new_empty")
_define_filled(1, "ones", "ones_like", "new_ones")
aten("empty_strided empty_permuted")(lambda b, sizes, order, *, result_type: filled(b, sizes, 0, result_type))
aten("full")(lambda b, sizes, fill, *, result_type: filled(b, sizes, fill, result_type))
aten("new_full")(lambda b, x, sizes, fill, *, result_type: filled(b, sizes, fill, result_type))
aten("full_like fill.Scalar fill.Tensor")(
    lambda b, x, fill, *, result_type: filled(b, sizes_of(b, x), fill, result_type)
)


@aten("scalar_tensor")
def scalar_tensor(b: Builder, number: Operand, *, result_type: DType | None) -> Value:
    return promoted(b, number)[0] if result_type is None else as_tensor(b, number, result_type)


@aten("arange.start arange.start_step")
def steps(b: Builder, start: Operand, end: Operand, step: Operand = 1, *, result_type: DType) -> Value:
    if isinstance(start, Value) or isinstance(end, Value) or isinstance(step, Value):
        return b.cast(b.Range(*promoted(b, start, end, step)), result_type)
    count = max(math.ceil((end - start) / step), 0)
    limits.check_tensor_size([count], INT64)
    return Value.constant((start + step * np.arange(count)).astype(result_type))


aten("arange")(lambda b, end, *, result_type: steps(b, 0, end, result_type=result_type))


@aten("linspace")
def evenly_spaced(b: Builder, start: Operand, end: Operand, count: Size, *, result_type: DType) -> Value:
    if isinstance(start, Value) or isinstance(end, Value) or isinstance(count, Value):
        first, last, gaps = (as_tensor(b, x, FLOAT32) for x in (start, end, count))
        step = b.Div(b.Sub(last, first), b.Max(b.Sub(gaps, 1), 1))
        return b.cast(b.Add(b.Mul(steps(b, 0, count, result_type=FLOAT32), step), first), result_type)
    limits.check_tensor_size([count], INT64)
    return Value.constant(np.linspace(start, end, count).astype(result_type))


@aten("eye eye.m")
def identity_matrix(b: Builder, rows: Size, columns: Size | None = None, *, result_type: DType) -> Value:
    down, across = (steps(b, 0, size, result_type=INT64) for size in (rows, rows if columns is None else columns))
    return b.cast(b.Equal(b.Unsqueeze(down, [1]), across), result_type)


def _define_random(name: str, op: str) -> None:
    aten(f"{name}_like")(lambda b, x, *, result_type: b.add(op, [b.cast(x, result_type)])[0])
    aten(name)(lambda b, sizes, *, result_type: b.add(op, [filled(b, sizes, 0, result_type)])[0])


_define_random("rand", "RandomUniformLike")
_define_random("randn", "RandomNormalLike")


@aten("to.dtype to.dtype_layout to.device to.other type_as _to_copy", inert=["copy"])
def to(b: Builder, x: Value, *destination: object, result_type: DType) -> Value:
    return b.cast(x, result_type)


aten("clone lift_fresh_copy alias_copy detach_copy")(lambda b, x: x)


@aten("copy")
def copy_into(b: Builder, x: Value, source: Operand, non_blocking: bool = False) -> Value:
    return broadcast_to(b, as_tensor(b, source, x.dtype), x)
