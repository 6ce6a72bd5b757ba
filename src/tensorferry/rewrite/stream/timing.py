"""When each step of each tensor is computed, and which earlier ones must be kept for it.

Steps are numbered as in the source. If no layer pads in time or recurs, that is the source on the window that ends
with the first call's frames; otherwise it is the source on the whole signal. Each call moves all numbers on alike.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.ir import Node, Value
from tensorferry.ir.graph import nodes_between
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.rewrite.stream.slides import Slide, steps_picked
from tensorferry.rewrite.stream.trunk import Trunk


class Stream(NamedTuple):
    fresh: range
    """The steps that the first call computes."""
    settled: int
    """From this step on, it is what the source computes."""


class Timing:
    def __init__(self, trunk: Trunk, frames: int) -> None:
        self.trunk, self.frames = trunk, frames
        inputs = [x for x in trunk.graph.inputs if x in trunk.axes]
        self.length = inputs[0].size(trunk.axes[inputs[0]])
        self._require_whole_steps()
        is_padded = any(slide.is_padded for slide in trunk.slides.values())
        self.is_windowed = not (is_padded or trunk.recurrences or trunk.is_endless)
        first = self.length - frames if self.is_windowed else 0
        self.streams = dict.fromkeys(inputs, Stream(range(first, first + frames), first))
        self.reads: dict[tuple[Node | None, Value], range] = {}
        """The steps that a node takes of a tensor in the first call. None stands for the caller."""
        self.masked: set[Value] = set()
        """Their steps before the signal's start are made zeros, since a recurrent layer would not forget them."""
        self.zero_padded: list[Node] = []
        """For the same reason these are taken to pad the start with zeros, though the source has other numbers."""
        self.warm_up = 0
        """The calls before the first whose outputs are all the source's."""
        self._remembered = set(nodes_between((), [node.inputs[0] for node in trunk.recurrences]))
        for node in trunk.graph.nodes:
            if node in trunk.slides:
                self._slide(node, trunk.slides[node])
            elif node in trunk.recurrences:
                self._recur(node)
        self.window_start = self._align_head()
        """The step of the input at which the head's window starts in the first call."""
        for y in (y for y in trunk.graph.outputs if y in trunk.axes):
            fresh = self.streams[y].fresh
            start = y.size(trunk.axes[y]) - len(fresh) if self.is_windowed else min(fresh.start, 0)
            self._read_settled(None, y, range(start, start + len(fresh)))

    @property
    def head_delay(self) -> int:
        """How many steps of the input the head's window ends before the newest."""
        return 0 if self.is_windowed else max(self.frames - self.length - self.window_start, 0)

    @property
    def calls_kept(self) -> int:
        """For how many calls the longest ring holds a step."""
        pairs = [(self.streams[x].fresh, steps) for (_, x), steps in self.reads.items()]
        return max([0, *(math.ceil((fresh.start - steps.start) / len(fresh)) for fresh, steps in pairs)])

    def steps_in(self, value: Value, frames: int) -> int:
        """Those of `value` in so many of the input's."""
        return int(frames / self.trunk.periods[value])

    def _require_whole_steps(self) -> None:
        period = self.trunk.period
        if self.frames > self.length:
            raise UsageError(f"--stream asks for {self.frames} frames a call, and the window has {self.length}")
        if self.frames % period:
            node = next(node for node in self.trunk.slides if self.frames % self.trunk.periods[node.output].numerator)
            raise UsageError(
                f"--stream asks for {self.frames} frame{'s' * (self.frames > 1)} a call, "
                f"and {node} makes one step in {self.trunk.periods[node.output]}",
                hint=f"the strides divide {period}, {2 * period}, {3 * period} and so on",
            )

    def _slide(self, node: Node, slide: Slide) -> None:
        inputs = [x for x in node.inputs if x in self.streams]
        count = len(self.streams[inputs[0]].fresh) // slide.stride
        end = (min(self.streams[x].fresh.stop for x in inputs) + slide.padding - slide.span) // slide.stride + 1
        # Steps that the first call passes over are taken for zeros, which holds only for padding that was moved.
        only_moves = node.op == "Concat" or (keeps_quantization(node) and inputs == node.inputs[:1])
        if not (self.is_windowed or only_moves):
            end = min(end, count)
        start = (end - count) * slide.stride - slide.padding
        for x in inputs:
            self.reads[node, x] = range(start, start + (count - 1) * slide.stride + slide.span)
        position = math.ceil((max(self._right_from(node, slide, x) for x in inputs) + slide.padding) / slide.stride)
        settled = position * slide.repeats - slide.crop
        fresh = range((end - count) * slide.repeats - slide.crop, end * slide.repeats - slide.crop)
        self.streams |= dict.fromkeys(node.outputs, Stream(fresh, settled if self.is_windowed else max(settled, 0)))

    def _right_from(self, node: Node, slide: Slide, x: Value) -> int:
        """The first step of `x` that the node finds as the source has it. Steps of padding are negative."""
        fresh, settled = self.streams[x]
        if self.is_windowed or settled > 0 or slide.padding <= 0:
            return settled
        if node not in self._remembered:
            return -slide.padding if slide.pads_with_zeros and fresh.start >= 0 else 0
        if not slide.pads_with_zeros:
            self.zero_padded.append(node)
        if fresh.start < 0:
            self.masked.add(x)
        return -slide.padding

    def _recur(self, node: Node) -> None:
        """It starts with a call, so that its state can be held back until then."""
        x = node.inputs[0]
        fresh = self.streams[x].fresh
        start = min(fresh.start, 0) // len(fresh) * len(fresh)
        self.reads[node, x] = range(start, start + len(fresh))
        self.streams[node.output] = Stream(self.reads[node, x], 0)

    def _align_head(self) -> int:
        """All of the head sees one window: the newest of which every step that it needs is computed."""
        trunk, needs = self.trunk, dict[tuple[Node, Value], range]()
        for node in trunk.graph.nodes:
            if node in trunk.recurrences and any(y.uses or y.is_output for y in node.outputs[1:]):
                needs[node, node.output] = range(node.output.size(trunk.axes[node.output]))[-1:]
            elif node not in trunk.slides and node not in trunk.recurrences:
                needs |= {(node, x): steps_picked(node, x, trunk.axes[x]) for x in node.inputs if x in trunk.axes}
        latest = [
            math.floor((self.streams[x].fresh.stop - steps.stop) * trunk.periods[x]) for (_, x), steps in needs.items()
        ]
        period = math.lcm(*(trunk.periods[x].numerator for _, x in needs))
        # A window may end in steps that are yet to come, if they are too few for a stride and so are never read.
        newest = self.frames - self.length + period - 1
        start = 0 if self.is_windowed else min([newest, *latest]) // period * period
        for (node, x), steps in needs.items():
            shift = self.steps_in(x, start)
            self._read_settled(node, x, range(steps.start + shift, steps.stop + shift))
            is_cell_read = x.producer is node and any(y.uses or y.is_output for y in node.outputs[2:])
            if is_cell_read and self.reads[node, x].stop != self.streams[x].fresh.stop:
                raise UnsupportedError(
                    f"the model cannot stream: the last cell of {node} is ready before the results beside it",
                    hint="--outputs can leave it out",
                )
        return start

    def _read_settled(self, reader: Node | None, x: Value, steps: range) -> None:
        self.reads[reader, x] = steps
        fresh, settled = self.streams[x]
        self.warm_up = max(self.warm_up, math.ceil((settled - steps.start) / len(fresh)))
