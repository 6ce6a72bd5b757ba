"""The rewriting that is good for every target."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Collection, Sequence

from tensorferry.errors import UsageError
from tensorferry.ir import Graph
from tensorferry.rewrite import Rule, apply_rules, rules_in
from tensorferry.rewrite.duplicates import merge_duplicates
from tensorferry.rewrite.engine.driver import RULE_NAMES, NodeTest
from tensorferry.rewrite.layout.regions import move_transposes
from tensorferry.rewrite.rules import (
    activations,
    arithmetic,
    dilation,
    identities,
    linear,
    normalization,
    padding,
    quantized,
    shapes,
    shuffles,
    trained_ranges,
)

# The layout pass needs to see a Transpose as one, so this rule waits until that is done.
_LAST = [shapes.transpose_as_reshape]
CLEAN_UP = [item for item in rules_in(identities, shapes) if item not in _LAST]
RECOGNITION = rules_in(activations, dilation, normalization, shuffles)
FOLDING = rules_in(linear, arithmetic, padding, trained_ranges)

BUILT_IN_RULES = [*CLEAN_UP, *rules_in(quantized), *RECOGNITION, *FOLDING, *_LAST]

_MOST_ROUNDS = 20

USER_RULES: list[Rule] = []


def add_rule(item: Rule) -> Rule:
    """Apply a rule to every model, before the built-in ones. It serves as a decorator too."""
    USER_RULES.append(item)
    return item


def known_rules(names: Collection[str]) -> Collection[str]:
    """`names`, if each is a rule's."""
    if names:
        importlib.import_module("tensorferry.rewrite.lower.legalize").decompositions()
    for name in sorted(set(names) - RULE_NAMES):
        close = difflib.get_close_matches(name, sorted(RULE_NAMES), 1)
        raise UsageError(
            f"there is no rule '{name}'", hint=f"did you mean {close[0]}?" if close else "-v lists those that fire"
        )
    return names


def simplify(graph: Graph, extra: Sequence[Rule] = ()) -> None:
    first = [*USER_RULES, *CLEAN_UP, *rules_in(quantized), *RECOGNITION]
    # Folding would take the first step of a spelled-out activation into the weights before it, and hide the rest.
    settle(graph, first, finish=False)
    settle(graph, [*first, *FOLDING, *extra])


def settle(graph: Graph, rules: Sequence[Rule], is_legal: NodeTest | None = None, *, finish: bool = True) -> None:
    """Apply rules, merge duplicates and move Transposes until none of them changes anything."""
    legal = is_legal or (lambda node: True)
    for active in (rules, [*rules, *_LAST])[: 1 + finish]:
        changed = apply_rules(graph, active, is_legal=legal, stay_legal=bool(is_legal)) or active is rules
        for _ in range(_MOST_ROUNDS * changed):
            if not merge_duplicates(graph) | move_transposes(graph, legal):
                break
            apply_rules(graph, active, is_legal=legal, stay_legal=bool(is_legal))
