"""Element-wise mathematics and logic in fewer operators."""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.rewrite import const, op, optional, rule, var
from tensorferry.rewrite.decompositions.axes import per_channel


@rule(op["Max", "Mean", "Min", "Sum"](...))
def variadic_as_pairs(b: Builder, root: Node) -> Value | None:
    """Sum(a, b, c) -> (a + b) + c"""
    if root.op in ("Max", "Min"):
        return None if len(root.inputs) == 2 else functools.reduce(getattr(b, root.op), root.inputs)
    total = functools.reduce(b.Add, root.inputs)
    return total if root.op == "Sum" else b.Mul(total, 1 / len(root.inputs))


@rule(op.Neg(var.x))
def neg_as_mul(b: Builder, x: Value) -> Value:
    """-x -> x * -1"""
    return b.Mul(x, -1)


@rule(op.Abs(var.x))
def abs_as_max(b: Builder, x: Value) -> Value:
    """|x| -> Max(x, -x)"""
    return x if x.dtype.kind == "u" else b.Max(x, b.Neg(x))


@rule(op.Reciprocal(var.x))
def reciprocal_as_div(b: Builder, x: Value) -> Value:
    """Reciprocal(x) -> 1 / x"""
    return b.Div(1, x)


@rule(op.Div(var.x, const.divisor))
def div_as_mul(b: Builder, x: Value, divisor: Value) -> Value | None:
    """x / c -> x * (1 / c)"""
    return b.Mul(x, b.Reciprocal(divisor)) if x.dtype.kind == "f" and divisor.stored.all() else None


@rule(op.Pow(var.x, var.exponent))
def pow_as_mul(b: Builder, x: Value, exponent: Value) -> Value | None:
    """x ** 2 -> x * x; a power of integers by repeated squaring; and an exponent of another type is cast"""
    if exponent.scalar in (2, 3, 4):
        return functools.reduce(b.Mul, [x] * int(exponent.scalar))
    if x.dtype.kind != "f" and exponent.dtype.kind != "f":
        return _integer_power(b, x, b.cast(exponent, x.dtype))
    if x.dtype == exponent.dtype == "float32" or x.dtype == "float64":
        return None
    return b.cast(b.Pow(b.cast(x, "float32"), b.cast(exponent, "float32")), x.dtype)


def _integer_power(b: Builder, x: Value, exponent: Value) -> Value:
    """Exact wherever the result fits its type, which float32 is not beyond 2**24."""
    rest, square, power = b.Abs(exponent), x, None
    # Only 0, 1 and -1 have a larger power that fits, and for those the lowest bits decide.
    bits = (8 * x.dtype.itemsize - 1).bit_length()
    bits = min(int(rest.array.max(initial=1)).bit_length(), bits) if rest.is_constant else bits
    for bit in range(bits):
        half = b.Div(rest, 2)
        is_set = b.Min(rest, 1) if 0 < bit == bits - 1 else b.Sub(rest, b.Mul(half, 2))
        factor = b.Add(b.Mul(b.Sub(square, 1), is_set), 1)
        rest, square, power = half, b.Mul(square, square), b.Mul(power, factor) if power else factor
    assert power is not None
    if exponent.is_constant and exponent.array.min(initial=0) >= 0:
        return power
    # A negative power is a fraction, which is cut to 0, unless the base is 1 or -1.
    return b.Where(b.And(b.Less(exponent, 0), b.Greater(b.Abs(x), 1)), 0, power)


@rule(op.Pow(const.base, var.x))
def power_of_a_constant_as_exp(b: Builder, base: Value, x: Value) -> Value | None:
    """c ** x -> Exp(x * Log(c)), for c above 0"""
    is_regular = (
        base.dtype == x.dtype == "float32" and (np.isfinite(base.array) & (base.array > 0) & (base.array != 1)).all()
    )
    return b.Exp(b.Mul(x, np.log(base.array))) if is_regular else None


@rule(op.Sign(var.x))
def sign_as_comparisons(b: Builder, x: Value) -> Value:
    """Sign(x) -> (x > 0) - (x < 0)"""
    return b.Sub(b.cast(b.Greater(x, 0), x.dtype), b.cast(b.Less(x, 0), x.dtype))


@rule(op.Ceil(var.x))
def ceil_as_floor(b: Builder, x: Value) -> Value:
    """Ceil(x) -> -Floor(-x)"""
    return b.Neg(b.Floor(b.Neg(x)))


@rule(op.Tan(var.x))
def tan_as_ratio(b: Builder, x: Value) -> Value:
    """Tan(x) -> Sin(x) / Cos(x)"""
    return b.Div(b.Sin(x), b.Cos(x))


@rule(op["Acos", "Asin"](var.x))
def arcsine_as_atan(b: Builder, root: Node, x: Value) -> Value:
    """Asin(x) -> 2 * Atan(x / (1 + Sqrt(1 - x * x)));  Acos(x) -> pi / 2 - Asin(x)"""
    angle = b.Mul(b.Atan(b.Div(x, b.Add(b.Sqrt(b.Mul(b.Sub(1, x), b.Add(x, 1))), 1))), 2)
    return angle if root.op == "Asin" else b.Sub(math.pi / 2, angle)


@rule(op["Cosh", "Sinh"](var.x))
def hyperbolic_as_exp(b: Builder, root: Node, x: Value) -> Value:
    """Cosh(x) -> Exp(x) / 2 + Exp(-x) / 2;  Sinh(x) -> Tanh(x) * Cosh(x), which is accurate near 0"""
    cosh = b.Add(b.Exp(b.Sub(x, math.log(2))), b.Exp(b.Sub(-math.log(2), x)))
    return cosh if root.op == "Cosh" else b.Mul(b.Tanh(x), cosh)


@rule(op["Acosh", "Asinh", "Atanh"](var.x))
def area_function_as_log(b: Builder, root: Node, x: Value) -> Value:
    """Asinh, Acosh and Atanh by their logarithms"""
    if root.op == "Atanh":
        return b.Mul(b.Sub(b.Log1p(x), b.Log1p(b.Neg(x))), 0.5)
    if root.op == "Acosh":
        return b.Log(b.Add(x, b.Mul(b.Sqrt(b.Sub(x, 1)), b.Sqrt(b.Add(x, 1)))))
    size = b.Abs(x)
    bounded = b.Min(size, _LARGEST_SQUARED)
    share = b.Div(bounded, b.Add(b.Sqrt(b.Add(b.Mul(bounded, bounded), 1)), 1))
    return b.Mul(b.Sign(x), b.Log1p(b.Mul(size, b.Add(share, 1))))


_LARGEST_SQUARED = 1e15
_ERF_STEP, _ERF_SERIES = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@rule(op.Erf(var.x))
def erf_as_series(b: Builder, x: Value) -> Value:
    """Erf(x) by Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7"""
    t = b.Reciprocal(b.Add(b.Mul(b.Abs(x), _ERF_STEP), 1))
    series = b.Mul(t, _ERF_SERIES[0])
    for coefficient in _ERF_SERIES[1:]:
        series = b.Mul(b.Add(series, coefficient), t)
    sign = b.Clip(b.Mul(x, 2.0**60 if x.dtype.itemsize > 2 else 2.0**15), -1, 1)
    return b.Mul(sign, b.Sub(1, b.Mul(series, b.Exp(b.Neg(b.Mul(x, x))))))


@rule(op.Mod(var.x, var.y, fmod=1))
def truncated_mod(b: Builder, x: Value, y: Value) -> Value:
    """A remainder with the sign of x"""
    if x.dtype.kind != "f":
        return b.Sub(x, b.Mul(b.Div(x, y), y))
    size, step = b.Abs(x), b.Abs(y)
    return b.Mul(b.Sign(x), b.Sub(size, b.Mul(b.Floor(b.Div(size, step)), step)))


@rule(op.Xor(var.x, var.y))
def xor_as_and_or(b: Builder, x: Value, y: Value) -> Value:
    """x xor y -> (x or y) and not (x and y)"""
    return b.And(b.Or(x, y), b.Not(b.And(x, y)))


@rule(op.IsNaN(var.x))
def is_nan_as_comparison(b: Builder, x: Value) -> Value:
    """IsNaN(x) -> not x == x"""
    return b.Not(b.Equal(x, x))


@rule(op.IsInf(var.x))
def is_inf_as_comparison(b: Builder, root: Node, x: Value) -> Value | None:
    """IsInf(x) -> x == inf or x == -inf"""
    signs = [sign for sign, name in ((1, "detect_positive"), (-1, "detect_negative")) if root.attrs[name]]
    return functools.reduce(b.Or, [b.Equal(x, sign * math.inf) for sign in signs]) if signs else None


def _parameter(b: Builder, node: Node, value: Value) -> Value:
    """A scale or a zero point of QuantizeLinear, as floats that broadcast against its input."""
    x, value = node.inputs[0], b.cast(value, "float32")
    axis = node.attrs["axis"] % max(x.rank, 1)
    if block := node.attrs["block_size"]:
        return b.Gather(value, np.arange(x.size(axis)) // block, axis=axis)
    return b.reshape(value, ()) if value.elements == 1 else per_channel(b, value, x.rank - axis + 1)


@rule(op.DequantizeLinear(var.x, var.scale, optional(var.zero)))
def dequantize_as_arithmetic(b: Builder, root: Node, x: Value, scale: Value, zero: Value | None) -> Value:
    """DequantizeLinear(x) -> (x - zero point) * scale"""
    steps = b.cast(x, "float32")
    steps = b.Sub(steps, _parameter(b, root, zero)) if zero else steps
    return b.cast(b.Mul(steps, _parameter(b, root, scale)), root.output.dtype)


@rule(op.QuantizeLinear(var.x, var.scale, optional(var.zero)))
def quantize_as_arithmetic(b: Builder, root: Node, x: Value, scale: Value, zero: Value | None) -> Value | None:
    """QuantizeLinear(x) -> Clip(Round(x / scale) + zero point)"""
    if root.output.dtype.kind not in "iu":
        return None
    steps, limits = b.Round(b.Div(b.cast(x, "float32"), _parameter(b, root, scale))), np.iinfo(root.output.dtype)
    steps = b.Add(steps, _parameter(b, root, zero)) if zero else steps
    return b.cast(b.Clip(steps, limits.min, limits.max), root.output.dtype)


@rule(op.DynamicQuantizeLinear(var.x))
def dynamic_quantize_as_arithmetic(b: Builder, x: Value) -> list[Value]:
    """DynamicQuantizeLinear(x) -> the integers, scale and zero point of the range of x, widened to hold 0"""
    low, high = b.Min(b.ReduceMin(x, keepdims=0), 0), b.Max(b.ReduceMax(x, keepdims=0), 0)
    scale = b.Where(b.Equal(low, high), 1.0, b.Div(b.Sub(high, low), 255))
    zero = b.Round(b.Clip(b.Div(b.Neg(low), scale), 0, 255))
    return [b.cast(b.Clip(b.Add(b.Round(b.Div(x, scale)), zero), 0, 255), "uint8"), scale, b.cast(zero, "uint8")]


@rule(op.BitwiseNot(var.x.where(lambda x: x.dtype.kind == "i")))
def complement_as_subtraction(b: Builder, x: Value) -> Value:
    """~x -> -1 - x"""
    return b.Sub(-1, x)
