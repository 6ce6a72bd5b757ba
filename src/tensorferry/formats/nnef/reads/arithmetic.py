"""Element-wise operations, reductions, products and normalizations."""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorferry.formats.nnef.reads.table import Ints, aligned, reads, with_rank
from tensorferry.formats.reading.operators.arithmetic import reduce, swap_last_axes
from tensorferry.ir import Builder, DType, Value
from tensorferry.ir.types import inverse

ELEMENTWISE = {
    **{
        op.lower(): op
        for op in (
            *("Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Div"),
            *("Exp", "Floor", "Log", "Max", "Min", "Mul", "Neg", "Not", "Or", "Pow", "Relu", "Sigmoid", "Sign", "Sin"),
            *("Sinh", "Softplus", "Sqrt", "Sub", "Tan", "Tanh"),
        )
    },
    "copy": "Identity",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
    "prelu": "PRelu",
    "rcp": "Reciprocal",
    "select": "Where",
    "silu": "Swish",
}

REDUCTIONS = {f"{kind.lower()}_reduce": f"Reduce{kind}" for kind in ("All", "Any", "Max", "Mean", "Min", "Sum")}


def _elementwise(op: str, b: Builder, *operands: Value) -> Value:
    return b.add(op, aligned(b, *operands))[0]


def _reduction(op: str, b: Builder, x: Value, *, axes: Ints, normalize: bool = False) -> Value:
    # Every tensor has any number of further axes of size 1.
    chosen = Value.constant(np.array([axis for axis in axes if axis < x.rank], np.int64))
    return reduce(b, "ReduceMean" if normalize else op, x, chosen, keep=True)


def _search(op: str, b: Builder, x: Value, *, axes: Ints) -> Value:
    """Over several axes, the result counts through them as if they were one."""
    if len(axes) == 1:
        return b.cast(b.add(op, [x], {"axis": axes[0]})[0], "int32")
    shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
    return b.reshape(b.cast(b.add(op, [_joined(b, x, axes)[0]], {"axis": -1})[0], "int32"), shape)


for _name, _op in ELEMENTWISE.items():
    reads(_name)(functools.partial(_elementwise, _op))
for _name, _op in REDUCTIONS.items():
    reads(_name)(functools.partial(_reduction, _op))
for _op in ("ArgMax", "ArgMin"):
    reads(f"{_op.lower()}_reduce")(functools.partial(_search, _op))


def _joined(b: Builder, x: Value, axes: Ints) -> tuple[Value, list[int]]:
    """`x` with these axes as one last axis, and the permutation that put them there."""
    others = [axis for axis in range(x.rank) if axis not in axes]
    moved = b.transpose(x, perm := [*others, *sorted(axes)])
    return b.reshape(moved, (*moved.shape[: len(others)], math.prod(map(x.size, axes)))), perm


@reads("softmax")
def softmax(b: Builder, x: Value, *, axes: Ints) -> Value:
    if len(axes) == 1:
        return b.Softmax(x, axis=axes[0])
    rows, perm = _joined(b, x, axes)
    return b.transpose(b.reshape(b.Softmax(rows, axis=-1), [x.shape[axis] for axis in perm]), inverse(perm))


@reads("ne")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.Not(b.Equal(*aligned(b, x, y)))


@reads("round")
def round_away_from_zero(b: Builder, x: Value) -> Value:
    return b.Mul(b.Sign(x), b.Floor(b.Add(b.Abs(x), 0.5)))


@reads("sqr")
def square(b: Builder, x: Value) -> Value:
    return b.Mul(x, x)


@reads("rsqr")
def reciprocal_square(b: Builder, x: Value) -> Value:
    return b.Reciprocal(b.Mul(x, x))


@reads("rsqrt")
def reciprocal_root(b: Builder, x: Value) -> Value:
    return b.Reciprocal(b.Sqrt(x))


@reads("clamp")
def clamp(b: Builder, x: Value, low: Value, high: Value) -> Value:
    x, low, high = aligned(b, x, low, high)
    if low.scalar is not None and high.scalar is not None and low.scalar <= high.scalar:
        return b.Clip(x, low.scalar, high.scalar)
    return b.Max(b.Min(x, high), low)


@reads("elu")
def elu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Elu(x, alpha=alpha)


@reads("selu")
def selu(b: Builder, x: Value, **factors: float) -> Value:
    return b.Selu(x, alpha=factors["alpha"], gamma=factors["lambda"])


@reads("leaky_relu")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.LeakyRelu(x, alpha=alpha)


@reads("add_n")
def add_n(b: Builder, terms: list[Value]) -> Value:
    return b.Sum(*aligned(b, *terms))


@reads("cast")
def cast(b: Builder, x: Value, *, dtype: DType) -> Value:
    return b.cast(x, dtype)


@reads("matmul")
def matmul(b: Builder, x: Value, y: Value, *, transposeA: bool, transposeB: bool) -> Value:
    x, y = (with_rank(b, value, max(x.rank, y.rank, 2)) for value in (x, y))
    return b.MatMul(swap_last_axes(b, x) if transposeA else x, swap_last_axes(b, y) if transposeB else y)


def channel_bias(b: Builder, bias: Value, channels: int) -> Value | None:
    """A bias of [1, channels], or of one number, as a vector."""
    if bias.scalar == 0 and channels > 1:
        return None
    return b.Expand(b.reshape(bias, (1,)), [channels]) if bias.elements == 1 else b.reshape(bias, (channels,))


@reads("linear")
def linear(b: Builder, x: Value, w: Value, bias: Value) -> Value:
    is_by_column = bias.elements == 1 or bias.shape == (1, *w.shape[:1]) or (bias.rank == 1 and x.shape[:1] == (1,))
    if x.rank == w.rank == 2 and w.is_constant and bias.is_constant and is_by_column:
        return b.Dense(x, w, channel_bias(b, bias, w.size(0)))
    return b.Add(*aligned(b, matmul(b, x, w, transposeA=False, transposeB=True), bias))


@reads("batch_normalization")
def batch_normalization(b: Builder, x: Value, *parameters: Value, epsilon: float) -> Value:
    x, mean, variance, offset, scale = aligned(b, x, *parameters)
    by_channel = (1, *x.shape[1:2], *[1] * (x.rank - 2))
    if x.rank > 1 and all(value.shape == by_channel for value in (mean, variance, offset, scale)):
        return b.BatchNormalization(x, *(b.reshape(v, (-1,)) for v in (scale, offset, mean, variance)), epsilon=epsilon)
    return b.Add(b.Mul(b.Sub(x, mean), b.Div(scale, b.Sqrt(b.Add(variance, epsilon)))), offset)
