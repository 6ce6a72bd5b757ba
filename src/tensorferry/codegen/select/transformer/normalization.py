"""Layer and RMS normalization, each as one kernel."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from tensorferry.codegen.select.footprints import row_by_row
from tensorferry.codegen.select.steps import Call, Step
from tensorferry.codegen.select.structs import rows_before
from tensorferry.codegen.select.table import Kernel, reals
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.products import with_room
from tensorferry.errors import require
from tensorferry.ir import Node


@dataclass(frozen=True)
class Normalization:
    count: int
    epsilon: float
    centres: bool
    has_offsets: bool


def kernels(instructions: InstructionSet | None) -> list[Kernel]:
    plan = functools.partial(_step, instructions)
    return [Kernel(["LayerNormalization", "RMSNormalization"], plan, [reals, _is_plain])]


def _count(node: Node) -> int:
    return math.prod(node.output.static_shape[node.attrs["axis"] :])


def _is_plain(node: Node) -> None:
    x, *factors = node.inputs
    require(x.elements and not any(y.uses or y.is_output for y in node.outputs[1:]), "it gives no moments")
    for factor in factors:
        outer_axes = factor.static_shape[: node.attrs["axis"] % x.rank - x.rank]
        fits = factor.elements == _count(node) and math.prod(outer_axes) == 1
        require(fits and factor.dtype == "float32", "it takes a gain and an offset for each element of a row")


def _step(instructions: InstructionSet | None, node: Node) -> Step:
    x, gains, *offsets = node.inputs
    constants = Normalization(_count(node), node.attrs["epsilon"], node.op == "LayerNormalization", bool(offsets))
    operands = {"x": x, "gains": gains, "offsets": offsets[0] if offsets else gains, "y": node.output}
    rows = rows_before(x, node.attrs["axis"])
    footprints = {} if x in node.inputs[1:] else {x: row_by_row(len(rows), constants.count)}
    if not instructions:
        return Step([Call("transformer/normalization.c", "normalize", constants, operands, rows)], footprints)
    call = Call("transformer/vector_rows.c", "normalize_vectors", constants, operands, rows)
    return with_room(Step([call], footprints), instructions)
