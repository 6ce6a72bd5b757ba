"""A graph's parameters, and the bytes that tensors take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.ops import control


def parameters(nodes: Iterable[Node]) -> list[Value]:
    """The constant tensors of real numbers. Shapes, indices and single bounds or factors are none."""
    found = (value for node in nodes for value in _operands(node) if value.is_constant)
    return list(dict.fromkeys(value for value in found if value.dtype.kind in "fV" and value.dims))


def _operands(node: Node) -> list[Value]:
    """With the constants that the body of a loop holds."""
    held: dict[Any, Value] = {}
    if node.op == control.LOOP:
        node.attrs["graphs"][1](Builder(), [value.detached() for value in node.inputs], held)
    return [*node.inputs, *held.values()]


def stored_bytes(value: Value) -> int:
    return -(-value.elements * (value.quant.bits if value.quant else 8 * value.dtype.itemsize) // 8)
