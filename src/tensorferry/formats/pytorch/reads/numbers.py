"""Python's arithmetic on sizes, and on the other numbers that a program computes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.pytorch.program import CHOICE
from tensorferry.formats.pytorch.reads.table import (
    Number,
    Operand,
    arithmetic_on_sizes,
    as_number,
    aten,
    promoted,
    reads,
)
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.reading.operators.sizes import Size, size_of, sizes_of
from tensorferry.ir import Builder, Value
from tensorferry.ir.dims import is_never_negative
from tensorferry.ir.onnx.functions import either
from tensorferry.ir.types import FLOAT32, INT64


def _floor_div(b: Builder, x: Value, y: Value) -> Value:
    """Sizes are not negative, and a plain division keeps their expression."""
    is_size = x.symbolic is not None and x.symbolic.item() is not None and is_never_negative(x.symbolic.item())
    return b.Div(x, y) if is_size and (y.scalar or 0) > 0 else arithmetic.floor_div(b, x, y)


def _real(b: Builder, x: Value) -> Value:
    return b.cast(x, FLOAT32)


def _whole(b: Builder, x: Value) -> Value:
    return b.cast(x, INT64)


def _power(base: Number, exponent: Number) -> Any:
    require(abs(exponent) <= _LARGEST_EXPONENT, "its exponent is too large")
    return base**exponent


_LARGEST_EXPONENT = 64
_OPERATORS: dict[str, tuple[Callable[..., Any], str | Callable[..., Value]]] = {
    "_operator.add": (operator.add, "Add"),
    "_operator.sub": (operator.sub, "Sub"),
    "_operator.mul": (operator.mul, "Mul"),
    "_operator.neg": (operator.neg, "Neg"),
    "_operator.pos": (operator.pos, "Identity"),
    "_operator.pow": (_power, "Pow"),
    "_operator.floordiv": (operator.floordiv, _floor_div),
    "_operator.mod": (operator.mod, arithmetic.floor_mod),
    "_operator.truediv": (operator.truediv, lambda b, x, y: b.Div(_real(b, x), _real(b, y))),
    "_operator.eq": (operator.eq, "Equal"),
    "_operator.ne": (operator.ne, arithmetic.not_equal),
    "_operator.lt": (operator.lt, "Less"),
    "_operator.le": (operator.le, "LessOrEqual"),
    "_operator.gt": (operator.gt, "Greater"),
    "_operator.ge": (operator.ge, "GreaterOrEqual"),
    "_operator.and_": (operator.and_, "And"),
    "_operator.or_": (operator.or_, "Or"),
    "math.trunc": (math.trunc, _whole),
    "torch.sym_int": (int, _whole),
    "torch.sym_float": (float, _real),
    "torch.sym_not": (operator.not_, "Not"),
    "torch.sym_max": (max, "Max"),
    "torch.sym_min": (min, "Min"),
    "torch._sym_sqrt": (math.sqrt, lambda b, x: b.Sqrt(_real(b, x))),
}
"""On numbers that are known, and on those that are not."""


def _define(name: str, on_numbers: Callable[..., Any], on_values: str | Callable[..., Value]) -> None:
    @reads(name)
    def compute(b: Builder, *operands: Operand) -> Any:
        if not any(isinstance(x, Value) for x in operands):
            return on_numbers(*operands)
        values = promoted(b, *operands)
        return b.add(on_values, values)[0] if isinstance(on_values, str) else on_values(b, *values)


for _name, _forms in _OPERATORS.items():
    _define(_name, *_forms)

aten("sym_size.int")(size_of)


@aten("sym_numel")
def count(b: Builder, x: Value) -> Size:
    return arithmetic_on_sizes(b, "Mul", 1, *sizes_of(b, x))


@aten("item _local_scalar_dense")
def item(b: Builder, x: Value) -> Value:
    return b.reshape(b.cast(x, INT64) if x.dtype.kind in "iu" else x, ())


@reads(CHOICE, "torch.sym_ite")
def choose(b: Builder, condition: Operand, taken: Operand, otherwise: Operand) -> Operand:
    if not isinstance(condition := as_number(condition), Value):
        return taken if condition else otherwise
    return either(b, b.reshape(b.cast(condition, bool), ()), *promoted(b, taken, otherwise))
