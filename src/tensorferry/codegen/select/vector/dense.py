"""Dense layers and pointwise convolutions between floats, cut up to suit the caches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.select.convolution import Convolution, nibbles, padded
from tensorferry.codegen.select.footprints import Bursts
from tensorferry.codegen.select.steps import CACHE_LINE, Call, Step
from tensorferry.codegen.select.structs import Interval
from tensorferry.codegen.select.vector.epilogue import Ending, Epilogue
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.products import row_cycles, widths
from tensorferry.codegen.select.vector.tiling import FAR_CACHE, MOST_PIXELS, NEAR_CACHE
from tensorferry.ir import Array, Quantization

_DEEPEST_SLAB = 1024
_DEEPEST_BLOCK = 2**31 // (255 * 128)
_ROW_HEAD = 8
"""The bytes of `struct staged_row`."""
_ROWS_IF_SHARED = 96


@dataclass(frozen=True)
class Dense:
    rows: int
    depth: int
    columns: int
    tile_rows: int
    vectors: int
    stored_depth: int
    """The elements that a column's weights take."""
    interval: Interval
    epilogue: Epilogue
    slab: int = 0
    band_rows: int = 0
    is_by_panels: bool = False
    ahead_share: int = 0
    ahead_step: int = 0
    """The bytes of the next panel that each tile prefetches, and each of its steps; 0 if none does."""
    block: int = 0
    """This and the rest are for integer weights."""
    has_nibbles: bool = False
    line: int = 0
    band_start: int = 0


class _Packed(NamedTuple):
    constants: Dense
    weights: Array
    channels: Array
    steps: int
    """Of a tile's loop through one slab."""


def takes(layer: Convolution, instructions: InstructionSet) -> bool:
    """Narrower layers fill their vectors better as convolutions, which join neighbouring pixels."""
    window, quant = layer.window, layer.node.inputs[1].quant
    if layer.is_quantized or layer.is_depthwise or not window.is_pointwise:
        return False
    if not quant:
        return 2 * window.out_channels > instructions.lanes or window.pixels == 1
    block = quant.block_size or window.in_channels
    return quant.is_hybrid and quant.is_symmetric and window.in_channels % block == 0 and block < _DEEPEST_BLOCK


def dense(layer: Convolution, ending: Ending, instructions: InstructionSet) -> Step:
    rows, depth, columns = layer.window.pixels, layer.window.in_channels, layer.window.out_channels
    tile_rows, vectors = _best_tile(layer, instructions)
    sizes = Dense(rows, depth, columns, tile_rows, vectors, depth, Interval.of(layer.node), ending.epilogue)
    quant = layer.node.inputs[1].quant
    packed = _integers(layer, quant, sizes, instructions) if quant else _floats(layer, sizes, instructions)
    p, panels = _blocked(packed, instructions), -(-columns // (vectors * instructions.lanes))
    operands = ending.operands(packed.weights, packed.channels, p.band_start + p.band_rows * p.line)
    file, kind = ("vector/dynamic.c", "dynamic") if quant else ("vector/dense.c", "plain")
    placeholders = {"KIND": kind, **ending.placeholders, "WEIGHT_TYPE": packed.weights.dtype}
    count, grain = (panels * p.band_rows // tile_rows, 1) if p.is_by_panels else (rows, tile_rows)
    call = Call(file, "dense_vectors", p, operands, range(count), placeholders, grain=grain)
    edges = np.minimum(np.arange(0, rows + p.band_rows, p.band_rows), rows)
    return Step([call], {layer.x: Bursts(edges[1:] * columns, edges[:-1] * depth, edges[1:] * depth, bool(quant))})


def _best_tile(layer: Convolution, instructions: InstructionSet) -> tuple[int, int]:
    """Its rows and its vectors. Layers that share their weights must pack them alike."""
    window, w = layer.window, layer.node.inputs[1]
    dot, spare = (instructions.dot, instructions.dot_instructions) if w.quant else (1, 1)
    sizes = -(-window.in_channels // dot), window.out_channels

    def choices(rows: int) -> list[tuple[float, int, int]]:
        return sorted(
            (
                rows // height * row_cycles(instructions, height, vectors, *sizes)
                + row_cycles(instructions, rows % height, vectors, *sizes),
                height,
                vectors,
            )
            for height in range(1, min(rows, MOST_PIXELS) + 1)
            for vectors in widths(instructions, height, spare)
        )

    common = choices(_ROWS_IF_SHARED)[0][2] if len(w.uses) > 1 else None
    return next((height, vectors) for _, height, vectors in choices(window.pixels) if common in (None, vectors))


def _floats(layer: Convolution, p: Dense, instructions: InstructionSet) -> _Packed:
    slab = p.depth if p.rows == p.tile_rows else _even_part(p.depth, _DEEPEST_SLAB)
    weights = _panels(layer.weights.reshape(p.columns, -1), p.vectors, instructions.lanes)
    return _Packed(replace(p, slab=slab), weights, padded(layer.bias, 0, instructions.lanes), slab)


def _integers(layer: Convolution, quant: Quantization, p: Dense, instructions: InstructionSet) -> _Packed:
    lanes, block, has_nibbles = instructions.lanes, quant.block_size or p.depth, layer.weight_bits == 4
    filters = layer.weights.reshape(p.columns, -1)
    scales = quant.scale if quant.block_size else np.resize(quant.scale, (p.columns, 1))
    sums = (filters.reshape(p.columns, -1, block).sum(2, np.int64) * scales).sum(1)
    weights = _panels(padded(filters, 1, 8 if has_nibbles else instructions.dot), p.vectors, lanes, instructions.dot)
    panel = 0
    if has_nibbles:
        lower, upper = weights.reshape(-1, 2, instructions.vector_bytes).swapaxes(0, 1)
        weights, scales, panel = nibbles(upper, lower), scales / 16, (p.depth + 8) * p.vectors * lanes
    heads = padded(np.array([layer.bias, sums], np.float32), 1, lanes)
    staged = _ROW_HEAD + (p.depth + -p.depth % instructions.vector_bytes) * np.dtype(instructions.dot_input).itemsize
    line, start = (size + -size % CACHE_LINE for size in (staged, max(panel, staged)))
    sizes = {"stored_depth": weights.size // heads.shape[1], "slab": p.depth, "line": line, "band_start": start}
    constants = replace(p, block=block, has_nibbles=has_nibbles, **sizes)
    channels = np.concatenate([heads.ravel(), _panels(scales, p.vectors, lanes)])
    return _Packed(constants, weights, channels, -(-p.depth // instructions.dot))


def _blocked(packed: _Packed, instructions: InstructionSet) -> Dense:
    """Few weights stay in the first cache, beside a band. Many go past a band in the second, once for each."""
    p, weights = packed.constants, packed.weights
    are_few = weights.nbytes <= NEAR_CACHE
    most = NEAR_CACHE // (4 * (p.depth + p.columns)) if are_few else FAR_CACHE // (p.line or 4 * p.slab)
    tiles = _even_part(-(-p.rows // p.tile_rows), max(most // p.tile_rows, 1))
    band_rows = tiles * p.tile_rows
    is_by_panels = band_rows >= p.rows and p.depth * p.columns > p.rows * (p.depth + p.columns)
    panel = p.vectors * instructions.lanes * weights.itemsize * p.stored_depth * p.slab // p.depth
    step = min(-(-panel // (tiles * packed.steps)), CACHE_LINE) * (tiles > 1 and not are_few)
    return replace(p, band_rows=band_rows, is_by_panels=is_by_panels, ahead_share=step * packed.steps, ahead_step=step)


def _even_part(whole: int, most: int) -> int:
    """The size of the fewest nearly equal parts of which none is larger."""
    return -(-whole // -(-whole // most))


def _panels(filters: Array, vectors: int, lanes: int, dot: int = 1) -> Array:
    """[panels][depth / dot][the columns of a panel][dot]"""
    steps, width = padded(filters, 0, lanes), vectors * lanes
    steps = steps.reshape(len(steps), -1, dot).swapaxes(0, 1)
    return np.concatenate([steps[:, first : first + width].ravel() for first in range(0, steps.shape[1], width)])
