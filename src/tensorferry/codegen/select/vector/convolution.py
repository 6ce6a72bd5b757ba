"""Chooses among the vector kernels for a convolution or a dense layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.convolution import Convolution
from tensorferry.codegen.select.footprints import Bursts
from tensorferry.codegen.select.portable.layers import constant_weights
from tensorferry.codegen.select.steps import Call, Operand, Step, tile_grain
from tensorferry.codegen.select.structs import Interval
from tensorferry.codegen.select.table import Kernel, not_in_int16
from tensorferry.codegen.select.transformer.filters import is_tied
from tensorferry.codegen.select.vector import dense, packing
from tensorferry.codegen.select.vector.epilogue import ACTIVATIONS, JOINS, PRODUCTS, Ending, Epilogue, ending_at
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.packing import Tiling, TilingF32, TilingS8
from tensorferry.codegen.select.vector.products import with_room
from tensorferry.codegen.select.vector.tiling import Shape, TilePlan, Work, best_tiling
from tensorferry.codegen.select.vector.winograd import winograd
from tensorferry.codegen.select.window import Window
from tensorferry.errors import require
from tensorferry.ir import Node

_WIDEST_DEPTHWISE = 16
"""A row of its filter is unrolled."""
_DEPTHWISE_COLUMNS = 8


@dataclass(frozen=True)
class DepthwiseRows:
    window: Window
    tile_columns: int
    last_inner: int
    """The last column at which a tile stays clear of the right border."""
    interval: Interval
    epilogue: Epilogue


def kernels(instructions: InstructionSet) -> list[Kernel]:
    def alone(node: Node) -> Step:
        return layer_step(instructions, Convolution(node), Ending.of(node))

    def with_epilogue(root: Node) -> Step:
        ending = ending_at(root)
        require_packable(ending.layer)
        step = with_room(layer_step(instructions, Convolution(ending.layer), ending), instructions)
        return Step(step.calls) if ending.other in step.footprints else step  # It is read after the sums are written.

    return [Kernel(ACTIVATIONS | JOINS, with_epilogue, is_composite=True), Kernel(PRODUCTS, alone, [require_packable])]


def require_packable(node: Node) -> None:
    constant_weights(node)
    not_in_int16(node)
    w = node.inputs[1]
    require(node.op != "DepthwiseConv2D" or w.size(2) <= _WIDEST_DEPTHWISE, "its filter is too wide to unroll")
    if not node.output.quant:
        require(not is_tied(w), "packing would store its weights twice")


def layer_step(instructions: InstructionSet, layer: Convolution, ending: Ending) -> Step:
    window, quant = layer.window, layer.node.inputs[1].quant
    if dense.takes(layer, instructions):
        return dense.dense(layer, ending, instructions)
    if layer.is_quantized:
        require(_can_requantize(layer), "its multipliers or its sums are too large")
    elif quant:
        require(quant.bits == 8 and quant.is_symmetric and not quant.block_size, "it widens plain int8 weights only")
    extra_vectors = int(not layer.is_depthwise and layer.weight_zero != 0)
    tiling = best_tiling(Work(window, instructions, layer.is_depthwise, layer.is_quantized, extra_vectors))
    special = None if quant else (_depthwise_rows if layer.is_depthwise else winograd)(layer, ending, tiling)
    return special or _tiled(layer, ending, tiling)


def _can_requantize(layer: Convolution) -> bool:
    """`round_twice` shifts right only, and the nudge of a negative number needs a shift to absorb it."""
    is_nudged = layer.storage.keeps_negatives
    return bool(layer.multiplier.exponent.max() <= -is_nudged and layer.largest_sums().max() < 2**30)


def _tiled(layer: Convolution, ending: Ending, tiling: TilePlan) -> Step:
    shape, window, dtype = tiling.shape, tiling.shape.window, layer.x.stored_dtype
    instructions, plain = shape.work.instructions, layer.window
    staged = np.dtype(instructions.dot_input) if shape.work.dot > 1 else dtype
    height, width = plain.rows_read(plain.out_height), plain.columns_read(plain.out_width)
    is_padded = plain.pad_top or plain.pad_left or height > plain.in_height or width > plain.in_width
    is_staged, band_rows = bool(is_padded or staged != dtype or plain.ring_rows), tiling.band_rows(dtype.itemsize)
    line = (width if is_padded else window.in_width) * window.in_channels
    if layer.is_depthwise:
        kind, weights = "depthwise", packing.depthwise_weights(layer, shape)
    else:
        kind, weights = "full", packing.full_weights(layer.weights, layer.weight_zero, tiling)
    channels = packing.channel_table(layer, shape, 128 * (staged == "uint8"))
    band = window.rows_read(min(band_rows, window.out_height)) * line * staged.itemsize
    operands = ending.operands(weights, channels, is_staged * (band + instructions.vector_bytes))
    types = {"TYPE": dtype, "STAGED_TYPE": staged, "WEIGHT_TYPE": weights.dtype, "BIAS_TYPE": channels.dtype}
    bands = Tiling.of(tiling, band_rows, line, is_staged)
    constants = (
        TilingS8(bands, layer.x_zero, bool(shape.work.extra_vectors), layer.storage)
        if layer.is_quantized
        else TilingF32(bands, Interval.of(layer.node), ending.epilogue)
    )
    grain = tile_grain(window.out_height, window.batch, tiling.rows)
    placeholders = {"KIND": kind, **ending.placeholders, **types}
    call = Call("vector/convolution.c", "convolve", constants, operands, window.rows, placeholders, grain=grain)
    return Step([call], {layer.x: _footprint(bands)})


def _footprint(bands: Tiling) -> Bursts:
    """A band is written in no particular order, and the last one may step back to hold a whole tile."""
    window = bands.window
    images, starts = np.arange(window.batch)[:, None], np.arange(0, window.out_height, bands.band_rows)
    ends = np.minimum(starts + bands.band_rows, window.out_height)
    tops = np.minimum(starts, window.out_height - bands.tile_rows) * window.stride_down - window.pad_top
    bottoms = (ends - 1) * window.stride_down + window.rows_read(1) - window.pad_top
    first_read, end_read = (
        (images * window.in_height + np.clip(rows, 0, window.in_height)).ravel() * window.in_width * window.in_channels
        for rows in (tops, bottoms)
    )
    written = (images * window.out_height + ends).ravel() * window.out_width * window.out_channels
    return Bursts(written, first_read, end_read, is_buffered=bands.is_staged)


def _depthwise_rows(layer: Convolution, ending: Ending, tiling: TilePlan) -> Step | None:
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
    constants = DepthwiseRows(window, columns, last_inner, Interval.of(layer.node), ending.epilogue)
    weights, bias = packing.depthwise_weights(layer, shape), packing.channel_table(layer, shape, 0)
    operands: dict[str, Operand] = {"x": layer.x, "w": weights, "bias": bias, "other": ending.other, "y": ending.y}
    call = Call("vector/depthwise_f32.c", "depthwise_rows", constants, operands, window.rows, ending.placeholders)
    return Step([call], {layer.x: window.footprint(window.out_width)})
