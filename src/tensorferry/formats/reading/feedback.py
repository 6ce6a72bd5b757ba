"""`--state`: outputs that are the next call's inputs. They are state in the graph, but not in the file."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.execute.runtime import AdaptedRuntime, Runtime
from tensorferry.ir import Array, Builder, Graph, State, Value
from tensorferry.ir.types import compatible, format_shape

_KEY = "feedback"


class _Feedback(NamedTuple):
    """The source's own inputs and outputs, and how they are tied."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    pairs: Mapping[int, int]
    """From the place of an input to that of its output."""
    initial: Mapping[int, Array]
    shown: int
    """How many of the outputs the graph still has."""


def fix_batches(inputs: Mapping[str, Value], state: Sequence[str]) -> None:
    """State has a fixed size, so what is open of it, and of the other inputs' first axes, becomes 1."""
    for name, value in inputs.items():
        if value.dims is None and name in state:
            raise UsageError(f"the shape of the state '{name}' is not known", hint=f"give it: --inputs {name}=1x128")
        if value.dims is not None:
            is_fixed = [isinstance(dim, int) or (axis > 0 and name not in state) for axis, dim in enumerate(value.dims)]
            value.dims = tuple(dim if stays else 1 for dim, stays in zip(value.dims, is_fixed, strict=True))


def feed_back(graph: Graph, pairs: Mapping[str, str], shown: int, starts: Mapping[str, Array]) -> None:
    """Make state of some inputs, each with its output. The first `shown` outputs stay. State starts as zeros."""
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    input_places, output_places = ({v.label: place for place, v in enumerate(side)} for side in (inputs, outputs))
    places = {input_places[name]: output_places[updated] for name, updated in pairs.items()}
    entries = {}
    for place, output_place in places.items():
        x, y = inputs[place], outputs[output_place]
        if x.dtype != y.dtype or not compatible(y.dims, x.static_shape):
            kinds = f"{x.dtype} {format_shape(x.dims)}", f"{y.dtype} {format_shape(y.dims)}"
            raise UsageError(f"'{x.label}' is {kinds[0]}, so it cannot take '{y.label}', which is {kinds[1]}")
        y.dims, zeros = x.dims, x.to_stored(np.zeros(x.static_shape, x.dtype))
        updated = y if output_place >= shown and x.quant == y.quant else _alias(y, x)
        entries[place] = State(x, updated, starts.get(x.label, zeros))
    initial = {place: entry.initial for place, entry in entries.items()}
    own = [value.detached() for value in inputs], [value.detached() for value in outputs]
    graph.metadata[_KEY] = _Feedback(*own, places, initial, shown)
    graph.inputs = [value for place, value in enumerate(inputs) if place not in places]
    graph.set_outputs(outputs[:shown])
    for entry in entries.values():
        entry.updated.is_output = True
        graph.state.append(entry)


def _alias(y: Value, like: Value) -> Value:
    b = Builder(y.label)
    alias = b.Identity(y) if y.quant == like.quant else b.requantize(y, like.quant)
    alias.name = f"{like.label}/updated"
    return alias


def as_in_the_file(graph: Graph) -> Graph:
    """The graph with the inputs and outputs that its file has. Only those can be relied on."""
    if not (feedback := graph.metadata.get(_KEY)):
        return graph
    whole = copy.copy(graph)
    by_name = {value.name: value for value in (*graph.values, *graph.inputs)}
    whole.inputs, whole.outputs = ([by_name.get(v.name, v) for v in side] for side in feedback[:2])
    whole.state = graph.state[: len(graph.state) - len(feedback.pairs)]
    return whole


def with_feedback(runtime: Runtime, graph: Graph) -> Runtime:
    return _FedBack(runtime, feedback) if (feedback := graph.metadata.get(_KEY)) else runtime


class _FedBack(AdaptedRuntime):
    def __init__(self, inner: Runtime, feedback: _Feedback) -> None:
        super().__init__(inner)
        self._feedback = feedback
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._state = dict(self._feedback.initial)

    def _with_state(self, inputs: Sequence[Array]) -> list[Array]:
        given, places = iter(inputs), range(len(self._feedback.inputs))
        return [self._state[place] if place in self._state else next(given) for place in places]

    def _keep(self, outputs: Sequence[Array]) -> None:
        for place, output_place in self._feedback.pairs.items():
            x, y = self._feedback.inputs[place], self._feedback.outputs[output_place]
            self._state[place] = np.array(x.to_stored(y.to_real(outputs[output_place]))).reshape(x.static_shape)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = self._inner.run(self._with_state(inputs))
        self._keep(outputs)
        return outputs[: self._feedback.shown]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        arrays = self._inner.trace(self._with_state(inputs))
        if arrays is None or any(y.name not in arrays for y in self._feedback.outputs):
            return None
        self._keep([arrays[y.name] for y in self._feedback.outputs])
        return arrays
