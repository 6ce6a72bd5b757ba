"""A pass: a named rewrite that looks at more of the graph than a pattern can, and edits it itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec

from tensorferry.ir import Graph
from tensorferry.rewrite.engine.driver import apply_rules
from tensorferry.rewrite.engine.journal import current_journal
from tensorferry.rewrite.engine.rules import REGISTRY, Rule

_P = ParamSpec("_P")
GraphPass = Callable[[Graph], bool]


def graph_pass(function: Callable[Concatenate[Graph, _P], Iterator[str]]) -> Callable[Concatenate[Graph, _P], bool]:
    """Make a pass of a generator that yields a layer's name after each change, with the graph sound again.

    Like a rule it is counted, can be skipped, and can be blamed. A call says whether it changed anything.
    """
    REGISTRY.add(function)

    def run(graph: Graph, /, *arguments: _P.args, **keywords: _P.kwargs) -> bool:
        journal, has_changed = current_journal(), False
        if function.__name__ not in journal.skip:
            for layer in function(graph, *arguments, **keywords):
                journal.record(graph, function.__name__, layer)
                has_changed = True
        return has_changed

    return functools.update_wrapper(run, function)


def applying(*rules: Rule) -> GraphPass:
    """Some rules as one step of a sequence."""
    return functools.partial(apply_rules, rules=rules)
