"""After a failed check: which stage, and which rule, first went wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorferry.check.outputs import judge
from tensorferry.check.sides import Side
from tensorferry.errors import TensorferryError
from tensorferry.execute.samples import Sample
from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.rewrite.engine.journal import Stopped, current_journal, journal

if TYPE_CHECKING:
    from tensorferry.rewrite.stream.streaming import Streamed


@dataclass
class Leg:
    """Rewriting that must not change what a graph computes."""

    stage: str
    before: Graph
    after: Graph
    steps: Sequence[Callable[[Graph], Graph]]
    streamed: Streamed | None = None
    """Set on the first leg that takes frames, where the ones before take windows."""
    frames: Sequence[Sample] = ()
    """Calibration samples for such a leg, if they are frames too."""

    def redo(self) -> None:
        graph = self.before.copy()
        for step in self.steps:
            graph = step(graph)


def differs(expected: Side, graph: Graph, samples: Sequence[Sample]) -> bool:
    """A graph that cannot be run is not held to differ."""
    named = graph.copy()
    assign_names(named)
    try:
        return judge(expected, Side.simulated(named), samples).mismatch is not None
    except TensorferryError:
        return False


def first_wrong_rewrite(leg: Leg, samples: Sequence[Sample]) -> Stopped | None:
    """Bisects over the number of rewrites."""
    try:
        before = Side.simulated(leg.before)
    except TensorferryError:
        return None
    if not differs(before, leg.after, samples):
        return None
    skip, found = current_journal().skip, None
    with journal(skip) as whole:
        leg.redo()
    right, wrong = 0, whole.steps + 1
    while wrong - right > 1:
        middle = (right + wrong) // 2
        try:
            with journal(skip, stop_at=middle):
                leg.redo()
            break
        except Stopped as stop:
            right, wrong, found = (
                (right, middle, stop) if differs(before, stop.graph, samples) else (middle, wrong, found)
            )
    return found
