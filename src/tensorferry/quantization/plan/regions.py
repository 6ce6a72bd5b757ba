"""The part of a model around its normalizations and its attention, where a runtime that has floats should use them.

Those operators have no fast integer kernel, and a residual stream has channels a hundred times the size of the rest.
The layers inside keep integer weights, and round their input row by row as they run.
"""

from __future__ import annotations

import dataclasses

from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.families import NORMS, WEIGHTED
from tensorferry.ir.walks import source_of
from tensorferry.quantization.fit.weights import worth_rounding
from tensorferry.quantization.plan.placement import signal_nodes
from tensorferry.quantization.schemes import SCHEMES, Scheme

_CONVOLUTIONS = WEIGHTED - {"Dense"}


def float_regions(graph: Graph, scheme: Scheme) -> dict[str, Scheme | None]:
    """As exceptions to the scheme. A region spreads over all but convolutions, which have fast integer kernels."""
    nodes = signal_nodes(graph)
    signal, region = set(nodes), [node for node in nodes if _is_seed(node, scheme)]
    inside = set(region)
    for node in region:
        for value in _reals(node):
            for other in filter(None, (value.producer, *value.uses)):
                if other in signal and other not in inside and other.op not in _CONVOLUTIONS:
                    region.append(other)
                    inside.add(other)
    floats = {value for node in region for value in _reals(node)}
    for node in nodes:
        ends = _reals(node) if node.op in _CONVOLUTIONS else []
        if floats.intersection(ends) and all(x in floats or x.is_output or not x.producer for x in ends):
            region.append(node)
    dynamic = dataclasses.replace(SCHEMES["dynamic"], weights=scheme.weights)
    return {node.output.name: dynamic if any(worth_rounding(node)) else None for node in region}


def _is_seed(node: Node, scheme: Scheme) -> bool:
    if node.op in NORMS:
        return scheme.float_regions == "all" or bool(source_of(node.inputs[0]).produced_by("Add"))
    return node.op == "Attention" or (
        node.op == "MatMul" and not node.weights and (scheme.float_regions == "all" or _has_scores(node))
    )


def _has_scores(product: Node) -> bool:
    return bool(source_of(product.inputs[0]).produced_by("Softmax"))


def _reals(node: Node) -> list[Value]:
    return [x for x in (*node.inputs, *node.outputs) if x.dtype == "float32" and not x.is_constant]
