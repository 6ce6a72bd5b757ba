"""Building a graph anew, node by node."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Node, Value


def replay(b: Builder, node: Node, arguments: Sequence[Value | None]) -> list[Value]:
    """`node` on other arguments, with its results quantized as they were."""
    if node.is_opaque:
        return b.opaque(node.op, arguments, node.attrs, [value.detached() for value in node.outputs])
    if node.op == "Requantize" and arguments[0]:
        return [b.requantize(arguments[0], node.output.quant)]
    return [b.stored_as(new, old.quant) for new, old in zip(b.rebuild(node, arguments), node.outputs, strict=True)]
