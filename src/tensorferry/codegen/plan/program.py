"""From a lowered graph to what the C file will say: kernels, their order, constants, and the layout of the arena."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tensorferry.codegen.plan.arena import Arena, Buffer, pack
from tensorferry.codegen.plan.schedule import Task, best_order
from tensorferry.codegen.plan.views import Views
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.steps import Call, Operand, Part, Scratch, Step, size_of
from tensorferry.errors import UnsupportedError
from tensorferry.ir import Array, Graph, Node, Value

_LARGEST_ARENA = 2**31 - 1
"""Kernels index with an int."""
_MOST_BLAMED = 5


@dataclass
class Program:
    graph: Graph
    processor: Processor
    steps: dict[Node, Step]
    """In the order of execution. A node that costs nothing has none."""
    views: Views
    buffers: list[Buffer]
    arena: Arena
    constants: list[tuple[Node, Array]]
    """Each with the first node that uses it. They are the very arrays that the calls hold."""

    def offset(self, value: Value) -> int:
        buffer, offset = self.views.place(value)
        return self.arena.offsets[buffer] + offset

    @property
    def constant_bytes(self) -> int:
        initial = [entry.initial for entry in self.graph.state if any(entry.initial.tobytes())]
        return sum(array.nbytes for _, array in self.constants) + sum(array.nbytes for array in initial)

    def require_within(self, ram: int | None, flash: int | None) -> None:
        ram = _LARGEST_ARENA if ram is None else min(ram, _LARGEST_ARENA)
        if self.arena.size > ram:
            raise UnsupportedError(
                f"the arena takes {self.arena.size:,} bytes of RAM, and the limit is {ram:,}",
                problems=_largest(self._bytes_in_use(), "are in use while it runs"),
                hint=self._advice("a smaller input needs less"),
            )
        if flash is not None and self.constant_bytes > flash:
            owned: Counter[Node] = Counter()
            for node, array in self.constants:
                owned[node] += array.nbytes
            raise UnsupportedError(
                f"the constants take {self.constant_bytes:,} bytes of flash, and the limit is {flash:,}",
                problems=_largest(owned, "of constants"),
                hint=self._advice("--outputs can leave out layers that are not needed"),
            )

    def _advice(self, otherwise: str) -> str:
        return otherwise if self.graph.is_quantized else "--quantize int8 needs about a quarter"

    def _bytes_in_use(self) -> dict[Node, int]:
        spans = sorted(((self.arena.offsets[item.owner], item) for item in self.buffers), key=lambda pair: pair[0])
        used = dict.fromkeys(self.steps, 0)
        for time, node in enumerate(self.steps):
            end = 0
            for start, buffer in spans:
                if buffer.first <= time <= buffer.last:
                    used[node] += max(start + buffer.size - max(start, end), 0)
                    end = max(end, start + buffer.size)
        return used


def _largest(sizes: Mapping[Node, int], what: str) -> list[str]:
    return [f"{node}: {size:,} bytes {what}" for node, size in Counter(sizes).most_common(_MOST_BLAMED)]


def compile_graph(graph: Graph, processor: Processor) -> Program:
    if huge := {v.label: size_of(v) for v in graph.values if size_of(v) > _LARGEST_ARENA}:
        problems = [f"'{name}' takes {size:,} bytes" for name, size in huge.items()]
        raise UnsupportedError(f"a tensor may take at most {_LARGEST_ARENA:,} bytes of RAM", problems=problems)
    views, pool = Views(graph), _ConstantPool()
    steps: dict[Node, Step] = {}
    for node in graph.nodes:
        if any(value.elements for value in node.outputs):
            step = processor.table.step(node)
            if calls := [pool.share(node, call) for call in step.calls if not _is_idle(call, views)]:
                steps[node] = Step(calls, step.footprints)
    tasks = _tasks(graph, steps, views)
    first = dict.fromkeys(views.place(value).buffer for value in graph.sources)
    last = dict.fromkeys(views.place(value).buffer for value in (*graph.sinks, *(entry.value for entry in graph.state)))
    nodes = list(steps)
    ordered = {nodes[index]: tasks[index] for index in best_order(tasks, first, last)}
    buffers = _lifetimes(ordered, first, last)
    widest = max((value.stored_dtype.itemsize for value in graph.values if not value.is_constant), default=1)
    arena = pack(buffers, max(processor.alignment, widest))
    arena = arena._replace(size=max(arena.size + processor.overread, 1))
    return Program(graph, processor, {node: steps[node] for node in ordered}, views, buffers, arena, pool.constants)


class _ConstantPool:
    def __init__(self) -> None:
        self._by_content: dict[tuple[str, bytes], Array] = {}
        self.constants: list[tuple[Node, Array]] = []

    def share(self, node: Node, call: Call) -> Call:
        """The call with arrays for its constant values, and with the same array for the same content."""
        return replace(call, operands={name: self._shared(node, item) for name, item in call.operands.items()})

    def _shared(self, node: Node, operand: Operand) -> Operand:
        if isinstance(operand, Value) and operand.is_constant:
            operand = operand.stored
        elif isinstance(operand, Part) and operand.value.is_constant:
            operand = operand.value.stored.reshape(-1)[operand.start :]
        if not isinstance(operand, np.ndarray):
            return operand
        array = np.ascontiguousarray(operand).reshape(-1) if operand.size else np.zeros(1, operand.dtype)
        key = array.dtype.name, hashlib.sha256(array.view(np.uint8).data).digest()
        if key not in self._by_content:
            self._by_content[key] = array
            self.constants.append((node, array))
        return self._by_content[key]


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


def _tensors(step: Step) -> Iterator[Value]:
    for call in step.calls:
        for operand in call.operands.values():
            if isinstance(operand, Value | Part):
                yield operand.value if isinstance(operand, Part) else operand


def _tasks(graph: Graph, steps: Mapping[Node, Step], views: Views) -> list[Task]:
    tasks: list[Task] = []
    writers: dict[Value, frozenset[int]] = {}
    for node in graph.nodes:
        after = frozenset[int]().union(*(writers.get(value, ()) for value in node.inputs))
        writers |= dict.fromkeys(node.outputs, frozenset([len(tasks)]) if node in steps else after)
        if step := steps.get(node):
            scratch = [item.size for call in step.calls for item in call.operands.values() if isinstance(item, Scratch)]
            buffers = tuple(dict.fromkeys(views.place(value).buffer for value in _tensors(step)))
            tasks.append(Task(after, buffers, max(scratch, default=0), _gaps(node, step, views)))
    return tasks


def _gaps(node: Node, step: Step, views: Views) -> dict[tuple[Value, Value], int]:
    """How many bytes the output's buffer must start before an input's. Every input that lies in that has a say."""
    leads = {x: footprint.lead * x.stored_dtype.itemsize for x, footprint in step.footprints.items()}
    output, gaps = views.place(node.output), {}
    for buffer in dict.fromkeys(views.place(value).buffer for value in leads if not value.is_constant):
        inside = [value for value in node.inputs if views.place(value).buffer is buffer]
        if all(value in leads for value in inside):
            lead = max(leads[value] - views.place(value).offset for value in inside)
            gaps[buffer, output.buffer] = lead + output.offset
    return gaps


def _lifetimes(tasks: Mapping[Node, Task], first: Mapping[Value, None], last: Mapping[Value, None]) -> list[Buffer]:
    buffers = {value: Buffer(value, size_of(value), -1, -1) for value in first}
    for time, task in enumerate(tasks.values()):
        for value in task.buffers:
            buffers.setdefault(value, Buffer(value, size_of(value), time, time)).last = time
    for value in last:
        buffers.setdefault(value, Buffer(value, size_of(value), len(tasks), 0)).last = len(tasks)
    scratch = []
    for time, (node, task) in enumerate(tasks.items()):
        scratch.append(Buffer(node, task.scratch, time, time))
        for (x, y), gap in task.gaps.items():
            if buffers[x].first < time == buffers[x].last == buffers[y].first:
                buffers[y].gaps[buffers[x]] = gap
    return [*buffers.values(), *(buffer for buffer in scratch if buffer.size)]
