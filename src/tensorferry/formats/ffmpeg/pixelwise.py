"""Operators that work on each pixel alone, spelled with 1x1 convolutions and arithmetic that does not broadcast."""

from __future__ import annotations

import functools

import numpy as np

from tensorferry.formats.ffmpeg.convolution import LEAK, identity, mix
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite import const, op, optional, rule, var, weight
from tensorferry.rewrite.affine import AFFINE, affine_of, along_axis
from tensorferry.rewrite.engine.patterns import close

_IMAGE = var.x.where(lambda x: x.rank == 4 and not x.is_constant)


def _is_native(activation: Node) -> bool:
    return activation.op != "LeakyRelu" or close(activation.attrs["alpha"], LEAK)


_ACTIVATION = op["LeakyRelu", "Relu", "Sigmoid", "Tanh"]
_PLAIN_CONV = op.FFmpegConv(..., activation="none").named("conv")


@rule(_ACTIVATION(_PLAIN_CONV).where(_is_native))
def activation_into_conv(b: Builder, root: Node, conv: Node) -> Value:
    """Tanh(FFmpegConv(x)) -> FFmpegConv(x, activation)"""
    return b.rebuild(conv, activation=root.op)[0]


@rule(_ACTIVATION(op.DepthToSpace2D(_PLAIN_CONV).named("shuffle")).where(_is_native))
def activation_before_shuffle(b: Builder, root: Node, shuffle: Node, conv: Node) -> Value:
    """Tanh(DepthToSpace2D(FFmpegConv(x))) -> DepthToSpace2D(FFmpegConv(x, activation))"""
    return b.rebuild(shuffle, b.rebuild(conv, activation=root.op))[0]


@rule(_ACTIVATION(_IMAGE).where(_is_native))
def activation_as_conv(b: Builder, root: Node, x: Value) -> Value:
    """Sigmoid(x) -> FFmpegConv(x, identity, activation)"""
    return mix(b, x, identity(x.size(3)), activation=root.op)


@rule(op.PRelu(_IMAGE, const.slope) | op.LeakyRelu(_IMAGE))
def prelu_as_chain(b: Builder, root: Node, x: Value, slope: Value | None) -> Value | None:
    """PRelu(x, a) -> Relu(x) - a * Relu(-x), with both halves side by side, for a file without branches"""
    slopes = along_axis(slope.array if slope else np.array(root.attrs["alpha"]), x, 3)
    if slopes is None:
        return None
    same = identity(x.size(3))
    return mix(b, mix(b, x, np.vstack([same, -same]), activation="Relu"), np.hstack([same, -slopes * same]))


@rule(op[AFFINE](...).where(lambda node: node.output.rank == 4))
def affine_as_conv(b: Builder, root: Node) -> Value | None:
    """x * scale + shift, for each channel -> FFmpegConv(x, diagonal, shift)"""
    affine = affine_of(root)
    factors = affine and affine.per_channel(3)
    if not affine or not factors:
        return None
    return mix(b, affine.x, factors[0] * identity(len(factors[0])), factors[1])


@rule(op["Add", "Div", "Max", "Min", "Mul", "Sub"](var.x, var.y).where(lambda node: node.output.rank == 4))
def broadcast_as_conv(b: Builder, root: Node, x: Value, y: Value) -> Value | None:
    """f(x, y) -> f(x, y as an image like x), where y has one channel or is a constant for each"""
    channels, image = root.output.size(3), y if x.is_constant else x

    def widened(value: Value) -> Value:
        if not value.is_constant:
            is_narrow = value.rank == 4 and value.shape[3] == 1 < channels
            return mix(b, value, np.ones((channels, 1))) if is_narrow else value
        is_vector = value.elements == channels > 1 and value.shape[-1] == channels
        return mix(b, image, np.zeros((channels, image.size(3))), value.array.reshape(-1)) if is_vector else value

    operands = [widened(x), widened(y)] if image.rank == 4 else [x, y]
    return None if operands == [x, y] else b.rebuild(root, operands)[0]


@rule(op.Max(_IMAGE, var.y.where(lambda y: not y.is_constant)))
def max_as_min(b: Builder, x: Value, y: Value) -> Value:
    """Max(x, y) -> -Min(-x, -y)"""
    return b.Mul(b.Min(b.Mul(x, -1), b.Mul(y, -1)), -1)


@rule(op["Max", "Min"](_IMAGE, const.bound))
def bound_as_chain(b: Builder, root: Node, x: Value, bound: Value) -> Value | None:
    """Max(x, c) -> c + Relu(x - c);  Min(x, c) -> c - Relu(c - x)"""
    bounds, sign = along_axis(bound.array, x, 3), 1 if root.op == "Max" else -1
    if bounds is None or not np.isfinite(bounds).all():
        return None
    signed = sign * identity(x.size(3))
    return mix(b, mix(b, x, signed, -sign * bounds, "Relu"), signed, bounds)


@rule(op.Round(_IMAGE))
def round_by_floor(b: Builder, x: Value) -> Value:
    """Round(x) -> Floor(x) + 1 above a half, and at a half where that makes it even"""
    whole = b.Floor(x)
    twice = b.Mul(b.Sub(x, whole), 2)
    is_above, is_reached = b.Max(b.Sub(b.Ceil(twice), 1), 0), b.Min(b.Floor(twice), 1)
    is_odd = b.Sub(whole, b.Mul(b.Floor(b.Mul(whole, 0.5)), 2))
    return b.Add(whole, b.Add(is_above, b.Mul(is_odd, b.Sub(is_reached, is_above))))


@rule(op.Concat(..., axis=3).where(lambda node: node.output.rank == 4))
def concat_as_sum(b: Builder, root: Node) -> Value | None:
    """Concat(x, y) on the channels -> the sum of convolutions that put each in its place"""
    if any(value.is_constant for value in root.inputs):
        return None
    ends = np.cumsum([value.size(3) for value in root.inputs])
    places = np.split(identity(int(ends[-1])), ends[:-1], axis=1)
    return functools.reduce(b.Add, [mix(b, value, place) for value, place in zip(root.inputs, places, strict=True)])


def _channel_matrix(node: Node, channels: int) -> Array | None:
    if node.op.startswith("Reduce"):
        is_on_channels = arguments.reduced_axes(node) == (3,)
        return np.full((1, channels), 1 / channels if node.op == "ReduceMean" else 1) if is_on_channels else None
    if node.attrs.get("axis", 3) != 3:
        return None
    order = np.arange(channels).reshape(node.attrs.get("groups", 1), -1).T.reshape(-1)
    return np.asarray(identity(channels)[node.inputs[1].stored if node.op == "Gather" else order])


@rule(op["ChannelShuffle", "Gather", "Identity", "ReduceMean", "ReduceSum"](_IMAGE, ...))
def channel_map_as_conv(b: Builder, root: Node, x: Value) -> Value | None:
    """Picking, reordering or summing channels -> FFmpegConv(x)"""
    matrix = _channel_matrix(root, x.size(3)) if root.output.rank == 4 else None
    return None if matrix is None else mix(b, x, matrix)


@rule(op.Dense(_IMAGE, weight.w, optional(weight.bias)))
def dense_as_conv(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """Dense(x) -> FFmpegConv(x)"""
    return b.clamp(mix(b, x, w.array, bias.array if bias else None), root.attrs["clamp"])
