"""Convolutions of every kind and rank. Keras's kernels are [*window, inputs, outputs]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.functions import LINEAR, Activation
from tensorferry.formats.keras.layers.table import (
    Keras,
    as_float,
    each_axis,
    from_channels_first,
    is_channels_first,
    reads,
    to_channels_first,
)
from tensorferry.formats.reading.operators import slicing
from tensorferry.ir import Builder, Value
from tensorferry.ir.semantics.windows import auto_pad, extents, transposed_window

Ints = int | Sequence[int]
_TOLD_BY_WEIGHTS = (
    "filters",
    "kernel_size",
    "use_bias",
    "groups",
    "depth_multiplier",
    "rank",
    "lora_rank",
    "lora_alpha",
)


def filters_of(b: Builder, kernel: Value) -> Value:
    """[*window, inputs, outputs] -> [outputs, inputs, *window]"""
    return b.transpose(kernel, (kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)))


def depthwise_filters_of(b: Builder, kernel: Value) -> Value:
    """[*window, inputs, multiplier] -> [inputs * multiplier, 1, *window]"""
    inputs, multiplier = kernel.static_shape[-2:]
    quant = kernel.quant and kernel.quant.along(kernel.rank - 1, np.tile(np.arange(multiplier), inputs))
    merged = kernel.stored.reshape(*kernel.static_shape[:-2], 1, inputs * multiplier)
    return filters_of(b, Value.constant(merged, kernel.name, quant=quant))


def _as_correlation(b: Builder, kernel: Value, keras: Keras) -> Value:
    """Theano alone convolves in the strict sense, with a mirrored kernel."""
    return slicing.reverse(b, kernel, range(kernel.rank - 2)) if keras.backend == "theano" else kernel


def convolve(
    b: Builder,
    x: Value,
    filters: Value,
    bias: Value | None = None,
    *,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    data_format: str | None = None,
) -> Value:
    count = filters.rank - 2
    require(x.rank == filters.rank, "more than one batch axis is not supported")
    x, dilations = to_channels_first(b, as_float(b, x), data_format), each_axis(dilation_rate, count)
    if padding == "causal":
        pads: dict[str, Any] = {"pads": [extents(filters.static_shape[2:], dilations)[0] - 1, 0]}
    else:
        pads = {"auto_pad": auto_pad(padding)}
    groups, spare = divmod(x.size(1), filters.size(1)) if isinstance(x.shape[1], int) else (1, 0)
    if spare or not groups:
        raise InvalidModelError(f"its kernel takes {filters.size(1)} channels, but its input has {x.size(1)}")
    y = b.Conv(x, filters, bias, group=groups, strides=each_axis(strides, count)[:count], dilations=dilations, **pads)
    return from_channels_first(b, y, data_format)


@reads("Conv1D", "Conv2D", "Conv3D", inert=_TOLD_BY_WEIGHTS)
def convolution(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    keras: Keras,
    activation: Activation = LINEAR,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    data_format: str | None = None,
) -> Value:
    filters = filters_of(b, _as_correlation(b, weights[0], keras))
    y = convolve(
        b,
        x,
        filters,
        *weights[1:],
        strides=strides,
        padding=padding,
        dilation_rate=dilation_rate,
        data_format=data_format,
    )
    return activation(b, y)


@reads("DepthwiseConv1D", "DepthwiseConv2D", inert=_TOLD_BY_WEIGHTS)
def depthwise_convolution(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    activation: Activation = LINEAR,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    data_format: str | None = None,
) -> Value:
    filters = depthwise_filters_of(b, weights[0])
    y = convolve(
        b,
        x,
        filters,
        *weights[1:],
        strides=strides,
        padding=padding,
        dilation_rate=dilation_rate,
        data_format=data_format,
    )
    return activation(b, y)


@reads("SeparableConv1D", "SeparableConv2D", inert=_TOLD_BY_WEIGHTS)
def separable_convolution(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    activation: Activation = LINEAR,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    data_format: str | None = None,
) -> Value:
    depthwise, pointwise, *bias = weights
    filters = depthwise_filters_of(b, depthwise)
    y = convolve(b, x, filters, strides=strides, padding=padding, dilation_rate=dilation_rate, data_format=data_format)
    return activation(b, convolve(b, y, filters_of(b, pointwise), *bias, data_format=data_format))


@reads("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose", inert=_TOLD_BY_WEIGHTS)
def transposed_convolution(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    keras: Keras,
    activation: Activation = LINEAR,
    strides: Ints = 1,
    padding: str = "valid",
    output_padding: Ints | None = None,
    dilation_rate: Ints = 1,
    data_format: str | None = None,
) -> Value:
    """The kernel is [*window, outputs, inputs]."""
    filters, count = filters_of(b, _as_correlation(b, weights[0], keras)), x.rank - 2
    kernel, steps, dilations = filters.static_shape[2:], each_axis(strides, count), each_axis(dilation_rate, count)
    # The pads follow from how much longer the output is than its last window's start, whatever the input's size.
    wanted: list[int | None] = [None] * count
    if output_padding is not None:
        spans, extras = extents(kernel, dilations), each_axis(output_padding, count)
        wanted = [(span % 2 if padding == "same" else span) + extra for span, extra in zip(spans, extras, strict=True)]
    window = transposed_window([1] * count, wanted, kernel, padding, steps, dilations)
    y = b.ConvTranspose(to_channels_first(b, as_float(b, x), data_format), filters, *weights[1:], **window)
    return activation(b, from_channels_first(b, y, data_format))


@reads("LocallyConnected1D", "LocallyConnected2D", inert=["filters", "use_bias"])
def locally_connected(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    kernel_size: Sequence[int],
    activation: Activation = LINEAR,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    implementation: int = 1,
) -> Value:
    """The kernel is [positions, window and inputs, outputs]."""
    is_usual = implementation == 1 and padding == "valid" and not is_channels_first(data_format)
    require(is_usual, "only implementation=1 with channels_last is supported")
    kernel, steps = weights[0], each_axis(strides, x.rank - 2)
    if math.prod(kernel_size) * x.size(-1) != kernel.size(1):
        raise InvalidModelError("its kernel does not fit its input")
    counts = [(x.size(1 + i) - size) // steps[i] + 1 for i, size in enumerate(kernel_size)]
    shifted = [
        b.slice(x, {1 + i: slice(at, at + (counts[i] - 1) * steps[i] + 1, steps[i]) for i, at in enumerate(offset)})
        for offset in np.ndindex(*kernel_size)
    ]
    patches = b.reshape(b.Concat(*shifted, axis=-1), (x.shape[0], *kernel.shape[:2]))
    y = b.transpose(b.MatMul(b.transpose(patches, (1, 0, 2)), kernel), (1, 0, 2))
    y = b.reshape(y, (x.shape[0], *counts, kernel.size(2)))
    return activation(b, b.Add(y, weights[1]) if weights[1:] else y)
