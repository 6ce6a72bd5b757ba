"""Activations, element-wise arithmetic, normalizations and reductions."""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.caffe.reads.table import Floats, axis_of, flattened, from_axis, member, reads
from tensorferry.formats.caffe.weights import Blobs
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import compatible

PLAIN = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}
"""Layers without parameters, and their operators."""

for _layer, _op in PLAIN.items():
    reads(_layer)(functools.partial(lambda op, b, x: b.add(op, [x]), _op))


@reads("ReLU")
def relu(b: Builder, x: Value, *, negative_slope: float = 0) -> Value:
    return b.LeakyRelu(x, alpha=float(negative_slope)) if negative_slope else b.Relu(x)


@reads("PReLU")
def prelu(b: Builder, x: Value, *, blobs: Blobs, channel_shared: bool = False, filler: Fields | None = None) -> Value:
    slopes = Value.constant(blobs.take(() if channel_shared else (x.size(1),), filler))
    return b.PRelu(x, from_axis(b, slopes, x, 1))


@reads("ELU")
def elu(b: Builder, x: Value, *, alpha: float = 1) -> Value:
    return b.Elu(x, alpha=float(alpha))


@reads("Swish")
def swish(b: Builder, x: Value, *, beta: float = 1) -> Value:
    return b.Swish(x, alpha=float(beta))


@reads("Clip")
def clip(b: Builder, x: Value, *, min: float, max: float) -> Value:
    return b.Clip(x, min, max if max > min else min)


@reads("Threshold")
def step(b: Builder, x: Value, *, threshold: float = 0) -> Value:
    return b.cast(b.Greater(x, threshold), "float32")


@reads("Dropout", inert=["dropout_ratio"])
def dropout(b: Builder, x: Value, *, training: bool) -> Value:
    require(not training, "its phase is TRAIN, so it drops at random")
    return b.Identity(x)


def _affine(b: Builder, x: Value, scale: float, shift: float = 0) -> Value:
    x = x if scale == 1 else b.Mul(x, scale)
    return b.Add(x, shift) if shift else x


def _log_of(base: float) -> float:
    return 1 if base == -1 else math.log(base)


@reads("Power")
def raise_to(b: Builder, x: Value, *, power: float = 1, scale: float = 1, shift: float = 0) -> Value:
    x = _affine(b, x, scale, shift)
    return b.Identity(x) if power == 1 else b.Pow(x, np.float32(power))


@reads("Exp")
def exp(b: Builder, x: Value, *, base: float = -1, scale: float = 1, shift: float = 0) -> Value:
    return b.Exp(_affine(b, x, scale * _log_of(base), shift * _log_of(base)))


@reads("Log")
def log(b: Builder, x: Value, *, base: float = -1, scale: float = 1, shift: float = 0) -> Value:
    return _affine(b, b.Log(_affine(b, x, scale, shift)), 1 / _log_of(base))


@reads("Softmax")
def softmax(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.Softmax(x, axis=axis_of(x, axis))


@reads("Eltwise", inert=["stable_prod_grad"])
def eltwise(b: Builder, x: Value, *more: Value, operation: str | int = "SUM", coeff: Floats = ()) -> Value:
    op = {"PROD": b.Mul, "SUM": b.Add, "MAX": b.Max}[kind := member(operation, ("PROD", "SUM", "MAX"))]
    terms, weights = [x, *more], listed(coeff)
    if not more or not all(compatible(x.dims, other.dims) for other in more):
        raise InvalidModelError(f"it needs several inputs of one shape, not {', '.join(map(str, terms))}")
    if weights and (kind == "PROD" or len(weights) != len(terms)):
        raise InvalidModelError("only a sum takes coefficients, and one for each input")
    if weights and kind == "SUM":
        terms = [_affine(b, term, weight) for term, weight in zip(terms, weights, strict=True)]
    return functools.reduce(op, terms)


def _learned(x: Value, blobs: Blobs, axis: int, num_axes: int, filler: Fields | None) -> Value:
    first = axis_of(x, axis)
    axes = range(first, x.rank if num_axes == -1 else first + num_axes)
    return Value.constant(blobs.take([x.size(each) for each in axes], filler))


@reads("Scale")
def scale_by(
    b: Builder,
    x: Value,
    factor: Value | None = None,
    *,
    blobs: Blobs,
    axis: int = 1,
    num_axes: int = 1,
    bias_term: bool = False,
    filler: Fields | None = None,
    bias_filler: Fields | None = None,
) -> Value:
    factor = factor or _learned(x, blobs, axis, num_axes, filler)
    y = b.Mul(x, from_axis(b, factor, x, axis))
    return b.Add(y, from_axis(b, _learned(x, blobs, axis, factor.rank, bias_filler), x, axis)) if bias_term else y


@reads("Bias")
def bias(
    b: Builder,
    x: Value,
    term: Value | None = None,
    *,
    blobs: Blobs,
    axis: int = 1,
    num_axes: int = 1,
    filler: Fields | None = None,
) -> Value:
    return b.Add(x, from_axis(b, term or _learned(x, blobs, axis, num_axes, filler), x, axis))


def _centred(b: Builder, x: Value, axes: list[int]) -> tuple[Value, Value]:
    """`x` less its mean, and its variance."""
    centred = b.Sub(x, b.ReduceMean(x, axes, noop_with_empty_axes=1))
    return centred, b.ReduceMean(b.Mul(centred, centred), axes, noop_with_empty_axes=1)


@reads("BatchNorm", inert=["moving_average_fraction"])
def batch_norm(
    b: Builder, x: Value, *, blobs: Blobs, training: bool, use_global_stats: bool | None = None, eps: float = 1e-5
) -> Value:
    """The stored statistics are running sums, and the third array holds what to divide them by."""
    channels = x.size(1) if x.rank > 1 else 1
    mean, variance, count = blobs.take((channels,)), blobs.take((channels,)), blobs.take(())
    if training if use_global_stats is None else not use_global_stats:
        centred, spread = _centred(b, x, [0, *range(2, x.rank)])
        return b.Div(centred, b.Sqrt(b.Add(spread, eps)))
    share, ones = np.float32(1 / count if count else 0), np.ones(channels, np.float32)
    return b.BatchNormalization(x, ones, ones * 0, mean * share, variance * share, epsilon=float(eps))


@reads("MVN")
def mean_variance(
    b: Builder, x: Value, *, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9
) -> Value:
    x = b.reshape(x, (*x.shape, *[1] * (4 - x.rank)))
    centred, variance = _centred(b, x, list(range(1 if across_channels else 2, 4)))
    return b.Div(centred, b.Add(b.Sqrt(variance), eps)) if normalize_variance else centred


@reads("Reduction")
def reduction(b: Builder, x: Value, *, operation: str | int = "SUM", axis: int = 0, coeff: float = 1) -> Value:
    ops = {"SUM": "ReduceSum", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}
    axes = list(range(axis_of(x, axis), x.rank))
    return _affine(b, b.add(ops[member(operation, list(ops), 1)], [x, axes], {"keepdims": 0})[0], coeff)


def _largest(b: Builder, x: Value, count: int, axis: int) -> tuple[Value, Value]:
    """The largest numbers and their places, as floats. Of equal ones, Caffe takes the last first."""
    if count == 1:
        return b.ReduceMax(x, [axis]), b.cast(b.ArgMax(x, axis=axis, select_last_index=1), "float32")
    values, places = b.add("TopK", [b.slice(x, {axis: slice(None, None, -1)}), [count]], {"axis": axis}, 2)
    return values, b.Sub(x.size(axis) - 1, b.cast(places, "float32"))


@reads("ArgMax")
def arg_max(b: Builder, x: Value, *, out_max_val: bool = False, top_k: int = 1, axis: int | None = None) -> Value:
    if axis is not None:
        values, places = _largest(b, x, top_k, axis_of(x, axis))
        return values if out_max_val else places
    values, places = _largest(b, flattened(b, x, 1), top_k, 1)
    found = b.Concat(places, values, axis=1) if out_max_val else places
    return b.reshape(found, (x.shape[0], 2 if out_max_val else 1, top_k, *[1] * (x.rank - 3)))
