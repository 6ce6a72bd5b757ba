"""Normalization by stored statistics, or by those of the input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.formats.keras.layers.ops.arithmetic import normalize
from tensorferry.formats.keras.layers.table import Keras, as_float, reads, refuse_training, sorted_axes
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import inverse

Axes = int | Sequence[int]


def along(b: Builder, parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """A parameter for each place on `axes`, shaped to broadcast against `x`."""
    return b.reshape(parameter, [x.size(axis) if axis in axes else 1 for axis in range(min(axes), x.rank)])


def _affine(weights: list[Value], scale: bool, center: bool, shape: Sequence[int]) -> tuple[Value, Value]:
    gamma = weights[0] if scale else Value.constant(np.ones(shape, np.float32))
    return gamma, weights[scale] if center else Value.constant(np.zeros(shape, np.float32))


@reads(
    *("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization"),
    inert=[
        "momentum",
        "synchronized",
        "renorm",
        "renorm_clipping",
        "renorm_momentum",
        "fused",
        "virtual_batch_size",
        "mask",
    ],
)
def batch_normalization(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    trainable: bool = True,
    training: bool = False,
) -> Value:
    refuse_training(training and trainable)
    x, axes = as_float(b, x), sorted_axes(x, axis)
    mean, variance = weights[scale + center :][:2]
    gamma, beta = _affine(weights, scale, center, mean.static_shape)
    if len(axes) > 1 or axes == [0]:
        factor = b.Div(gamma, b.Sqrt(b.Add(variance, epsilon)))
        return b.Add(b.Mul(x, along(b, factor, x, axes)), along(b, b.Sub(beta, b.Mul(mean, factor)), x, axes))
    perm = _to_second(x, axes[0])
    vectors = (b.reshape(parameter, (parameter.elements,)) for parameter in (gamma, beta, mean, variance))
    return b.transpose(b.BatchNormalization(b.transpose(x, perm), *vectors, epsilon=float(epsilon)), inverse(perm))


def _rescaled(b: Builder, y: Value, weights: list[Value], scale: bool, center: bool, axes: Sequence[int]) -> Value:
    y = b.Mul(y, along(b, weights[0], y, axes)) if scale else y
    return b.Add(y, along(b, weights[scale], y, axes)) if center else y


def _are_last(x: Value, axes: Sequence[int]) -> bool:
    return list(axes) == list(range(axes[0], x.rank))


@reads("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Value:
    x, axes = as_float(b, x), sorted_axes(x, axis)
    if _are_last(x, axes) and not rms_scaling:
        gamma, beta = (along(b, w, x, axes) for w in _affine(weights, scale, center, [x.size(i) for i in axes]))
        return b.LayerNormalization(x, gamma, beta, axis=axes[0] - x.rank, epsilon=float(epsilon))
    centred = b.Sub(x, b.ReduceMean(x, axes))
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), axes), epsilon))
    if rms_scaling:  # Despite its name, it divides by the standard deviation.
        return _rescaled(b, b.Div(x, deviation), weights, True, False, axes)
    return _rescaled(b, b.Div(centred, deviation), weights, scale, center, axes)


@reads("RMSNormalization")
def rms_normalization(b: Builder, x: Value, *, weights: list[Value], axis: Axes = -1, epsilon: float = 1e-6) -> Value:
    axes = sorted_axes(x, axis)
    if _are_last(x, axes):
        return b.RMSNormalization(x, weights[0], axis=axes[0] - x.rank, epsilon=float(epsilon))
    return b.Mul(b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes), epsilon))), weights[0])


@reads("GroupNormalization")
def group_normalization(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Value:
    channels, perm = x.size(axis), _to_second(x, axis % x.rank)
    groups = channels if groups == -1 else groups
    operands = b.transpose(as_float(b, x), perm), *_affine(weights, scale, center, [channels])
    if groups == channels and x.rank > 2:
        return b.transpose(b.InstanceNormalization(*operands, epsilon=float(epsilon)), inverse(perm))
    return b.transpose(b.GroupNormalization(*operands, num_groups=groups, epsilon=float(epsilon)), inverse(perm))


def _to_second(x: Value, axis: int) -> Sequence[int]:
    return (0, axis, *(other for other in range(1, x.rank) if other != axis))


@reads("UnitNormalization")
def unit_normalization(b: Builder, x: Value, *, keras: Keras, axis: Axes = -1) -> Value:
    return normalize(
        b, as_float(b, x), axis=axis, epsilon=1e-12 if keras.has(Quirk.UNIT_LENGTH_HAS_LOW_FLOOR) else 1e-6
    )
