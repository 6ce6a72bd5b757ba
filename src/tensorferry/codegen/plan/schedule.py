"""An order of execution that keeps little memory in use."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tensorferry.codegen.select.steps import size_of
from tensorferry.ir import Value

_WIDEST_BEAM = 24
_MOST_CHOICES = 6
_EFFORT = 4000
"""The width of the search times the number of tasks."""


class Task(NamedTuple):
    """A step as the planner sees it. Tensors are given as the buffers that they lie in."""

    after: frozenset[int]
    """The tasks that must come first."""
    buffers: tuple[Value, ...]
    scratch: int
    gaps: Mapping[tuple[Value, Value], int]
    """(input, output): they may overlap if the output starts at least so many bytes earlier."""


class _Partial(NamedTuple):
    peak: int
    live: int
    order: tuple[int, ...]
    done: int
    """A bit for each task."""
    ready: tuple[int, ...]


def best_order(tasks: Sequence[Task], first: Collection[Value], last: Collection[Value]) -> list[int]:
    """A beam search. The buffers `first` are in use from the start, and `last` to the end."""
    users: dict[Value, int] = {}
    followers: list[list[int]] = [[] for _ in tasks]
    for index, task in enumerate(tasks):
        users |= {buffer: users.get(buffer, 0) | 1 << index for buffer in task.buffers}
        for earlier in task.after:
            followers[earlier].append(index)
    sizes = {buffer: size_of(buffer) for buffer in users}
    needs = [sum(1 << earlier for earlier in task.after) for task in tasks]

    def advance(partial: _Partial, index: int) -> _Partial:
        task, done = tasks[index], partial.done | 1 << index
        born = [buffer for buffer in task.buffers if buffer not in first and not users[buffer] & partial.done]
        dead = [buffer for buffer in task.buffers if buffer not in last and not users[buffer] & ~done]
        shared = [min(sizes[x], sizes[y] - gap) for (x, y), gap in task.gaps.items() if x in dead and y in born]
        live = partial.live + sum(sizes[buffer] for buffer in born)
        peak = max(partial.peak, live + task.scratch - max([0, *shared]))
        ready = {*partial.ready, *(later for later in followers[index] if not needs[later] & ~done)} - {index}
        live -= sum(sizes[buffer] for buffer in dead)
        return _Partial(peak, live, (*partial.order, index), done, tuple(sorted(ready)))

    start = _Partial(0, 0, (), 0, tuple(index for index, task in enumerate(tasks) if not task.after))
    width = min(_EFFORT // max(len(tasks), 1), _WIDEST_BEAM)
    if not width:
        return list(range(len(tasks)))
    given, beam = start, [start]
    for index in range(len(tasks)):
        given = advance(given, index)
        distinct: dict[int, _Partial] = {}
        for partial in sorted(advance(item, choice) for item in beam for choice in item.ready[:_MOST_CHOICES]):
            distinct.setdefault(partial.done, partial)
        beam = list(distinct.values())[:width]
    return list(min(given, beam[0]).order)
