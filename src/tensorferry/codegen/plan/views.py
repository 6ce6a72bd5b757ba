"""Tensors that lie inside others, so that the nodes between them cost nothing."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from tensorferry.codegen.select.loops import merged_loops
from tensorferry.codegen.select.portable.movement import strided_reads
from tensorferry.codegen.select.steps import size_of
from tensorferry.ir import Graph, Node, State, Value

_VIEW_ALIGNMENT = 4


class Place(NamedTuple):
    buffer: Value
    """The outermost tensor."""
    offset: int
    """In bytes."""


class Views:
    """State is overwritten at the end of a call, so it stays apart if anything that is then wanted would lie in it."""

    def __init__(self, graph: Graph) -> None:
        self._apart: set[Value] = set()
        self._lay_out(graph)
        while in_the_way := {entry.value for entry in graph.state if self._overwrites(entry, graph)} - self._apart:
            self._apart |= in_the_way
            self._lay_out(graph)

    def _lay_out(self, graph: Graph) -> None:
        self._inside: dict[Value, Place] = {}
        for node in graph.nodes:
            self._join(node) if node.op == "Concat" else self._cut(node)

    def _overwrites(self, entry: State, graph: Graph) -> bool:
        buffer, start = self.place(entry.value)
        wanted = [(self.place(y), size_of(y)) for y in graph.sinks if y is not entry.updated]
        end = start + size_of(entry.value)
        return any(place.buffer is buffer and start - size < place.offset < end for place, size in wanted)

    def place(self, value: Value) -> Place:
        outer, offset = value, 0
        while outer in self._inside:
            outer, offset = self._inside[outer].buffer, offset + self._inside[outer].offset
        if outer is not value:
            self._inside[value] = Place(outer, offset)
        return Place(outer, offset)

    def _may_share(self, value: Value, offset: int) -> bool:
        return not value.is_constant and value not in self._apart and offset % _VIEW_ALIGNMENT == 0

    def _cut(self, node: Node) -> None:
        for y, read in zip(node.outputs, strided_reads(node) or (), strict=False):
            offset = read.start * y.stored_dtype.itemsize
            is_one_run = merged_loops(read.sizes, read.strides) in ([], [(y.elements, 1)])
            if is_one_run and self._may_share(node.inputs[0], offset):
                self._inside[y] = Place(node.inputs[0], offset)

    def _join(self, node: Node) -> None:
        if math.prod(node.output.static_shape[: node.attrs["axis"]]) != 1:
            return
        for part, offset in zip(node.inputs, itertools.accumulate(map(size_of, node.inputs), initial=0), strict=False):
            buffer = self.place(part).buffer
            if buffer is not node.output and size_of(buffer) == size_of(part) and self._may_share(part, offset):
                self._inside[buffer] = Place(node.output, offset)
