"""The check of `--stream`: a long signal, call by call, against the model that takes a window or all of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.check.layers import Mismatch, largest, relative_error
from tensorferry.check.outputs import CLOSE_ENOUGH
from tensorferry.check.sides import from_source, to_source
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Node
from tensorferry.ir.walks import moves, source_of
from tensorferry.rewrite.stream.streaming import Streamed
from tensorferry.rewrite.stream.whole_signal import on_whole_signal

_SETTLED_CALLS, _WINDOWS = 24, 4
_MOST_CALLS_OF_THE_FILE = 256


class _Pair(NamedTuple):
    output: int
    expected: Array
    got: Array


class StreamCheck:
    """It runs without rounding and on logits, so that neither quantizing nor a saturated output hides a fault."""

    def __init__(self, streamed: Streamed, samples: Sequence[Sample]) -> None:
        """The signal is drawn from the steps of the samples. An input that does not stream stays the same."""
        self._streamed, self._timing, trunk = streamed, streamed.timing, streamed.timing.trunk
        timing, inputs = self._timing, trunk.graph.inputs
        self._axes = [trunk.axes.get(x) for x in inputs]
        window = 0 if trunk.is_endless else math.ceil(timing.length / timing.frames)
        self._first = max(timing.warm_up, window - 1 if timing.is_windowed else 0)
        self._calls = max(self._first + timing.calls_kept, window) + _SETTLED_CALLS
        # The end of the signal, which the source pads, lies beyond all that the calls compute.
        self._length = (self._calls + 1) * timing.frames + timing.length % trunk.period
        self._signal = []
        for x, axis, arrays in zip(inputs, self._axes, zip(*samples, strict=True), strict=True):
            own = [from_source(x, array) for array in arrays]
            pool = own[0] if axis is None else np.concatenate(own, axis)
            order = None if axis is None else np.random.default_rng(0).integers(pool.shape[axis], size=self._length)
            self._signal.append(pool if order is None else pool.take(order, axis))

    def calls(self) -> list[Sample]:
        """The signal's start, for the later legs of the check."""
        inputs, count = self._streamed.graph.inputs, min(self._calls, _MOST_CALLS_OF_THE_FILE)
        return [list(map(to_source, inputs, self._ending_with(call, self._timing.frames))) for call in range(count)]

    def mismatch(self) -> Mismatch | None:
        executor = self._executor(self._streamed.graph)
        found = [executor.evaluate(self._ending_with(call, self._timing.frames)) for call in range(self._calls)]
        pairs = list(self._by_windows(found) if self._timing.is_windowed else self._by_signal(found))
        for place, y in enumerate(self._streamed.graph.outputs):
            own = [pair for pair in pairs if pair.output == place]
            size = max(largest(pair.expected) for pair in own)
            if (error := max(relative_error(pair.expected, pair.got, size) for pair in own)) > CLOSE_ENOUGH:
                return Mismatch(f"the output '{y.label}'", f"it is off by {error:.3g} of its largest number")
        return None

    def _executor(self, graph: Graph) -> FloatExecutor:
        plain = graph.copy()
        for entry in plain.state:
            entry.initial = entry.value.to_real(entry.initial)
        for value in plain.values:
            value.quant = value.quant if value.is_constant else None
        last = (
            source_of(y, _moves_or_rounds).produced_by("Sigmoid", "Softmax") for y in self._timing.trunk.graph.outputs
        )
        squashing = {(node.name, node.op) for node in last if node}
        for node in (node for node in plain.nodes if (node.name, node.op) in squashing):
            node.op, node.attrs = "Identity", {}
        return FloatExecutor(plain)

    def _ending_with(self, call: int, steps: int) -> Sample:
        end = (call + 1) * self._timing.frames
        return [_steps(x, axis, end - steps, end) for x, axis in zip(self._signal, self._axes, strict=True)]

    def _some_calls(self) -> list[int]:
        return [round(call) for call in np.linspace(self._first, self._calls - 1, _WINDOWS)]

    def _by_windows(self, found: Sequence[Sequence[Array]]) -> Iterator[_Pair]:
        trunk = self._timing.trunk
        source = self._executor(trunk.graph)
        for call in self._some_calls():
            wanted = source.evaluate(self._ending_with(call, self._timing.length))
            for place, (y, expected, got) in enumerate(zip(trunk.graph.outputs, wanted, found[call], strict=True)):
                axis = trunk.axes.get(y)
                shared = 0 if axis is None else min(expected.shape[axis], got.shape[axis])
                yield _Pair(place, _steps(expected, axis, -shared, None), _steps(got, axis, -shared, None))

    def _by_signal(self, found: Sequence[Sequence[Array]]) -> Iterator[_Pair]:
        timing, trunk = self._timing, self._timing.trunk
        has_head = any(y not in trunk.axes for y in trunk.graph.outputs)
        for call in self._some_calls()[: None if has_head else 1]:
            wanted = self._executor(on_whole_signal(timing, self._length, call)).evaluate(self._signal)
            for place, (y, expected) in enumerate(zip(trunk.graph.outputs, wanted, strict=True)):
                if (axis := trunk.axes.get(y)) is None:
                    yield _Pair(place, expected, found[call][place])
                else:
                    steps, got = timing.reads[None, y], np.concatenate([own[place] for own in found[call:]], axis)
                    start = steps.start + call * len(steps)
                    yield _Pair(place, _steps(expected, axis, start, start + got.shape[axis]), got)


def _steps(array: Array, axis: int | None, start: int, end: int | None) -> Array:
    return array if axis is None else np.ascontiguousarray(array[(slice(None),) * axis + (slice(start, end),)])


def _moves_or_rounds(node: Node) -> bool:
    return moves(node) or node.op == "Requantize"
