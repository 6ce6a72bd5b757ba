"""Cutting a graph into parts that run one after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.graph import extract, nodes_between
from tensorferry.ir.semantics.families import MOVEMENT

Stage = tuple[int, int]
"""The number of cuts before a node, and a level after the last of them: even here, odd elsewhere."""


class Piece(NamedTuple):
    graph: Graph
    is_elsewhere: bool


def partition(graph: Graph, cuts: Sequence[Collection[Value]], elsewhere: Collection[str]) -> list[Piece]:
    """The fewest parts with a border after each of `cuts`, in which the layers named `elsewhere` are by themselves.

    Every result of `graph` needs a name of its own, which the parts' inputs and outputs keep.
    """
    stages = _stages(graph, cuts, elsewhere)
    # A part that only moves data between two that run elsewhere is not worth the trip.
    works = {stage for node, stage in stages.items() if node.op not in MOVEMENT}
    if any(not level % 2 for _, level in works):
        idle = {node.name for node, stage in stages.items() if elsewhere and stage not in works and not stage[1] % 2}
        stages = _stages(graph, cuts, {*elsewhere, *idle}) if idle else stages
    made: dict[Stage, list[Value]] = defaultdict(list)
    for node, stage in stages.items():
        made[stage] += node.outputs
    needed, pieces = set(graph.outputs), []
    for stage in sorted(made, reverse=True):
        if outputs := [value for value in made[stage] if value in needed]:
            earlier = [value for other in sorted(made) if other < stage for value in made[other]]
            ordered = [*(v for v in graph.outputs if v in outputs), *(v for v in outputs if v not in graph.outputs)]
            inputs, part = _cut_out(graph, [*graph.inputs, *earlier], ordered)
            if not stage[1] % 2 and (strays := [str(node) for node in part.nodes if node.name in elsewhere]):
                raise UnsupportedError(
                    "the model's state passes through a layer that must run elsewhere", problems=strays
                )
            needed.update(inputs)
            pieces.append(Piece(part, bool(stage[1] % 2)))
    return pieces[::-1]


def _stages(graph: Graph, cuts: Sequence[Collection[Value]], elsewhere: Collection[str]) -> dict[Node, Stage]:
    """Nodes that work on constants alone have none: they go wherever their results are read."""
    nodes, varying = [], set(graph.sources)
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs) or node.name in elsewhere or any(v.is_output for v in node.outputs):
            nodes.append(node)
            varying.update(node.outputs)
    segments = dict.fromkeys(nodes, len(cuts))
    befores = sorted((nodes_between((), cut) for cut in cuts), key=len)
    for number, before in reversed(list(enumerate(befores))):
        segments.update((node, number) for node in before if node in segments)

    def levels(first: int) -> dict[Node, Stage]:
        stages: dict[Node, Stage] = {}
        for node in nodes:
            before = [stages[value.producer] for value in node.inputs if value.producer in stages]
            level = max((level for segment, level in before if segment == segments[node]), default=first)
            stages[node] = segments[node], level + (level % 2 != (node.name in elsewhere))
        return stages

    return min(levels(0), levels(1), key=lambda stages: len(set(stages.values())))


def _cut_out(graph: Graph, offered: Sequence[Value], outputs: Sequence[Value]) -> tuple[list[Value], Graph]:
    part = extract(graph, offered, outputs)
    part.prune()
    used = [(value, twin) for value, twin in zip(offered, part.inputs, strict=True) if twin.uses]
    part.inputs = [twin for _, twin in used]
    return [value for value, _ in used], part
