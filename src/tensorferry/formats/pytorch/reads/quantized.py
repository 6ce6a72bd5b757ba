"""The quantize and dequantize operators of PT2E, and the fake ones of quantization-aware training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.table import (
    Operand,
    as_number,
    aten,
    axis_of,
    broadcast_to,
    reads,
)
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.operators.sizes import as_tensor
from tensorferry.ir import Builder, DType, Quantization, Value
from tensorferry.ir.types import FLOAT32, INT64
from tensorferry.rewrite.folding import fold_built

_F = TypeVar("_F", bound=Callable[..., Any])


def _quantized(*names: str) -> Callable[[_F], _F]:
    return reads(*(f"quantized_decomposed.{name}" for name in names), inert=["out_dtype"])


def _parameters(b: Builder, scale: Operand, zero_point: Operand | None, dtype: DType) -> list[Value]:
    scale = as_tensor(b, scale, FLOAT32)
    zero = broadcast_to(b, as_tensor(b, zero_point or 0, dtype), scale)
    return [b.reshape(x, ()) if x.shape == (1,) else x for x in (scale, zero)]


@_quantized("quantize_per_channel")
def quantize(
    b: Builder,
    x: Value,
    scale: Operand,
    zero_point: Operand | None,
    axis: int,
    low: Operand,
    high: Operand,
    dtype: DType,
) -> Value:
    x, (scale, zero) = b.cast(x, FLOAT32), _parameters(b, scale, zero_point, dtype)
    if dtype.itemsize > 2:  # A bias, which QuantizeLinear has no type for.
        scale, zero = (
            b.reshape(v, (-1, *[1] * (x.rank - 1 - axis_of(x, axis)))) if v.rank else v for v in (scale, zero)
        )
        return b.Clip(
            b.Add(b.cast(b.Round(b.Div(x, scale)), dtype), zero), as_tensor(b, low, dtype), as_tensor(b, high, dtype)
        )
    y = b.QuantizeLinear(x, scale, zero, axis=axis)
    if (as_number(low), as_number(high)) == (np.iinfo(dtype).min, np.iinfo(dtype).max):
        return y
    return b.Clip(y, as_tensor(b, low, dtype), as_tensor(b, high, dtype))


@_quantized("dequantize_per_channel")
def dequantize(
    b: Builder,
    x: Value,
    scale: Operand,
    zero_point: Operand | None,
    axis: int,
    low: Operand,
    high: Operand,
    dtype: DType,
    *,
    views: IntegerViews,
    result_type: DType,
) -> Value:
    return b.cast(views.dequantize(b, x, *_parameters(b, scale, zero_point, dtype), axis=axis), result_type)


@_quantized("quantize_per_tensor", "quantize_per_tensor.tensor", "quantize_per_tensor.tensor2")
def quantize_tensor(
    b: Builder, x: Value, scale: Operand, zero_point: Operand, low: Operand, high: Operand, dtype: DType
) -> Value:
    return quantize(b, x, scale, zero_point, 0, low, high, dtype)


@_quantized("dequantize_per_tensor", "dequantize_per_tensor.tensor", "dequantize_per_tensor.tensor2")
def dequantize_tensor(
    b: Builder,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    low: Operand,
    high: Operand,
    dtype: DType,
    *,
    views: IntegerViews,
    result_type: DType,
) -> Value:
    return dequantize(b, x, scale, zero_point, 0, low, high, dtype, views=views, result_type=result_type)


@_quantized("dequantize_per_channel_group")
def dequantize_blocks(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    low: int,
    high: int,
    dtype: DType,
    block_size: int,
    output_type: DType,
    *,
    result_type: DType,
) -> Value:
    blocks = (x.size(0), -(-x.size(1) // block_size))
    bits = 4 if x.stored.min() >= -8 and x.stored.max() <= 7 and dtype == np.int8 and high - low < 16 else None
    quant = Quantization(
        scales.array.reshape(blocks), zero_points.array if zero_points else 0, dtype, 1, bits, block_size=block_size
    )
    return b.cast(Value.constant(x.stored, x.name, quant=quant), result_type)


@_quantized("choose_qparams.tensor")
def choose_parameters(b: Builder, x: Value, low: int, high: int, eps: float, dtype: DType) -> list[Value]:
    """Dynamic quantization: the scale and the zero point of a range that is widened to hold 0."""
    least, most = b.Min(b.ReduceMin(x, keepdims=0), 0), b.Max(b.ReduceMax(x, keepdims=0), 0)
    scale = b.Max(b.Div(b.Sub(most, least), high - low), eps)
    zero_point = b.Clip(b.Sub(low, b.Round(b.Div(least, scale))), low, high)
    return [b.reshape(b.cast(scale, np.float64), (1,)), b.reshape(b.cast(zero_point, INT64), (1,))]


@aten("fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask")
def fake_quantize(
    b: Builder, x: Value, scale: Operand, zero_point: Operand, axis: int, low: int, high: int, *, views: IntegerViews
) -> Value:
    fitting = [
        np.dtype(kind) for kind in ("i1", "u1", "i2", "u2") if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max
    ]
    require(fitting, "its integers have more than 16 bits")
    integers = fold_built(b, [quantize(b, x, scale, zero_point, axis, low, high, fitting[0])])[0]
    return dequantize(b, integers, scale, zero_point, axis, low, high, fitting[0], views=views, result_type=x.dtype)


@aten(
    "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams "
    "fake_quantize_per_tensor_affine_cachemask"
)
def fake_quantize_tensor(
    b: Builder, x: Value, scale: Operand, zero_point: Operand, low: int, high: int, *, views: IntegerViews
) -> Value:
    return fake_quantize(b, x, scale, zero_point, 0, low, high, views=views)
