"""Looking through the operators that only move or convert numbers, toward the inputs or toward the outputs."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.families import MOVEMENT


def moves(node: Node) -> bool:
    return node.op in MOVEMENT


def moves_or_casts(node: Node) -> bool:
    return node.op in MOVEMENT or node.op == "Cast"


def source_of(value: Value, through: Callable[[Node], object] = moves) -> Value:
    """The earliest tensor that becomes `value` through such nodes alone, as their first input."""
    while value.producer and through(value.producer):
        value = value.producer.inputs[0]
    return value


def readers_of(value: Value, through: Callable[[Node], object] = moves) -> list[Node | None]:
    """The other nodes that `value` reaches through such nodes alone. None stands for the model's caller."""
    readers: dict[Node | None, None] = {}
    pending, passed = [value], set()
    while pending:
        current = pending.pop()
        if current.is_output:
            readers[None] = None
        for node in current.uses:
            if not through(node):
                readers[node] = None
            elif node not in passed:
                passed.add(node)
                pending += node.outputs
    return list(readers)


def is_read_only_by(value: Value, *ops: str, through: Callable[[Node], object] = moves) -> bool:
    readers = readers_of(value, through)
    return bool(readers) and all(reader and reader.op in ops for reader in readers)
