"""Arithmetic that NumPy and the frameworks have, and ONNX spells in several steps."""

from __future__ import annotations

import functools
import math

import numpy as np
import numpy.typing as npt

from tensorferry.ir import Builder, Quantization, Value


def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    """A remainder with the sign of `y`."""
    return b.Sub(x, b.Mul(b.Floor(b.Div(x, y)), y)) if x.dtype.kind == "f" else b.Mod(x, y)


def floor_div(b: Builder, x: Value, y: Value) -> Value:
    return b.Floor(b.Div(x, y)) if x.dtype.kind == "f" else b.Div(b.Sub(x, b.Mod(x, y)), y)


def truncate(b: Builder, x: Value) -> Value:
    """Round toward zero."""
    return x if x.dtype.kind in "iu" else b.Mul(b.Sign(x), b.Floor(b.Abs(x)))


def divide_no_nan(b: Builder, x: Value, y: Value) -> Value:
    """0 wherever `y` is."""
    is_zero = b.Equal(y, 0)
    return b.Where(is_zero, 0, b.Div(x, b.Where(is_zero, 1, y)))


def square(b: Builder, x: Value) -> Value:
    return b.Mul(x, x)


def rsqrt(b: Builder, x: Value) -> Value:
    return b.Reciprocal(b.Sqrt(x))


def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.Not(b.Equal(x, y))


def is_finite(b: Builder, x: Value) -> Value:
    return b.Less(b.Abs(x), math.inf)


def add_all(b: Builder, *parts: Value) -> Value:
    return functools.reduce(b.Add, parts)


def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return b.CumSum(x, b.reshape(axis, ()), exclusive=int(exclusive), reverse=int(reverse))


def top_k(b: Builder, x: Value, k: Value, index_type: npt.DTypeLike) -> list[Value]:
    """The largest numbers along the last axis, and their indices."""
    values, indices = b.add("TopK", [x, b.cast(b.reshape(k, (1,)), "int64")], {}, 2)
    return [values, b.cast(indices, index_type)]


def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return square(b, b.Sub(x, y))


def atan2(b: Builder, y: Value, x: Value) -> Value:
    if x.scalar == 1 and x.rank <= y.rank:
        return b.Atan(y)
    angle = b.Atan(b.Div(y, b.Where(b.And(b.Equal(x, 0), b.Equal(y, 0)), 1, x)))
    half_turn = b.Where(b.Less(y, 0), np.asarray(-math.pi, y.dtype), np.asarray(math.pi, y.dtype))
    return b.Where(b.Less(x, 0), b.Add(angle, half_turn), angle)


def reduce(b: Builder, op: str, x: Value, axes: Value, keep: bool) -> Value:
    """Unlike ONNX's, a reduction over no axes does nothing. "ReduceAny" and "ReduceAll" are known too."""
    if op in ("ReduceAny", "ReduceAll"):
        return b.cast(
            reduce(b, "ReduceMax" if op == "ReduceAny" else "ReduceMin", b.cast(x, "int32"), axes, keep), "bool"
        )
    if axes.is_constant:
        listed = sorted({axis % x.rank for axis in axes.ints()}) if x.rank else []
        return b.add(op, [x, listed], {"keepdims": int(keep)})[0] if listed else x
    return b.add(op, [x, b.cast(b.reshape(axes, (-1,)), "int64")], {"keepdims": int(keep), "noop_with_empty_axes": 1})[
        0
    ]


def swap_last_axes(b: Builder, x: Value) -> Value:
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def fake_quant_range(
    low: npt.ArrayLike, high: npt.ArrayLike, bits: int = 8, *, narrow: bool = False, axis: int | None = None
) -> Quantization:
    """The signed quantization that FakeQuantWithMinMax simulates, with its range nudged so that 0 is exact.

    A narrow range leaves out the lowest integer, which the caller must keep the numbers from reaching.
    """
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    first, last = np.float32(narrow), np.float32(2**bits - 1)
    scale = np.where(high > low, (high - low) / (last - first), np.float32(1))
    zero_point = np.floor(np.clip(first - low / scale, first, last) + np.float32(0.5)) - 2 ** (bits - 1)
    return Quantization(scale, zero_point, np.int8 if bits <= 8 else np.int16, axis, bits)


def fake_quant(b: Builder, x: Value, quant: Quantization, *, narrow: bool = False) -> Value:
    """`x` rounded as `fake_quant_range` says."""
    if not narrow:
        return b.requantize(x, quant)
    scale, zero_point = quant.broadcast(x.rank)
    return b.requantize(
        b.Max(b.requantize(x, None), (scale * (quant.limits[0] + 1 - zero_point)).astype(np.float32)), quant
    )


def cumulative_product(b: Builder, x: Value, axis: int, *, exclusive: bool = False) -> Value:
    """Each round doubles the number of factors that every element has taken in."""

    def shifted(y: Value, steps: int) -> Value:
        widths = [(steps * (other == axis), 0) for other in range(x.rank)]
        return b.slice(b.pad(y, widths, 1), {axis: slice(x.size(axis))})

    y = shifted(x, int(exclusive))
    for level in range((x.size(axis) - 1).bit_length()):
        y = b.Mul(y, shifted(y, 2**level))
    return y
