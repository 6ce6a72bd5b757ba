"""From the simplified graph to one whose every node has a portable kernel."""

from __future__ import annotations

from collections import Counter

from tensorferry.codegen.emit.literals import TYPES
from tensorferry.codegen.select.portable import writes
from tensorferry.errors import UnsupportedError
from tensorferry.execute.integer import runs_on_integers
from tensorferry.formats.c import rules
from tensorferry.ir import Graph
from tensorferry.rewrite import apply_rules, rules_in
from tensorferry.rewrite.lower.integers import align_operands, to_signed
from tensorferry.rewrite.lower.legalize import fall_back_to_float, lower_to_channels_last
from tensorferry.rewrite.rules.rescaling_pools import rescaling_pool


def lower_for_c(graph: Graph) -> None:
    if foreign := [
        f"'{v.label}' is {v.dtype}" for v in graph.sources if v.container or v.stored_dtype.name not in TYPES
    ]:
        raise UnsupportedError("C has no type for some inputs", problems=foreign)
    own = rules_in(rules)
    if graph.is_quantized:
        apply_rules(graph, [rescaling_pool])
    lower_to_channels_last(graph, writes.is_legal, own)
    writes.require_legal(graph)
    if not graph.is_quantized:
        return
    to_signed(graph)
    align_operands(graph)
    if in_float := Counter(node.op for node in fall_back_to_float(graph, runs_on_integers)):
        listed = ", ".join(f"{count} {name}" for name, count in in_float.most_common())
        graph.notes.append(f"C has no integer kernel for these as they are quantized, so they run in float: {listed}")
    lower_to_channels_last(graph, writes.is_legal, own)
    writes.require_legal(graph)
