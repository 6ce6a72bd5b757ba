"""Where to cut the layers into groups, so that they fit in some memory with the least work."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorferry.codegen.fusion.group import Group
from tensorferry.codegen.fusion.recomputing import recomputing_stages
from tensorferry.codegen.fusion.stage import Stage, row_axis
from tensorferry.codegen.fusion.stages import stage_of
from tensorferry.codegen.plan.layers import Layers
from tensorferry.codegen.select.steps import Step
from tensorferry.ir import Node, Value
from tensorferry.ir.facts import macs, work_of_node

_WORK_OF_A_CALL = 100
"""In multiply-accumulates, as all work here."""
_TILE_PIXELS = 4
"""A row that is no multiple of this ends with a tile that is not full, which wastes about half a pixel's work."""


class Segment(NamedTuple):
    """The layers from `start` up to `end`, as one group or as one whole layer."""

    start: int
    end: int
    bytes: int
    extra_work: int = 0
    is_fused: bool = False
    recomputes: bool = False


class Cuts(NamedTuple):
    segments: Sequence[Segment]

    @property
    def bytes(self) -> int:
        """What the arena takes if it can be packed without holes."""
        return max((segment.bytes for segment in self.segments), default=0)

    @property
    def recomputes(self) -> bool:
        return any(segment.recomputes for segment in self.segments)

    @property
    def extra_work(self) -> int:
        return sum(segment.extra_work for segment in self.segments)


class Search:
    """Every run of neighbouring layers is tried as a group once, so time grows with the square of the depth at most."""

    def __init__(self, layers: Layers) -> None:
        self.layers, positions = layers, range(len(layers.order))
        self.work = sum(work_of_node(node) for node in layers.order if node is not layers.arrival)
        self._stages = _stages(layers)
        self._recomputing = recomputing_stages(layers.order, layers.processor)
        stages = filter(None, (*self._stages, *self._recomputing.values()))
        self._extra_work = {stage: _extra_work(stage) for stage in stages}
        alone = [Segment(position, position + 1, layers.bytes_alone(position)) for position in positions]
        self._ceiling = Cuts(alone).bytes
        self._ending_at: list[list[Segment]] = [[] for _ in range(len(positions) + 1)]
        for single in alone:
            for segment in self._segments_from(single):
                self._ending_at[segment.end].append(segment)

    def cheapest(self, most_bytes: float, *, recomputes: bool = True) -> Cuts | None:
        """The cuts with the least work, of those whose segments all fit."""
        best: list[tuple[float, Segment | None]] = [(0, None)]
        for segments in self._choices(recomputes):
            fitting = [(best[s.start][0] + s.extra_work, s) for s in segments if s.bytes <= most_bytes]
            best.append(min(fitting, default=(math.inf, None)))
        if best[-1][0] == math.inf:
            return None
        chosen: list[Segment] = []
        while segment := best[chosen[-1].start if chosen else -1][1]:
            chosen.append(segment)
        return Cuts(chosen[::-1])

    def least_bytes(self, *, recomputes: bool) -> int:
        peaks = [0.0]
        for segments in self._choices(recomputes):
            peaks.append(min((max(peaks[s.start], s.bytes) for s in segments), default=math.inf))
        return int(peaks[-1])

    def group(self, segment: Segment) -> Group:
        return next(group for group, _ in self._grown(segment.start, segment.recomputes) if group.end == segment.end)

    def ends_a_group(self, position: int) -> bool:
        """Whether the layer there has no result before it has seen all of its input."""
        stage = self._stages[position]
        return stage is None or stage.totals is not None

    def _choices(self, recomputes: bool) -> Iterator[list[Segment]]:
        """The segments that end with each layer."""
        return ([s for s in segments if recomputes or not s.recomputes] for segments in self._ending_at[1:])

    def _segments_from(self, single: Segment) -> list[Segment]:
        image, start = self.layers.image, single.start
        takes_image = self.layers.order[start] is self.layers.arrival
        found = [] if takes_image else [single]
        for recomputes in (False, True) if self._recomputing else (False,):
            differs, grown, without_image = not recomputes, [], []
            for group, work in self._grown(start, recomputes):
                differs |= len(group.members[-1].stage.nodes) > 1
                if group.least_bytes > self._ceiling and len(group.members) > 1:
                    break
                if differs and (group.end > single.end or takes_image):
                    grown.append(Segment(start, group.end, group.bytes, work, True, recomputes))
                    without_image += grown[-1:] if image in group.rings else []
            found += without_image or grown  # An image that comes by rows is whole only if it must be.
        return found

    def _grown(self, start: int, recomputes: bool) -> Iterator[tuple[Group, int]]:
        """The group after each stage that it takes, and its extra work."""
        group: Group | None = Group(self.layers, start)
        work = 0
        while group and group.end < len(self._stages):
            stage = (recomputes and self._recomputing.get(group.end)) or self._stages[group.end]
            group = group.extended(stage) if stage else None
            if group and stage:
                work += self._extra_work[stage]
                yield group, work


def _stages(layers: Layers) -> list[Stage | None]:
    """One for each layer. None of them may write into a buffer that it reads."""
    stages: list[Stage | None] = []
    written: dict[Value, int] = {}
    for node in layers.order:
        if node is layers.arrival:
            stage: Stage | None = _arrival(node, layers.graph.inputs[0])
        else:
            heights = {x: _height(x, layers, written) for x in node.inputs}
            stage = stage_of(node, layers.processor, heights)
        places = [layers.views.place(value).buffer for value in (stage.results if stage else ())]
        if stage and any(layers.views.place(read.value).buffer in places for read in stage.reads):
            stage = None
        written |= dict.fromkeys(places, stage.rows) if stage and not stage.totals else {}
        stages.append(stage)
    return stages


def _height(x: Value, layers: Layers, written: dict[Value, int]) -> int:
    """In how many rows a tensor is written, or would be."""
    buffer = layers.views.place(x).buffer
    whole = buffer if layers.is_plain(buffer) else x
    axis = row_axis(whole)
    return written.get(whole) or (1 if axis is None else whole.size(axis))


def _arrival(node: Node, image: Value) -> Stage:
    return Stage([node], image.size(1), [], [image], lambda _: Step([]))


def _extra_work(stage: Stage) -> int:
    work = stage.extra_work + stage.rows * _WORK_OF_A_CALL * len(stage.step.calls)
    if stage.nodes[-1].op in ("Conv2D", "Dense"):
        y = stage.results[0]
        width = y.elements // y.size(-1) // stage.rows
        work += macs(stage.nodes[-1]) // (2 * width) if width % _TILE_PIXELS else 0
    return work
