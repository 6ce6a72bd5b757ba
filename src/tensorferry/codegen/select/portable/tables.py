"""Quantized functions of one byte, as tables. No kernel is faster."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.footprints import ElementWise
from tensorferry.codegen.select.steps import Call, Step
from tensorferry.codegen.select.table import Kernel
from tensorferry.errors import Declined
from tensorferry.execute.integer import activations
from tensorferry.execute.integer import kernels as arithmetic
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics.families import BROADCASTING, UNARY

_BYTES = np.arange(256, dtype=np.uint8)


def kernels(file: str = "portable/bytes.c", function: str = "look_up") -> list[Kernel]:
    def step(x: Value, table: Array, y: Value) -> Step:
        if np.array_equal(table.view(np.uint8), _BYTES ^ 128):
            call = Call("portable/bytes.c", "flip_signs", None, {"x": x, "y": y}, range(y.elements))
        else:
            call = Call(file, function, None, {"x": x, "table": table.view(np.uint8), "y": y}, range(y.elements))
        return Step([call], {x: ElementWise()})

    return [
        Kernel(BROADCASTING, lambda node: step(*_gated(node), node.output), is_composite=True, goes_by_rows=True),
        Kernel(UNARY | BROADCASTING, lambda node: step(_input(node), activations.table(node), node.output), [_input]),
    ]


def _input(node: Node) -> Value:
    if not (x := activations.tabled_input(node)):
        raise Declined("C has no such operator")
    return x


def gate_of(node: Node) -> Node | None:
    """The `f` of an int8 `x * f(x)`, as SiLU is spelled, and of the like."""
    if node.op not in BROADCASTING or len(node.inputs) != 2 or not node.output.quant:
        return None
    if node.output.stored_dtype != "int8" or not arithmetic.has_arithmetic(node):
        return None
    for x, gate in (node.inputs, node.inputs[::-1]):
        if gate.producer and gate.sole_consumer and activations.tabled_input(gate.producer) is x:
            return gate.producer
    return None


def _gated(node: Node) -> tuple[Value, Array]:
    """x, and one table for both steps with the rounding of each."""
    if not (gate := gate_of(node)):
        raise Declined("neither operand is a function of the other")
    x = _input(gate)
    columns = {x: _BYTES.view(x.stored_dtype), gate.output: activations.table(gate)}
    *inputs, y = (Value(shape=(256,), quant=value.quant) for value in (*node.inputs, node.output))
    return x, arithmetic.compute(Node(node.op, inputs, node.attrs, [y]), [columns[v] for v in node.inputs])[0]
