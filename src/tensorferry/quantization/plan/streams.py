"""A transformer's residual stream, in which training leaves a few channels a hundred times the size of the rest."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Node
from tensorferry.ir.semantics.families import MOVEMENT, WEIGHTED
from tensorferry.quantization.calibrate.statistics import Extremes
from tensorferry.quantization.plan.placement import Placement, operands

_STREAM = MOVEMENT | {"Add", "Concat", "Mul", "Sub"}
_OUTLIER = 8
"""Times the median channel, which leaves that one five bits."""


class Stream(NamedTuple):
    sums: list[Node]
    writers: list[Node]
    """The layers whose results are added to it."""


def streams_with_outliers(placement: Placement, ends: Collection[str], seen: Mapping[str, Extremes]) -> Stream:
    """All those that lead to the tensors `ends`, which normalizations read, as one. Nothing if no channel is huge."""
    plain = {node for node, scheme in placement.schemes.items() if scheme is placement.scheme}
    pending = [value for value in placement.graph.values if value.name in ends]
    found: dict[Node, None] = {}
    for value in pending:
        if (node := value.producer) and node in plain and node not in found and node.op in _STREAM | WEIGHTED:
            found[node] = None
            pending += operands(node) if node.op in _STREAM else ()
    writers, sums = ([node for node in found if node.op in ops] for ops in (WEIGHTED, _STREAM))
    sizes = [seen[node.output.name].magnitudes for node in writers if node.output.name in seen]
    is_uneven = any(own.max() > _OUTLIER * np.median(own) for own in sizes)
    return Stream(sums, writers) if is_uneven and any(node.op == "Add" for node in sums) else Stream([], [])
