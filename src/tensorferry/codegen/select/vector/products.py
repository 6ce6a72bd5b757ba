"""Tiles of matrix products, chosen by a rough count of cycles."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorferry.codegen.select.steps import Operand, Step
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.tiling import LATENCY, MOST_PIXELS, MOST_VECTORS
from tensorferry.ir import Value

_STREAMED_BYTES_A_CYCLE = 22
"""Of the second matrix, which often comes from the second cache."""


@dataclass(frozen=True)
class Product:
    """A row of tiles: [rows][depth] by [depth][columns], which is cut into panels of so many `vectors`."""

    rows: int
    depth: int
    columns: int
    vectors: int
    a_step: int
    b_step: int
    panel_step: int
    y_step: int
    """How far apart the rows of each matrix are, and the panels of the second."""


def widths(instructions: InstructionSet, rows: int, spare: int = 1) -> range:
    """The numbers of vectors with which a tile of so many rows fits in the registers."""
    spare = rows if instructions.loads_come_first else spare
    return range(1, min((instructions.registers - spare) // (rows + 1), MOST_VECTORS) + 1)


def row_cycles(instructions: InstructionSet, rows: int, vectors: int, depth: int, columns: int) -> float:
    """Of a row of tiles, on a core that starts two multiplications and two loads in each."""

    def tile(width: int) -> float:
        streaming = width * instructions.vector_bytes / _STREAMED_BYTES_A_CYCLE
        step = max(rows * width / 2, (rows + width) / 2, LATENCY, streaming) + (rows + width + 2) / 16
        return (depth * step + rows * width + 20) * bool(rows * width)

    panels, rest = divmod(-(-columns // instructions.lanes), vectors)
    return panels * tile(vectors) + tile(rest)


def common_tiles(instructions: InstructionSet, height: int, *products: tuple[int, int]) -> tuple[int, list[int]]:
    """The rows of a tile, and its vectors in each product of a depth and some columns. A last tile is moved back."""
    choices = []
    for rows in (rows for rows in range(1, min(height, MOST_PIXELS) + 1) if widths(instructions, rows)):
        best = [
            min((row_cycles(instructions, rows, vectors, *sizes), vectors) for vectors in widths(instructions, rows))
            for sizes in products
        ]
        choices.append((-(-height // rows) * sum(cycles for cycles, _ in best), rows, [width for _, width in best]))
    return min(choices)[1:]


def with_room(step: Step, instructions: InstructionSet) -> Step:
    """Pads constant tensors, since a last vector may be read from any element on."""

    def lengthened(operand: Operand) -> Operand:
        if isinstance(operand, Value) and operand.is_constant:
            return np.pad(operand.stored.reshape(-1), (0, instructions.vector_bytes // operand.stored.itemsize))
        return operand

    (call,) = step.calls
    operands = {name: lengthened(operand) for name, operand in call.operands.items()}
    return Step([replace(call, operands=operands)], step.footprints)
