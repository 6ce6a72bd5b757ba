"""Which layers of a model can work on the new steps alone. The others, its head, need the window."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.semantics.axes import Role
from tensorferry.rewrite.stream.recurrence import Recurrence, obstacle, recurrence_of
from tensorferry.rewrite.stream.slides import Slide, slide_of, steps_picked

_MAKING_FEATURES = ("Conv", "Dense", "Spectrum")
"""An axis that these mix is no longer time."""


class _OfWindow(NamedTuple):
    """A result of the head."""

    cause: Node
    """The first layer that needed the window."""
    axis: int | None = None
    """Of time, while it still has one."""


class Trunk:
    """Every shape of `graph` is fixed. `is_endless` if its length only stands for any length."""

    def __init__(self, graph: Graph, inputs: Mapping[Value, int], *, is_endless: bool) -> None:
        self.graph, self.is_endless = graph, is_endless
        self.axes = dict(inputs)
        """Of time, in every tensor that streams."""
        self.periods = dict.fromkeys(inputs, Fraction(1))
        """How many steps of the input one of its steps takes."""
        self.slides: dict[Node, Slide] = {}
        self.recurrences: dict[Node, Recurrence] = {}
        self.of_window: dict[Value, _OfWindow] = {}
        for node in graph.nodes:
            if any(x in self.axes or x in self.of_window for x in node.inputs):
                self._add(node)
        for y in graph.outputs:
            if y in self.of_window and self.of_window[y].axis is not None:
                raise _looks_ahead(self.of_window[y].cause, f"the output '{y.label}'")

    @property
    def period(self) -> int:
        """The fewest steps of the input after which every layer has made whole steps."""
        return math.lcm(*(period.numerator for period in self.periods.values()))

    def _add(self, node: Node) -> None:
        x, recurrence = node.inputs[0], recurrence_of(node)
        earlier = [self.of_window[value] for value in node.inputs if value in self.of_window]
        periods = {self.periods[value] for value in node.inputs if value in self.axes}
        if recurrence and x in self.of_window and self.of_window[x].axis == recurrence.axis:
            raise _looks_ahead(self.of_window[x].cause, str(node))
        if recurrence and self.axes.get(x) == recurrence.axis:
            if reason := obstacle(node, recurrence):
                raise UnsupportedError(f"the model cannot stream: {node} {reason}")
            self.recurrences[node] = recurrence
            self.axes[node.output], self.periods[node.output] = recurrence.axis, self.periods[x]
            self.of_window |= dict.fromkeys(node.outputs[1:], _OfWindow(node))
        elif not earlier and len(periods) == 1 and (slide := self._slide_of(node)):
            self.slides[node] = slide
            self.axes |= dict.fromkeys(node.outputs, slide.axis)
            self.periods |= dict.fromkeys(node.outputs, periods.pop() * slide.stride / slide.repeats)
        else:
            self._require_end_of_signal(node)
            cause = min(earlier, key=lambda own: recurrence_of(own.cause) is not None).cause if earlier else node
            self.of_window |= dict.fromkeys(node.outputs, _OfWindow(cause, self._time_after(node)))

    def _slide_of(self, node: Node) -> Slide | None:
        return None if self.is_endless and self._picks_last_steps(node) else slide_of(node, self.axes)

    def _picks_last_steps(self, node: Node) -> bool:
        x = node.inputs[0]
        return x in self.axes and 2 * steps_picked(node, x, self.axes[x]).start > x.size(self.axes[x])

    def _require_end_of_signal(self, node: Node) -> None:
        if self.is_endless and any(x in self.axes for x in node.inputs) and not self._picks_last_steps(node):
            raise UnsupportedError(
                f"the model cannot stream: {node} needs the whole signal, whose length is open",
                hint="give the length of a window with --inputs",
            )

    def _time_after(self, node: Node) -> int | None:
        if self._picks_last_steps(node) or node.is_opaque or not node.output.is_static:
            return None
        for place, x in enumerate(node.inputs):
            axis = self.of_window[x].axis if x in self.of_window else self.axes.get(x)
            found = None if axis is None else axes(node, place)[axis]
            if found and found.to is not None and node.output.size(found.to) > 1:
                return None if found.role is Role.MIXED and node.op in _MAKING_FEATURES else found.to
        return None


def _looks_ahead(cause: Node, reader: str) -> UnsupportedError:
    reason = "reverses time" if cause.op in ("ReverseSequence", "Slice") else "needs the whole window"
    return UnsupportedError(
        f"the model cannot stream: {cause} {reason}, so each step of {reader} looks ahead without bound",
        hint="--outputs can end the model before it",
    )
