"""The buffers that some layers need, whole or fused, and their places in the arena."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorferry.codegen.fusion.group import Group
from tensorferry.codegen.plan.arena import Arena, Buffer, pack
from tensorferry.codegen.plan.layers import Layers, gaps_of, scratch_of
from tensorferry.codegen.select.steps import size_of
from tensorferry.ir import Node, Value

ROW_COUNTER = Value("the count of rows", "int32", ())
"""Where `net_push` keeps its place in the image."""
WEIGHTS_ADDRESS = Value("the address of the weights", "uint64", ())
"""Where `net_load` keeps it."""


class Memory(NamedTuple):
    buffers: list[Buffer]
    """Each belongs to a tensor, or as scratch memory to a layer."""
    arena: Arena

    def bytes_in_use(self, position: int) -> int:
        used = end = 0
        live = [buffer for buffer in self.buffers if buffer.first <= position <= buffer.last]
        for start, size in sorted((self.arena.offsets[buffer.owner], buffer.size) for buffer in live):
            used, end = used + max(start + size - max(start, end), 0), max(end, start + size)
        return used


def lay_out(layers: Layers, groups: Sequence[Group] = ()) -> Memory:
    buffers: dict[Value | Node, Buffer] = {
        value: Buffer(value, size_of(value), span.start, span.stop - 1) for value, span in layers.spans.items()
    }
    fused = {position for group in groups for position in range(group.start, group.end)}
    for position, node in enumerate(layers.order):
        if position not in fused:
            buffers[node] = Buffer(node, layers.tasks[node].scratch, position, position)
            for (x, y), gap in layers.tasks[node].gaps.items():
                if layers.hands_over(x, y, position):
                    buffers[y].gaps[buffers[x]] = gap
    for group in groups:
        _add_group(group, buffers)
    if layers.image:  # The caller writes a row before any layer runs.
        buffers[layers.image].first = -1
        buffers[ROW_COUNTER] = Buffer(ROW_COUNTER, size_of(ROW_COUNTER), -1, len(layers.order))
    if layers.build.has_weights_file:
        buffers[WEIGHTS_ADDRESS] = Buffer(WEIGHTS_ADDRESS, size_of(WEIGHTS_ADDRESS), -1, len(layers.order))
    needed = [buffer for buffer in buffers.values() if buffer.size or isinstance(buffer.owner, Value)]
    arena = pack(needed, layers.alignment)
    return Memory(needed, arena._replace(size=max(arena.size + layers.processor.overread, 1)))


def _add_group(group: Group, buffers: dict[Value | Node, Buffer]) -> None:
    """Its layers take turns, so all but what is fleeting is in use from its first layer to its last."""
    layers, first, last = group.layers, group.start, group.end - 1
    for value in (value for node in layers.order[first : last + 1] for value in layers.tasks[node].buffers):
        buffer = buffers[value]
        buffer.size = group.rings.get(value, buffer.size)
        if value not in group.fleeting:
            buffer.first, buffer.last = min(buffer.first, first), max(buffer.last, last)
    for (x, y), gap in group.gaps().items():
        buffers[y].gaps[buffers[x]] = gap
    for stage, _, _, position in group.members:
        *inner, node = stage.nodes
        for each in inner:
            del buffers[each.output]
        buffers[node] = Buffer(node, scratch_of(stage.step), position, position)
        buffers |= {value: Buffer(value, size_of(value), position, position) for value in stage.temporaries}
        if stage.totals:
            buffers[stage.totals] = Buffer(stage.totals, size_of(stage.totals), first, last)
        for (x, y), gap in gaps_of(node, stage.step, layers.views).items():
            if {x, y} <= group.fleeting and layers.hands_over(x, y, position):
                buffers[y].gaps[buffers[x]] = gap
