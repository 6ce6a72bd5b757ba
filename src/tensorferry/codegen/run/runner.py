"""Generated code, compiled and run."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorferry.codegen.emit.header import accessors
from tensorferry.codegen.emit.literals import header_beside, prefix_of, string
from tensorferry.codegen.emit.optional import declared_for
from tensorferry.codegen.emit.weights import weights_beside
from tensorferry.codegen.emit.writer import results_of
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.steps import size_of
from tensorferry.errors import TensorferryError
from tensorferry.execute.integer import IntegerExecutor, runs_on_integers
from tensorferry.execute.runtime import Runtime
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.semantics.families import RESHAPES


class CompiledRuntime(Runtime):
    def __init__(self, path: Path, graph: Graph, processor: Processor) -> None:
        self._graph = graph
        reals = [node for node in graph.nodes if any(v.dtype.kind == "f" for v in (*node.inputs, *node.outputs))]
        self._is_exact = all(map(runs_on_integers, reals))
        self._load(path, processor)
        self.reset()

    def _load(self, path: Path, processor: Processor) -> None:
        folder = Path(tempfile.mkdtemp(prefix="tensorferry-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        shutil.copyfile(header_beside(path), folder / "model.h")
        declared, prefix = declared_for(path), prefix_of(path)
        self._by_rows, weights = declared.by_rows, weights_beside(path) if declared.has_weights_file else None
        testing = f"#define HARNESS_SELF_TEST {prefix}_self_test\n" * declared.has_self_test
        (folder / "harness.h").write_text(harness_header(prefix, self._graph, self._by_rows, weights) + testing)
        self._executable = processor.build(path, folder)
        if testing:  # The harness runs it if it is asked for no call.
            self._executable.run(0, b"")
        self.name = f"C built by {self._executable.name}"

    def reset(self) -> None:
        self._history: list[Sequence[Array]] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.run_from_start(self._calls_until(inputs))[-1]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        traces = self.trace_from_start(self._calls_until(inputs))
        return traces[-1] if traces else None

    def trace_from_start(self, calls: Sequence[Sequence[Array]]) -> list[dict[str, Array]] | None:
        if (printed := self._executable.trace(len(calls), self._as_bytes(calls))) is None:
            return None
        stream, results, traces = io.BytesIO(printed), results_of(self._graph), []
        for _ in calls:
            pieces: defaultdict[int, list[bytes]] = defaultdict(list)  # A fused layer shows one row at a time.
            while (head := np.frombuffer(stream.read(8), np.int32))[0] >= 0:
                pieces[head[0]].append(stream.read(head[1]))
            arrays = {results[n].name: _read(io.BytesIO(b"".join(rows)), results[n]) for n, rows in pieces.items()}
            traces.append(_with_views(self._graph, arrays | {y.name: _read(stream, y) for y in self._graph.outputs}))
        return traces

    def run_from_start(self, calls: Sequence[Sequence[Array]]) -> list[list[Array]]:
        stream = io.BytesIO(self._executable.run(len(calls), self._as_bytes(calls)))
        self.measured = self._executable.measured
        return [[_read(stream, y) for y in self._graph.outputs] for _ in calls]

    def _calls_until(self, inputs: Sequence[Array]) -> list[Sequence[Array]]:
        """The program starts afresh each time, so a model with state is given the earlier calls again."""
        self._history = [*self._history, inputs] if self._graph.state else [inputs]
        return self._history

    def _as_bytes(self, calls: Sequence[Sequence[Array]]) -> bytes:
        """An image that goes by rows comes after the other inputs."""
        order = np.roll(range(len(self._graph.inputs)), -self._by_rows)
        pairs = ((self._graph.inputs[place], inputs[place]) for inputs in calls for place in order)
        return b"".join(np.asarray(x, value.stored_dtype).reshape(value.static_shape).tobytes() for value, x in pairs)

    def exact_twin(self) -> Runtime | None:
        return IntegerExecutor(self._graph) if self._is_exact else None


def _with_views(graph: Graph, arrays: dict[str, Array]) -> dict[str, Array]:
    """No code runs for these, so none shows them. Unseen, a Concat would hide how its parts were rounded."""
    for node in graph.nodes:
        parts = node.inputs if node.op == "Concat" else node.inputs[:1] if node.op in RESHAPES else []
        if parts and node.output.name not in arrays and all(x.name in arrays for x in parts):
            found = [arrays[x.name] for x in parts]
            joined = np.concatenate(found, node.attrs["axis"]) if node.op == "Concat" else found[0]
            arrays[node.output.name] = joined.reshape(node.output.static_shape)
    return arrays


def _read(stream: io.BytesIO, value: Value) -> Array:
    if len(data := stream.read(size_of(value))) != size_of(value):
        raise TensorferryError("the compiled model did not give all of its outputs")
    return np.frombuffer(data, value.stored_dtype).reshape(value.static_shape)


def harness_header(prefix: str, graph: Graph, by_rows: bool = False, weights: Path | None = None) -> str:
    """The model under names that are the same for every model."""
    inputs, outputs = (
        [f"X({name}, {size_of(value)})" for name, value in accessors(prefix, graph, side).items()]
        for side in ("input", "output")
    )
    lines = [
        '#include "model.h"',
        f"#define HARNESS_ARENA_SIZE {prefix.upper()}_ARENA_BYTES",
        f"#define HARNESS_INIT {prefix}_init",
        f"#define HARNESS_RUN {prefix}_{'push' if by_rows else 'run'}",
        f"#define HARNESS_EACH_INPUT(X) {' '.join(inputs[by_rows:])}",
        f"#define HARNESS_EACH_OUTPUT(X) {' '.join(outputs)}",
    ]
    if weights:
        name = string(np.frombuffer(os.fsencode(weights.absolute()), np.uint8)).replace("\n", "")
        lines.append(
            f"#define HARNESS_LOAD {prefix}_load\n#define HARNESS_WEIGHTS_BYTES {prefix.upper()}_WEIGHTS_BYTES"
        )
        lines.append(f"#define HARNESS_WEIGHTS_FILE {name}")
    if by_rows:
        lines.append(f"#define HARNESS_ROWS {prefix.upper()}_ROWS")
        lines.append(
            f"#define HARNESS_NEXT_ROW(X) X({prefix}_row, {size_of(graph.inputs[0]) // graph.inputs[0].size(1)})"
        )
    return "\n".join([*lines, ""])
