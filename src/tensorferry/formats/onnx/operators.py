"""The ONNX operators that do not carry over as they are. One that gives None, or refuses, is read like any other."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value
from tensorferry.ir.onnx.protos import element_type_of
from tensorferry.ir.semantics.families import RECURRENT

reads = ReaderTable()
_MICROSOFT = "com.microsoft::"


@reads("DequantizeLinear", f"{_MICROSOFT}DequantizeLinear")
def dequantize(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, views: IntegerViews, **attrs: Any
) -> Value:
    return views.dequantize(b, x, scale, zero, **attrs)


@reads(f"{_MICROSOFT}QuantizeLinear")
def quantize(b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return b.QuantizeLinear(x, scale, zero, axis=axis)


def _with_product_scale(
    b: Builder, views: IntegerViews, bias: Value | None, first: Value, second: Value
) -> Value | None:
    return bias and views.dequantize(b, bias, b.Mul(first, second), None, axis=0)


@reads("QLinearConv")
def quantized_conv(b: Builder, *operands: Value, views: IntegerViews, **attrs: Any) -> Value:
    x, w = views.dequantize(b, *operands[:3]), views.dequantize(b, *operands[3:6], axis=0)
    bias = _with_product_scale(b, views, operands[8] if len(operands) > 8 else None, operands[1], operands[4])
    return b.QuantizeLinear(b.Conv(x, w, bias, **attrs), *operands[6:8])


@reads(f"{_MICROSOFT}QGemm")
def quantized_gemm(b: Builder, *operands: Value, views: IntegerViews, **attrs: Any) -> Value:
    require(attrs.get("alpha", 1) == 1, "alpha must be 1")
    x, w = views.dequantize(b, *operands[:3]), views.dequantize(b, *operands[3:6], axis=1 - attrs.get("transB", 0))
    bias = _with_product_scale(b, views, operands[6] if len(operands) > 6 else None, operands[1], operands[4])
    y = b.Gemm(x, w, bias, **attrs)
    return b.QuantizeLinear(y, *operands[7:]) if len(operands) > 7 else y


@reads(f"{_MICROSOFT}QLinearConcat")
def quantized_concat(b: Builder, scale: Value, zero: Value, *operands: Value, views: IntegerViews, axis: int) -> Value:
    parts = [views.dequantize(b, *operands[at : at + 3]) for at in range(0, len(operands), 3)]
    return b.QuantizeLinear(b.Concat(*parts, axis=axis), scale, zero)


def _define_quantized(name: str, op: str, arity: int) -> None:
    @reads(name)
    def quantized(
        b: Builder, *operands: Value, views: IntegerViews, channels_last: int = 0, opset: int = 13, **attrs: Any
    ) -> Value:
        reals = [
            views.dequantize(b, *operands[3 * i : 3 * i + 3], axis=-1 - (op == "MatMul" and not i))
            for i in range(arity)
        ]
        require(not channels_last, "channels_last is not supported")
        require(
            opset >= 13 or attrs.get("axis", 1) in (-1, reals[0].rank - 1), "an old Softmax must be on the last axis"
        )
        scale, zero = (*operands[3 * arity :], None)[:2]
        assert scale is not None
        return b.QuantizeLinear(
            b.add(op, reals, attrs)[0], scale, zero, output_dtype=None if zero else element_type_of(operands[0].dtype)
        )


_define_quantized("QLinearMatMul", "MatMul", 2)
for _op in ("Add", "Mul"):
    _define_quantized(f"{_MICROSOFT}QLinear{_op}", _op, 2)
for _op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    _define_quantized(f"{_MICROSOFT}QLinear{_op}", _op, 1)


def _define_gelu(name: str, approximate: str) -> None:
    @reads(_MICROSOFT + name)
    def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
        return b.Gelu(b.Add(x, bias) if bias else x, approximate=approximate)


for _op, _approximate in (("Gelu", "none"), ("BiasGelu", "none"), ("FastGelu", "tanh")):
    _define_gelu(_op, _approximate)


@reads(f"{_MICROSOFT}QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.Swish(x, alpha=alpha)


@reads("Resize")
def old_resize(b: Builder, x: Value, *operands: Value | None, source_opset: int, **attrs: Any) -> Value | None:
    """Before opset 11, the nearest cell is found by rounding down where an axis grows, and up where it shrinks."""
    scales = operands[1] if source_opset < 11 and attrs.get("mode", "nearest") == "nearest" else None
    if not scales or not scales.is_constant or scales.stored.min() >= 1:
        return None
    smaller = b.Resize(x, None, np.minimum(scales.stored, 1), **{**attrs, "nearest_mode": "ceil"})
    return b.Resize(smaller, None, np.maximum(scales.stored, 1), **attrs)


@reads("GroupNormalization")
def old_group_norm(
    b: Builder, x: Value, gain: Value, offset: Value, *, source_opset: int, **attrs: Any
) -> Value | None:
    """Before opset 21, it has one gain and one offset for each group."""
    if source_opset >= 21 or gain.size(0) == x.size(1):
        return None
    groups = np.arange(x.size(1)) * gain.size(0) // x.size(1)
    return b.GroupNormalization(x, b.Gather(gain, groups), b.Gather(offset, groups), **attrs)


def _define_recurrent(op: str) -> None:
    @reads(op)
    def batch_first(
        b: Builder, *operands: Value | None, count: int, layout: int = 0, **attrs: Any
    ) -> list[Value] | None:
        """ONNX Runtime has only the layout with time first, so that is the one the graph has."""
        if not layout:
            return None
        moved = [
            value and (b.transpose(value, (1, 0, 2)) if i in (0, 5, 6) else value) for i, value in enumerate(operands)
        ]
        y, *states = b.add(op, moved, attrs, count)
        return [b.transpose(y, (2, 0, 1, 3)), *(b.transpose(state, (1, 0, 2)) for state in states)]


for _op in sorted(RECURRENT):
    _define_recurrent(_op)
