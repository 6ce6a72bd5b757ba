"""Common subexpressions and equal constants become one."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.families import COMMUTATIVE, RANDOM
from tensorferry.rewrite.engine.passes import graph_pass

_FINGERPRINT_ELEMENTS = 256


@graph_pass
def merge_duplicates(graph: Graph) -> Iterator[str]:
    """Only a node that goes counts as a change. Merging constants gives no rule anything new to do."""
    constants = _Constants()
    first: dict[Hashable, Node] = {}
    for node in graph.nodes:
        for value in node.inputs:
            if value.is_constant and (twin := constants.first_equal(value)) is not value:
                node.replace_input(value, twin)
        if node.is_opaque or node.op in RANDOM or not node.is_live:
            continue
        earlier = first.setdefault(_key(node), node)
        if earlier is not node and earlier.is_live and not any(value.is_output for value in node.outputs):
            for old, new in zip(node.outputs, earlier.outputs, strict=True):
                graph.replace(old, new)
            yield node.name


class _Constants:
    def __init__(self) -> None:
        self._alike: dict[Hashable, list[Value]] = {}
        self._first: dict[Value, Value] = {}

    def first_equal(self, value: Value) -> Value:
        if value not in self._first:
            self._first[value] = value if value.dtype.kind == "O" else self._look_up(value)
        return self._first[value]

    def _look_up(self, value: Value) -> Value:
        data = value.stored
        sparse = data.flat[:: max(data.size // _FINGERPRINT_ELEMENTS, 1)]
        alike = self._alike.setdefault((data.dtype, data.shape, value.quant, zlib.crc32(sparse.tobytes())), [])
        for other in alike:
            if other.stored.tobytes() == data.tobytes():
                return other
        alike.append(value)
        return value


def _key(node: Node) -> Hashable:
    known = node.output.symbolic
    if len(node.outputs) == 1 and known is not None and all(item is not None for item in known.flat):
        return node.output.dtype, known.shape, tuple(known.flat)
    commutes = node.op in COMMUTATIVE and len(node.arguments) == 2
    arguments = frozenset(node.arguments) if commutes else tuple(node.arguments)
    attrs = frozenset((name, _hashable(value)) for name, value in node.attrs.items())
    return node.op, arguments, attrs, tuple(value.quant for value in node.outputs)


def _hashable(value: Any) -> Any:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
