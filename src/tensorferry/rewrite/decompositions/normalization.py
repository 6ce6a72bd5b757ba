"""Normalizations in reductions and arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.rewrite import op, optional, rule, var
from tensorferry.rewrite.affine import affine_of
from tensorferry.rewrite.decompositions.axes import per_channel


def _standardize(b: Builder, x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """The standardized tensor, its mean, and the inverse of its deviation."""
    axes = list(axes)
    mean = b.ReduceMean(x, axes)
    centred = b.Sub(x, mean)
    factor = b.Reciprocal(b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), axes), epsilon)))
    return b.Mul(centred, factor), mean, factor


def _scale_channels(b: Builder, x: Value, gain: Value, offset: Value) -> Value:
    return b.Add(b.Mul(x, per_channel(b, gain, x.rank)), per_channel(b, offset, x.rank))


@rule(op.BatchNormalization(var.x, var.gain, var.offset, var.mean, var.variance, training_mode=0))
def batch_norm_as_affine(
    b: Builder, root: Node, x: Value, gain: Value, offset: Value, mean: Value, variance: Value
) -> Value:
    """BatchNormalization(x) -> x * scale + shift"""
    if affine := affine_of(root):
        return b.Add(b.Mul(x, affine.scale.astype(x.dtype)), affine.shift.astype(x.dtype))
    gain, offset, mean, variance = (b.requantize(v, None) for v in (gain, offset, mean, variance))
    scale = b.Div(gain, b.Sqrt(b.Add(variance, root.attrs["epsilon"])))
    return _scale_channels(b, x, scale, b.Sub(offset, b.Mul(mean, scale)))


@rule(op.InstanceNormalization(var.x, var.gain, var.offset))
def instance_norm_as_moments(b: Builder, root: Node, x: Value, gain: Value, offset: Value) -> Value:
    """InstanceNormalization(x) -> (x - mean) / Sqrt(variance + epsilon) * gain + offset"""
    return _scale_channels(b, _standardize(b, x, range(2, x.rank), root.attrs["epsilon"])[0], gain, offset)


@rule(op.GroupNormalization(var.x, var.gain, var.offset))
def group_norm_as_moments(b: Builder, root: Node, x: Value, gain: Value, offset: Value) -> Value:
    """GroupNormalization(x) -> the moments of each channel, averaged over its group, which works in any layout"""
    groups, members = root.attrs["num_groups"], x.size(1) // root.attrs["num_groups"]

    def mean(y: Value) -> Value:
        if groups == 1:
            return b.ReduceMean(y, list(range(1, x.rank)))
        by_channel = b.ReduceMean(y, list(range(2, x.rank))) if x.rank > 2 else y
        by_group = b.ReduceMean(b.reshape(by_channel, (-1, groups, members)), [2])
        return b.reshape(b.Tile(by_group, [1, 1, members]), by_channel.shape)

    centred = b.Sub(x, mean(x))
    factor = b.Reciprocal(b.Sqrt(b.Add(mean(b.Mul(centred, centred)), root.attrs["epsilon"])))
    return _scale_channels(b, b.Mul(centred, factor), gain, offset)


@rule(op.LayerNormalization(var.x, var.gain, optional(var.offset)))
def layer_norm_as_moments(b: Builder, root: Node, x: Value, gain: Value, offset: Value | None) -> list[Value]:
    """LayerNormalization(x) -> (x - mean) / Sqrt(variance + epsilon) * gain + offset"""
    wide = b.cast(x, "float32") if x.dtype.itemsize < 4 else x
    y, *moments = _standardize(b, wide, range(root.attrs["axis"], x.rank), root.attrs["epsilon"])
    y = b.Mul(b.cast(y, x.dtype), gain)
    return [b.Add(y, offset) if offset else y, *(b.cast(moment, "float32") for moment in moments)]


@rule(op.LpNormalization(var.x))
def lp_norm_as_division(b: Builder, root: Node, x: Value) -> Value:
    """LpNormalization(x) -> x / length(x), with zeros for zeros"""
    axes = [root.attrs["axis"]]
    if root.attrs["p"] == 1:
        return b.Div(x, b.Max(b.ReduceSum(b.Abs(x), axes), float(np.finfo(x.dtype).tiny)))
    # No root of a sum of squares lies between 0 and this floor.
    floor = float(np.finfo(x.dtype).smallest_subnormal) ** 0.5
    return b.Div(x, b.Max(b.Sqrt(b.ReduceSum(b.Mul(x, x), axes)), floor))


@rule(op["LRN", "LRN2D"](var.x))
def lrn_as_sums(b: Builder, root: Node, x: Value) -> Value:
    """LRN(x) -> x * (bias + alpha * the mean square of neighbouring channels) ** -beta"""
    axis, size = 1 if root.op == "LRN" else 3, root.attrs["size"]
    padded = b.pad(b.Mul(x, x), [((size - 1) // 2, size // 2) if other == axis else (0, 0) for other in range(x.rank)])
    total = functools.reduce(b.Add, [b.slice(padded, {axis: slice(k, k + x.size(axis))}) for k in range(size)])
    return b.Mul(
        x,
        b.Pow(
            b.Add(b.Mul(total, root.attrs["alpha"] / size), root.attrs["bias"]),
            np.asarray(-root.attrs["beta"], x.dtype),
        ),
    )
