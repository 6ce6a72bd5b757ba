"""Weights and constants as the kernels in kernels/vector/tiles.h read them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.convolution import Convolution, padded
from tensorferry.codegen.select.structs import Interval, Storage
from tensorferry.codegen.select.vector.epilogue import Epilogue
from tensorferry.codegen.select.vector.tiling import Shape, TilePlan
from tensorferry.codegen.select.window import Window
from tensorferry.ir import Array


@dataclass(frozen=True)
class Tiling:
    window: Window
    band_rows: int
    tile_rows: int
    tile_columns: int
    vectors: int
    is_staged: bool
    """Whether a band's input is copied to scratch memory, with its padding."""
    line: int
    """The elements of a row of the input, as the tiles read it."""
    pixel_step: int
    tap_step: int
    """Both along a line."""
    runs: int
    run_length: int
    """A row of a filter, as runs of neighbouring elements."""
    slides: int
    """Or as so many taps taken together, which load a cell once for all that cover it."""

    @classmethod
    def of(cls, plan: TilePlan, band_rows: int, line: int, is_staged: bool) -> Tiling:
        shape, window = plan.shape, plan.shape.window
        return cls(
            window=window,
            band_rows=band_rows,
            tile_rows=plan.rows,
            tile_columns=plan.columns,
            vectors=plan.vectors,
            is_staged=is_staged,
            line=line,
            pixel_step=window.stride_across * window.in_channels,
            tap_step=window.dilation_across * window.in_channels,
            runs=shape.runs,
            run_length=shape.run_length,
            slides=shape.slides,
        )


@dataclass(frozen=True)
class TilingF32:
    tiling: Tiling
    interval: Interval
    epilogue: Epilogue


@dataclass(frozen=True)
class TilingS8:
    tiling: Tiling
    x_zero: int
    subtracts_last: bool
    """The weights have a zero point, which is the last vector of each block."""
    storage: Storage


def channel_table(layer: Convolution, shape: Shape, offset: int) -> Array:
    """[vectors][the bias, and in int8 the mantissa and the shift][lanes]. Between floats, scales follow the biases."""
    rows, lanes = [layer.bias], shape.work.instructions.lanes
    if not layer.is_quantized and (quant := layer.node.inputs[1].quant):
        return padded(np.tile([layer.bias, np.resize(quant.scale, len(layer.bias))], shape.joined), 1, lanes)
    if layer.is_quantized:
        mantissas, exponents = layer.multiplier
        rows = [layer.folded_bias(offset), mantissas, -exponents]
    table = padded(np.tile(np.array(rows, layer.bias.dtype), shape.joined), 1, lanes)
    return table.reshape(len(rows), -1, lanes).transpose(1, 0, 2)


def depthwise_weights(layer: Convolution, shape: Shape) -> Array:
    filters, lanes = layer.weights.reshape(len(layer.weights), -1), shape.work.instructions.lanes
    filters = filters.astype(np.int16) - np.int16(layer.weight_zero) if layer.is_quantized else filters
    return padded(np.tile(filters, (shape.joined, 1)), 0, lanes).reshape(-1, lanes, filters.shape[1]).transpose(0, 2, 1)


def full_weights(weights: Array, zero: int, tiling: TilePlan) -> Array:
    shape, stride = tiling.shape, tiling.shape.work.window.stride_across
    lanes, dot, last = shape.work.instructions.lanes, shape.work.dot, (shape.joined - 1) * stride

    def as_vectors(filters: Array) -> Array:
        """[steps and slides][vectors][lanes][dot]"""
        runs = padded(filters.reshape(len(filters), shape.window.kernel_height * shape.runs, shape.slides, -1), 3, dot)
        steps = runs.reshape(*runs.shape[:3], -1, dot).swapaxes(2, 3)
        return padded(steps, 0, lanes).reshape(-1, lanes, shape.steps * shape.slides, dot).transpose(2, 0, 1, 3)

    shifted = [np.pad(weights, [(0, 0), (0, 0), (at, last - at), (0, 0)]) for at in range(0, last + 1, stride)]
    vectors = as_vectors(np.concatenate(shifted))
    zeros = as_vectors(np.full((lanes, *shifted[0].shape[1:]), zero, weights.dtype))
    blocks = [vectors[:, first : first + tiling.vectors] for first in range(0, shape.vectors, tiling.vectors)]
    return np.concatenate(
        [np.concatenate([block, zeros[:, : shape.work.extra_vectors]], 1).ravel() for block in blocks]
    )
