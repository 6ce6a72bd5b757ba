"""Rewriting that spares a runtime the moving of data. Some inner tensors are then no longer the source's."""

from __future__ import annotations

from tensorferry.ir import Graph
from tensorferry.rewrite.arrange import heads, unpacking
from tensorferry.rewrite.arrange.channel_order import absorb_channel_shuffles
from tensorferry.rewrite.arrange.gains import fold_gains_into_readers
from tensorferry.rewrite.arrange.unpacking import unpack_at_the_source
from tensorferry.rewrite.engine.driver import apply_rules
from tensorferry.rewrite.engine.rules import rules_in
from tensorferry.rewrite.simplify import simplify


def arrange(graph: Graph) -> None:
    """For a simplified graph, which stays one."""
    changes = [
        unpack_at_the_source(graph),
        apply_rules(graph, rules_in(heads, unpacking)),
        absorb_channel_shuffles(graph),
        fold_gains_into_readers(graph),
    ]
    if any(changes):
        simplify(graph, rules_in(heads))
