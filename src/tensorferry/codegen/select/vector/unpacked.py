"""The vector kernels that read their operands as they are, with no packing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from tensorferry.codegen.select.footprints import element_wise, row_by_row
from tensorferry.codegen.select.loops import merged_loops
from tensorferry.codegen.select.portable.arithmetic import (
    broadcasts,
    conversion,
    function_name,
    function_of_reals,
    one_scale_each,
)
from tensorferry.codegen.select.portable.layers import POOLS, known_padding, matrices
from tensorferry.codegen.select.portable.movement import strided_reads
from tensorferry.codegen.select.portable.reductions import SUMS, neighbouring_axes, reduced_rows
from tensorferry.codegen.select.steps import Call, Placeholders, Step, tile_grain
from tensorferry.codegen.select.structs import (
    Axis,
    Broadcast,
    CombinationF32,
    CombinationS8,
    Function,
    Interval,
    Matrices,
    SumS8,
    pool_constants,
    rows_before,
    sum_constants,
)
from tensorferry.codegen.select.table import Kernel, in_int8, not_in_int16, reals
from tensorferry.codegen.select.vector.epilogue import ACTIVATIONS
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.products import Product, common_tiles, with_room
from tensorferry.errors import require
from tensorferry.ir import Node
from tensorferry.ir.semantics.families import op_names

_INTEGER_OPERATORS = op_names("Add ClampedAdd ClampedMul ClampedSub Mul Sub")
_FLOAT_OPERATORS = _INTEGER_OPERATORS | op_names("ClampedDiv Div Max Min PRelu")


@dataclass(frozen=True)
class MatmulTiles:
    matrices: Matrices
    product: Product


@dataclass(frozen=True)
class Transposition:
    rows: int
    columns: int
    """Of a matrix of the input."""


def kernels(instructions: InstructionSet) -> list[Kernel]:
    def roomy(plan: Callable[[Node], Step]) -> Callable[[Node], Step]:
        return lambda node: with_room(plan(node), instructions)

    return [
        Kernel(ACTIVATIONS, roomy(_activation), [function_of_reals, _in_float]),
        Kernel(_FLOAT_OPERATORS, roomy(_combine), [broadcasts, _in_float]),
        Kernel(_INTEGER_OPERATORS, roomy(_combine), [broadcasts, in_int8]),
        Kernel(["Requantize"], roomy(_convert), [one_scale_each]),
        Kernel(POOLS, roomy(_pool), [known_padding, not_in_int16]),
        Kernel(SUMS, roomy(_sum), [neighbouring_axes, reals, not_in_int16]),
        Kernel(["Softmax"], roomy(_softmax), [_in_float]),
        Kernel(["MatMul"], roomy(functools.partial(_matmul, instructions)), [matrices, _in_float]),
        Kernel(["Transpose"], roomy(functools.partial(_transpose, instructions)), [_in_float]),
    ]


def _in_float(node: Node) -> None:
    require(node.output.stored_dtype == "float32", "its kernel is for float32")


def _activation(node: Node) -> Step:
    operands, rows = {"x": node.inputs[0], "y": node.output}, range(node.output.elements)
    call = Call("vector/activations.c", "map_lanes", Function.of(node), operands, rows, {"OP": function_name(node)})
    return Step([call], element_wise(node))


def _convert(node: Node) -> Step:
    x, y, (function, constants) = node.inputs[0], node.output, conversion(node)
    require({x.stored_dtype.name, y.stored_dtype.name} == {"float32", "int8"}, "its kernel is for float32 and int8")
    call = Call("vector/casts.c", f"{function}_vectors", constants, {"x": x, "y": y}, range(y.elements))
    return Step([call], element_wise(node))


def _combine(node: Node) -> Step:
    (a, b), y = node.inputs, node.output
    constants = CombinationS8.of(node) if y.quant else CombinationF32(Broadcast.of(node), Interval.of(node))
    if isinstance(constants, CombinationS8):
        require(constants.result.exponent <= 0, "its kernel shifts right only")
    operands, rows = {"a": a, "b": b, "y": y}, constants.loops.rows
    placeholders: Placeholders = {"OP": function_name(node), "TYPE": y.stored_dtype}
    call = Call("vector/elementwise.c", "combine_vectors", constants, operands, rows, placeholders)
    return Step([call], element_wise(node))


def _pool(node: Node) -> Step:
    x, y, constants = node.inputs[0], node.output, pool_constants(node)
    window = constants.window
    call = Call("vector/pools.c", "pool_vectors", constants, {"x": x, "y": y}, window.rows, {"TYPE": y.stored_dtype})
    return Step([call], {x: window.footprint()})


def _sum(node: Node) -> Step:
    x, y, constants = node.inputs[0], node.output, sum_constants(node)
    operands, rows = {"x": x, "y": y}, reduced_rows(node)
    if constants.axis.inner == 1:
        _in_float(node)
        return Step([Call("transformer/vector_rows.c", "sum_rows", constants, operands, rows)])
    if isinstance(constants, SumS8):
        require(constants.multiplier.exponent <= 0, "its kernel shifts right only")
        require(constants.axis.count < 2**22, "its sums must stay below 2**30")
    return Step([Call("vector/pools.c", "sum_vectors", constants, operands, rows, {"TYPE": y.stored_dtype})])


def _softmax(node: Node) -> Step:
    x, axis = node.inputs[0], Axis.of(node.output, [node.attrs["axis"]])
    require(axis.inner == 1, "its vectors lie along the axis")
    rows = rows_before(x, node.attrs["axis"])
    call = Call("transformer/vector_rows.c", "softmax_vectors", axis, {"x": x, "y": node.output}, rows)
    return Step([call], {x: row_by_row(len(rows), axis.count)})


def _matmul(instructions: InstructionSet, node: Node) -> Step:
    (a, b), y, sizes = node.inputs, node.output, Matrices.of(node)
    depth, columns = sizes.depth, sizes.columns
    require(columns > 1, "its vectors lie along a row")
    rows, (vectors,) = common_tiles(instructions, sizes.rows, (depth, columns))
    product = Product(rows, depth, columns, vectors, depth, columns, vectors * instructions.lanes, columns)
    constants, operands = MatmulTiles(sizes, product), {"a": a, "b": b, "y": y}
    grain = tile_grain(sizes.rows, math.prod(sizes.sizes), rows)
    return Step([Call("vector/matmul.c", "matmul_vectors", constants, operands, rows_before(y, -1), grain=grain)])


def _transpose(instructions: InstructionSet, node: Node) -> Step:
    x, (walk,) = node.inputs[0], strided_reads(node) or []
    loops = merged_loops(walk.sizes, walk.strides)
    require(len(loops) in (2, 3), "it swaps two groups of axes")
    *batch, (columns, near), (rows, far) = loops
    require((near, far) == (1, columns) and all(step == rows * columns for _, step in batch), "it swaps the last axes")
    require(2 * min(rows, columns) >= instructions.lanes, "most of a square would be empty")
    constants, grain = Transposition(rows, columns), tile_grain(columns, 1 + len(batch), instructions.lanes)
    operands, count = {"x": x, "y": node.output}, x.elements // rows
    return Step([Call("vector/transpose.c", "transpose_vectors", constants, operands, range(count), grain=grain)])
