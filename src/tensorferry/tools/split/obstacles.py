"""Which layers keep a graph from a target. Lowering itself is asked, so the answer is that of a conversion."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import UnsupportedError
from tensorferry.formats.base import Format
from tensorferry.ir import Graph, Node
from tensorferry.ir.graph import extract
from tensorferry.options import FormatOptions
from tensorferry.rewrite.simplify import simplify

_OPEN_SIZES = "it has sizes that are known only when the model runs"


def obstacles(graph: Graph, target: Format, options: FormatOptions) -> dict[str, str]:
    """The reason for each layer that the target cannot take, by name. Open dimensions stay open."""
    simplified = graph.copy()
    simplify(simplified)
    # State would drag its whole cycle into every piece that reads it.
    plain = Graph([*simplified.sources], [], [])
    plain.take_settings(simplified)
    found: dict[str, str] = {}
    pieces = [simplified.nodes]
    while pieces:
        nodes = pieces.pop()
        if (reason := _refusal(plain, nodes, target, options)) and len(nodes) == 1:
            found.setdefault(nodes[0].name, reason.removeprefix(f"{nodes[0]}: "))
        elif reason:
            pieces += [nodes[len(nodes) // 2 :], nodes[: len(nodes) // 2]]
    return found


def _refusal(graph: Graph, nodes: Sequence[Node], target: Format, options: FormatOptions) -> str | None:
    inside = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    inputs = [value for value in read if value.producer not in inside and not value.is_constant]
    outputs = [v for node in nodes for v in node.outputs if v.is_output or not inside.issuperset(v.uses)]
    if target.needs_fixed_shapes and not all(value.is_static for value in inputs):
        return _OPEN_SIZES
    piece = extract(graph, inputs, outputs)
    piece.metadata = dict(graph.metadata)
    try:
        target.adapt(piece, options)
        target.lower(piece, options)
    except UnsupportedError as error:
        return error.problems[0] if error.problems else error.message
    return _OPEN_SIZES if target.needs_fixed_shapes and not all(value.is_static for value in outputs) else None
