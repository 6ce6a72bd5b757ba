"""Chooses among the vector kernels for a convolution or a dense layer."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.layers import Convolution
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.codegen.select.vector import packing
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.tiling import Shape, Tiling, Work, best_tiling
from tensorferry.codegen.select.vector.winograd import winograd
from tensorferry.ir import DType, Node

_WIDEST_DEPTHWISE = 16
"""A row of its filter is unrolled."""
_DEPTHWISE_COLUMNS = 8


def convolution(node: Node, instructions: InstructionSet) -> Step | None:
    layer = Convolution(node)
    if layer.is_depthwise and layer.window.kernel_width > _WIDEST_DEPTHWISE:
        return None
    if layer.is_quantized and not _can_rescale(layer):
        return None
    extra_vectors = int(not layer.is_depthwise and layer.weight_zero != 0)
    tiling = best_tiling(Work(layer.window, instructions, layer.is_depthwise, layer.is_quantized, extra_vectors))
    special = None if layer.is_quantized else (_depthwise_rows if layer.is_depthwise else winograd)(layer, tiling)
    return special or _tiled(layer, tiling)


def _can_rescale(layer: Convolution) -> bool:
    """`round_twice` shifts right only, and the nudge of a negative number needs a shift to absorb it."""
    is_nudged = layer.constants["low"] < layer.constants["y_zero"]
    return bool(layer.multiplier.exponent.max() <= -is_nudged and layer.largest_sums().max() < 2**30)


def _tiled(layer: Convolution, tiling: Tiling) -> Step:
    shape, window, dtype = tiling.shape, tiling.shape.window, layer.x.stored_dtype
    instructions, plain = shape.work.instructions, layer.window
    staged = np.dtype(instructions.dot_input) if shape.work.dot > 1 else dtype
    height, width = plain.rows_read(plain.out_height), plain.columns_read(plain.out_width)
    is_padded = plain.pad_top or plain.pad_left or height > plain.in_height or width > plain.in_width
    is_staged, band_rows = bool(is_padded or staged != dtype), tiling.band_rows(dtype.itemsize)
    line = (width if is_padded else window.in_width) * window.in_channels
    if layer.is_depthwise:
        kind, weights = "depthwise", packing.depthwise_weights(layer, shape)
    else:
        kind, weights = "full", packing.full_weights(layer.weights, layer.weight_zero, tiling)
    channels = packing.channel_table(layer, shape, 128 * (staged == "uint8"))
    band = window.rows_read(min(band_rows, window.out_height)) * line * staged.itemsize
    scratch = Scratch(is_staged * (band + instructions.vector_bytes))
    operands: dict[str, Operand] = {"x": layer.x, "w": weights, "channels": channels, "scratch": scratch, "y": layer.y}
    generics: dict[str, DType | str] = {"F": kind, "T": dtype, "S": staged, "W": weights.dtype, "B": channels.dtype}
    constants = {**layer.constants, **packing.tiling_constants(tiling, band_rows, line, is_staged)}
    call = Call("vector/convolution.c", "convolve_F_T", constants, operands, generics)
    return Step([call], {layer.x: _lead(tiling, band_rows, is_staged) * dtype.itemsize})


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


def _depthwise_rows(layer: Convolution, tiling: Tiling) -> Step | None:
    """Unless there are too few channels for a vector, or the padding reaches beyond a row's first or last tile."""
    window, shape = layer.window, Shape(tiling.shape.work, 1)
    tiles = -(-window.out_width // _DEPTHWISE_COLUMNS)
    columns = -(-window.out_width // tiles)
    last_inner = (window.in_width + window.pad_left - window.columns_read(columns)) // window.stride_across
    is_clear = min(columns, last_inner) * window.stride_across >= window.pad_left
    if tiles > 2 and not (is_clear and last_inner >= window.out_width - 2 * columns):
        return None
    if window.is_pointwise or tiling.shape.vectors / tiling.shape.joined < 0.7 * shape.vectors:
        return None
    constants = {**layer.constants, "tile_columns": columns, "last_inner": last_inner}
    weights, bias = packing.depthwise_weights(layer, shape), packing.channel_table(layer, shape, 0)
    call = Call(
        "vector/depthwise_f32.c", "depthwise_rows", constants, {"x": layer.x, "w": weights, "bias": bias, "y": layer.y}
    )
    return Step([call], {layer.x: window.lead(4, window.out_width)})
