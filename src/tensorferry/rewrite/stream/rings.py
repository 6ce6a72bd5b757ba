"""The graph that takes the new frames. A tensor whose earlier steps are read keeps them as state, in one ring."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Builder, DType, Graph, Node, State, Value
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
        past = Value(f"{name}/past", fresh.dtype, shape, quant=fresh.quant)
        ring = b.Concat(past, fresh, axis=axis)
        updated = _part(b, ring, axis, fresh.size(axis), kept)
        updated.name = f"{name}/kept"
        self.state.append(State(past, updated, past.to_stored(np.zeros(shape, past.dtype))))
        return ring

    def _has_started(self, b: Builder, delay: int, count: int, dtype: DType, name: str) -> Value:
        """For each of a call's steps, 0 if it is among the first `delay` of all, and then 1."""
        ones = Value.constant(np.ones(count, dtype))
        return _part(b, self._ring(b, ones, 0, delay, f"{name}/started"), 0, 0, count)

    def _fresh(self, b: Builder, x: Value) -> Value:
        if x in self.timing.masked and x not in self._masked:
            fresh = self.timing.streams[x].fresh
            mask = self._has_started(b, -fresh.start, len(fresh), x.dtype, x.label)
            mask = b.reshape(mask, [len(fresh) if axis == self.trunk.axes[x] else 1 for axis in range(x.rank)])
            self._masked[x] = b.requantize(b.Mul(b.requantize(self.twins[x], None), mask), x.quant)
        return self._masked.get(x, self.twins[x])

    def sliding(self, b: Builder, node: Node, axis: int, slide: Slide) -> Sequence[Value]:
        return unpadded(b, node, self.arguments(b, node), axis, slide)

    def recurring(self, b: Builder, node: Node, recurrence: Recurrence) -> Sequence[Value]:
        name, steps, firsts = (
            node.name or node.output.label,
            self.timing.reads[node, node.inputs[0]],
            first_states(node, recurrence),
        )
        states = [
            Value(f"{name}/{kind}", x.dtype, x.shape, quant=x.quant)
            for kind, x in zip(_STATE_NAMES, firsts, strict=False)
        ]
        given = self._held_back(b, node, states, firsts, -steps.start // len(steps)) if steps.start else states
        y, *lasts = run_from(b, node, recurrence, self.steps(b, node.inputs[0], steps), given)
        for state, last, first in zip(states, lasts, firsts, strict=True):
            last.name = f"{state.name}/kept"
            self.state.append(State(state, last, first.stored))
        self.twins[node.output] = y
        if (newest := self.timing.reads.get((node, node.output))) and newest.stop != steps.stop:
            lasts[0] = b.reshape(self.steps(b, node.output, newest), lasts[0].shape)
        return [y, *(b.Identity(last) for last in lasts)]

    def _held_back(
        self, b: Builder, node: Node, states: Sequence[Value], firsts: Sequence[Value], calls: int
    ) -> list[Value]:
        """What it computes in so many calls before the signal reaches it is dropped."""
        if any(state.quant for state in states):
            raise UnsupportedError(
                f"the model cannot stream: {node} is quantized, and the layers before it delay the signal",
                hint="start from the float model",
            )
        gate = self._has_started(b, calls + 1, 1, states[0].dtype, node.name or node.output.label)
        return [
            b.Add(b.Mul(state, gate), b.Mul(first.array, b.Sub(1, gate))) if first.array.any() else b.Mul(state, gate)
            for state, first in zip(states, firsts, strict=True)
        ]

    def output(self, b: Builder, y: Value) -> Value:
        return self.steps(b, y, self.timing.reads[None, y])


def _part(b: Builder, x: Value, axis: int, start: int, count: int) -> Value:
    return x if count == x.size(axis) else b.slice(x, {axis: slice(start, start + count)})
