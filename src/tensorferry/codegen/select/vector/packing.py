"""Weights and constants as the kernels in kernels/vector/tiles.h read them."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.layers import Convolution, padded
from tensorferry.codegen.select.vector.tiling import Shape, Tiling
from tensorferry.ir import Array


def tiling_constants(tiling: Tiling, band_rows: int, line: int, is_staged: bool) -> dict[str, int]:
    """As in `struct tiling`."""
    shape, window = tiling.shape, tiling.shape.window
    return {
        **window.constants,
        "band_rows": band_rows,
        "tile_rows": tiling.rows,
        "tile_columns": tiling.columns,
        "vectors": tiling.vectors,
        "is_staged": is_staged,
        "line": line,
        "runs": shape.runs,
        "run_length": shape.run_length,
        "pixel_step": window.stride_across * window.in_channels,
        "tap_step": window.dilation_across * window.in_channels,
        "slides": shape.slides,
        "subtracts_last": shape.work.extra_vectors,
    }


def channel_table(layer: Convolution, shape: Shape, offset: int) -> Array:
    """[vectors][the bias, and in int8 the mantissa and the shift][lanes]"""
    rows = [layer.bias]
    if layer.is_quantized:
        mantissas, exponents = layer.multiplier
        rows = [layer.folded_bias(offset), mantissas, -exponents]
    lanes = shape.work.instructions.lanes
    table = padded(np.tile(np.array(rows, layer.bias.dtype), shape.joined), 1, lanes)
    return table.reshape(len(rows), -1, lanes).transpose(1, 0, 2)


def depthwise_weights(layer: Convolution, shape: Shape) -> Array:
    filters, lanes = layer.weights.reshape(len(layer.weights), -1), shape.work.instructions.lanes
    filters = filters.astype(np.int16) - np.int16(layer.weight_zero) if layer.is_quantized else filters
    return padded(np.tile(filters, (shape.joined, 1)), 0, lanes).reshape(-1, lanes, filters.shape[1]).transpose(0, 2, 1)


def full_weights(weights: Array, zero: int, tiling: Tiling) -> Array:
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
