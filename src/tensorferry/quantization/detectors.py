"""A detector is quantized up to its head, which then decodes and chooses in float.

Its last outputs would be a poor judge: one swap of two close scores moves whole rows of them.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.heads import find_head
from tensorferry.ir.ops.detection import SELECT
from tensorferry.ir.replay import replay
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.options import QuantizeOptions
from tensorferry.quantization.integer import IntegerQuantizer
from tensorferry.quantization.plan.overrides import nodes_named
from tensorferry.quantization.result import Quantized
from tensorferry.quantization.schemes import Scheme

_RANKING = MOVEMENT | {"ArgMax", "ReduceMax", "TopK"}


def quantize_up_to_head(graph: Graph, scheme: Scheme, options: QuantizeOptions) -> Quantized:
    def quantize(part: Graph, options: QuantizeOptions = options) -> Quantized:
        return IntegerQuantizer(part, scheme, options).quantize(options.ranges or {})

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

    patterns = [options.keep_float] if isinstance(options.keep_float, str) else options.keep_float
    kept = tuple(name for name in patterns if not set(nodes_named(graph, [name])).issubset(head.nodes))
    return with_head(quantize(graph.extract(graph.inputs, ends), dataclasses.replace(options, keep_float=kept)))


def _joined(trunk: Graph, source: Graph, ends: list[Value], head: list[Node]) -> Graph:
    """`trunk`, whose outputs stand for the `ends` of `source`, and after it the head."""
    graph = trunk.copy()
    twins = _Twins(zip([*source.inputs, *ends], [*graph.inputs, *map(_integers_of, graph.outputs)], strict=True))
    graph.set_outputs([])
    for node in head:
        twins.add(node)
    graph.set_outputs(twins.real(Builder(y.label), y) for y in source.outputs)
    for old, new in zip(source.outputs, graph.outputs, strict=True):
        new.name, new.origin = old.name, old.origin
    graph.prune()
    return graph


class _Twins:
    """The head's values after the quantized layers. Scores stay integers for as long as they are only ranked.

    Their Sigmoid waits until then too. That keeps small scores apart, and is computed for the chosen ones alone.
    """

    def __init__(self, given: Iterable[tuple[Value, Value]]) -> None:
        self._twins = dict(given)
        self._logits: set[Value] = set()
        """The values whose twins still lack their Sigmoid."""

    def real(self, b: Builder, value: Value) -> Value:
        x = b.requantize(self._twins.setdefault(value, value.detached()), None)
        return b.Sigmoid(x) if value in self._logits else x

    def add(self, node: Node) -> None:
        b, first = Builder(node.name), node.inputs[0]
        if node.op == "Sigmoid" and first not in self._logits and first in self._twins and self._twins[first].quant:
            self._twins[node.output] = self._twins[first]
            self._logits.add(node.output)
            return
        place = 1 if node.op == SELECT else 0 if node.op in _RANKING else None
        ranked = None if place is None or node.inputs[place] not in self._twins else node.inputs[place]
        operands = [x and (self._twins[x] if x is ranked else self.real(b, x)) for x in node.arguments]
        changes = {"least_score": _logit(node.attrs["least_score"])} if place and ranked in self._logits else {}
        results = replay(b, node, operands) if node.is_opaque else b.rebuild(node, operands, **changes)
        for old, new in zip(node.outputs, results, strict=True):
            self._twins[old], is_ranked = new, ranked and new.dtype.kind == "f"
            if ranked and is_ranked:
                new.quant = self._twins[ranked].quant
            if is_ranked and ranked in self._logits:
                self._logits.add(old)
            elif new.producer in b.created:
                new.name, new.origin = old.name, old.origin
            new.dims = old.dims


def _logit(score: float) -> float:
    return -math.inf if score <= 0 else math.inf if score >= 1 else math.log(score / (1 - score))


def _integers_of(output: Value) -> Value:
    widening = output.produced_by("Requantize")
    if not widening or not (stored := widening.inputs[0]).quant or stored.quant.axis is not None:
        return output
    stored.name, stored.origin, output.name, output.origin = output.name, output.origin, "", None
    return stored
