"""Generated code, compiled and run."""

from __future__ import annotations

import io
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorferry.errors import TensorferryError
from tensorferry.execute.integer import IntegerExecutor, runs_on_integers
from tensorferry.execute.runtime import Runtime
from tensorferry.formats.c.processor import Processor
from tensorferry.formats.c.steps import size_of
from tensorferry.formats.c.writer import accessors, prefix_of
from tensorferry.ir import Array, Graph


class CompiledRuntime(Runtime):
    def __init__(self, path: Path, graph: Graph, processor: Processor) -> None:
        self._graph = graph
        folder = Path(tempfile.mkdtemp(prefix="tensorferry-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        shutil.copyfile(path.with_suffix(".h"), folder / "model.h")
        (folder / "harness.h").write_text(_harness_header(prefix_of(path), graph))
        self._executable = processor.build(path, folder)
        self.name = f"C built by {self._executable.name}"
        self.reset()

    def reset(self) -> None:
        self._history: list[Sequence[Array]] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # The program starts afresh each time, so a model with state is given the earlier calls again.
        self._history = [*self._history, inputs] if self._graph.state else [inputs]
        return self.run_from_start(self._history)[-1]

    def run_from_start(self, calls: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The outputs of consecutive calls."""
        pairs = (pair for inputs in calls for pair in zip(self._graph.inputs, inputs, strict=True))
        given = b"".join(np.asarray(x, value.stored_dtype).reshape(value.static_shape).tobytes() for value, x in pairs)
        printed, outputs = self._executable.run(len(calls), given), self._graph.outputs
        self.facts = self._executable.facts
        if len(printed) != len(calls) * sum(map(size_of, outputs)):
            raise TensorferryError("the compiled model did not give all of its outputs")
        read = io.BytesIO(printed).read
        return [
            [np.frombuffer(read(size_of(y)), y.stored_dtype).reshape(y.static_shape) for y in outputs] for _ in calls
        ]

    def exact_twin(self) -> Runtime | None:
        nodes = [node for node in self._graph.nodes if any(v.dtype.kind == "f" for v in (*node.inputs, *node.outputs))]
        return IntegerExecutor(self._graph) if all(map(runs_on_integers, nodes)) else None


def _harness_header(prefix: str, graph: Graph) -> str:
    """The model under names that are the same for every model."""
    lines = [
        '#include "model.h"',
        f"#define HARNESS_ARENA_BYTES {prefix.upper()}_ARENA_BYTES",
        f"#define HARNESS_INIT {prefix}_init",
        f"#define HARNESS_RUN {prefix}_run",
    ]
    for side in ("input", "output"):
        listed = " ".join(f"X({name}, {size_of(value)})" for name, value in accessors(prefix, graph, side).items())
        lines.append(f"#define HARNESS_EACH_{side.upper()}(X) {listed}")
    return "\n".join([*lines, ""])
