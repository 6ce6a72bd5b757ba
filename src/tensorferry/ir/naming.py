"""Names for writing: unique, and as close to the source's as the target allows."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.ir.graph import Graph
from tensorferry.ir.nodes import Value


class Namer:
    """Hands out names that differ from each other. `legal` maps any text to a name that the target allows."""

    def __init__(self, legal: Callable[[str], str] = str) -> None:
        self._legal = legal
        self._next_suffix: dict[str, int] = {}

    def __call__(self, wanted: str) -> str:
        stem = name = self._legal(wanted)
        while name in self._next_suffix:
            self._next_suffix[stem] += 1
            name = f"{stem}_{self._next_suffix[stem]}"
        self._next_suffix[name] = 0
        return name


def unique_names(graph: Graph, legal: Callable[[str], str] = str) -> dict[Value, str]:
    """A name for every value. Inputs and outputs choose first, then the values that have a name already."""
    values, namer = graph.values, Namer(legal)
    names: dict[Value, str] = {}
    for value in (*graph.sources, *graph.sinks, *(v for v in values if v.name), *values):
        if value not in names:
            names[value] = namer(value.name or _describe(value))
    return {value: names[value] for value in values}


def assign_names(graph: Graph, legal: Callable[[str], str] = str) -> None:
    for value, name in unique_names(graph, legal).items():
        value.name = name


def _describe(value: Value) -> str:
    if node := value.producer:
        kind = node.op.rpartition("::")[2]
        return f"{node.name}/{kind}" if node.name else kind
    owner = next((node.name for node in value.uses if node.name), "")
    return f"{owner}/constant" if owner else "constant"
