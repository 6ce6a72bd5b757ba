"""The graph that takes the new frames. A tensor whose earlier steps are read keeps them as state, in one ring."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, State, Value
from tensorferry.ir.naming import Namer
from tensorferry.ir.types import Perm, channels_last_perm, inverse
from tensorferry.rewrite.stream.rebuilding import Rebuilder
from tensorferry.rewrite.stream.recurrence import Recurrence, first_states, run_from
from tensorferry.rewrite.stream.slides import Slide, unpadded
from tensorferry.rewrite.stream.timing import Timing

_STATE_NAMES = ("hidden", "cell")


def streamed_graph(timing: Timing, *, is_channels_last: bool) -> Graph:
    """State cannot be transposed later, so it is laid out for the target at once."""
    return _Rings(timing, is_channels_last).build()


class _Rings(Rebuilder):
    def __init__(self, timing: Timing, is_channels_last: bool) -> None:
        super().__init__(timing, timing.frames)
        self._is_channels_last = is_channels_last
        self._oldest: dict[Value, int] = {}
        for (_, x), steps in timing.reads.items():
            self._oldest[x] = min(self._oldest.get(x, steps.start), steps.start)
        self._rings: dict[Value, Value] = {}
        self._masked: dict[Value, Value] = {}
        self._unique = Namer()
        self._calls: Value | None = None
        """How many came before this one, counted up to `_last_start`."""
        self._last_start = 1 + max(-(fresh.start // len(fresh)) for fresh, _ in timing.streams.values())

    def steps(self, b: Builder, x: Value, steps: range) -> Value:
        axis, fresh = self.trunk.axes[x], self.timing.streams[x].fresh
        if steps.start >= fresh.start:
            return _part(b, self._fresh(b, x), axis, steps.start - fresh.start, len(steps))
        perm = self._layout(x)
        if x not in self._rings:
            kept = fresh.start - self._oldest[x]
            self._rings[x] = self._ring(b, b.transpose(self._fresh(b, x), perm), perm.index(axis), kept, x.label)
        part = _part(b, self._rings[x], perm.index(axis), steps.start - self._oldest[x], len(steps))
        return b.transpose(part, inverse(perm))

    def _layout(self, x: Value) -> Perm:
        has_channels_first = self.trunk.axes[x] >= 2
        return channels_last_perm(x.rank) if self._is_channels_last and has_channels_first else tuple(range(x.rank))

    def _ring(self, b: Builder, fresh: Value, axis: int, kept: int, name: str) -> Value:
        """So many earlier steps, which start as zeros, and then the fresh ones."""
        shape = [kept if own == axis else size for own, size in enumerate(fresh.static_shape)]
        past = Value(self._unique(f"{name}/past"), fresh.dtype, shape, quant=fresh.quant)
        ring = b.Concat(past, fresh, axis=axis)
        updated = _part(b, ring, axis, fresh.size(axis), kept)
        updated.name = f"{past.name}/kept"
        self.state.append(State(past, updated, past.to_stored(np.zeros(shape, past.dtype))))
        return ring

    def _unless_early(self, b: Builder, x: Value, otherwise: Array, first_calls: Array) -> Value:
        """`x`, with other numbers in the calls before each element's first."""
        if self._calls is None:
            self._calls = Value("calls", np.int32, (1,))
            counted = b.Min(b.Add(self._calls, 1), self._last_start)
            counted.name = "calls/kept"
            self.state.append(State(self._calls, counted, np.zeros(1, np.int32)))
        has_started = b.GreaterOrEqual(self._calls, first_calls.astype(np.int32))
        return b.stored_as(b.Where(has_started, x, Value.constant(x.to_stored(otherwise), quant=x.quant)), x.quant)

    def _fresh(self, b: Builder, x: Value) -> Value:
        if x in self.timing.masked and x not in self._masked:
            fresh = self.timing.streams[x].fresh
            shape = [len(fresh) if axis == self.trunk.axes[x] else 1 for axis in range(x.rank)]
            first_calls = -(np.array(fresh) // len(fresh)).reshape(shape)
            self._masked[x] = self._unless_early(b, self.twins[x], np.zeros((), x.dtype), first_calls)
        return self._masked.get(x, self.twins[x])

    def sliding(self, b: Builder, node: Node, axis: int, slide: Slide) -> Sequence[Value]:
        return unpadded(b, node, self.arguments(b, node), axis, slide)

    def recurring(self, b: Builder, node: Node, recurrence: Recurrence) -> Sequence[Value]:
        steps, firsts = self.timing.reads[node, node.inputs[0]], first_states(node, recurrence)
        names = (self._unique(f"{node.name or node.output.label}/{kind}") for kind in _STATE_NAMES)
        given = states = [Value(name, x.dtype, x.shape, quant=x.quant) for x, name in zip(firsts, names, strict=False)]
        if early := -steps.start // len(steps):  # What it makes of the calls before the signal reaches it is dropped.
            pairs = zip(states, firsts, strict=True)
            given = [self._unless_early(b, state, first.array, np.array([early + 1])) for state, first in pairs]
        y, *lasts = run_from(b, node, recurrence, self.steps(b, node.inputs[0], steps), given)
        for state, last, first in zip(states, lasts, firsts, strict=True):
            last.name = f"{state.name}/kept"
            self.state.append(State(state, last, first.stored))
        self.twins[node.output] = y
        if (newest := self.timing.reads.get((node, node.output))) and newest.stop != steps.stop:
            lasts[0] = b.reshape(self.steps(b, node.output, newest), lasts[0].shape)
        return [y, *(b.Identity(last) for last in lasts)]

    def output(self, b: Builder, y: Value) -> Value:
        return self.steps(b, y, self.timing.reads[None, y])


def _part(b: Builder, x: Value, axis: int, start: int, count: int) -> Value:
    return x if count == x.size(axis) else b.slice(x, {axis: slice(start, start + count)})
