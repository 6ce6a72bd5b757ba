"""Recurrent layers on vectors."""

from __future__ import annotations

from tensorferry.codegen.select.recurrence import Dialect, loop_kernel
from tensorferry.codegen.select.table import Kernel
from tensorferry.codegen.select.vector.instructions import InstructionSet

_MOST_VECTORS, _MOST_GROUPS = 6, 8


def kernels(instructions: InstructionSet) -> list[Kernel]:
    lanes = instructions.lanes

    def group_rows(vectors: int) -> int:
        """The registers hold the sums, the inputs or the weights, whichever are fewer, and one of the others."""
        fitting = (n for n in range(1, _MOST_GROUPS + 1) if n * vectors + min(n, vectors) < instructions.registers)
        return lanes * max(fitting)

    return [
        loop_kernel(
            Dialect("vector_s16.c", "ints", "tiled_products", "ints_high_product", lanes, 2, group_rows, _MOST_VECTORS)
        ),
        loop_kernel(Dialect("vector_f32.c", "floats", "tiled_products", None, lanes, 1, group_rows, _MOST_VECTORS)),
    ]
