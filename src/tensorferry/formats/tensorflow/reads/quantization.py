"""Simulated quantization, which becomes the real one, and weights that are stored as integers."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.reads.table import DT_FLOAT, number, reads
from tensorferry.ir import Array, Builder, Quantization, Value


def _fake_quant(b: Builder, x: Value, low: Array, high: Array, bits: int, narrow: bool) -> Value:
    require(2 <= bits <= 16, "it must have 2 to 16 bits")
    require(low.size == high.size and (low.size == 1 or low.size == x.size(-1)), "its ranges do not fit its channels")
    if not low.any() and not high.any():
        return b.Mul(x, 0)  # A range that was never trained.
    require((low < high).all(), "its range is empty")
    quant = arithmetic.fake_quant_range(low, high, bits, narrow=narrow, axis=x.rank - 1 if low.size > 1 else None)
    return arithmetic.fake_quant(b, x, quant, narrow=narrow)


@reads("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(
    b: Builder, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fake_quant(b, x, np.asarray(min), np.asarray(max), num_bits, narrow_range)


@reads("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    b: Builder, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fake_quant(b, x, low.array, high.array, num_bits, narrow_range)


@reads("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """The zero point is 0, and the scale is the least that covers both ends of the range. An axis of -1 is none."""
    require(round_mode == "HALF_TO_EVEN" and 2 <= num_bits <= 16, "it must round halves to even, to 2 to 16 bits")
    if range_given:
        least, most = low.array, high.array
    else:
        require(x.is_constant, "its range must be given")
        others = tuple(other for other in range(x.rank) if other != axis)
        least, most = x.array.min(others), x.array.max(others)
    first = -(2 ** (num_bits - 1)) + narrow_range if signed_input else 0
    last = 2 ** (num_bits - signed_input) - 1
    scale = np.maximum(least / np.float32(first) if first else 0, most / np.float32(last))
    dtype = f"{'int' if signed_input else 'uint'}{8 if num_bits <= 8 else 16}"
    quant = Quantization(np.where(scale > 0, scale, 1), 0, dtype, None if axis < 0 else axis, num_bits)
    return arithmetic.fake_quant(b, x, quant, narrow=narrow_range and signed_input)


@reads("QuantizeAndDequantizeV3")
def quantize_and_dequantize_by_inputs(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    flags = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range}
    return quantize_and_dequantize(b, x, low, high, num_bits=number(bits), axis=axis, **flags)  # type: ignore[arg-type]


@reads("Dequantize")
def dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: int = DT_FLOAT,
) -> Value:
    """These ranges need not hold an exact 0, so the result is plain floats."""
    shape = (-1, *[1] * (x.rank - 1 - axis)) if axis >= 0 else ()
    least, most, integers = low.array.reshape(shape), high.array.reshape(shape), np.iinfo(x.dtype)
    scale = (most - least) / np.float32(integers.max - integers.min)
    if mode == "SCALED":
        negative = least / np.float32(integers.min + narrow_range) if integers.min else 0
        scale, offset = np.maximum(negative, most / np.float32(integers.max)), np.zeros((), np.float32)
    elif mode == "MIN_COMBINED":
        offset = least - integers.min * scale
    elif mode == "MIN_FIRST":
        steps = least / np.where(scale > 0, scale, 1)
        offset = np.where(scale > 0, np.trunc(steps + np.copysign(0.5, steps)) * scale, least) - integers.min * scale
    else:
        raise UnsupportedError(f"the mode {mode} is not supported")
    y = b.Add(b.Mul(b.cast(x, "float32"), np.asarray(scale, np.float32)), np.asarray(offset, np.float32))
    return b.cast(y, dtype_of(dtype))
