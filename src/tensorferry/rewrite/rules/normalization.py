"""Normalizations recognised in arithmetic. Their gain and offset are folded in afterwards, like any scale and shift."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import inverse
from tensorferry.rewrite import Pattern, const, op, rule, var

_X = var.x.where(lambda x: x.dtype.kind == "f")
_EPSILON = const.epsilon.where(lambda value: value.elements == 1 and value.stored.item() >= 0)
_MEAN = op.ReduceMean(_X, ..., keepdims=1).named("mean")
_CENTRED = op.Sub(_X, _MEAN)


def _square(x: Pattern) -> Pattern:
    return op.Pow(x, 2) | op.Mul(x, x)


def _deviation(x: Pattern) -> Pattern:
    return op.Sqrt(op.Add(op.ReduceMean(_square(x), ..., keepdims=1).named("spread"), _EPSILON))


def _inverse(root: Pattern) -> Pattern:
    return op.Reciprocal(root) | op.Div(1, root)


def _over(x: Pattern, root: Pattern) -> Pattern:
    return op.Div(x, root) | op.Mul(x, _inverse(root))


def _standardize(b: Builder, x: Value, mean: Node, spread: Node, epsilon: Value) -> Value | None:
    axes = arguments.reduced_axes(mean)
    if not axes or axes != arguments.reduced_axes(spread):
        return None
    if x.rank >= 4 and len(axes) == x.rank - 2 and axes in (tuple(range(2, x.rank)), tuple(range(1, x.rank - 1))):
        perm = (0, 1 if axes[0] == 2 else x.rank - 1, *axes)
        ones = np.ones(x.size(perm[1]), x.dtype)
        return b.transpose(
            b.InstanceNormalization(b.transpose(x, perm), ones, 0 * ones, epsilon=epsilon.scalar), inverse(perm)
        )
    if axes != tuple(range(axes[0], x.rank)):
        return None
    return b.LayerNormalization(x, _ones(x, axes), axis=axes[0], epsilon=epsilon.scalar)


def _ones(x: Value, axes: tuple[int, ...]) -> Value:
    return Value.constant(np.ones([x.size(axis) for axis in axes], x.dtype))


@rule(_over(_CENTRED, _deviation(_CENTRED)))
def fuse_layer_norm(b: Builder, x: Value, mean: Node, spread: Node, epsilon: Value) -> Value | None:
    """(x - mean) / Sqrt(variance + epsilon) -> LayerNormalization(x) or InstanceNormalization(x)"""
    return _standardize(b, x, mean, spread, epsilon)


_GAIN = op.Div(const.gain, _deviation(_CENTRED)) | op.Mul(_inverse(_deviation(_CENTRED)), const.gain)
_FACTOR = _GAIN | _inverse(_deviation(_CENTRED))


@rule(
    op.Add(op.Mul(_X, _FACTOR), op.Sub(const.offset, op.Mul(_MEAN, _FACTOR)))
    | op.Sub(op.Mul(_X, _FACTOR), op.Mul(_MEAN, _FACTOR))
)
def fuse_layer_norm_from_moments(
    b: Builder, root: Node, x: Value, mean: Node, spread: Node, epsilon: Value, gain: Value | None, offset: Value | None
) -> Value | None:
    """x * f + (offset - mean * f), with f = gain / Sqrt(variance + epsilon), as TensorFlow spells it"""
    products = [node for value in root.inputs for node in _products(value)]
    if len(products) != 2 or not set(products[0].inputs) & set(products[1].inputs):
        return None
    y = _standardize(b, x, mean, spread, epsilon)
    y = b.Mul(y, gain) if y and gain else y
    return b.Add(y, offset) if y and offset else y


def _products(value: Value) -> list[Node]:
    """The Mul that gives `value`, or that is subtracted to give it."""
    difference = value.produced_by("Sub")
    product = (difference.inputs[1] if difference else value).produced_by("Mul")
    return [product] if product else []


@rule(_over(_X, _deviation(_X)))
def fuse_rms_norm(b: Builder, x: Value, spread: Node, epsilon: Value) -> Value | None:
    """x / Sqrt(mean(x * x) + epsilon) -> RMSNormalization(x)"""
    axes = arguments.reduced_axes(spread)
    if not axes or axes != tuple(range(axes[0], x.rank)):
        return None
    return b.RMSNormalization(x, _ones(x, axes), axis=axes[0], epsilon=epsilon.scalar)


_SUM_OF_SQUARES = op.ReduceSum(_square(_X), ..., keepdims=1).named("total")
_LENGTH = op.ReduceL2(_X, ..., keepdims=1).named("total") | op.Sqrt(_SUM_OF_SQUARES)


@rule(_over(_X, op.Sqrt(op.Clip(_SUM_OF_SQUARES, const.least_square)) | op.Clip(_LENGTH, const.least) | _LENGTH))
def fuse_l2_norm(b: Builder, x: Value, total: Node, least: Value | None, least_square: Value | None) -> Value | None:
    """x / Max(length(x), floor) -> L2Normalization(x, floor);  x / length(x) -> LpNormalization(x)"""
    axes = arguments.reduced_axes(total)
    floor = math.sqrt(max(least_square.stored.item(), 0)) if least_square else least.stored.item() if least else 0
    if not axes or len(axes) > 1:
        return None
    return b.L2Normalization(x, axis=axes[0], floor=floor) if floor > 0 else b.LpNormalization(x, axis=axes[0], p=2)


@rule(op.Reshape(op.InstanceNormalization(op.Reshape(_X, ...), const.gain, const.offset).named("norm"), ...))
def fuse_group_norm(b: Builder, root: Node, norm: Node, x: Value, gain: Value, offset: Value) -> Value | None:
    """Reshape(InstanceNormalization(Reshape(x, groups))) -> GroupNormalization(x), as PyTorch spells it"""
    groups = gain.elements
    if x.rank < 3 or root.output.shape != x.shape or norm.output.shape[0] != x.shape[0] or x.size(1) % groups:
        return None
    factors = [np.repeat(value.stored, x.size(1) // groups) for value in (gain, offset)]
    return b.GroupNormalization(x, *factors, num_groups=groups, epsilon=norm.attrs["epsilon"])
