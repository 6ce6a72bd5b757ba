"""The functions of `keras.ops` that compute, under the names of their classes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.keras.layers.functions import functions
from tensorferry.formats.keras.layers.ops.operands import ints, number_type, promoted, tensor
from tensorferry.formats.keras.layers.table import as_float, reads, sorted_axes
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.ir import Builder, Value

Function = Callable[..., Value]


def _define(names: str, function: Function | str, at_least: str = "bool") -> None:
    @reads(*(f"ops.{name}" for name in names.split()))
    def elementwise(b: Builder, *operands: Any) -> Value:
        values = promoted(b, *operands, at_least=at_least)
        return b.add(function, values)[0] if isinstance(function, str) else function(b, *values)


def _logical(op: str) -> Function:
    return lambda b, *operands: b.add(op, [b.cast(x, "bool") for x in operands])[0]


def _power(b: Builder, x: Value, y: Value) -> Value:
    return b.Mul(x, x) if y.scalar == 2 and y.rank <= x.rank else b.Pow(x, y)


for _name in ("Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log", "Reciprocal", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"):
    _define(_name, _name, "float32")
for _name in ("Erfc", "Expm1", "Log1p"):
    _define(_name, _name, "float32")
for _name in ("cos", "cosh", "sin", "sinh", "tan", "tanh"):
    _define(f"Arc{_name}", f"A{_name}", "float32")
for _name in ("Add", "Equal", "Greater", "Less", "Sign"):
    _define(_name, _name)
for _name in ("And", "Or", "Xor", "Not"):
    _define(f"Logical{_name}", _logical(_name))
_define("Subtract", "Sub")
_define("Multiply", "Mul")
_define("Divide TrueDivide", "Div", "float32")
_define("DivideNoNan", arithmetic.divide_no_nan, "float32")
_define("FloorDivide", arithmetic.floor_div)
_define("Mod", arithmetic.floor_mod)
_define("Power", _power)
_define("Maximum", "Max")
_define("Minimum", "Min")
_define("Abs Absolute Fabs", "Abs")
_define("Negative", "Neg")
_define("GreaterEqual", "GreaterOrEqual")
_define("LessEqual", "LessOrEqual")
_define("NotEqual", arithmetic.not_equal)
_define("Isnan", "IsNaN", "float32")
_define("Isinf", "IsInf", "float32")
_define("Isfinite", arithmetic.is_finite, "float32")
_define("Square", arithmetic.square)
_define("Rsqrt", arithmetic.rsqrt, "float32")
_define("Log2", lambda b, x: b.Mul(b.Log(x), 1 / math.log(2)), "float32")
_define("Log10", lambda b, x: b.Mul(b.Log(x), 1 / math.log(10)), "float32")
_define("Exp2", lambda b, x: b.Exp(b.Mul(x, math.log(2))), "float32")
_define("Trunc", arithmetic.truncate, "float32")
_define("Arctan2", arithmetic.atan2, "float32")
_define("Hypot", lambda b, x, y: b.Sqrt(b.Add(b.Mul(x, x), b.Mul(y, y))), "float32")
_define("Matmul", "MatMul")
_define("Copy StopGradient", lambda b, x: x)


def _define_activation(name: str) -> None:
    @reads(f"ops.{name.title().replace('_', '')}")
    def activation(builder: Builder, x: Value, **settings: Any) -> list[Value]:
        defaults = {"approximate": True} if name == "gelu" else {}
        return functions.translate(builder, name, [as_float(builder, x)], defaults | settings)


for _name in set(functions.ops) - {"linear", "exponential", "tanh"}:
    _define_activation(_name)


@reads("ops.Round")
def round_(b: Builder, x: Value, *, decimals: int = 0) -> Value:
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    return b.Div(b.Round(b.Mul(x, 10.0**decimals)), 10.0**decimals) if decimals else b.Round(x)


@reads("ops.Clip")
def clip(b: Builder, x: Value, *, x_min: Any, x_max: Any) -> Value:
    x, low, high = promoted(b, x, x_min, x_max)
    return b.Clip(x, low, high) if low.rank == high.rank == 0 else b.Max(b.Min(x, high), low)


@reads("ops.Where")
def where(b: Builder, condition: Any, x: Any = None, y: Any = None) -> Value:
    require(x is not None and y is not None, "the form that lists positions is not supported")
    return b.Where(b.cast(tensor(b, condition), "bool"), *promoted(b, x, y))


@reads("ops.Cast", "ops.ConvertToTensor", "ops.Array", inert=["sparse", "ragged"])
def cast(b: Builder, x: Any, *, dtype: Any = None) -> Value:
    value = tensor(b, x)
    return b.cast(value, number_type(dtype, value.dtype))


def _axes(x: Value, axis: Any) -> list[int]:
    return sorted_axes(x, None if axis is None else ints(axis))


def _variance(b: Builder, x: Value, axes: list[int], keepdims: int) -> Value:
    return b.ReduceMean(arithmetic.squared_difference(b, x, b.ReduceMean(x, axes)), axes, keepdims=keepdims)


def _define_reduction(names: str, op: str, at_least: str = "int32") -> None:
    @reads(*(f"ops.{name}" for name in names.split()))
    def reduction(b: Builder, x: Any, *, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Value:
        require(initial is None, "an initial value is not supported")
        (x,) = promoted(b, x, at_least=at_least)
        if op in ("Var", "Std"):
            variance = _variance(b, x, _axes(x, axis), int(keepdims))
            return b.Sqrt(variance) if op == "Std" else variance
        x = b.cast(x, "bool") if at_least == "bool" else x
        return arithmetic.reduce(b, op, x, b.sizes(_axes(x, axis)), bool(keepdims))


_define_reduction("Sum", "ReduceSum")
_define_reduction("Prod", "ReduceProd")
_define_reduction("Max Amax", "ReduceMax")
_define_reduction("Min Amin", "ReduceMin")
_define_reduction("Any", "ReduceAny", "bool")
_define_reduction("All", "ReduceAll", "bool")
_define_reduction("Mean Average", "ReduceMean", "float32")
_define_reduction("Logsumexp", "ReduceLogSumExp", "float32")
_define_reduction("Var", "Var", "float32")
_define_reduction("Std", "Std", "float32")


@reads("ops.Moments", inert=["synchronized"])
def moments(b: Builder, x: Value, *, axes: Any, keepdims: bool = False) -> list[Value]:
    over = _axes(x, axes)
    return [b.ReduceMean(x, over, keepdims=int(keepdims)), _variance(b, x, over, int(keepdims))]


@reads("ops.Norm")
def norm(b: Builder, x: Value, *, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    axes = _axes(x, axis)
    is_euclidean = ord in (None, "fro", "euclidean") or (ord == 2 and len(axes) == 1)
    require(is_euclidean or (ord == 1 and len(axes) == 1), f"the norm of order {ord} is not supported")
    return b.add("ReduceL2" if is_euclidean else "ReduceL1", [x, axes], {"keepdims": int(keepdims)})[0]


@reads("ops.Normalize")
def normalize(b: Builder, x: Value, *, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Value:
    least = 1e-7 if epsilon is None else epsilon
    if order != 2:
        return b.Div(x, b.Max(norm(b, x, ord=order, axis=axis, keepdims=True), least))
    return b.Mul(x, b.Reciprocal(b.Sqrt(b.Max(b.ReduceSum(b.Mul(x, x), _axes(x, axis)), least**2))))


def _define_search(name: str, op: str) -> None:
    @reads(f"ops.{name}")
    def search(b: Builder, x: Value, *, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Value:
        require(axis is not None or not keepdims, "keepdims needs an axis")
        x, place = (b.reshape(x, (-1,)), 0) if axis is None else (x, ints(axis)[0])
        found = b.add(op, promoted(b, x, at_least="int32"), {"axis": place, "keepdims": int(keepdims)})[0]
        return b.cast(found, dtype if dtype == "int64" else "int32")


_define_search("Argmax", "ArgMax")
_define_search("Argmin", "ArgMin")


@reads("ops.TopK", inert=["is_stable"])
def top_k(b: Builder, x: Value, *, k: Any = 1, sorted: bool = True) -> list[Value]:
    return arithmetic.top_k(b, x, b.sizes(ints(k)), "int32")


@reads("ops.Cumsum")
def cumsum(
    b: Builder, x: Value, *, axis: Any = None, dtype: Any = None, exclusive: bool = False, reverse: bool = False
) -> Value:
    (x,) = promoted(b, cast(b, x, dtype=dtype), at_least="int32")
    x, place = (b.reshape(x, (-1,)), 0) if axis is None else (x, ints(axis)[0])
    return b.CumSum(x, place, exclusive=int(exclusive), reverse=int(reverse))


@reads("ops.Einsum")
def einsum(b: Builder, *operands: Any, subscripts: str) -> Value:
    return b.Einsum(*promoted(b, *operands), equation=subscripts.replace(" ", ""))


@reads("ops.Tensordot")
def tensordot(b: Builder, x: Any, y: Any, *, axes: Any = 2) -> Value:
    x, y = promoted(b, x, y)
    pairs = (
        zip(range(-axes, 0), range(axes), strict=True) if isinstance(axes, int) else zip(*map(ints, axes), strict=True)
    )
    left, right = ([chr(ord(first) + axis) for axis in range(z.rank)] for first, z in (("a", x), ("n", y)))
    for ours, theirs in pairs:
        right[theirs] = left[ours]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return b.Einsum(x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}")


@reads("ops.Dot")
def dot(b: Builder, x: Any, y: Any) -> Value:
    x, y = promoted(b, x, y)
    if not x.rank or not y.rank:
        return b.Mul(x, y)
    return b.MatMul(x, y) if y.rank <= 2 else tensordot(b, x, y, axes=[-1, -2])


@reads("tf.math.add_n")
def add_n(b: Builder, parts: list[Any]) -> Value:
    return arithmetic.add_all(b, *promoted(b, *parts))
