"""Element-wise operators, reductions and changes of type."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import arithmetic, indexing, slicing
from tensorferry.formats.tflite.builtins import CLAMPS_ALONE, PLAIN, REDUCERS
from tensorferry.formats.tflite.reads.table import activate, reads
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops import composites


def _plain(op: str) -> Callable[..., Value]:
    def translate(b: Builder, *operands: Value, fused_activation_function: str = "NONE") -> Value:
        return activate(b, b.add(op, operands)[0], fused_activation_function)

    return translate


def _reduction(op: str) -> Callable[..., Value]:
    return lambda b, x, axes, *, keep_dims=False: arithmetic.reduce(b, op, x, axes, keep_dims)


def _clamp(low: float, high: float) -> Callable[..., Value]:
    return lambda b, x: b.clamp(x, (low, high))


def _search(op: str) -> Callable[..., Value]:
    def translate(b: Builder, x: Value, axis: Value, *, declared: list[Value]) -> Value:
        return b.cast(b.add(op, [x], {"axis": axis.ints()[0], "keepdims": 0})[0], declared[0].dtype)

    return translate


for _op, _name in PLAIN.items():
    reads(_name)(_plain(_op))
for _op, _name in {**REDUCERS, "ReduceAll": "REDUCE_ALL", "ReduceAny": "REDUCE_ANY"}.items():
    reads(_name)(_reduction(_op))
for _name, _bounds in CLAMPS_ALONE.items():
    reads(_name)(_clamp(*_bounds))
reads("ARG_MAX", inert=["output_type"])(_search("ArgMax"))
reads("ARG_MIN", inert=["output_type"])(_search("ArgMin"))
reads("ADD_N")(arithmetic.add_all)
reads("ATAN2")(arithmetic.atan2)
reads("CUMSUM")(arithmetic.cumulative_sum)
reads("ELU")(lambda b, x: b.Elu(x))
reads("FLOOR_DIV")(arithmetic.floor_div)
reads("FLOOR_MOD")(arithmetic.floor_mod)
reads("GELU")(lambda b, x, *, approximate=False: b.Gelu(x, approximate="tanh" if approximate else "none"))
reads("LEAKY_RELU")(lambda b, x, *, alpha: b.LeakyRelu(x, alpha=alpha))
reads("LOG_SOFTMAX")(lambda b, x: b.LogSoftmax(x))
reads("NOT_EQUAL")(arithmetic.not_equal)
reads("RSQRT")(lambda b, x: b.Rsqrt(x) if x.quant else arithmetic.rsqrt(b, x))
reads("SELECT")(slicing.select)
reads("SQUARE")(arithmetic.square)
reads("SQUARED_DIFFERENCE")(
    lambda b, x, y: b.SquaredDifference(x, y) if x.quant else arithmetic.squared_difference(b, x, y)
)
reads("DENSIFY")(lambda b, x: x)


@reads("QUANTIZE")
def quantize(b: Builder, x: Value, *, declared: list[Value]) -> Value:
    require(declared[0].quant and x.dtype == "float32", "it has no scale")
    return b.requantize(x, declared[0].quant)


@reads("DEQUANTIZE")
def dequantize(b: Builder, x: Value) -> Value:
    """Weights stay quantized, so that the model stays small."""
    require(x.dtype.kind == "f", "it has no scale")
    return x if x.is_constant and x.quant else b.cast(b.requantize(x, None), "float32")


@reads("FAKE_QUANT")
def fake_quant(b: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    return arithmetic.fake_quant(
        b, x, arithmetic.fake_quant_range(min, max, num_bits, narrow=narrow_range), narrow=narrow_range
    )


@reads("CAST", inert=("in_data_type", "out_data_type"))
def cast(b: Builder, x: Value, *, declared: list[Value]) -> Value:
    """It converts the stored integers, and knows nothing of scales."""
    require(not declared[0].quant, "these types are not supported")
    if x.quant:
        x = b.Add(b.Round(b.Div(x, x.quant.scale)), x.quant.zero_point.astype(np.float32))
    return b.cast(x, declared[0].dtype)


@reads("RIGHT_SHIFT")
def right_shift(b: Builder, x: Value, count: Value) -> Value:
    return arithmetic.floor_div(b, x, Value.constant(np.left_shift(np.ones_like(count.stored), count.stored)))


@reads("TOPK_V2")
def top_k(b: Builder, x: Value, k: Value, *, declared: list[Value]) -> list[Value]:
    return arithmetic.top_k(b, x, k, declared[1].dtype)


reads("BUCKETIZE")(lambda b, x, *, boundaries: indexing.bucketize(b, x, boundaries))
reads("SEGMENT_SUM")(functools.partial(indexing.reduce_segments, reduction="Sum"))
for _op in ("Max", "Min", "Prod", "Sum"):
    reads(f"UNSORTED_SEGMENT_{_op.upper()}")(functools.partial(indexing.reduce_segments, reduction=_op))


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(b: Builder, *operands: Value, verbatim: object, declared: list[Value]) -> list[Value]:
    return b.add(composites.SUPPRESSION, operands, {"verbatim": verbatim}, len(declared))
