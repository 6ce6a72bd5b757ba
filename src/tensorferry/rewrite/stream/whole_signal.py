"""What a streamed model must compute: the source's own layers, with their padding, on a long signal at once."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.rewrite.stream.rebuilding import Rebuilder
from tensorferry.rewrite.stream.recurrence import Recurrence, first_states, run_from
from tensorferry.rewrite.stream.slides import Slide, on_any_length, unpadded
from tensorferry.rewrite.stream.timing import Timing


def on_whole_signal(timing: Timing, length: int, call: int) -> Graph:
    """Outputs that stream have all their steps, and the head's are those of one call.

    `length` differs from the window's by a multiple of the trunk's period.
    """
    return _WholeSignal(timing, length, call).build()


class _WholeSignal(Rebuilder):
    def __init__(self, timing: Timing, length: int, call: int) -> None:
        super().__init__(timing, length)
        self._frames_before = call * timing.frames

    def steps(self, b: Builder, x: Value, steps: range) -> Value:
        shift = self.timing.steps_in(x, self._frames_before)
        return b.slice(self.twins[x], {self.trunk.axes[x]: slice(steps.start + shift, steps.stop + shift)})

    def sliding(self, b: Builder, node: Node, axis: int, slide: Slide) -> Sequence[Value]:
        arguments = [x and self.twins[x] for x in node.arguments]
        if node not in self.timing.zero_padded:
            return on_any_length(b, node, arguments, axis, slide)
        x = self.twins[node.inputs[0]]
        padded = b.pad(x, [(slide.padding, slide.overhang) if own == axis else (0, 0) for own in range(x.rank)])
        return unpadded(b, node, [padded, *arguments[1:]], axis, slide)

    def recurring(self, b: Builder, node: Node, recurrence: Recurrence) -> Sequence[Value]:
        x, firsts = self.twins[node.inputs[0]], [first.detached() for first in first_states(node, recurrence)]
        y, *lasts = run_from(b, node, recurrence, x, firsts)
        if newest := self.timing.reads.get((node, node.output)):
            end = newest.stop + self.timing.steps_in(node.output, self._frames_before)
            _, *lasts = run_from(b, node, recurrence, b.slice(x, {recurrence.axis: slice(end)}), firsts)
        return [y, *lasts]

    def output(self, b: Builder, y: Value) -> Value:
        return self.twins[y]
