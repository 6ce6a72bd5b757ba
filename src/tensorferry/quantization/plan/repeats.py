"""Layers that repeat with the same weights, as the steps of an unrolled loop do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tensorferry.ir import Node, Value
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.quantization.plan.placement import Placement

_FEWEST_REPEATS = 3
"""Weights that are used only twice are tied, and may meet very different numbers."""


def tensors_with_one_range(placement: Placement) -> dict[Value, list[Value]]:
    """For each tensor at which a step's rounding is chosen, those that have its part in all the steps."""
    found: dict[Value, list[Value]] = {}
    for values in _counterparts(placement):
        ends = [placement.onward(placement.owner(value))[-1] for value in values]
        alike = list(dict.fromkeys(other for value in ends for other in found.get(value, [value])))
        found |= dict.fromkeys(alike, alike)
    return found


def _counterparts(placement: Placement) -> Iterator[list[Value]]:
    """What the repeated layers read and give, and what each step goes on to compute from that in the same way."""
    by_weights: dict[Value, list[Node]] = {}
    for node in placement.schemes:
        if node.op in WEIGHTED and not node.inputs[0].is_constant:
            by_weights.setdefault(node.inputs[1], []).append(node)
    pending = [nodes for nodes in by_weights.values() if len(nodes) >= _FEWEST_REPEATS]
    yield from ([node.inputs[0] for node in nodes] for nodes in pending)
    passed = {node for nodes in pending for node in nodes}
    for nodes in pending:
        for values in zip(*(node.outputs for node in nodes), strict=False):
            if all(node in placement.schemes for node in nodes):
                yield [value for value in values if value.dtype == "float32"]
            for readers in _readers_alike(values):
                if len(set(readers) - passed) >= _FEWEST_REPEATS:
                    pending.append(readers)
                    passed.update(readers)


def _readers_alike(values: Sequence[Value]) -> list[list[Node]]:
    """A layer with weights of its own is no part of the loop."""
    found: dict[tuple[str, int, int], list[Node]] = {}
    for value in values:
        earlier = Counter[str]()
        for node in (node for node in value.uses if node.op not in WEIGHTED):
            found.setdefault((node.op, node.inputs.index(value), earlier[node.op]), []).append(node)
            earlier[node.op] += 1
    return list(found.values())
