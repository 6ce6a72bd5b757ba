"""What a node does to each axis, and what it costs. One of our own operators does what its expansion does."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import Declined
from tensorferry.ir.builder import Builder
from tensorferry.ir.graph import Graph, nodes_between
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.axes import Axis, Role, kept, mixed
from tensorferry.ir.semantics.registry import AXES, MACS, OPERATORS

_MACS_PER_NUMBER = 16


def axes(node: Node, position: int = 0) -> Sequence[Axis]:
    """For each axis of the input at `position`, what the first result takes of it. The rank must be known."""
    found = None
    if _is_ranked(node) and node.op in AXES:
        found = AXES[node.op](node, position)
    elif _is_ranked(node) and node.op in OPERATORS:
        found = _axes_of_expansion(node, position)
    return found or [mixed()] * node.inputs[position].rank


def macs(node: Node) -> int:
    """The multiply-accumulates of convolutions and matrix products, with open sizes taken as 1."""
    if node.op in MACS:
        return MACS[node.op](node) if _is_ranked(node) else 0
    if node.op not in OPERATORS:
        return 0
    b = Builder()
    b.expand(node, [value and value.detached() for value in node.arguments])
    return sum(map(macs, b.created))


def _is_ranked(node: Node) -> bool:
    return all(value.dims is not None for value in (*node.inputs, node.output))


def _axes_of_expansion(node: Node, position: int) -> Sequence[Axis] | None:
    arguments = [value and value.detached() for value in node.arguments]
    x = list(filter(None, arguments))[position]
    x.data = None  # Or the expansion would be folded.
    try:
        result = Builder().expand(node, arguments)[0]
    except Declined:
        return None
    so_far: dict[Value, Sequence[Axis]] = {x: [kept(axis) for axis in range(x.rank)]}
    for inner in nodes_between((), [result]):
        reached = [(place, so_far[value]) for place, value in enumerate(inner.inputs) if value in so_far]
        if reached and inner.op not in ("Shape", "Size"):
            if not _is_ranked(inner):
                return None
            ways = [[_followed(first, axes(inner, place)) for first in before] for place, before in reached]
            so_far[inner.output] = [_joined(each) for each in zip(*ways, strict=True)]
            so_far |= dict.fromkeys(inner.outputs[1:], [mixed()] * x.rank)
    return so_far.get(result)


def _followed(first: Axis, later: Sequence[Axis]) -> Axis:
    """What becomes of an axis in two operators, one after the other."""
    if first.to is None:
        return mixed()
    second = later[first.to]
    if first.role is Role.KEPT:
        return second
    return first._replace(to=second.to) if second.role is Role.KEPT else mixed(second.to)


def _joined(ways: Sequence[Axis]) -> Axis:
    """An axis that reaches one result on several paths."""
    if len(set(ways)) == 1:
        return ways[0]
    return mixed(ways[0].to if len({way.to for way in ways}) == 1 else None)


def work_of_node(node: Node) -> int:
    """What it costs, roughly, in multiply-accumulates. Writing a number takes as long as many of those."""
    return macs(node) + _MACS_PER_NUMBER * node.output.elements


def work_of(graph: Graph) -> int:
    return sum(map(work_of_node, graph.nodes))
