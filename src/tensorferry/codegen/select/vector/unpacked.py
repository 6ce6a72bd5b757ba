"""The vector kernels that read their operands as they are, with no packing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorferry.codegen.select.footprints import element_wise
from tensorferry.codegen.select.portable.arithmetic import broadcasts, function_name, function_of_reals
from tensorferry.codegen.select.portable.layers import POOLS, known_padding, matrices
from tensorferry.codegen.select.portable.reductions import SUMS, neighbouring_axes, reduced_rows
from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Step, tile_grain
from tensorferry.codegen.select.structs import (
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
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.errors import require
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics.families import op_names

_ACTIVATIONS = op_names("Clip HardSigmoid HardSwish LeakyRelu Relu Sigmoid Swish Tanh")
_INTEGER_OPERATORS = op_names("Add ClampedAdd ClampedMul ClampedSub Mul Sub")
_FLOAT_OPERATORS = _INTEGER_OPERATORS | op_names("ClampedDiv Div Max Min PRelu")
_MATMUL_ROWS = 8
"""The tile of matmul.c."""


def kernels(instructions: InstructionSet) -> list[Kernel]:
    def with_room(plan: Callable[[Node], Step]) -> Callable[[Node], Step]:
        return lambda node: _with_room(plan(node), instructions.vector_bytes)

    return [
        Kernel(_ACTIVATIONS, with_room(_activation), [function_of_reals, _in_float]),
        Kernel(_FLOAT_OPERATORS, with_room(_combine), [broadcasts, _in_float]),
        Kernel(_INTEGER_OPERATORS, with_room(_combine), [broadcasts, in_int8]),
        Kernel(POOLS, with_room(_pool), [known_padding, not_in_int16]),
        Kernel(SUMS, with_room(_sum), [neighbouring_axes, reals, not_in_int16]),
        Kernel(["MatMul"], with_room(_matmul), [matrices, _in_float]),
    ]


def _in_float(node: Node) -> None:
    require(node.output.stored_dtype == "float32", "its kernel is for float32")


def _with_room(step: Step, vector_bytes: int) -> Step:
    """Pads constants, since a last vector may be read from any element on."""

    def lengthened(operand: Operand) -> Operand:
        if isinstance(operand, Value) and operand.is_constant and operand.elements > 1:
            return np.pad(operand.stored.reshape(-1), (0, vector_bytes // operand.stored.itemsize))
        return operand

    (call,) = step.calls
    operands = {name: lengthened(operand) for name, operand in call.operands.items()}
    return Step([replace(call, operands=operands)], step.footprints)


def _activation(node: Node) -> Step:
    operands, rows = {"x": node.inputs[0], "y": node.output}, range(node.output.elements)
    call = Call("vector/activations.c", "map_lanes", Function.of(node), operands, rows, {"OP": function_name(node)})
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
    require(constants.axis.inner > 1, "its vectors lie across the axis")
    if isinstance(constants, SumS8):
        require(constants.multiplier.exponent <= 0, "its kernel shifts right only")
        require(constants.axis.count < 2**22, "its sums must stay below 2**30")
    operands, rows = {"x": x, "y": y}, reduced_rows(node)
    return Step([Call("vector/pools.c", "sum_vectors", constants, operands, rows, {"TYPE": y.stored_dtype})])


def _matmul(node: Node) -> Step:
    (a, b), y, sizes = node.inputs, node.output, Matrices.of(node)
    require(sizes.columns > 1, "its vectors lie along a row")
    operands, grain = {"a": a, "b": b, "y": y}, tile_grain(sizes.rows, math.prod(sizes.sizes), _MATMUL_ROWS)
    return Step([Call("vector/matmul.c", "matmul_vectors", sizes, operands, rows_before(y, -1), grain=grain)])
