"""Arithmetic and movement in the few layers that Caffe has for them."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite import const, op, rule, var
from tensorferry.rewrite.affine import AFFINE, affine_of
from tensorferry.rewrite.rules import matrices

_FLOATS = var.x.where(lambda x: x.dtype == "float32" and not x.is_constant)
_NEAR = 64
"""Up to this size, a bound can be subtracted and added again without losing precision that matters."""
_LARGEST_PRODUCT = 2**24


def computed_constant(b: Builder, constant: Value, x: Value) -> Value:
    """A constant as the bias of a product with zeros, since no layer of both Caffe and OpenCV just holds one."""
    cell = b.slice(b.reshape(x, (1, x.elements)), {1: slice(0, 1)} if x.elements > 1 else {})
    numbers = constant.array.reshape(-1)
    return b.reshape(b.Dense(cell, np.zeros((numbers.size, 1), x.dtype), numbers), constant.shape)


def _varying(x: Value, *factors: Array) -> tuple[int, int, list[int]]:
    """The first and last axis of `x` along which some constants vary, and the shape that spans those axes."""
    shape = np.broadcast_shapes((1,) * x.rank, *(factor.shape for factor in factors))
    axes = [axis for axis, size in enumerate(shape) if size > 1] or [0]
    return axes[0], axes[-1], [x.size(axis) if axes[0] <= axis <= axes[-1] else 1 for axis in range(x.rank)]


@rule(op[AFFINE - {"BatchNormalization"}](...))
def affine_by_channel(b: Builder, root: Node) -> Value | None:
    """x * s + t -> Reshape(Reshape(x) * s + t), where the axes that s and t vary along have become the channels"""
    if not (affine := affine_of(root)) or affine.x.dtype != "float32":
        return None
    first, last, span = _varying(affine.x, affine.scale, affine.shift)
    y = matrices.as_channels(b, affine.x, first, last)
    scale, shift = (np.broadcast_to(factor, span).reshape(-1, 1, 1).astype(y.dtype) for factor in affine[1:])
    return None if y is affine.x else b.reshape(b.Add(b.Mul(y, scale), shift), root.output.shape)


@rule(op.PRelu(_FLOATS, const.slopes))
def prelu_by_channel(b: Builder, x: Value, slopes: Value) -> Value | None:
    """PRelu(x, a) -> Reshape(PRelu(Reshape(x), a)), likewise"""
    first, last, span = _varying(x, slopes.stored)
    y = matrices.as_channels(b, x, first, last)
    return None if y is x else b.reshape(b.PRelu(y, np.broadcast_to(slopes.stored, span).reshape(-1, 1, 1)), x.shape)


@rule(op.Div(var.y, _FLOATS))
def div_as_reciprocal(b: Builder, x: Value, y: Value) -> Value:
    """y / x -> y * x ** -1"""
    return b.Mul(y, b.Reciprocal(x))


@rule(op["Max", "Min"](_FLOATS, const.bound))
def bound_as_relu(b: Builder, root: Node, x: Value, bound: Value) -> Value | None:
    """Max(x, c) -> Relu(x - c) + c, or x + Relu(c - x) for a far bound; and Min likewise"""
    if not np.isfinite(bound.stored).all():
        return None
    is_near, is_max = np.abs(bound.stored).max() <= _NEAR, root.op == "Max"
    start, other = (bound, x) if is_near else (x, bound)
    return b.Add(start, b.Relu(b.Sub(other, start))) if is_max else b.Sub(start, b.Relu(b.Sub(start, other)))


@rule(op.Min(_FLOATS, var.y))
def min_as_max(b: Builder, x: Value, y: Value) -> Value:
    """Min(x, y) -> -Max(-x, -y)"""
    return b.Neg(b.Max(b.Neg(x), b.Neg(y)))


@rule(op["Add", "Max", "Mul", "Sub"](var.x, var.y).where(lambda node: node.output.dtype == "float32"))
def explicit_broadcast(b: Builder, root: Node) -> Value | None:
    """x + y -> x + Expand(y)"""
    shape = root.output.static_shape
    operands = [x if x.is_constant or x.shape == shape else b.Expand(x, list(shape)) for x in root.inputs]
    return None if operands == root.inputs else b.rebuild(root, operands)[0]


@rule(op.Tile(_FLOATS, const.repeats))
def tile_as_product(b: Builder, x: Value, repeats: Value) -> Value:
    """Tile(x) -> a matrix of zeros and ones times x, for each axis of size 1; a Concat for the others"""
    for axis, count in enumerate(repeats.ints()):
        if count > 1:
            x = (
                matrices.mix(b, x, axis, np.ones((count, 1)))
                if x.size(axis) == 1
                else b.Concat(*[x] * count, axis=axis)
            )
    return x


@rule(op.Concat(...).where(lambda node: node.output.dtype == "float32"))
def concat_with_computed_constants(b: Builder, root: Node) -> Value | None:
    """Concat(x, constant) -> Concat(x, a layer that gives the constant)"""
    variables = [value for value in root.inputs if not value.is_constant]
    if len(variables) in (0, len(root.inputs)):
        return None
    return b.rebuild(root, [computed_constant(b, v, variables[0]) if v.is_constant else v for v in root.inputs])[0]


@rule(op.Pad(_FLOATS, ...))
def pad_with_zeros(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x, c) -> Pad(x, 0) + a constant that is c on the border; Pad(x, 0) -> a matrix times x, on each axis"""
    widths, fill = arguments.pad_widths(root), arguments.pad_fill(root)
    if not widths or fill is None or np.min(widths) < 0 or not math.isfinite(fill):
        return None
    if fill:
        inside = np.zeros(
            [size if any(pair) else 1 for size, pair in zip(x.static_shape, widths, strict=True)], x.dtype
        )
        return b.Add(b.pad(x, widths), np.pad(inside, widths, constant_values=fill))
    for axis, (before, after) in enumerate(widths):
        x = matrices.pick(b, x, axis, np.arange(-before, x.size(axis) + after)) if before or after else x
    return x


@rule(op.Slice(_FLOATS, ...))
def slice_as_split(b: Builder, root: Node, x: Value) -> Value | None:
    """x[a:z] -> the middle part of Split(x), one axis after another"""
    parts = arguments.slices(root)
    if not parts or not root.output.elements or any(part.step not in (None, 1) for part in parts):
        return None
    for axis, part in enumerate(parts):
        start, stop, _ = part.indices(x.size(axis))
        edges = sorted({0, start, stop, x.size(axis)})
        if len(edges) > 2:
            x = b.split(x, [z - a for a, z in itertools.pairwise(edges)], axis)[edges.index(start)]
    return x


@rule(op["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"](_FLOATS, ...))
def reduction_as_pooling(b: Builder, root: Node, x: Value) -> Value | None:
    """A reduction -> pooling over each run of its axes, as the rows of an image"""
    axes = arguments.reduced_axes(root)
    if not axes or not x.elements:
        return None
    is_mean, y = root.op in ("ReduceMean", "ReduceSum"), b.Neg(x) if root.op == "ReduceMin" else x
    if x.rank == 4 and axes == (2, 3):
        y = (b.ReduceMean if is_mean else b.ReduceMax)(y, [2, 3])
    else:
        shape = list(x.static_shape)
        for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
            joined = [axis for _, axis in run]
            first, end = joined[0], joined[-1] + 1
            rows = b.reshape(y, (1, *map(math.prod, (shape[:first], shape[first:end], shape[end:]))))
            y = (b.AveragePool if is_mean else b.MaxPool)(rows, kernel_shape=(rows.size(2), 1))
            shape[first:end] = [1] * len(joined)
    factor = {"ReduceMin": -1, "ReduceSum": x.elements // y.elements}.get(root.op)
    return b.reshape(b.Mul(y, factor) if factor else y, root.output.shape)


@rule(op.MatMul(var.x, var.y).where(lambda node: min(value.rank for value in node.inputs) > 1))
def matmul_as_sum(b: Builder, root: Node, x: Value, y: Value) -> Value | None:
    """x @ y -> Dense or a convolution, if one is a constant matrix; else ReduceSum(x * y)"""
    if y.is_constant and y.rank == 2:
        return b.Dense(x, y.array.T)
    if x.is_constant and x.rank == 2:
        return matrices.mix(b, y, y.rank - 2, x.array)
    if root.output.elements * x.size(-1) > _LARGEST_PRODUCT:
        return None
    return b.ReduceSum(b.Mul(b.Unsqueeze(x, [-1]), b.Unsqueeze(y, [-3])), [-2], keepdims=0)
