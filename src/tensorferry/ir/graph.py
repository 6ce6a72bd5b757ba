"""A model as a whole, and the walks over it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorferry.ir.nodes import Node, Origin, Value
from tensorferry.ir.types import (
    Array,
)

RAW_INPUT = "tensorferry.raw_input"
"""The key, in a graph's metadata and in a file's, of the normalization that `--raw-input` has built in, as JSON."""


@dataclass
class State:
    """A tensor kept between calls: each call reads `value` and leaves `updated` for the next."""

    value: Value
    updated: Value
    initial: Array


class Lineage(NamedTuple):
    digest: str
    """Of the model as it was read."""
    main_layers: dict[str, str]
    """Fused layers bear the name of their last, such as an activation. For that name, the one that does the work."""


class Graph:
    """A model. Its nodes are those that its outputs depend on, so dead code does not exist.

    Every output is a distinct result of a node, which is what lets it carry its own name.
    """

    def __init__(self, inputs: Iterable[Value], outputs: Iterable[Value], state: Iterable[State] = ()) -> None:
        self.inputs = list(inputs)
        self.outputs: list[Value] = []
        self.state = list(state)
        self.opsets: dict[str, int] = {}
        """The version of each ONNX domain that opaque nodes come from."""
        self.half_weights = False
        """Whether writers store as float16 the float32 constants that this does not change."""
        self.metadata: dict[str, Any] = {}
        """What a format keeps for a round trip, under the format's name."""
        self.notes: list[str] = []
        """What the user should be told about how the model was changed."""
        self.absorbed: dict[str, str] = {}
        """For a layer that was fused away, the layer whose nodes took its work over."""
        self.example_sizes: dict[str, int] = {}
        """Numbers for the open sizes of the inputs that are known to fit together."""
        self.lineage: Lineage | None = None
        """For a writer that names the source and its layers in its file."""
        for entry in self.state:
            entry.updated = _as_output(entry.updated)
        self.set_outputs(outputs)

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        for value in self.outputs:
            value.is_output = False
        self.outputs = [_as_output(value) for value in outputs]

    @property
    def sources(self) -> list[Value]:
        """The inputs, then the state as a call finds it."""
        return [*self.inputs, *(entry.value for entry in self.state)]

    @property
    def sinks(self) -> list[Value]:
        """The outputs, then the state as a call leaves it."""
        return [*self.outputs, *(entry.updated for entry in self.state)]

    @property
    def nodes(self) -> list[Node]:
        """The nodes in an order of execution. Each use walks the graph."""
        return nodes_between((), self.sinks)

    @property
    def values(self) -> list[Value]:
        found = dict.fromkeys(self.sources)
        for node in self.nodes:
            found.update(dict.fromkeys([*node.inputs, *node.outputs]))
        return list(found)

    @property
    def is_quantized(self) -> bool:
        return any(value.quant for value in self.values)

    def __getitem__(self, name: str) -> Value:
        """The value that the source model, or else this graph, calls `name`."""
        values = self.values
        found = [v for v in values if v.origin == Origin(name)] or [v for v in values if name in (v.label, v.name)]
        if not found:
            raise KeyError(name)
        return found[0]

    def between(self, inputs: Iterable[Value | str], outputs: Iterable[Value | str]) -> list[Node]:
        """The nodes that compute `outputs` from `inputs`, in an order of execution."""
        return nodes_between(self._look_up(inputs), self._look_up(outputs))

    def extract(self, inputs: Iterable[Value | str], outputs: Iterable[Value | str]) -> Graph:
        """Those nodes as a graph of their own."""
        return extract(self, self._look_up(inputs), self._look_up(outputs))

    def _look_up(self, items: Iterable[Value | str]) -> list[Value]:
        return [self[item] if isinstance(item, str) else item for item in items]

    def replace(self, old: Value, new: Value) -> None:
        """Make everything that reads `old` read `new`, which takes over its name if it has none."""
        for consumer in old.consumers:
            consumer.replace_input(old, new)
        if old.is_output:
            new = self.swap_sink(old, new)
            new.name, new.origin = old.name, old.origin
        elif new.origin is None and not new.name:
            new.name, new.origin = old.name, old.origin
        new.share_origin()
        if old.producer:
            discard([old.producer])

    def swap_sink(self, old: Value, new: Value) -> Value:
        """Put `new`, or an alias of it, in the place of an output or a state update. Other readers keep `old`."""
        old.is_output = False
        new = _as_output(new)
        self.outputs = [new if value is old else value for value in self.outputs]
        for entry in self.state:
            entry.updated = new if entry.updated is old else entry.updated
        return new

    def prune(self) -> None:
        """Forget the consumers that no output depends on."""
        nodes = self.nodes
        for value in [*self.sources, *(value for node in nodes for value in (*node.inputs, *node.outputs))]:
            value.uses = {}
        for node in nodes:
            node.link()

    def clone(self) -> tuple[Graph, dict[Value, Value]]:
        """A copy that shares only the constants' arrays, and the twin of each value."""
        twins = {value: value.detached() for value in self.values}
        for node in self.nodes:
            arguments = [value and twins[value] for value in node.arguments]
            Node(node.op, arguments, node.attrs, [twins[value] for value in node.outputs], node.name)
        state = [State(twins[entry.value], twins[entry.updated], entry.initial) for entry in self.state]
        twin = Graph([twins[value] for value in self.inputs], [twins[value] for value in self.outputs], state)
        twin.take_settings(self)
        return twin, twins

    def copy(self) -> Graph:
        return self.clone()[0]

    def with_origins(self) -> Graph:
        """A copy in which every result has an origin, so that what becomes of it can be traced back to it."""
        twin = self.copy()
        values = [value for value in (*twin.sources, *twin.sinks, *twin.values) if not value.is_constant]
        taken = {value.origin.name for value in values if value.origin}
        stored: dict[str, object] = {}
        for value in values:
            # A tensor and its rounded copy may have one origin, and must not be taken for each other.
            if value.origin is None or stored.setdefault(value.origin.name, value.quant) != value.quant:
                name = value.name or (f"{value.producer.name}/{value.producer.op}" if value.producer else "input")
                value.origin = Origin(f"{name} {len(taken)}" if name in taken else name)
                taken.add(value.origin.name)
        return twin

    def heir_of(self, layer: str) -> str:
        """The name of the nodes that now do a layer's work."""
        seen = {layer}
        while (heir := self.absorbed.get(layer, layer)) not in seen:
            seen.add(layer := heir)
        return layer

    def main_layer(self, node: Node) -> str:
        """The source's layer that a node does the work of, as far as `lineage` tells."""
        return self.lineage.main_layers.get(node.name, node.name) if self.lineage else node.name

    def take_settings(self, other: Graph) -> None:
        self.half_weights, self.absorbed = other.half_weights, dict(other.absorbed)
        self.example_sizes = other.example_sizes
        self.opsets, self.metadata, self.notes = (copy.copy(other.opsets), copy.copy(other.metadata), list(other.notes))

    def __repr__(self) -> str:
        return f"<Graph: {len(self.nodes)} nodes, {self.inputs} -> {self.outputs}>"


def _as_output(value: Value) -> Value:
    if value.producer is None or value.is_output:
        alias = value.detached()
        alias.data = None
        Node("Identity", [value], {}, [alias], value.label)
        value = alias
    value.is_output = True
    return value


def nodes_between(inputs: Iterable[Value], outputs: Iterable[Value]) -> list[Node]:
    """The nodes that compute `outputs` from `inputs`, in an order of execution."""
    known = inputs if isinstance(inputs, set | dict) else set(inputs)
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Value | None]]] = [(None, iter(outputs))]
    while stack:
        node, pending = stack[-1]
        for value in pending:
            if value is not None and value.producer and value.producer not in seen and value not in known:
                seen.add(value.producer)
                stack.append((value.producer, iter(value.producer.arguments)))
                break
        else:
            stack.pop()
            if node:
                order.append(node)
    return order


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


def discard(nodes: Iterable[Node]) -> None:
    """Unlink those of `nodes` that nothing reads, and then whatever only they read."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if not node.is_live:
            stack += [value.producer for value in node.inputs if value.producer and node in value.uses]
            node.unlink()
