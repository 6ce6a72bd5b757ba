"""Building a graph anew, node by node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorferry.ir.builder import Builder
from tensorferry.ir.graph import Graph, State, nodes_between
from tensorferry.ir.nodes import Node, Value


def replay(b: Builder, node: Node, arguments: Sequence[Value | None]) -> list[Value]:
    """`node` on other arguments, with its results quantized as they were."""
    if node.is_opaque:
        return b.opaque(node.op, arguments, node.attrs, [value.detached() for value in node.outputs])
    if node.op == "Requantize" and arguments[0]:
        return [b.requantize(arguments[0], node.output.quant)]
    return [b.stored_as(new, old.quant) for new, old in zip(b.rebuild(node, arguments), node.outputs, strict=True)]


def extract(graph: Graph, inputs: Iterable[Value], outputs: Iterable[Value]) -> Graph:
    """A graph of its own for the part between some values. State comes along where that part reads it."""
    inputs, outputs = list(inputs), list(outputs)
    state: list[State] = []
    while True:
        nodes = nodes_between(inputs, [*outputs, *(entry.updated for entry in state)])
        read = {*outputs, *(value for node in nodes for value in node.inputs)}.difference(inputs)
        needed = [entry for entry in graph.state if entry.value in read]
        if len(needed) == len(state):
            break
        state = needed
    known = {*inputs, *(entry.value for entry in state)}
    if missing := [value.label for value in graph.sources if value in read and value not in known]:
        raise ValueError(f"the outputs also depend on {', '.join(missing)}")
    twins = {value: value.detached() for value in (*known, *read)}
    for node in nodes:
        results = [
            value.detached() if value in known else twins.setdefault(value, value.detached()) for value in node.outputs
        ]
        Node(node.op, [value and twins[value] for value in node.arguments], node.attrs, results, node.name)
    kept = [State(twins[entry.value], twins[entry.updated], entry.initial) for entry in state]
    part = Graph([twins[value] for value in inputs], [twins[value] for value in outputs], kept)
    part.take_settings(graph)
    return part
