"""Runs a graph on several samples a few layers at a time, so that the layers ahead can be changed on the way."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.graph import nodes_between


def with_state(graph: Graph, samples: Sequence[Sample]) -> list[Sample]:
    """Each sample followed by the state that its call finds."""
    if not graph.state:
        return list(samples)
    executor = FloatExecutor(graph, [entry.value for entry in graph.state])
    return [[*sample, *executor.evaluate(sample)] for sample in samples]


class Stepper:
    """Holds only the tensors that are still to be read. `samples` hold an array for each of `graph.sources`."""

    def __init__(self, graph: Graph, samples: Sequence[Sample]) -> None:
        self._graph, self._count = graph, len(samples)
        self._held = {value: [sample[place] for sample in samples] for place, value in enumerate(graph.sources)}
        self._done: set[Node] = set()

    def nodes_before(self, target: Value) -> list[Node]:
        """Those that have yet to run for it."""
        return nodes_between(self._held, [target])

    def advance(self, target: Value) -> list[Array]:
        """The real numbers of `target` for each sample. Something that has not run yet must read it."""
        if target not in self._held:
            nodes = self.nodes_before(target)
            self._done.update(nodes)
            inputs = list(dict.fromkeys(value for node in nodes for value in node.inputs if value in self._held))
            fetch = [value for node in nodes for value in node.outputs if self._is_wanted(value)]
            executor = FloatExecutor(self._segment(nodes, inputs, fetch))
            results = [executor.evaluate([self._held[v][i] for v in inputs]) for i in range(self._count)]
            self._held.update((value, [arrays[place] for arrays in results]) for place, value in enumerate(fetch))
            self._held = {value: arrays for value, arrays in self._held.items() if self._is_wanted(value)}
        return self._held[target]

    def _is_wanted(self, value: Value) -> bool:
        return not self._done.issuperset(value.uses)

    def _segment(self, nodes: Sequence[Node], inputs: Sequence[Value], fetch: Sequence[Value]) -> Graph:
        twins = {value: value.detached() for node in nodes for value in (*node.inputs, *node.outputs)}
        for value in inputs:
            twins[value].quant = None  # It is rounded already.
        for node in nodes:
            arguments = [value and twins[value] for value in node.arguments]
            Node(node.op, arguments, node.attrs, [twins[value] for value in node.outputs], node.name)
        segment = Graph([twins[value] for value in inputs], [twins[value] for value in fetch])
        segment.take_settings(self._graph)
        return segment
