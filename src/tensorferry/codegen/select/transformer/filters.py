"""Float layers whose weights stay as the model stores them: as integers, or shared with a look-up."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.select.convolution import nibbles, padded
from tensorferry.codegen.select.portable.layers import constant_weights
from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Scratch, Step
from tensorferry.codegen.select.structs import Interval
from tensorferry.codegen.select.table import Kernel
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.window import Window
from tensorferry.errors import require
from tensorferry.ir import Array, Node, Value

_RUN, _TILE = 32, 4
"""As in filters.c."""
_BAND_BYTES, _MOST_PATCHES = 128 * 1024, 16
"""Each filter is widened once for a band of rows. Patches are gathered into scratch memory, so they are fewer."""


@dataclass(frozen=True)
class Filters:
    count: int
    depth: int
    line: int
    """The depth in whole runs; 0 for floats, which need no room to be widened in."""
    bits: int
    blocks: int
    block_size: int
    has_zeros: bool


@dataclass(frozen=True)
class Filtering:
    window: Window
    filters: Filters
    is_pointwise: bool
    is_by_filters: bool
    band_pixels: int
    tile_rows: int
    interval: Interval


class _Stored(NamedTuple):
    filters: Filters
    operands: dict[str, Array]
    placeholders: Placeholders


def keeps_integer_weights(node: Node) -> bool:
    """Whether it computes on floats, with weights that these kernels can widen as they go."""
    w = node.inputs[node.op != "Gather"] if node.op in ("Conv2D", "Dense", "Gather") else None
    if not (w and w.is_constant and w.quant and w.stored_dtype == "int8" and w.elements):
        return False
    if any(value.quant for value in (*node.inputs, node.output) if value is not w) or node.attrs.get("axis", 0):
        return False
    if w.quant.block_size:
        return w.rank == 2 and w.quant.axis == 1 and w.quant.block_size % (_RUN // 2) == 0
    return w.quant.axis in (None, 0)


def is_tied(w: Value) -> bool:
    """Whether a table of embeddings is these weights too. Packed, they would be stored twice."""
    return any(node.op == "Gather" and node.inputs[0] is w for node in w.uses)


def kernels(instructions: InstructionSet | None) -> list[Kernel]:
    return [
        Kernel(["Conv2D", "Dense"], functools.partial(_layer, instructions), [constant_weights, _cannot_be_packed]),
        Kernel(["Gather"], functools.partial(_look_up, instructions), [_has_integers]),
    ]


def _has_integers(node: Node) -> None:
    require(keeps_integer_weights(node), "its kernel is for integer weights between floats")


def _cannot_be_packed(node: Node) -> None:
    if not is_tied(node.inputs[1]) or any(value.quant for value in (*node.inputs, node.output)):
        _has_integers(node)


def _stored(w: Value, instructions: InstructionSet | None) -> _Stored:
    rows, quant, way = w.stored.reshape(w.size(0), -1), w.quant, "lanes" if instructions else "plain"
    (count, depth), scales, zeros = rows.shape, np.zeros((1, 1), np.float32), np.zeros(1, np.int8)
    line, bits = depth + -depth % _RUN if quant else 0, 32 if not quant else 4 if quant.bits <= 4 else 8
    if quant:
        rows = padded(rows, 1, _RUN)
        rows = nibbles(*rows.reshape(-1, 2, _RUN // 2).swapaxes(0, 1)[::-1]) if bits == 4 else rows
        blocks = -(-line // (quant.block_size or line))
        scales, zeros = (_by_block(table, count, blocks) for table in (quant.scale, quant.zero_point.astype(np.int8)))
    block_size = (quant and quant.block_size) or line
    filters = Filters(count, depth, line, bits, scales.shape[1], block_size, bool(zeros.any()))
    kind = {"KIND": "integers", "STORAGE": f"s{bits}"} if quant else {"KIND": "floats"}
    operands = {"w": rows, "scales": scales, "zeros": zeros if filters.has_zeros else np.zeros(1, np.int8)}
    return _Stored(filters, operands, {**kind, "WAY": way, "WEIGHT_TYPE": rows.dtype})


def _by_block(table: Array, count: int, blocks: int) -> Array:
    return padded(table if table.ndim == 2 else np.resize(table, (count, 1)), 1, blocks)


def _file(instructions: InstructionSet | None) -> str:
    return "transformer/vector_filters.c" if instructions else "transformer/filters.c"


def _layer(instructions: InstructionSet | None, node: Node) -> Step:
    (x, w), window, given = node.inputs[:2], Window.of(node), node.argument(2)
    if instructions and not w.quant and w.size(-1) % instructions.lanes:  # Vectors would read beyond the table.
        instructions = None
    filters, arrays, placeholders = _stored(w, instructions)
    bias = np.zeros(filters.count, np.float32) + (given.array.reshape(-1) if given else 0)
    tile_rows = min((instructions.registers - _TILE - 1) // _TILE if instructions else 1, _TILE, window.pixels)
    most = _BAND_BYTES // (4 * filters.depth) if window.is_pointwise else _MOST_PATCHES if instructions else _TILE
    band = min(max(most // tile_rows, 1) * tile_rows, window.pixels)
    is_by_filters = window.is_pointwise and band == window.pixels
    constants = Filtering(window, filters, window.is_pointwise, is_by_filters, band, tile_rows, Interval.of(node))
    floats = _TILE * filters.line + (not window.is_pointwise) * band * filters.depth
    scratch = Scratch(4 * floats + (instructions.vector_bytes if instructions else 0))
    operands: dict[str, Operand] = {"x": x, **arrays, "bias": bias, "scratch": scratch, "y": node.output}
    rows, grain = (range(-(-filters.count // _TILE)), 1) if is_by_filters else (window.rows, tile_rows)
    return Step([Call(_file(instructions), "apply_filters", constants, operands, rows, placeholders, grain=grain)])


def _look_up(instructions: InstructionSet | None, node: Node) -> Step:
    table, indices = node.inputs
    filters, arrays, placeholders = _stored(table, instructions)
    operands: dict[str, Operand] = {
        **arrays,
        "indices": indices,
        "scratch": Scratch(4 * filters.line),
        "y": node.output,
    }
    types = {**placeholders, "INDEX_TYPE": indices.dtype}
    return Step([Call(_file(instructions), "look_up_filters", filters, operands, range(indices.elements), types)])
