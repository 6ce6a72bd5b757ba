"""A graph's parameters, and the bytes that tensors take."""

from __future__ import annotations

from collections.abc import Iterable

from tensorferry.ir import Node, Value


def parameters(nodes: Iterable[Node]) -> list[Value]:
    """The constant tensors of real numbers. Shapes, indices and single bounds or factors are none."""
    found = (value for node in nodes for value in node.inputs if value.is_constant)
    return list(dict.fromkeys(value for value in found if value.dtype.kind in "fV" and value.dims))


def stored_bytes(value: Value) -> int:
    return -(-value.elements * (value.quant.bits if value.quant else 8 * value.dtype.itemsize) // 8)
