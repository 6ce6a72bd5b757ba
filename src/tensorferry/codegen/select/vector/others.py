"""The vector kernels that need no packing. Each stands in for a portable one, and takes the same constants."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorferry.codegen.select.portable import writes
from tensorferry.codegen.select.steps import Call, Operand, Step
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.ir import Node, Value

_ACTIVATIONS = ("clip", "hard_sigmoid", "hard_swish", "leaky_relu", "sigmoid", "swish", "tanh")
_FLOAT_OPERATORS = ("add", "div", "max", "min", "mul", "prelu", "sub")
_INTEGER_OPERATORS = ("add", "mul", "sub")


def vectorised(node: Node, instructions: InstructionSet) -> Step:
    step, dtype = writes.translate(node)(node), node.output.stored_dtype
    if len(step.calls) != 1 or dtype not in ("float32", "int8") or not (call := _counterpart(step.calls[0], node)):
        return step
    operands = {name: _with_room(operand, instructions) for name, operand in call.operands.items()}
    return Step([replace(call, operands=operands, generics={**call.generics, "T": dtype})], step.leads)


def _with_room(operand: Operand, instructions: InstructionSet) -> Operand:
    """A last vector may be read from any element on."""
    if isinstance(operand, Value) and operand.is_constant and operand.elements > 1:
        return np.pad(operand.stored.reshape(-1), (0, instructions.vector_bytes // operand.stored.itemsize))
    return operand


def _counterpart(call: Call, node: Node) -> Call | None:
    constants, name = call.constants, str(call.generics.get("F")).removesuffix("_reals")

    def instead(file: str, function: str, **generics: str) -> Call:
        return Call(f"vector/{file}.c", function, constants, call.operands, generics)

    if call.function == "map_F" and name in _ACTIVATIONS:
        return instead("activations", "map_F_lanes", F=name)
    if (
        call.function in ("binary_F_T_U", "clamped_F_T")
        and name in _FLOAT_OPERATORS
        and node.output.stored_dtype != "int8"
    ):
        return instead("elementwise", "F_vectors_T", F=name)
    if call.function == "combine_F_s8" and name in _INTEGER_OPERATORS and constants["result"]["exponent"] <= 0:
        return instead("elementwise", "F_vectors_T", F=name)
    if call.function in ("pool_f32", "pool_s8"):
        return instead("pools", "pool_vectors_T")
    if call.function == "sum_f32" and constants["inner"] > 1:
        return instead("pools", "sum_vectors_T")
    if (
        call.function == "sum_s8"
        and constants["inner"] > 1
        and constants["exponent"] <= 0
        and constants["count"] < 2**22
    ):
        return instead("pools", "sum_vectors_T")
    if call.function == "matmul_f32" and constants["columns"] > 1:
        return instead("matmul", "matmul_vectors")
    return None
