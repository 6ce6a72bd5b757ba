"""Recurrent layers on vectors."""

from __future__ import annotations

from dataclasses import replace

from tensorferry.codegen.select.recurrence import Dialect, loop_kernel
from tensorferry.codegen.select.table import Kernel
from tensorferry.codegen.select.vector.instructions import InstructionSet

_MOST_VECTORS, _MOST_GROUPS, _INPUTS_AHEAD = 6, 8, 64


def kernels(instructions: InstructionSet) -> list[Kernel]:
    lanes = instructions.lanes

    def group_rows(vectors: int) -> int:
        """The registers hold the sums, the weights if those are used again, and two inputs."""
        return lanes * min((instructions.registers - 2) // (vectors + (vectors > 1)), _MOST_GROUPS)

    integers = Dialect(
        "vector_s16.c",
        "tiled",
        "ints",
        multiple=lanes,
        run=2,
        group_rows=group_rows,
        most_vectors=_MOST_VECTORS,
        inputs_ahead=_INPUTS_AHEAD,
    )
    floats = replace(integers, file="vector_f32.c", group="floats", is_fixed=False, run=1)
    return [loop_kernel(integers), loop_kernel(floats)]
