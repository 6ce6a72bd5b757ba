"""Packs a convolution for kernels/vector/convolution.c."""

from __future__ import annotations

import numpy as np

from tensorferry.formats.c.layers import Convolution, Window, padded
from tensorferry.formats.c.steps import Call, Operand, Scratch, Step
from tensorferry.formats.c.vector.instructions import InstructionSet
from tensorferry.formats.c.vector.tiling import Shape, Tiling, Work, best_tiling
from tensorferry.ir import Array, DType, Node

_WIDEST_DEPTHWISE = 16
"""A row of its filter is unrolled."""


def convolution(node: Node, instructions: InstructionSet) -> Step | None:
    layer = Convolution(node)
    if layer.is_depthwise and layer.window.kernel_width > _WIDEST_DEPTHWISE:
        return None
    if layer.is_quantized and not _can_rescale(layer):
        return None
    has_dots = layer.is_quantized and not layer.is_depthwise
    extra_vectors = int(has_dots and layer.weight_zero != 0)
    tiling = best_tiling(Work(layer.window, instructions, layer.is_depthwise, layer.is_quantized, extra_vectors))
    shape, window, dtype = tiling.shape, tiling.shape.window, layer.x.stored_dtype
    staged = np.dtype(instructions.dot_input) if has_dots else dtype
    lines, width = _reach(layer.window, 0, layer.window.out_height), _reach(layer.window, 1, layer.window.out_width)
    is_padded = window.pad_top or window.pad_left or lines > layer.window.in_height or width > layer.window.in_width
    is_staged, band_rows = bool(is_padded or staged != dtype), tiling.band_rows(dtype.itemsize)
    line = (width if is_padded else window.in_width) * window.in_channels
    constants = {
        **layer.constants,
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
        "subtracts_last": extra_vectors,
    }
    weights = _depthwise_weights(layer, shape) if layer.is_depthwise else _full_weights(layer, tiling)
    channels = _channels(layer, shape, 128 * (staged == "uint8"))
    band = _reach(window, 0, min(band_rows, window.out_height)) * line * staged.itemsize
    scratch = Scratch(is_staged * (band + instructions.vector_bytes))
    operands: dict[str, Operand] = {"x": layer.x, "w": weights, "channels": channels, "scratch": scratch, "y": layer.y}
    kind = "depthwise" if layer.is_depthwise else "full"
    generics: dict[str, DType | str] = {"F": kind, "T": dtype, "S": staged, "W": weights.dtype, "B": channels.dtype}
    call = Call("vector/convolution.c", "convolve_F_T", constants, operands, generics)
    return Step([call], {layer.x: _lead(tiling, band_rows, is_staged) * dtype.itemsize})


def _can_rescale(layer: Convolution) -> bool:
    """`round_twice` shifts right only, and the nudge of a negative number needs a shift to absorb it."""
    is_nudged = layer.constants["low"] < layer.constants["y_zero"]
    return bool(layer.multiplier.exponent.max() <= -is_nudged and layer.largest_sums().max() < 2**30)


def _reach(window: Window, axis: int, outputs: int) -> int:
    """The rows or the columns, padding included, that so many of the output read."""
    if axis == 0:
        return (outputs - 1) * window.stride_down + (window.kernel_height - 1) * window.dilation_down + 1
    return (outputs - 1) * window.stride_across + (window.kernel_width - 1) * window.dilation_across + 1


def _lead(tiling: Tiling, band_rows: int, is_staged: bool) -> int:
    """In elements. A band is written in no particular order."""
    window = tiling.shape.window
    images, starts = np.arange(window.batch)[:, None], np.arange(0, window.out_height, band_rows)
    firsts = np.minimum(starts, window.out_height - tiling.rows) * window.stride_down - window.pad_top
    needed = (
        (images * window.in_height + np.clip(firsts, 0, window.in_height)).ravel()
        * window.in_width
        * window.in_channels
    )
    ends = (images * window.out_height + np.minimum(starts + band_rows, window.out_height)).ravel()
    written = ends * window.out_width * window.out_channels
    return int((written[:-1] - needed[1:] if is_staged else written - needed).max(initial=0))


def _channels(layer: Convolution, shape: Shape, offset: int) -> Array:
    """[vectors][the bias, and in int8 the mantissa and the shift][lanes]"""
    rows = [layer.bias]
    if layer.is_quantized:
        mantissas, exponents = layer.multiplier
        rows = [layer.folded_bias(offset), mantissas, -exponents]
    lanes = shape.work.instructions.lanes
    table = padded(np.tile(np.array(rows, layer.bias.dtype), shape.joined), 1, lanes)
    return table.reshape(len(rows), -1, lanes).transpose(1, 0, 2)


def _depthwise_weights(layer: Convolution, shape: Shape) -> Array:
    filters, lanes = layer.weights.reshape(len(layer.weights), -1), shape.work.instructions.lanes
    filters = filters.astype(np.int16) - np.int16(layer.weight_zero) if layer.is_quantized else filters
    return padded(np.tile(filters, (shape.joined, 1)), 0, lanes).reshape(-1, lanes, filters.shape[1]).transpose(0, 2, 1)


def _full_weights(layer: Convolution, tiling: Tiling) -> Array:
    shape, stride = tiling.shape, layer.window.stride_across
    lanes, dot, last = shape.work.instructions.lanes, shape.work.dot, (shape.joined - 1) * stride

    def as_vectors(filters: Array) -> Array:
        """[steps and slides][vectors][lanes][dot]"""
        runs = padded(filters.reshape(len(filters), shape.window.kernel_height * shape.runs, shape.slides, -1), 3, dot)
        steps = runs.reshape(*runs.shape[:3], -1, dot).swapaxes(2, 3)
        return padded(steps, 0, lanes).reshape(-1, lanes, shape.steps * shape.slides, dot).transpose(2, 0, 1, 3)

    shifted = [np.pad(layer.weights, [(0, 0), (0, 0), (at, last - at), (0, 0)]) for at in range(0, last + 1, stride)]
    vectors = as_vectors(np.concatenate(shifted))
    zeros = as_vectors(np.full((lanes, *shifted[0].shape[1:]), layer.weight_zero, layer.weights.dtype))
    blocks = [vectors[:, first : first + tiling.vectors] for first in range(0, shape.vectors, tiling.vectors)]
    return np.concatenate(
        [np.concatenate([block, zeros[:, : shape.work.extra_vectors]], 1).ravel() for block in blocks]
    )
