"""A TFLite file in TFLite Micro."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorferry.execute.runtime import Figures, Runtime
from tensorferry.formats.tflite.engines.detections import without_stale_rows
from tensorferry.formats.tflite.engines.process import EngineProcess
from tensorferry.formats.tflite.schema import fb, indices
from tensorferry.ir import Array, Graph
from tensorferry.ir.ops.fused_lstm import needs_reset

PACKAGE = "tflite-micro"
_SPARE_BYTES = 2**22


@dataclass(frozen=True)
class Arena(Figures):
    arena_bytes: int

    def rows(self) -> dict[str, str]:
        return {"RAM": f"{self.arena_bytes:,} bytes of arena, measured in TFLite Micro with its reference kernels"}


def least_arena(path: Path, graph: Graph) -> int:
    return int(EngineProcess("micro").call("least_arena", str(path), _enough(path, graph)))


def _enough(path: Path, graph: Graph) -> int:
    """For every tensor at once, with what operators nest and kernels keep beside them."""
    elements = sum(value.elements for value in graph.values if not value.is_constant)
    return 16 * elements + 4 * path.stat().st_size + _SPARE_BYTES


class MicroRuntime(Runtime):
    """`run` plans the arena as firmware does, and `trace` keeps every tensor."""

    def __init__(self, path: Path, graph: Graph, *, measures: bool) -> None:
        self.name = f"TFLite Micro {importlib.metadata.version(PACKAGE)}"
        self._path, self._graph, self._process = path, graph, EngineProcess("micro")
        self._is_tracing: bool | None = None
        self._resets = needs_reset(graph)
        self._open(tracing=False)
        self.measured = Arena(least_arena(path, graph)) if measures else None

    def _open(self, tracing: bool) -> None:
        if tracing != self._is_tracing:
            self._process.call("open", str(self._path), _enough(self._path, self._graph), tracing)
            self._is_tracing = tracing

    def reset(self) -> None:
        if self._graph.state:
            self._is_tracing = None

    def _call(self, inputs: Sequence[Array], tracing: bool) -> list[Array]:
        self._open(tracing)
        if self._resets:
            self._process.call("reset")
        results = self._process.call("run", list(inputs), len(self._graph.outputs))
        return [
            y.reshape(value.static_shape) if value.is_static else y
            for y, value in zip(results, self._graph.outputs, strict=True)
        ]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        names = [value.name for value in self._graph.outputs]
        results = dict(zip(names, self._call(inputs, tracing=False), strict=True))
        return list(without_stale_rows(self._graph, results).values())

    @functools.cached_property
    def _results(self) -> dict[str, int]:
        """The index of each tensor that an operator gives."""
        subgraph = fb.ModelT.InitFromPackedBuf(self._path.read_bytes()).subgraphs[0]
        computed = [index for operator in subgraph.operators for index in indices(operator.outputs)]
        names = {value.name for value in self._graph.values if value.producer and value.elements}
        return {name: index for index in computed if (name := subgraph.tensors[index].name.decode()) in names}

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        self._call(inputs, tracing=True)
        tensors = self._process.call("tensors", list(self._results.values()))
        return without_stale_rows(self._graph, dict(zip(self._results, tensors, strict=True)))
