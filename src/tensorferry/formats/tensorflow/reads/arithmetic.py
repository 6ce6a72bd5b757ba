"""Element-wise operators, reductions, changes of type and random numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import arithmetic, indexing, slicing
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.operators import PLAIN, REDUCERS
from tensorferry.formats.tensorflow.reads.table import DT_INT32, DT_INT64, filled_like, number, reads
from tensorferry.ir import Builder, Value


def _plain(op: str) -> Callable[..., Value]:
    return lambda b, *operands: b.add(op, operands)[0]


def _reduction(op: str) -> Callable[..., Value]:
    return lambda b, x, axes, *, keep_dims=False: arithmetic.reduce(b, op, x, axes, keep_dims)


def _search(op: str) -> Callable[..., Value]:
    def translate(b: Builder, x: Value, axis: Value, *, output_type: int = DT_INT64) -> Value:
        numbers = b.cast(x, "int32") if x.dtype == "bool" else x
        return b.cast(b.add(op, [numbers], {"axis": number(axis), "keepdims": 0})[0], dtype_of(output_type))

    return translate


def _unless_zero(op: str, zero: int, inner: Callable[[Builder, Value], Value]) -> Callable[..., Value]:
    """op(x, inner(y)), but 0 wherever one of the inputs is."""
    return lambda b, x, y: b.Where(b.Equal((x, y)[zero], 0), 0, b.add(op, [x, inner(b, y)])[0])


for _op, _name in PLAIN.items():
    reads(_name)(_plain(_op))
for _op, _name in {**REDUCERS, "ReduceAll": "All", "ReduceAny": "Any", "ReduceL2": "EuclideanNorm"}.items():
    reads(_name)(_reduction(_op))
for _op in ("Max", "Min", "Prod", "Sum"):
    reads(f"UnsortedSegment{_op}")(functools.partial(indexing.reduce_segments, reduction=_op))
reads("Add")(_plain("Add"))
reads("AddN", "AccumulateNV2", inert=["shape"])(arithmetic.add_all)
reads("ArgMax")(_search("ArgMax"))
reads("ArgMin")(_search("ArgMin"))
reads("Atan2")(arithmetic.atan2)
reads("Bucketize")(lambda b, x, *, boundaries=(): indexing.bucketize(b, x, boundaries))
reads("Cumsum")(arithmetic.cumulative_sum)
reads("Div")(_plain("Div"))
reads("DivNoNan")(arithmetic.divide_no_nan)
reads("Elu")(_plain("Elu"))
reads("Equal", inert=["incompatible_shape_error"])(_plain("Equal"))
reads("FloorDiv")(arithmetic.floor_div)
reads("FloorMod")(arithmetic.floor_mod)
reads("Inv")(_plain("Reciprocal"))
reads("IsFinite")(arithmetic.is_finite)
reads("IsInf")(_plain("IsInf"))
reads("L2Loss")(lambda b, x: b.Mul(b.ReduceSumSquare(x, keepdims=0), 0.5))
reads("LeakyRelu")(lambda b, x, *, alpha=0.2: b.LeakyRelu(x, alpha=alpha))
reads("LogSoftmax")(_plain("LogSoftmax"))
reads("Mod", "TruncateMod")(lambda b, x, y: b.Mod(x, y, fmod=1))
reads("MulNoNan")(_unless_zero("Mul", 1, lambda b, y: y))
reads("NotEqual", inert=["incompatible_shape_error"])(arithmetic.not_equal)
reads("Prelu")(_plain("PRelu"))
reads("Relu6")(lambda b, x: b.clamp(x, (0, 6)))
reads("Rint")(_plain("Round"))
reads("Round")(lambda b, x: b.Round(x) if x.dtype.kind not in "iu" else x)
reads("Rsqrt")(arithmetic.rsqrt)
reads("SegmentSum")(functools.partial(indexing.reduce_segments, reduction="Sum"))
reads("Select")(slicing.select)
reads("Selu")(_plain("Selu"))
reads("Softmax")(_plain("Softmax"))
reads("Square")(arithmetic.square)
reads("SquaredDifference")(arithmetic.squared_difference)
reads("Xdivy")(_unless_zero("Div", 0, lambda b, y: y))
reads("Xlog1py")(_unless_zero("Mul", 0, lambda b, y: b.Log1p(y)))
reads("Xlogy")(_unless_zero("Mul", 0, lambda b, y: b.Log(y)))


@reads("TruncateDiv")
def truncated_division(b: Builder, x: Value, y: Value) -> Value:
    return arithmetic.truncate(b, b.Div(x, y))


@reads("LogicalAnd")
def logical_and(b: Builder, x: Value, y: Value) -> Value:
    """A loop's bound ends it, whatever the rest of its condition is."""
    return Value.constant(False) if 0 in (x.scalar, y.scalar) and x.dims == y.dims == () else b.And(x, y)


@reads("ClipByValue")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    is_ordered = low.is_constant and high.is_constant and low.dims == high.dims == () and low.array <= high.array
    return b.Clip(x, low, high) if is_ordered else b.Max(b.Min(x, high), low)


@reads("Cast")
def cast(b: Builder, x: Value, *, DstT: int, Truncate: bool = False) -> Value:
    dtype = dtype_of(DstT)
    narrows = x.dtype.kind not in "biu" and dtype.kind not in "biu" and dtype.itemsize < x.dtype.itemsize
    require(not (Truncate and narrows), "truncating a float's digits is not supported")
    return b.cast(x, dtype)


@reads("Cumprod")
def cumulative_product(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    along = number(axis) % x.rank
    y = arithmetic.cumulative_product(b, slicing.reverse(b, x, [along] * reverse), along, exclusive=exclusive)
    return slicing.reverse(b, y, [along] * reverse)


@reads("TopKV2", inert=["sorted"])
def top_k(b: Builder, x: Value, k: Value, *, index_type: int = DT_INT32) -> list[Value]:
    return arithmetic.top_k(b, x, k, dtype_of(index_type))


reads("TopK", inert=["sorted"])(lambda b, x, *, k: top_k(b, x, Value.constant(k)))


def _random(op: str) -> Callable[..., Value]:
    def translate(b: Builder, shape: Value, *, dtype: int) -> Value:
        return b.add(op, [slicing.fill(b, shape, Value.constant(np.zeros((), dtype_of(dtype))))])[0]

    return translate


reads("RandomUniform", inert=("seed", "seed2"))(_random("RandomUniformLike"))
reads("RandomStandardNormal", inert=("seed", "seed2"))(_random("RandomNormalLike"))


class _Noise(NamedTuple):
    """Uniform noise in [low, high), with the shape of `like`."""

    low: float
    high: float
    like: Value


def _noise(x: Value) -> _Noise | None:
    """`x`, if it is noise that was scaled and shifted by constants."""
    scale, shift, shape = 1.0, 0.0, x.dims
    for _ in range(4):
        if (source := x.produced_by("RandomUniformLike")) and scale > 0 and x.dims == shape:
            return _Noise(shift, shift + scale, source.inputs[0])
        node = x.produced_by("Add", "Mul")
        amounts = [value.scalar for value in node.inputs if value.scalar is not None] if node else []
        if not node or len(amounts) != 1:
            break
        scale, shift = (scale, shift + scale * amounts[0]) if node.op == "Add" else (scale * amounts[0], shift)
        x = next(value for value in node.inputs if value.scalar is None)
    return None


@reads("Floor")
def floor(b: Builder, x: Value) -> Value:
    """Dropout that keeps everything has the mask Floor(1 + noise), which is not random."""
    if (noise := _noise(x)) and noise.high <= math.floor(noise.low) + 1:
        return filled_like(b, noise.like, math.floor(noise.low))
    return b.Floor(x)


@reads("GreaterEqual")
def greater_or_equal(b: Builder, x: Value, y: Value) -> Value:
    """In later versions that mask is noise >= 0."""
    if (noise := _noise(x)) and y.scalar is not None and y.rank <= x.rank and y.scalar <= noise.low:
        return filled_like(b, noise.like, True, "bool")
    return b.GreaterOrEqual(x, y)
