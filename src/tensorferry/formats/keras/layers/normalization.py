"""Normalization by stored statistics, or by those of the input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.formats.keras.layers.table import as_float, reads, refuse_training
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import inverse

Axes = int | Sequence[int]


def sorted_axes(x: Value, axis: Axes) -> list[int]:
    return sorted(range(x.rank)[item] for item in ([axis] if isinstance(axis, int) else axis))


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
    perm = (0, axes[0], *(other for other in range(1, x.rank) if other != axes[0]))
    vectors = (b.reshape(parameter, (parameter.elements,)) for parameter in (gamma, beta, mean, variance))
    return b.transpose(b.BatchNormalization(b.transpose(x, perm), *vectors, epsilon=float(epsilon)), inverse(perm))
