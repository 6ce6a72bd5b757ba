"""A source whose detections were given a fixed size, run so that it gives them in that form too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.check.sides import Side
from tensorferry.execute.runtime import AdaptedRuntime, Runtime
from tensorferry.ir import Array, Graph, Value
from tensorferry.rewrite.fixed_sizes.padding import PADDING


def unpadded(graph: Graph) -> Graph:
    source: Graph = graph.metadata[PADDING].source if PADDING in graph.metadata else graph
    return source


def padded_like(graph: Graph, source: Side) -> Side:
    return Side(graph, _PaddingRuntime(source.runtime, graph)) if PADDING in graph.metadata else source


class _PaddingRuntime(AdaptedRuntime):
    def __init__(self, inner: Runtime, graph: Graph) -> None:
        super().__init__(inner)
        self._outputs, self._padding = graph.outputs, graph.metadata[PADDING]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._padded(self._inner.run(inputs))

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        if (arrays := self._inner.trace(inputs)) is None:
            return None
        names = [value.name for value in self._padding.source.outputs]
        outputs = self._padded([arrays[name] for name in names]) if arrays.keys() >= set(names) else self.run(inputs)
        return arrays | {value.name: y for value, y in zip(self._outputs, outputs, strict=True)}

    def _padded(self, outputs: Sequence[Array]) -> list[Array]:
        counts = [
            np.array([_shaped(outputs[i], self._outputs[i]).shape[axis]], np.int32) for i, axis in self._padding.counted
        ]
        return [*map(_filled_up, outputs, self._outputs), *counts]


def _shaped(y: Array, value: Value) -> Array:
    """LiteRT does not tell the shape of an empty tensor."""
    return y if y.size or y.ndim == value.rank else y.reshape([0] * value.rank)


def _filled_up(y: Array, value: Value) -> Array:
    """One that is too large stays so, and fails the check."""
    y = _shaped(np.asarray(y), value)
    if y.ndim != value.rank or not y.ndim:
        return y
    widths = [(0, max(most - size, 0)) for most, size in zip(value.static_shape, y.shape, strict=True)]
    return np.pad(y, widths, constant_values=value.to_stored(np.zeros((), value.dtype)))
