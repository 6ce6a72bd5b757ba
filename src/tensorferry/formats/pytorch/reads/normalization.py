"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.formats.pytorch.reads.reductions import reduced, variance
from tensorferry.formats.pytorch.reads.table import (
    Ints,
    aten,
    fixed,
    refuse_training,
)
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.reading.operators.sizes import Size, as_vector
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import FLOAT32


def _gain_and_offset(b: Builder, x: Value, gain: Value | None, offset: Value | None, shape: Ints) -> list[Value]:
    return [b.cast(given or Value.constant(np.full(shape, fill)), x.dtype) for given, fill in ((gain, 1), (offset, 0))]


@aten("batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional")
def batch_norm(
    b: Builder,
    x: Value,
    gain: Value | None,
    offset: Value | None,
    mean: Value | None,
    spread: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    """Without running statistics it takes those of the batch, also in inference."""
    refuse_training(training and mean)
    affine = _gain_and_offset(b, x, gain, offset, [x.size(1)])
    if mean and spread:
        return b.BatchNormalization(x, *affine, b.cast(mean, x.dtype), b.cast(spread, x.dtype), epsilon=eps)
    if x.shape[0] == 1 and x.rank > 2:
        return b.InstanceNormalization(x, *affine, epsilon=eps)
    axes = [0, *range(2, x.rank)]
    y = b.Div(b.Sub(x, reduced(b, "ReduceMean", x, axes, True)), b.Sqrt(b.Add(variance(b, x, axes, 0, True), eps)))
    gain, offset = (b.reshape(vector, (-1, *[1] * (x.rank - 2))) for vector in affine)
    return b.Add(b.Mul(y, gain), offset)


@aten("_native_batch_norm_legit_no_training _batch_norm_no_update")
def frozen_batch_norm(
    b: Builder,
    x: Value,
    gain: Value | None,
    offset: Value | None,
    mean: Value,
    spread: Value,
    momentum: float,
    eps: float,
) -> Value:
    return batch_norm(b, x, gain, offset, mean, spread, False, momentum, eps)


@aten("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    b: Builder, x: Value, gain: Value | None, offset: Value | None, training: bool, momentum: float, eps: float
) -> Value:
    return batch_norm(b, x, gain, offset, None, None, training, momentum, eps)


@aten("instance_norm")
def instance_norm(
    b: Builder,
    x: Value,
    gain: Value | None,
    offset: Value | None,
    mean: Value | None,
    spread: Value | None,
    uses_own_statistics: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if mean:
        return batch_norm(b, x, gain, offset, mean, spread, uses_own_statistics, momentum, eps)
    return b.InstanceNormalization(x, *_gain_and_offset(b, x, gain, offset, [x.size(1)]), epsilon=eps)


@aten("layer_norm native_layer_norm")
def layer_norm(
    b: Builder,
    x: Value,
    shape: Sequence[Size],
    gain: Value | None = None,
    offset: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
    *,
    needed: int,
) -> list[Value]:
    operands = [x, *_gain_and_offset(b, x, gain, offset, fixed(shape))]
    return b.add("LayerNormalization", operands, {"axis": -len(shape), "epsilon": eps}, needed)


@aten("rms_norm _fused_rms_norm")
def rms_norm(b: Builder, x: Value, shape: Sequence[Size], gain: Value | None = None, eps: float | None = None) -> Value:
    gain, _ = _gain_and_offset(b, x, gain, None, fixed(shape))
    return b.RMSNormalization(
        x, gain, axis=-len(shape), epsilon=float(np.finfo(np.result_type(x.dtype, FLOAT32)).eps) if eps is None else eps
    )


@aten("group_norm")
def group_norm(
    b: Builder,
    x: Value,
    groups: int,
    gain: Value | None = None,
    offset: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    return b.GroupNormalization(x, *_gain_and_offset(b, x, gain, offset, [x.size(1)]), num_groups=groups, epsilon=eps)


@aten("native_group_norm")
def native_group_norm(
    b: Builder,
    x: Value,
    gain: Value | None,
    offset: Value | None,
    batch: Size,
    channels: Size,
    cells: Size,
    groups: int,
    eps: float,
) -> Value:
    return group_norm(b, x, groups, gain, offset, eps)


@aten("_weight_norm _weight_norm_interface")
def weight_norm(b: Builder, direction: Value, length: Value, dim: int = 0) -> Value:
    """A `dim` of -1 stands for the whole tensor."""
    others = as_vector(b, [axis for axis in range(direction.rank) if axis != dim])
    return b.Mul(
        direction, b.Div(length, b.Sqrt(arithmetic.reduce(b, "ReduceSum", b.Mul(direction, direction), others, True)))
    )
