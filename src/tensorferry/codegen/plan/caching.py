"""The tensors that outgrow the cache between layers that do little with each number, as in an inverted residual.

Their layers are fused by rows for speed. They add their terms in the same order either way, so no result changes.
"""

from __future__ import annotations

from tensorferry.codegen.select.steps import size_of
from tensorferry.codegen.select.vector.tiling import FAR_CACHE
from tensorferry.codegen.select.window import Window
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.families import UNARY

_LARGE = 2 * FAR_CACHE
_NARROWEST = 16


def kept_in_cache(graph: Graph) -> set[Value]:
    """Each run of them has a depthwise layer, or an epilogue would do as well."""
    kept: set[Value] = set()
    for depthwise in (node for node in graph.nodes if node.op == "DepthwiseConv2D" and _is_light(node)):
        x, y = depthwise.inputs[0], depthwise.output
        while _is_link(x) and x.producer:
            kept.add(x)
            x = x.producer.inputs[0]
        while _is_link(y) and y.sole_consumer:
            kept.add(y)
            y = y.sole_consumer.output
    return kept


def _is_link(x: Value) -> bool:
    ends = x.producer, x.sole_consumer
    return size_of(x) > _LARGE and all(node and _is_light(node) for node in ends)


def _is_light(node: Node) -> bool:
    """Weights are read again for each row, so they must stay in the cache too."""
    y = node.output
    if y.rank != 4 or y.size(0) != 1 or y.size(2) < _NARROWEST:
        return False
    if node.op in ("Conv2D", "DepthwiseConv2D"):
        has_one_order = node.op == "DepthwiseConv2D" or Window.of(node).is_pointwise
        return has_one_order and 2 * size_of(node.inputs[1]) <= FAR_CACHE
    return node.op in UNARY
