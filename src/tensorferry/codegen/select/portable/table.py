"""The writer's table. An entry only checks a node; the function that it gives packs weights, which takes time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorferry.codegen.emit.literals import TYPES
from tensorferry.codegen.select.layers import in_place
from tensorferry.codegen.select.steps import Call, Operand, Step
from tensorferry.errors import require
from tensorferry.execute.integer import activations
from tensorferry.formats.tables import WriterTable
from tensorferry.ir import Node

Planner = Callable[[Node], Step]


class _Table(WriterTable[Planner]):
    def translate(self, node: Node) -> Planner:
        if not node.is_opaque:
            for value in (*node.inputs, *node.outputs):
                require(value.is_static and value.container is None, "its shapes are known only as the model runs")
                require(value.stored_dtype.name in TYPES, f"C has no type for {value.dtype}")
        return _look_up if activations.tabled_input(node) else super().translate(node)


writes = _Table("C")


def kernel(*ops: str, needs: Callable[[Node], object] = lambda node: None) -> Callable[[Planner], Planner]:
    """Enter a planner in the table. `needs` refuses a node through `require`."""

    def register(planner: Planner) -> Planner:
        @writes(*ops)
        def entry(node: Node) -> Planner:
            needs(node)
            return planner

        return planner

    return register


def reals(node: Node) -> None:
    require(node.inputs[0].dtype == "float32", f"its kernel does not take {node.inputs[0].dtype}")


def _look_up(node: Node) -> Step:
    x, y, table = activations.tabled_input(node), node.output, activations.table(node).view(np.uint8)
    assert x is not None
    if np.array_equal(table, np.arange(256) ^ 128):
        return Step([Call("portable/bytes.c", "flip_signs", {"count": y.elements}, {"x": x, "y": y})], in_place(node))
    operands: dict[str, Operand] = {"x": x, "table": table, "y": y}
    return Step([Call("portable/bytes.c", "look_up", {"count": y.elements}, operands)], in_place(node))
