"""A graph with something that runs it. Whatever its layout and types, it speaks in the source's real numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.runtime import Runtime
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Origin, Value

Trace = dict[str, Array]
"""Real numbers, in the source's layout, by the source's name for each tensor."""


def to_source(value: Value, array: Array) -> Array:
    """What a runtime gave for `value`, as integers or real numbers."""
    if value.container is not None:
        return array
    array = np.asarray(array)
    real = value.to_real(array) if array.dtype.kind in "iu" else array
    return value.origin.to_source(real) if value.origin and real.size else real


def from_source(value: Value, real: Array) -> Array:
    return (value.origin or Origin("")).from_source(real)


@dataclass
class Side:
    graph: Graph
    runtime: Runtime
    _known: dict[int, tuple[Sample, list[Array]]] = field(default_factory=dict, init=False, repr=False)
    """The outputs for each sample that was run, by its identity."""

    @classmethod
    def simulated(cls, graph: Graph) -> Side:
        return cls(graph, FloatExecutor(graph))

    @property
    def is_independent(self) -> bool:
        """Whether the runtime runs a file, and so owes nothing to our reading of it."""
        return not isinstance(self.runtime, FloatExecutor)

    def stored(self, sample: Sample) -> list[Array]:
        pairs = zip(self.graph.inputs, sample, strict=True)
        return [np.require(value.to_stored(from_source(value, real)), value.stored_dtype, "C") for value, real in pairs]

    def outputs(self, samples: Sequence[Sample]) -> list[list[Array]]:
        """The outputs of consecutive calls."""
        unknown = [self.stored(sample) for sample in samples if id(sample) not in self._known]
        results = iter(self.runtime.run_from_start(unknown))
        return [
            self._known[id(sample)][1] if id(sample) in self._known else self._real(next(results)) for sample in samples
        ]

    def remember(self, sample: Sample, outputs: list[Array]) -> None:
        """Spare later calls with this very sample."""
        if not self.graph.state:
            self._known[id(sample)] = sample, outputs

    def _real(self, outputs: Sequence[Array]) -> list[Array]:
        return [to_source(*pair) for pair in zip(self.graph.outputs, outputs, strict=True)]

    def traces(self, samples: Sequence[Sample]) -> list[Trace] | None:
        """Every tensor that has a name of the source's, for consecutive calls; None if the runtime hides them."""
        if (traces := self.runtime.trace_from_start(list(map(self.stored, samples)))) is None:
            return None
        # Outputs come last, since an inner value may have the origin of one.
        known = [value for value in (*self.graph.values, *self.graph.outputs) if value.origin and value.producer]
        return [
            {v.origin.name: to_source(v, arrays[v.name]) for v in known if v.origin and v.name in arrays}
            for arrays in traces
        ]
