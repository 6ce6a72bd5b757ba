"""A graph's layers with their kernels, in the order of execution."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from tensorferry.codegen.plan.schedule import Task, best_order
from tensorferry.codegen.plan.threads import divided
from tensorferry.codegen.plan.views import Views
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.steps import Call, Part, Scratch, Step, size_of
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.facts import work_of_node
from tensorferry.ir.graph import nodes_between

_SMALL = 8
"""How many times a layer's result must fit in the image, to be kept while that is worked on."""


class Build(NamedTuple):
    """What the user asks of the code, beside its memory."""

    threads: int = 1
    has_weights_file: bool = False


PLAIN_BUILD = Build()


class Layers:
    """Tensors are counted as the buffers that they lie in. A node that costs nothing is no layer."""

    def __init__(
        self,
        graph: Graph,
        processor: Processor,
        build: Build = PLAIN_BUILD,
        *,
        fuses: bool = False,
        by_rows: bool = False,
    ) -> None:
        self.graph, self.processor, self.build, self.views = graph, processor, build, Views(graph)
        self.steps: dict[Node, Step] = {}
        for node, step in _needed_steps(graph, processor, may_be_fused=fuses).items():
            if calls := [call for call in step.calls if not _is_idle(call, self.views)]:
                self.steps[node] = Step(calls, step.footprints)
                if build.threads > 1:
                    work = sum(map(work_of_node, nodes_between(set(step.tensors) - {*node.outputs}, node.outputs)))
                    self.steps[node] = divided(self.steps[node], work, build.threads)
        first = dict.fromkeys(self.views.place(value).buffer for value in graph.sources)
        kept = (*graph.sinks, *(entry.value for entry in graph.state))
        last = dict.fromkeys(self.views.place(value).buffer for value in kept)
        self.tasks = _tasks(graph, self.steps, self.views)
        nodes = list(self.tasks)
        self.order = [nodes[index] for index in best_order(list(self.tasks.values()), first, last)]
        if fuses and graph.inputs:
            self.order = _side_branches_first(self.order, graph)
        self.image = self.views.place(graph.inputs[0]).buffer if by_rows else None
        """The buffer that the caller fills row by row."""
        self.arrival = Node("Input", [], {}, [], graph.inputs[0].label) if by_rows else None
        """The layer that stands for the caller doing so."""
        if self.image and self.arrival:
            readers = (place for place, node in enumerate(self.order) if self.image in self.tasks[node].buffers)
            self.order.insert(next(readers, 0), self.arrival)
            self.steps[self.arrival], self.tasks[self.arrival] = Step([]), Task(frozenset(), (self.image,), 0, {})
            del first[self.image]
        self.spans = dict.fromkeys(first, range(-1, 0))
        """The positions in `order` at which each buffer is in use. Inputs start before them, and outputs end after."""
        for position, node in enumerate(self.order):
            for buffer in self.tasks[node].buffers:
                self.spans[buffer] = range(self.spans[buffer].start if buffer in self.spans else position, position + 1)
        for buffer in last:
            start = self.spans[buffer].start if buffer in self.spans else len(self.order)
            self.spans[buffer] = range(start, len(self.order) + 1)

    @functools.cached_property
    def alignment(self) -> int:
        sizes = (value.stored_dtype.itemsize for value in self.graph.values if not value.is_constant)
        return max(self.processor.alignment, *sizes, 1)

    @functools.cached_property
    def bytes_before(self) -> list[int]:
        """For each position, what earlier layers and the caller have left for it and for later ones."""
        changes = [0] * (len(self.order) + 3)
        for buffer, span in self.spans.items():
            changes[span.start + 1] += size_of(buffer)
            changes[span.stop] -= size_of(buffer)
        return list(itertools.accumulate(changes))

    def bytes_alone(self, position: int) -> int:
        """What is in use while a layer runs whole."""
        task = self.tasks[self.order[position]]
        born = [buffer for buffer in task.buffers if self.spans[buffer].start == position]
        shared = [
            min(size_of(x), size_of(y) - gap) for (x, y), gap in task.gaps.items() if self.hands_over(x, y, position)
        ]
        return self.bytes_before[position] + sum(map(size_of, born)) + task.scratch - max([0, *shared])

    def hands_over(self, x: Value, y: Value, position: int) -> bool:
        """Whether the layer there is the last to use `x` and the first to use `y`."""
        return self.spans[x].start < position == self.spans[x][-1] == self.spans[y].start

    def is_plain(self, buffer: Value) -> bool:
        """Whether every tensor in it is all of it, in some shape."""
        return buffer not in self._divided

    @functools.cached_property
    def _divided(self) -> set[Value]:
        places = ((value, self.views.place(value).buffer) for value in self.graph.values)
        return {buffer for value, buffer in places if size_of(value) != size_of(buffer)}


def scratch_of(step: Step) -> int:
    operands = (operand for call in step.calls for operand in call.operands.values())
    return max((operand.size for operand in operands if isinstance(operand, Scratch)), default=0)


def gaps_of(node: Node, step: Step, views: Views) -> dict[tuple[Value, Value], int]:
    """How many bytes the output's buffer must start before an input's. Every input that lies in that has a say."""
    leads = {x: footprint.lead * x.stored_dtype.itemsize for x, footprint in step.footprints.items()}
    inputs, gaps = [x for x in step.tensors if x not in node.outputs], {}
    for buffer in dict.fromkeys(views.place(value).buffer for value in leads if not value.is_constant):
        inside, output = [x for x in inputs if views.place(x).buffer is buffer], views.place(node.output)
        if all(value in leads for value in inside):
            lead = max(leads[value] - views.place(value).offset for value in inside)
            gaps[buffer, output.buffer] = lead + output.offset
    return gaps


def _side_branches_first(order: list[Node], graph: Graph) -> list[Node]:
    """Small layers on the other inputs would otherwise come between the image's layers, and part them."""
    image = graph.inputs[0]
    late = {image}
    for node in graph.nodes:
        if not late.isdisjoint(node.inputs) or _SMALL * size_of(node.output) > size_of(image):
            late.update(node.outputs)
    return sorted(order, key=lambda node: node.output in late)


def _is_idle(call: Call, views: Views) -> bool:
    """Whether it is a copy of one run of bytes to where they are already."""
    if not call.is_plain_copy:
        return False
    places = []
    for part in call.operands.values():
        assert isinstance(part, Part)
        buffer, offset = views.place(part.value)
        places.append((buffer, offset + part.start * part.value.stored_dtype.itemsize))
    return places[0] == places[1]


def _needed_steps(graph: Graph, processor: Processor, *, may_be_fused: bool) -> dict[Node, Step]:
    """From the outputs back, since a composite kernel spares the nodes whose work it does."""
    steps, needed = {}, set(graph.sinks)
    for node in reversed(graph.nodes):
        if any(value.elements and value in needed for value in node.outputs):
            steps[node] = processor.table.step(node, may_be_fused=may_be_fused)
            needed.update(steps[node].tensors)
    return dict(reversed(steps.items()))


def _tasks(graph: Graph, steps: Mapping[Node, Step], views: Views) -> dict[Node, Task]:
    tasks: dict[Node, Task] = {}
    writers: dict[Value, frozenset[int]] = {}
    for node in graph.nodes:
        after = frozenset[int]().union(*(writers.get(value, ()) for value in node.inputs))
        writers |= dict.fromkeys(node.outputs, frozenset([len(tasks)]) if node in steps else after)
        if step := steps.get(node):
            buffers = tuple(dict.fromkeys(views.place(value).buffer for value in step.tensors))
            tasks[node] = Task(after, buffers, scratch_of(step), gaps_of(node, step, views))
    return tasks
