"""Arithmetic on elements, reductions, and the ends of a quantized model."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.mace.reads.table import Kernel, chosen, reads
from tensorferry.formats.mace.schema import ELTWISE, REDUCTIONS, Layout
from tensorferry.formats.reading.operators.arithmetic import floor_div, squared_difference
from tensorferry.ir import Builder, Value


def _aligned(b: Builder, large: Value, small: Value, has_data_format: int) -> Value:
    """The smaller operand, with its axes where the kernel puts them."""
    if large.rank != 4 or not small.rank:
        return small
    if not has_data_format:
        return b.reshape(small, (*small.shape, 1, 1)[:4]) if small.rank in (2, 3) else small
    if small.rank < 4:
        require(small.shape == large.shape[1:2], "beside an image it takes only a number, or one for each channel")
        return b.reshape(small, (-1, 1, 1))
    fits = all(mine in (1, theirs) for mine, theirs in zip(small.shape, large.shape, strict=True))
    require(fits, "only one of its operands can be broadcast")
    return small


@reads("Eltwise")
def eltwise(
    b: Builder,
    x: Value,
    y: Value | None = None,
    *,
    kernel: Kernel,
    type: int,
    coeff: Sequence[float] = (),
    scalar_input: float = 1.0,
    scalar_input_index: int = 1,
    has_data_format: int = 0,
) -> Value:
    op = chosen(ELTWISE, type, "type")
    if kernel.dtype == "uint8":
        is_plain = y and y.shape == x.shape and op in ("Add", "Sub")
        require(is_plain, "its uint8 kernel only adds or subtracts equal shapes")
        return b.add(op, [x, y])[0]
    if op in ("Abs", "Clip", "Neg", "Sign"):
        require(y is None, "it takes one input")
        require(op != "Clip" or (len(coeff) == 2 and coeff[0] < coeff[1]), "its bounds are no interval")
        return b.add(op, [x, *(coeff if op == "Clip" else ())])[0]
    y, translates = y or Value.constant(np.array(scalar_input, x.dtype)), has_data_format and kernel.is_float
    if (x.rank, x.elements) < (y.rank, y.elements):
        x = _aligned(b, y, x, translates)
    else:
        y = _aligned(b, x, y, translates)
    x, y = (y, x) if scalar_input_index == 0 else (x, y)
    if op == "Add" and coeff:
        x, y = b.Mul(x, coeff[0]), b.Mul(y, coeff[1])
    spelled = {"FloorDiv": floor_div, "SquaredDifference": squared_difference}
    return spelled[op](b, x, y) if op in spelled else b.add(op, [x, y])[0]


@reads("AddN")
def add_n(b: Builder, *parts: Value) -> Value:
    require(len({part.shape for part in parts}) == 1, "its operands differ in shape")
    return functools.reduce(b.Add, parts)


@reads("BiasAdd")
def bias_add(b: Builder, x: Value, bias: Value, *, kernel: Kernel, has_data_format: int = 0) -> Value:
    require(bias.rank == 1, "its bias must be a vector")
    is_nchw = kernel.is_float and x.rank == 4 and (has_data_format or kernel.layout == Layout.NCHW)
    return b.Add(x, b.reshape(bias, (-1, 1, 1)) if is_nchw else bias)


@reads("Reduce")
def reduce(
    b: Builder,
    x: Value,
    *,
    kernel: Kernel,
    reduce_type: int = 0,
    axis: Sequence[int] = (),
    keepdims: int = 0,
    has_data_format: int = 0,
) -> Value:
    axes = sorted({kernel.axes(x, has_data_format)[one] for one in axis}) or list(range(x.rank))
    return b.add(chosen(REDUCTIONS, reduce_type, "type"), [x, axes], {"keepdims": int(bool(keepdims))})[0]


@reads("Dequantize", "Quantize", inert=("find_range_every_time", "non_zero"))
def requantize(b: Builder, x: Value) -> Value:
    """The source rounds the result."""
    return x
