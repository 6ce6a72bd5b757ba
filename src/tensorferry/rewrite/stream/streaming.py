"""From a model and the axis that the user names to the streamed model, and what is told of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorferry.errors import UsageError
from tensorferry.ir import Dim, Graph, Value
from tensorferry.ir.facts import work_of, work_of_node
from tensorferry.ir.types import format_shape
from tensorferry.options import StreamOptions
from tensorferry.rewrite.input_shapes import require_fixed_inputs, with_batch_axes_of_one, with_input_shapes
from tensorferry.rewrite.simplify import simplify
from tensorferry.rewrite.stream.recurrence import without_state
from tensorferry.rewrite.stream.rings import streamed_graph
from tensorferry.rewrite.stream.timing import Timing
from tensorferry.rewrite.stream.trunk import Trunk

_STEPS_FOR_ANY_LENGTH, _FEWEST_CALLS = 8192, 32
"""An open length is planned as a fixed one that is far longer than what a layer looks back. That is never run."""
_LARGE_SHARE = 0.5


@dataclass(frozen=True)
class StreamedOutput:
    name: str
    axis: int | None
    """Of time, in the source's layout. None for a result of the whole window, or of the last step."""
    delay: int
    """How many of its first steps come before the source's first; without an axis, how many frames it is late."""


@dataclass(frozen=True)
class StreamReport:
    """`stream` in `--json`."""

    axis: int
    frames: int
    matches: Literal["window", "signal"]
    """Whether a call gives the source's result for the last window, or for the whole signal so far."""
    window: int | None
    delay: int
    """The greatest of the outputs'."""
    warm_up_calls: int
    """After so many, every output is the source's."""
    outputs: list[StreamedOutput]

    def __str__(self) -> str:
        meaning = (
            f"exactly the source's result for the last {self.window}"
            if self.matches == "window"
            else "the source's result on the whole signal so far, which is not that of a window, "
            f"with a delay of {_counted(self.delay, 'step')}"
        )
        taken = f"{_counted(self.frames, 'frame')} a call along axis {self.axis}"
        return f"{taken}; after {_counted(self.warm_up_calls, 'call')} to warm up, it gives {meaning}"


class Streamed(NamedTuple):
    timing: Timing
    graph: Graph
    report: StreamReport


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def time_axes(graph: Graph, options: StreamOptions) -> dict[Value, int]:
    """The first input that has several steps on the source's axis streams, and every other with as many."""
    found: dict[Value, int] = {}
    for x in graph.inputs:
        if x.dims is not None and -x.rank <= options.axis < x.rank:
            axis = options.axis % x.rank
            axis = x.origin.perm.index(axis) if x.origin and x.origin.perm else axis
            if x.shape[axis] != 1 and all(_are_alike(x.shape[axis], y.shape[own]) for y, own in found.items()):
                found[x] = axis
    if not found:
        shapes = [f"'{x.label}' is {format_shape(x.dims)}" for x in graph.inputs]
        raise UsageError(f"--stream: no input has several steps on axis {options.axis}", problems=shapes)
    return found


def _are_alike(first: Dim, second: Dim) -> bool:
    return first == second or (isinstance(first, str) and isinstance(second, str))


def with_one_stream(graph: Graph, options: StreamOptions) -> Graph:
    """State has a fixed size, so an open batch becomes 1. That is the first axis, or the next if time is."""
    axes = time_axes(graph, options)
    return with_batch_axes_of_one(graph, lambda x, axis: axis == int(axes.get(x) == 0))


def _with_size(x: Value, axis: int, size: Dim) -> tuple[Dim, ...]:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def stream(graph: Graph, options: StreamOptions, *, is_channels_last: bool) -> Streamed:
    """`graph` is simplified, and left as it is."""
    window = without_state(graph)
    is_endless = any(isinstance(x.shape[axis], str) for x, axis in time_axes(window, options).items())
    if is_endless or graph.state:
        steps = options.frames * max(_STEPS_FOR_ANY_LENGTH // options.frames, _FEWEST_CALLS)
        opened = time_axes(window, options) if is_endless else {}
        window = with_input_shapes(window, {x: _with_size(x, axis, steps) for x, axis in opened.items()})
        simplify(window)
    require_fixed_inputs(window, "apart from its length, a model that streams")
    timing = Timing(Trunk(window, time_axes(window, options), is_endless=is_endless), options.frames)
    streamed = streamed_graph(timing, is_channels_last=is_channels_last)
    streamed.notes += _notes(timing, streamed)
    return Streamed(timing, streamed, _report(timing, options))


def _report(timing: Timing, options: StreamOptions) -> StreamReport:
    trunk, outputs = timing.trunk, []
    for y in trunk.graph.outputs:
        if (axis := trunk.axes.get(y)) is None:
            outputs.append(StreamedOutput(y.label, None, timing.head_delay))
        else:
            own = y.origin.perm[axis] if y.origin and y.origin.perm else axis
            outputs.append(StreamedOutput(y.label, own, 0 if timing.is_windowed else -timing.reads[None, y].start))
    return StreamReport(
        axis=options.axis,
        frames=options.frames,
        matches="window" if timing.is_windowed else "signal",
        window=None if trunk.is_endless else timing.length,
        delay=max(output.delay for output in outputs),
        warm_up_calls=timing.warm_up,
        outputs=outputs,
    )


def _notes(timing: Timing, streamed: Graph) -> list[str]:
    trunk = timing.trunk
    notes = [
        f"{node} pads the signal's start with zeros, unlike the source, and the recurrent layers forget that by degrees"
        for node in dict.fromkeys(timing.zero_padded)
    ]
    if not streamed.state:
        notes.append("warning: no layer reads earlier steps on the axis of --stream; is it that of time?")
    head = [node for node in trunk.graph.nodes if node.output in trunk.of_window]
    repeated = sum(map(work_of_node, head))
    if head and not trunk.is_endless and repeated > _LARGE_SHARE * work_of(trunk.graph):
        cause = trunk.of_window[max(head, key=work_of_node).output].cause
        notes.append(
            f"warning: {cause} needs the whole window, so most of the window's work is still done in each call"
        )
    return notes
