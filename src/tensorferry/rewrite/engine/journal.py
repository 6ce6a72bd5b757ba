"""The record of what rewrote a graph, and the user's say in it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from tensorferry.ir import Graph


@dataclass
class Stopped(Exception):
    """The rewrite at which a journal was told to stop, with the graph as that left it."""

    graph: Graph
    rule: str
    layer: str


@dataclass
class Journal:
    skip: Collection[str] = ()
    """The names of rules that must not fire."""
    stop_at: int | None = None
    fired: Counter[str] = field(default_factory=Counter)
    steps: int = 0

    def record(self, graph: Graph, rule: str, layer: str) -> None:
        self.fired[rule] += 1
        self.steps += 1
        if self.steps == self.stop_at:
            raise Stopped(graph, rule, layer)


_CURRENT: ContextVar[Journal] = ContextVar("journal")


def current_journal() -> Journal:
    return _CURRENT.get(None) or Journal()


@contextlib.contextmanager
def journal(skip: Collection[str] = (), stop_at: int | None = None) -> Iterator[Journal]:
    """Keep one journal for all the rewriting inside the block."""
    token = _CURRENT.set(Journal(skip, stop_at))
    try:
        yield _CURRENT.get()
    finally:
        _CURRENT.reset(token)
