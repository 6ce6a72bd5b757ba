"""A detector is quantized up to its head, which then decodes and chooses in float.

Its last outputs would be a poor judge: one swap of two close scores moves whole rows of them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.heads import find_head
from tensorferry.ir.ops.detection import POSTPROCESS, SELECT
from tensorferry.ir.replay import replay
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.quantization.result import Quantized
from tensorferry.rewrite.boundary import return_floats


def quantize_up_to_head(graph: Graph, quantize: Callable[[Graph], Quantized]) -> Quantized:
    if not (head := find_head(graph)):
        return quantize(graph)
    others = [y for y in graph.outputs if y.producer not in head.nodes]
    ends = [value for value in dict.fromkeys([*head.inputs, *others]) if value.producer]
    if not ends:
        return quantize(graph)

    def with_head(trunk: Quantized) -> Quantized:
        again = trunk.with_ranges
        whole = _joined(trunk.graph, graph, ends, head.nodes)
        names = ", ".join(value.label for value in ends)
        whole.notes.append(f"the detection head computes in float, and the loss is measured before it, at {names}")
        return dataclasses.replace(trunk, graph=whole, with_ranges=again and (lambda more: with_head(again(more))))

    return with_head(quantize(graph.extract(graph.inputs, ends)))


def _joined(trunk: Graph, source: Graph, ends: list[Value], head: list[Node]) -> Graph:
    """`trunk`, whose outputs stand for the `ends` of `source`, and after it the head."""
    graph = trunk.copy()
    twins = dict(zip([*source.inputs, *ends], [*graph.inputs, *map(_integers_of, graph.outputs)], strict=True))
    graph.set_outputs([])
    for node in head:
        b, operands = Builder(node.name), list[Value | None]()
        for place, x in enumerate(node.arguments):
            twin = x and twins.setdefault(x, x.detached())
            operands.append(twin if not twin or _only_ranks(node, place) else b.requantize(twin, None))
        results = replay(b, node, operands) if node.is_opaque else b.rebuild(node, operands)
        if node.op == "TopK" and operands[0]:
            results[0].quant = operands[0].quant
        for old, new in zip(node.outputs, results, strict=True):
            if new.producer in b.created:
                new.name, new.origin, new.dims = old.name, old.origin, old.dims
            twins[old] = new
    graph.set_outputs(twins[y] for y in source.outputs)
    for old, new in zip(source.outputs, graph.outputs, strict=True):
        new.name, new.origin = old.name, old.origin
    return_floats(graph)
    graph.prune()
    return graph


def _integers_of(output: Value) -> Value:
    widening = output.produced_by("Requantize")
    if not widening or not (stored := widening.inputs[0]).quant or stored.quant.axis is not None:
        return output
    stored.name, stored.origin, output.name, output.origin = output.name, output.origin, "", None
    return stored


def _only_ranks(node: Node, place: int) -> bool:
    """Such an operand stays in integers, which spares a float copy of every class's scores."""
    if node.op in (POSTPROCESS, SELECT):
        return place == 1
    return place == 0 and (keeps_quantization(node) or node.op in ("ArgMax", "TopK"))
