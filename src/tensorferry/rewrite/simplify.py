"""The rewriting that is good for every target."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.ir import Graph
from tensorferry.rewrite import Rule, apply_rules, rules_in
from tensorferry.rewrite.duplicates import merge_duplicates
from tensorferry.rewrite.engine.driver import NodeTest
from tensorferry.rewrite.engine.rules import REGISTRY
from tensorferry.rewrite.layout.regions import move_transposes
from tensorferry.rewrite.rules import (
    activations,
    arithmetic,
    dilation,
    framing,
    identities,
    linear,
    normalization,
    padding,
    quantized,
    resizing,
    shapes,
    shuffles,
    spectra,
    trained_ranges,
)

# The layout pass needs to see a Transpose as one, so this rule waits until that is done.
_LAST = [shapes.transpose_as_reshape]
CLEAN_UP = [item for item in rules_in(identities, shapes) if item not in _LAST]
RECOGNITION = rules_in(activations, dilation, framing, normalization, resizing, shuffles, spectra)
FOLDING = rules_in(linear, arithmetic, padding, trained_ranges)

BUILT_IN_RULES = [*CLEAN_UP, *rules_in(quantized), *RECOGNITION, *FOLDING, *_LAST]

_MOST_ROUNDS = 20


def add_rule(item: Rule) -> Rule:
    """Apply a rule to every model, before the built-in ones. It serves as a decorator too."""
    REGISTRY.user_rules.append(item)
    return item


def simplify(graph: Graph, extra: Sequence[Rule] = ()) -> None:
    first = [*REGISTRY.user_rules, *CLEAN_UP, *rules_in(quantized), *RECOGNITION]
    # Folding would take the first step of a spelled-out activation into the weights before it, and hide the rest.
    settle(graph, first, finish=False)
    settle(graph, [*first, *FOLDING, *extra])


def settle(graph: Graph, rules: Sequence[Rule], is_legal: NodeTest | None = None, *, finish: bool = True) -> None:
    """Apply rules, merge duplicates and move Transposes until none of them changes anything."""
    legal = is_legal or (lambda node: True)

    def apply(active: Sequence[Rule]) -> bool:
        return apply_rules(graph, active, is_legal=legal, stay_legal=bool(is_legal))

    def alternate_with_passes(active: Sequence[Rule]) -> None:
        for _ in range(_MOST_ROUNDS):
            has_merged, has_moved = merge_duplicates(graph), move_transposes(graph, legal)
            if not (has_merged or has_moved):
                return
            apply(active)

    apply(rules)
    alternate_with_passes(rules)
    if finish and apply([*rules, *_LAST]):
        alternate_with_passes([*rules, *_LAST])
