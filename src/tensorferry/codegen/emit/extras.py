"""What the user may ask the code to have beside the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorferry.codegen.board.known_answer import KnownAnswer, known_answer
from tensorferry.codegen.board.labels import labels_for
from tensorferry.ir import Graph
from tensorferry.options import FormatOptions


class Extras(NamedTuple):
    self_test: KnownAnswer | None = None
    profiled_model: str | None = None
    """For a profile: the digest by which it names the model."""
    labels: Sequence[str] = ()


NO_EXTRAS = Extras()


def extras_for(graph: Graph, options: FormatOptions) -> Extras:
    labels = () if options.labels is None else labels_for(graph, options.labels)
    answer = known_answer(graph) if options.self_test else None
    graph.notes += answer.notes(graph) if answer else []
    return Extras(answer, graph.lineage.digest if graph.lineage else None, labels)
