"""Operators on integers, and on weights that are stored as integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.onnx.reads.table import MICROSOFT, reads
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.operators import windows
from tensorferry.ir import Array, Builder, Quantization, Value
from tensorferry.ir.onnx.protos import element_type_of
from tensorferry.ir.types import FLOAT32


@reads("DequantizeLinear", f"{MICROSOFT}DequantizeLinear")
def dequantize(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, views: IntegerViews, **attrs: Any
) -> Value:
    return views.dequantize(b, x, scale, zero, **attrs)


@reads(f"{MICROSOFT}QuantizeLinear")
def quantize(b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return b.QuantizeLinear(x, scale, zero, axis=axis)


def _with_product_scale(
    b: Builder, views: IntegerViews, bias: Value | None, first: Value, second: Value
) -> Value | None:
    return bias and views.dequantize(b, bias, b.Mul(first, second), None, axis=0)


def _in_layout(
    b: Builder, op: str, operands: Sequence[Value | None], attrs: Mapping[str, Any], channels_last: int
) -> Value:
    x, *others = operands
    return windows.channels_last(b, op, x, *others, **attrs) if channels_last and x else b.add(op, operands, attrs)[0]


@reads("QLinearConv", f"{MICROSOFT}QLinearConv")
def quantized_conv(b: Builder, *operands: Value, views: IntegerViews, channels_last: int = 0, **attrs: Any) -> Value:
    x, w = views.dequantize(b, *operands[:3]), views.dequantize(b, *operands[3:6], axis=0)
    bias = _with_product_scale(b, views, operands[8] if len(operands) > 8 else None, operands[1], operands[4])
    return b.QuantizeLinear(_in_layout(b, "Conv", [x, w, bias], attrs, channels_last), *operands[6:8])


@reads(f"{MICROSOFT}QGemm")
def quantized_gemm(b: Builder, *operands: Value, views: IntegerViews, **attrs: Any) -> Value:
    require(attrs.get("alpha", 1) == 1, "alpha must be 1")
    x, w = views.dequantize(b, *operands[:3]), views.dequantize(b, *operands[3:6], axis=1 - attrs.get("transB", 0))
    bias = _with_product_scale(b, views, operands[6] if len(operands) > 6 else None, operands[1], operands[4])
    y = b.Gemm(x, w, bias, **attrs)
    return b.QuantizeLinear(y, *operands[7:]) if len(operands) > 7 else y


@reads(f"{MICROSOFT}QLinearConcat")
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
        require(
            opset >= 13 or attrs.get("axis", 1) in (-1, reals[0].rank - 1), "an old Softmax must be on the last axis"
        )
        scale, zero = (*operands[3 * arity :], None)[:2]
        assert scale is not None
        return b.QuantizeLinear(
            _in_layout(b, op, reals, attrs, channels_last),
            scale,
            zero,
            output_dtype=None if zero else element_type_of(operands[0].dtype),
        )


_define_quantized("QLinearMatMul", "MatMul", 2)
for _op in ("Add", "Mul"):
    _define_quantized(f"{MICROSOFT}QLinear{_op}", _op, 2)
for _op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    _define_quantized(f"{MICROSOFT}QLinear{_op}", _op, 1)


@reads(f"{MICROSOFT}QLinearReduceMean")
def quantized_mean(b: Builder, *operands: Value, views: IntegerViews, axes: Sequence[int], keepdims: int) -> Value:
    mean = b.ReduceMean(views.dequantize(b, *operands[:3]), list(axes), keepdims=keepdims)
    return b.QuantizeLinear(
        mean, *operands[3:], output_dtype=None if operands[4:] else element_type_of(operands[0].dtype)
    )


@reads(f"{MICROSOFT}QLinearWhere")
def quantized_where(b: Builder, condition: Value, *operands: Value, views: IntegerViews) -> Value:
    return b.QuantizeLinear(
        b.Where(condition, views.dequantize(b, *operands[:3]), views.dequantize(b, *operands[3:6])), *operands[6:]
    )


reads(f"{MICROSOFT}NhwcMaxPool")(lambda b, x, **attrs: windows.channels_last(b, "MaxPool", x, **attrs))


@reads(f"{MICROSOFT}MatMulIntegerToFloat")
def integer_product(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = b.Mul(b.cast(b.MatMulInteger(x, w, x_zero, w_zero), x_scale.dtype), b.Mul(x_scale, w_scale))
    return b.Add(y, bias) if bias else y


@reads(f"{MICROSOFT}DynamicQuantizeMatMul")
def dynamic_product(
    b: Builder, x: Value, w: Value, w_scale: Value, w_zero: Value | None = None, bias: Value | None = None
) -> Value:
    integers, scale, zero = b.add("DynamicQuantizeLinear", [x], {}, 3)
    return integer_product(b, integers, w, scale, w_scale, zero, w_zero, bias)


@reads(f"{MICROSOFT}DynamicQuantizeLSTM")
def dynamic_lstm(
    b: Builder, x: Value, *operands: Any, direction: str = "forward", activations: Sequence[str] = (), **attrs: Any
) -> list[Value]:
    """Each direction has scales of its own, and so becomes an LSTM of its own."""
    w, r, bias, lengths, h, c, peepholes, w_scale, w_zero, r_scale, r_zero = operands
    directions = ("forward", "reverse") if direction == "bidirectional" else (direction,)
    require(
        len(directions) == 1 or not {"activation_alpha", "activation_beta"} & attrs.keys(),
        "its activations must have no parameters",
    )
    runs = []
    for place, own in enumerate(directions):
        weights = [
            Value.constant(
                matrix.stored[place].T[None],
                matrix.name,
                quant=Quantization(scale.stored[place], zero.stored[place], matrix.dtype, 1, is_hybrid=True),
            )
            for matrix, scale, zero in ((w, w_scale, w_zero), (r, r_scale, r_zero))
        ]
        own_bias, *rest = (value and b.slice(value, {0: slice(place, place + 1)}) for value in (bias, h, c, peepholes))
        settings = {**attrs, "direction": own, "activations": activations[3 * place : 3 * place + 3] or None}
        runs.append(b.add("LSTM", [x, *weights, own_bias, lengths, *rest], settings, 3))
    return [b.Concat(*parts, axis=axis) for parts, axis in zip(zip(*runs, strict=True), (1, 0, 0), strict=True)]


def _unpacked(data: Array, bits: int) -> Array:
    """Several numbers to a byte along the last axis, the lowest bits first."""
    require(bits in (2, 4, 8), f"weights of {bits} bits are not supported")
    fields = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return np.asarray(fields.reshape(*data.shape[:-1], -1))


def _signed_blocks(name: str, integers: Array, scales: Array, zeros: Array | int, bits: int, **layout: Any) -> Value:
    """Unsigned integers are stored less half their range, which makes the usual zero point 0."""
    half = 2 ** (bits - 1)
    quant = Quantization(scales, np.asarray(zeros, np.int64) - half, np.int8, bits=max(bits, 4), **layout)
    return Value.constant((integers - np.uint8(half)).view(np.int8), name, quant=quant)


@reads(f"{MICROSOFT}MatMulNBits")
def product_with_blocks(
    b: Builder,
    x: Value,
    w: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """At accuracy level 4 the kernel rounds its input to 8 bits."""
    require(not weight_prepacked, "its weights are packed for one device")
    require(not groups or np.array_equal(groups.stored[:K], np.arange(K) // block_size), "its blocks must be in order")
    block_scales = scales.stored.reshape(N, -1)
    points: Array | int = 2 ** (bits - 1)
    if zeros and zeros.dtype == np.uint8:
        points = _unpacked(zeros.stored.reshape(N, -1), bits)[:, : block_scales.shape[1]]
    elif zeros:
        require(
            ((zeros.stored % 1 == 0) & (zeros.stored >= 0) & (zeros.stored < 2**bits)).all(),
            "its zero points must be whole numbers",
        )
        points = zeros.stored
    integers = _unpacked(w.stored.reshape(N, -1), bits)[:, :K]
    weights = _signed_blocks(
        w.name, integers, block_scales, points, bits, axis=1, block_size=block_size, is_hybrid=accuracy_level == 4
    )
    return b.cast(b.Dense(b.cast(x, FLOAT32), weights, bias and b.cast(bias, FLOAT32)), x.dtype)


@reads(f"{MICROSOFT}GatherBlockQuantized")
def gather_from_blocks(
    b: Builder,
    table: Value,
    ids: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    views: IntegerViews,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    layout = {"axis": quantize_axis % table.rank, "block_size": block_size}
    if table.dtype == np.uint8:
        points = _unpacked(zeros.stored, bits)[..., : scales.size(-1)] if zeros else 2 ** (bits - 1)
        real = _signed_blocks(table.name, _unpacked(table.stored, bits), scales.stored, points, bits, **layout)
    else:
        real = views.dequantize(b, table, b.cast(scales, FLOAT32), zeros, **layout)
    return b.cast(b.Gather(real, ids, axis=gather_axis), scales.dtype)
