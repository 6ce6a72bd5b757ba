"""Element-wise arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.table import (
    Operand,
    aten,
    promoted,
)
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.reading.operators.sizes import as_tensor
from tensorferry.ir import Builder, DType, Value
from tensorferry.ir.semantics.families import op_names
from tensorferry.ir.types import FLOAT32, INT32

Unary = Callable[[Builder, Value], Value]
Binary = Callable[[Builder, Value, Value], Value]


def _built(op: str) -> Callable[..., Value]:
    return lambda b, *operands: b.add(op, operands)[0]


def _rounding(op: str) -> Unary:
    return lambda b, x: b.add(op, [x])[0] if x.dtype.kind == "f" else x


def _or_on_truths(op: str, on_truths: str) -> Callable[..., Value]:
    return lambda b, *operands: b.add(on_truths if operands[0].dtype == bool else op, operands)[0]


def _sinc(b: Builder, x: Value) -> Value:
    angle = b.Where(b.Equal(x, 0), 1e-20, b.Mul(x, math.pi))
    return b.Div(b.Sin(angle), angle)


_AS_IN_ONNX = op_names(
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Erfc Exp Expm1 Log Log1p Neg Reciprocal Sigmoid Sign Sin Sinh "
    "Sqrt Tan Tanh"
)
_UNARY: dict[str, Unary] = {
    **{op.lower(): _built(op) for op in _AS_IN_ONNX},
    **{name.lower(): _rounding(name) for name in ("Ceil", "Floor", "Round")},
    **{f"arc{name[1:]}": _built(name) for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")},
    "absolute": _built("Abs"),
    "negative": _built("Neg"),
    "sgn": _built("Sign"),
    "special_erf": _built("Erf"),
    "special_expit": _built("Sigmoid"),
    "bitwise_not": _or_on_truths("BitwiseNot", "Not"),
    "trunc fix": arithmetic.truncate,
    "frac": lambda b, x: b.Sub(x, arithmetic.truncate(b, x)),
    "rsqrt": arithmetic.rsqrt,
    "square": arithmetic.square,
    "exp2": lambda b, x: b.Pow(as_tensor(b, 2, x.dtype), x),
    "log2": lambda b, x: b.Div(b.Log(x), math.log(2)),
    "log10": lambda b, x: b.Div(b.Log(x), math.log(10)),
    "deg2rad": lambda b, x: b.Mul(x, math.pi / 180),
    "rad2deg": lambda b, x: b.Mul(x, 180 / math.pi),
    "sinc": _sinc,
}
"""These compute in the type of their result, as do the binary ones."""


def _power(b: Builder, x: Value, exponent: Value) -> Value:
    return b.Mul(x, x) if exponent.scalar == 2 and not exponent.rank else b.Pow(x, exponent)


def _log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    gap = b.Where(b.Equal(x, y), 0, b.Abs(b.Sub(x, y)))  # Equal infinities have no difference.
    return b.Add(b.Max(x, y), b.Log1p(b.Exp(b.Neg(gap))))


def _power_of_two(b: Builder, bits: Value) -> Value:
    return b.Pow(as_tensor(b, 2, bits.dtype), bits)


def _shift_left(b: Builder, x: Value, bits: Value) -> Value:
    return b.Mul(x, _power_of_two(b, bits))


def _shift_right(b: Builder, x: Value, bits: Value) -> Value:
    return arithmetic.floor_div(b, x, _power_of_two(b, bits))


_BINARY: dict[str, Binary] = {
    "mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar": _or_on_truths("Mul", "And"),
    "maximum max.other": _or_on_truths("Max", "Or"),
    "minimum min.other": _or_on_truths("Min", "And"),
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": _power,
    "floor_divide floor_divide.Scalar": arithmetic.floor_div,
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": arithmetic.floor_mod,
    "fmod.Tensor fmod.Scalar": lambda b, x, y: b.Mod(x, y, fmod=1),
    "atan2 arctan2": arithmetic.atan2,
    "hypot": lambda b, x, y: b.Sqrt(b.Add(b.Mul(x, x), b.Mul(y, y))),
    "fmax": lambda b, x, y: b.Where(b.Or(b.Greater(x, y), arithmetic.not_equal(b, y, y)), x, y),
    "fmin": lambda b, x, y: b.Where(b.Or(b.Less(x, y), arithmetic.not_equal(b, y, y)), x, y),
    "heaviside": lambda b, x, y: b.Where(b.Equal(x, 0), y, b.cast(b.Greater(x, 0), x.dtype)),
    "logaddexp": _log_add_exp,
    "xlogy.Tensor xlogy.Scalar_Other xlogy.Scalar_Self": lambda b, x, y: b.Where(b.Equal(x, 0), 0, b.Mul(x, b.Log(y))),
    "__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": _shift_left,
    "__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": _shift_right,
}
for _op in ("And", "Or", "Xor"):
    _bitwise = [
        f"{name}.{kind}" for name in (f"bitwise_{_op.lower()}", f"__{_op.lower()}__") for kind in ("Tensor", "Scalar")
    ]
    _BINARY[" ".join(_bitwise)] = _or_on_truths(f"Bitwise{_op}", _op)


def _define_unary(names: str, function: Unary) -> None:
    @aten(names)
    def unary(b: Builder, x: Value, *, result_type: DType) -> Value:
        return function(b, as_tensor(b, x, result_type))


def _define_binary(names: str, function: Binary) -> None:
    @aten(names)
    def binary(b: Builder, x: Operand, y: Operand, *, result_type: DType) -> Value:
        return function(b, as_tensor(b, x, result_type), as_tensor(b, y, result_type))


def _define_comparison(names: str, function: Binary) -> None:
    @aten(" ".join(f"{name}.Tensor {name}.Scalar" for name in names.split()))
    def comparison(b: Builder, x: Value, y: Operand) -> Value:
        return function(b, *(b.cast(side, INT32) if side.dtype == bool else side for side in promoted(b, x, y)))


def _define_logical(op: str) -> None:
    aten(f"logical_{op.lower()}")(lambda b, x, y: b.add(op, [b.cast(x, bool), b.cast(y, bool)])[0])


for _names, _unary in _UNARY.items():
    _define_unary(_names, _unary)
for _names, _binary in _BINARY.items():
    _define_binary(_names, _binary)
for _names, _op in {
    "eq": "Equal",
    "lt less": "Less",
    "le less_equal": "LessOrEqual",
    "gt greater": "Greater",
    "ge greater_equal": "GreaterOrEqual",
}.items():
    _define_comparison(_names, _built(_op))
_define_comparison("ne not_equal", arithmetic.not_equal)
for _op in ("And", "Or", "Xor"):
    _define_logical(_op)


aten("logical_not")(lambda b, x: b.Not(b.cast(x, bool)))


def scaled(b: Builder, x: Operand, factor: Operand, dtype: DType) -> Value:
    x = as_tensor(b, x, dtype)
    return x if factor == 1 else b.Mul(x, as_tensor(b, factor, dtype))


@aten("add.Tensor add.Scalar")
def add(b: Builder, x: Operand, y: Operand, factor: Operand = 1, *, alpha: Operand = 1, result_type: DType) -> Value:
    """One overload takes its factor by position, and the other by name."""
    y = scaled(b, scaled(b, y, factor, result_type), alpha, result_type)
    return _or_on_truths("Add", "Or")(b, as_tensor(b, x, result_type), y)


@aten("sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar")
def subtract(
    b: Builder, x: Operand, y: Operand, factor: Operand = 1, *, alpha: Operand = 1, result_type: DType
) -> Value:
    return b.Sub(as_tensor(b, x, result_type), scaled(b, scaled(b, y, factor, result_type), alpha, result_type))


@aten("rsub.Tensor rsub.Scalar")
def subtract_from(
    b: Builder, x: Value, y: Operand, factor: Operand = 1, *, alpha: Operand = 1, result_type: DType
) -> Value:
    return subtract(b, y, x, factor, alpha=alpha, result_type=result_type)


@aten(
    "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode divide.Tensor divide.Scalar "
    "true_divide.Tensor true_divide.Scalar"
)
def divide(b: Builder, x: Operand, y: Operand, *, rounding_mode: str | None = None, result_type: DType) -> Value:
    require(rounding_mode in (None, "floor", "trunc"), f"there is no rounding mode '{rounding_mode}'")
    x, y = as_tensor(b, x, result_type), as_tensor(b, y, result_type)
    if rounding_mode == "floor":
        return arithmetic.floor_div(b, x, y)
    return arithmetic.truncate(b, b.Div(x, y)) if rounding_mode else b.Div(x, y)


@aten("addcmul")
def add_product(b: Builder, x: Value, first: Value, second: Value, *, value: Operand = 1, result_type: DType) -> Value:
    return b.Add(b.cast(x, result_type), b.Mul(scaled(b, first, value, result_type), b.cast(second, result_type)))


@aten("addcdiv")
def add_quotient(b: Builder, x: Value, first: Value, second: Value, *, value: Operand = 1, result_type: DType) -> Value:
    return b.Add(b.cast(x, result_type), b.Div(scaled(b, first, value, result_type), b.cast(second, result_type)))


@aten("lerp.Tensor lerp.Scalar")
def interpolate(b: Builder, start: Value, end: Value, weight: Operand) -> Value:
    return b.Add(start, b.Mul(b.Sub(end, start), as_tensor(b, weight, start.dtype)))


@aten("clamp clamp.Tensor clip clip.Tensor")
def clamp(
    b: Builder, x: Value, low: Operand | None = None, high: Operand | None = None, *, result_type: DType
) -> Value:
    x = b.cast(x, result_type)
    floor, ceiling = (None if bound is None else as_tensor(b, bound, result_type) for bound in (low, high))
    are_numbers = all(bound.is_constant and not bound.rank for bound in (floor, ceiling) if bound)
    if are_numbers and not (floor and ceiling and floor.array > ceiling.array):
        return b.Clip(x, floor, ceiling)
    x = b.Max(x, floor) if floor else x
    return b.Min(x, ceiling) if ceiling else x


@aten("clamp_min clamp_min.Tensor")
def clamp_below(b: Builder, x: Value, low: Operand, *, result_type: DType) -> Value:
    return clamp(b, x, low, result_type=result_type)


@aten("clamp_max clamp_max.Tensor")
def clamp_above(b: Builder, x: Value, high: Operand, *, result_type: DType) -> Value:
    return clamp(b, x, None, high, result_type=result_type)


@aten("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(b: Builder, condition: Value, x: Operand, y: Operand, *, result_type: DType) -> Value:
    return b.Where(b.cast(condition, bool), as_tensor(b, x, result_type), as_tensor(b, y, result_type))


@aten("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(b: Builder, x: Value, mask: Value, fill: Operand) -> Value:
    return where(b, mask, fill, x, result_type=x.dtype)


@aten("round.decimals")
def round_to_decimals(b: Builder, x: Value, *, decimals: int) -> Value:
    up, down = (b.Mul, b.Div) if decimals >= 0 else (b.Div, b.Mul)
    return down(b.Round(up(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@aten("logit")
def logit(b: Builder, x: Value, eps: float | None = None) -> Value:
    x = x if eps is None else b.Clip(x, eps, 1 - eps)
    return b.Log(b.Div(x, b.Sub(1, x)))


def _define_test(name: str, test: Unary) -> None:
    aten(name)(lambda b, x: test(b, x if x.dtype.kind == "f" else b.cast(x, FLOAT32)))


_define_test("isnan", _built("IsNaN"))
_define_test("isinf", _built("IsInf"))
_define_test("isfinite", arithmetic.is_finite)
_define_test("isposinf", lambda b, x: b.Equal(x, math.inf))
_define_test("isneginf", lambda b, x: b.Equal(x, -math.inf))


@aten("isclose")
def is_close(b: Builder, x: Value, y: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    x, y, _ = promoted(b, x, y, 0.0)
    gap = b.Abs(b.Sub(x, y))
    close = b.Or(
        b.Equal(x, y), b.And(arithmetic.is_finite(b, gap), b.LessOrEqual(gap, b.Add(b.Mul(b.Abs(y), rtol), atol)))
    )
    return b.Or(close, b.And(b.IsNaN(x), b.IsNaN(y))) if equal_nan else close


@aten("nan_to_num")
def nan_to_num(
    b: Builder, x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    y = b.Where(b.Equal(x, math.inf), largest if posinf is None else posinf, x)
    y = b.Where(b.Equal(x, -math.inf), -largest if neginf is None else neginf, y)
    return b.Where(b.IsNaN(x), nan or 0, y)
