"""What the streamed graph and its reference share: both are the window's graph, built again on other lengths."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tensorferry.ir import Builder, Graph, Node, State, Value
from tensorferry.ir.replay import replay
from tensorferry.rewrite.stream.recurrence import Recurrence
from tensorferry.rewrite.stream.slides import Slide, on_picked_steps
from tensorferry.rewrite.stream.timing import Timing


class Rebuilder(ABC):
    def __init__(self, timing: Timing, steps: int) -> None:
        """Each input that streams has so many `steps`."""
        self.timing, self.trunk = timing, timing.trunk
        self.twins = {value: value.detached() for value in self.trunk.graph.values if value.producer is None}
        self.state: list[State] = []
        for x in self.twins.keys() & self.trunk.axes.keys():
            self.twins[x].dims = tuple(steps if axis == self.trunk.axes[x] else n for axis, n in enumerate(x.shape))

    def build(self) -> Graph:
        window = self.trunk.graph
        for node in window.nodes:
            b = Builder(node.name)
            for old, new in zip(node.outputs, self._results(b, node), strict=False):
                if new.producer in b.created and not new.name:
                    new.name, new.origin = old.name, old.origin
                self.twins[old] = new
        outputs = [self.output(Builder(y.label), y) if y in self.trunk.axes else self.twins[y] for y in window.outputs]
        graph = Graph([self.twins[x] for x in window.inputs], outputs, self.state)
        for old, new in zip(window.outputs, graph.outputs, strict=True):
            if (inner := self.twins[old]) is not new and inner.name == old.name:
                inner.name, inner.origin = "", None
            new.name, new.origin = old.name, old.origin
        graph.take_settings(window)
        graph.example_sizes = {}
        graph.prune()
        return graph

    def _results(self, b: Builder, node: Node) -> Sequence[Value]:
        if slide := self.trunk.slides.get(node):
            first = next(x for x in node.inputs if x in self.trunk.axes)
            return self.sliding(b, node, self.trunk.axes[first], slide)
        if recurrence := self.trunk.recurrences.get(node):
            return self.recurring(b, node, recurrence)
        if not any(x in self.trunk.axes for x in node.inputs):
            return replay(b, node, [x and self.twins[x] for x in node.arguments])
        return on_picked_steps(b, node, self.arguments(b, node), self.trunk.axes)

    def arguments(self, b: Builder, node: Node) -> list[Value | None]:
        """With the steps that the timing has the node read."""
        return [
            x and (self.steps(b, x, self.timing.reads[node, x]) if x in self.trunk.axes else self.twins[x])
            for x in node.arguments
        ]

    @abstractmethod
    def steps(self, b: Builder, x: Value, steps: range) -> Value:
        """Some of a tensor of the window's graph, numbered as in the first call."""

    @abstractmethod
    def sliding(self, b: Builder, node: Node, axis: int, slide: Slide) -> Sequence[Value]: ...

    @abstractmethod
    def recurring(self, b: Builder, node: Node, recurrence: Recurrence) -> Sequence[Value]: ...

    @abstractmethod
    def output(self, b: Builder, y: Value) -> Value:
        """For one that streams."""
