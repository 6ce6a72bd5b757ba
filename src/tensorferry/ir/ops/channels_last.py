"""Channels-last operators with bias and activation fused, shared by the writers whose runtimes work that way.

Attributes mean what they do in ONNX. `auto_pad` is set only where open sizes keep the pads from being known.
`clamp` is the interval that the result is kept in.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Value
from tensorferry.ir.resampling.scaled import (
    computed_nearest_cells,
    is_standard_nearest,
    scaled_nearest_cells,
    standard_attributes,
)
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp
from tensorferry.ir.semantics.inference import known_sizes
from tensorferry.ir.semantics.registry import operator

Ints = Sequence[int]


def _channels_first(
    b: Builder, op: str, x: Value, *operands: Value | None, clamp: Clamp = NO_CLAMP, **attrs: Any
) -> Value:
    if attrs.get("auto_pad", "NOTSET") != "NOTSET":
        del attrs["pads"]
    return b.clamp(b.to_channels_last(b.add(op, [b.to_channels_first(x), *operands], attrs)[0]), clamp)


@operator("Conv2D", channels_last=True)
def conv_2d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    auto_pad: str = "NOTSET",
    group: int = 1,
    clamp: Clamp = NO_CLAMP,
) -> Value:
    """Weights are [outputs, height, width, inputs / group]."""
    window = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    return _channels_first(b, "Conv", x, b.to_channels_first(w), bias, group=group, clamp=clamp, **window)


@operator("DepthwiseConv2D", channels_last=True)
def depthwise_conv_2d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    auto_pad: str = "NOTSET",
    clamp: Clamp = NO_CLAMP,
) -> Value:
    """Weights are [1, height, width, channels * multiplier]."""
    w = b.transpose(w, (3, 1, 2, 0))
    return conv_2d(
        b, x, w, bias, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad, group=x.size(3), clamp=clamp
    )


@operator("Conv3D", channels_last=True)
def conv_3d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints = (1, 1, 1),
    dilations: Ints = (1, 1, 1),
    pads: Ints = (0,) * 6,
    auto_pad: str = "NOTSET",
    clamp: Clamp = NO_CLAMP,
) -> Value:
    """Weights are [depth, height, width, inputs, outputs]."""
    w = b.transpose(w, (4, 0, 1, 2, 3))
    return conv_2d(b, x, w, bias, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad, clamp=clamp)


@operator("ConvTranspose2D", channels_last=True)
def conv_transpose_2d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    output_padding: Ints = (0, 0),
    clamp: Clamp = NO_CLAMP,
) -> Value:
    """Weights are [outputs, height, width, inputs]."""
    w = b.transpose(w, (3, 0, 1, 2))
    return _channels_first(
        b, "ConvTranspose", x, w, bias, strides=strides, pads=pads, output_padding=output_padding, clamp=clamp
    )


def _define_pool(op: str) -> None:
    """The padding takes no part in a maximum or in an average."""

    @operator(f"{op}2D", channels_last=True)
    def pool_2d(
        b: Builder,
        x: Value,
        *,
        kernel_shape: Ints,
        strides: Ints = (1, 1),
        pads: Ints = (0, 0, 0, 0),
        auto_pad: str = "NOTSET",
        clamp: Clamp = NO_CLAMP,
    ) -> Value:
        return _channels_first(
            b, op, x, kernel_shape=kernel_shape, strides=strides, pads=pads, auto_pad=auto_pad, clamp=clamp
        )


def _define_clamped(op: str) -> None:
    @operator(f"Clamped{op}")
    def clamped(b: Builder, x: Value, y: Value, *, clamp: Clamp) -> Value:
        return b.clamp(b.add(op, [x, y])[0], clamp)


for _op in ("AveragePool", "MaxPool"):
    _define_pool(_op)
for _op in ("Add", "Div", "Mul", "Sub"):
    _define_clamped(_op)


@operator("Resize2D", channels_last=True)
def resize_2d(b: Builder, x: Value, size: Value, *, mode: str, coordinate_transformation_mode: str) -> Value:
    """Resize to `size`, [height, width], with the arithmetic in `resampling/scaled.py`."""
    if not is_standard_resize(x, size, mode, coordinate_transformation_mode):
        return gather_nearest(b, x, size, coordinate_transformation_mode)
    sizes = b.Concat(b.sizes((x.shape[0], x.shape[3]), x), b.cast(size, "int64"), axis=0)
    how: dict[str, Any] = standard_attributes(mode, coordinate_transformation_mode)
    return _channels_first(b, "Resize", x, None, None, sizes, **how)


def is_standard_resize(x: Value, size: Value, mode: str, transformation: str) -> bool:
    """Whether ONNX's Resize gives what this Resize2D does."""
    pairs = zip(x.shape[1:3], known_sizes(size) or [None, None], strict=True)
    return mode != "nearest" or all(is_standard_nearest(transformation, old, new) for old, new in pairs)


def gather_nearest(b: Builder, x: Value, size: Value, transformation: str) -> Value:
    """A nearest Resize2D as a Gather of the columns and one of the rows."""
    wanted = known_sizes(size) or [None, None]
    for axis in (2, 1):
        old, new = x.shape[axis], wanted[axis - 1]
        if old == new:
            continue
        if isinstance(old, int) and isinstance(new, int):
            cells = Value.constant(scaled_nearest_cells(transformation, old, new))
        else:
            sizes = b.Gather(b.Shape(x), axis), b.Gather(b.cast(size, "int64"), axis - 1)
            cells = computed_nearest_cells(b, transformation, *sizes)
        x = b.take(x, cells, axis)
    return x


@operator("DepthToSpace2D", channels_last=True)
def depth_to_space_2d(b: Builder, x: Value, *, blocksize: int) -> Value:
    """In TensorFlow's order of channels, which ONNX calls DCR."""
    return _channels_first(b, "DepthToSpace", x, blocksize=blocksize)


@operator("SpaceToDepth2D", channels_last=True)
def space_to_depth_2d(b: Builder, x: Value, *, blocksize: int) -> Value:
    return _channels_first(b, "SpaceToDepth", x, blocksize=blocksize)


@operator("LRN2D", channels_last=True)
def lrn_2d(b: Builder, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return _channels_first(b, "LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
