"""Operators that combine the cells along some axes: reductions, scans and normalizations."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.ops.elementwise import same_shape
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.axes import Axis, kept, kept_except, mixed, reduced
from tensorferry.ir.semantics.families import REDUCTIONS
from tensorferry.ir.semantics.registry import AXES, SHAPES, operator


@operator("RMSNormalization")
def rms_normalization(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """As in ONNX from opset 23."""
    wide = b.cast(x, "float32") if x.dtype.itemsize < 4 else x
    mean_square = b.ReduceMean(b.Mul(wide, wide), list(range(axis % x.rank, x.rank)))
    return b.Mul(b.cast(b.Div(wide, b.Sqrt(b.Add(mean_square, epsilon))), scale.dtype), scale)


@operator("L2Normalization")
def l2_normalization(b: Builder, x: Value, *, axis: int = -1, floor: float) -> Value:
    """`x` over its length, or over `floor` if that is more."""
    return b.Div(x, b.clamp(b.ReduceL2(x, [axis]), (floor, math.inf)))


@operator("GroupNormalization")
def group_normalization(
    b: Builder, x: Value, gain: Value, offset: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """As in ONNX. Its own definition there takes the variance as E[x*x] - E[x]**2, which cancels far from zero."""
    if num_groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % num_groups):
        raise InvalidModelError(f"its channels do not divide into {num_groups} groups")
    ones = np.ones(num_groups, x.dtype)
    y = b.InstanceNormalization(b.Reshape(x, [0, num_groups, -1]), ones, 0 * ones, epsilon=epsilon)
    gain, offset = (b.reshape(vector, (-1, *[1] * (x.rank - 2))) for vector in (gain, offset))
    return b.Add(b.Mul(b.reshape(y, x.shape, x), gain), offset)


SHAPES.of("MeanVarianceNormalization")(same_shape)


@AXES.of(*REDUCTIONS, "ArgMax", "ArgMin")
def _reduction_axes(node: Node, position: int) -> list[Axis] | None:
    gone = arguments.reduced_axes(node) if node.op in REDUCTIONS else (node.attrs["axis"],)
    if position or gone is None:
        return None
    rank = node.inputs[0].rank
    if node.attrs["keepdims"]:
        return kept_except(rank, {axis: reduced(axis) for axis in gone})
    return [reduced() if axis in gone else kept(axis - sum(other < axis for other in gone)) for axis in range(rank)]


def _mixing(node: Node, position: int, along: Iterable[int]) -> list[Axis] | None:
    return None if position else kept_except(node.output.rank, {axis: mixed(axis) for axis in along})


@AXES.of("Hardmax", "L2Normalization", "LogSoftmax", "LpNormalization", "Softmax", "TopK")
def _along_one_axis(node: Node, position: int) -> list[Axis] | None:
    return _mixing(node, position, [node.attrs["axis"]])


@AXES.of("CumSum")
def _cumulative_axes(node: Node, position: int) -> list[Axis] | None:
    axis = node.inputs[1]
    return _mixing(node, position, [axis.ints()[0] % node.output.rank]) if axis.is_constant else None


@AXES.of("LayerNormalization", "RMSNormalization")
def _layer_normalization_axes(node: Node, position: int) -> list[Axis] | None:
    return _mixing(node, position, range(node.attrs["axis"], node.output.rank))


@AXES.of("GroupNormalization", "InstanceNormalization")
def _image_normalization_axes(node: Node, position: int) -> list[Axis] | None:
    return _mixing(node, position, range(1 if node.op == "GroupNormalization" else 2, node.output.rank))


@AXES.of("BatchNormalization")
def _batch_normalization_axes(node: Node, position: int) -> list[Axis] | None:
    return None if node.attrs["training_mode"] else _mixing(node, position, [])
