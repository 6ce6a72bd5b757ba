"""`--raw-input`: the graph takes pixels, and the source's runtime is fed them normalized."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorferry.execute.runtime import AdaptedRuntime, Runtime
from tensorferry.ir import Array, Graph
from tensorferry.rewrite.pixels.interface import Replaced, replaced_inputs


def fed_with_pixels(graph: Graph, open_runtime: Callable[[Graph], Runtime]) -> Runtime:
    """The pixels are prepared by the code that prepares data, which owes nothing to the graph's own operators."""
    if not (replaced := replaced_inputs(graph)):
        return open_runtime(graph)
    original = copy.copy(graph)
    original.inputs = [replaced[place].value if place in replaced else x for place, x in enumerate(graph.inputs)]
    return _Normalizing(open_runtime(original), replaced)


class _Normalizing(AdaptedRuntime):
    def __init__(self, inner: Runtime, replaced: Mapping[int, Replaced]) -> None:
        super().__init__(inner)
        self._replaced = replaced

    def _prepared(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = list(inputs)
        for place, (value, slot) in self._replaced.items():
            arrays[place] = value.to_stored(slot.prepare(arrays[place][np.newaxis], "an image")[0])
        return arrays

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._inner.run(self._prepared(inputs))

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        return self._inner.trace(self._prepared(inputs))
