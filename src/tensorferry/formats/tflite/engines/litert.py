"""A TFLite file in LiteRT."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorferry.execute.quiet import native_logs_hidden
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.tflite.engines.detections import without_stale_rows
from tensorferry.formats.tflite.kept import Kept
from tensorferry.ir import Array, Graph
from tensorferry.ir.ops.fused_lstm import needs_reset

_NAME = f"LiteRT {ai_edge_litert.__version__}"


def open_runtime(path: Path, graph: Graph) -> Runtime:
    kept = graph.metadata.get("tflite")
    return _SignatureRuntime(path, graph, kept) if kept and kept.subgraph else FirstGraphRuntime(path, graph)


class _SignatureRuntime(Runtime):
    """Any graph but the first can be reached only through its signature."""

    name = _NAME

    def __init__(self, path: Path, graph: Graph, kept: Kept) -> None:
        self._path, self._signature = path, kept.signature.signatureKey.decode()
        self._inputs, self._outputs = (
            [kept.keys.get(v.name, v.name) for v in side] for side in (graph.inputs, graph.outputs)
        )
        self.reset()

    def reset(self) -> None:
        self._call = _interpreter(self._path, tracing=False).get_signature_runner(self._signature)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = self._call(**dict(zip(self._inputs, inputs, strict=True)))
        return [results[key] for key in self._outputs]


class FirstGraphRuntime(Runtime):
    """`run` uses the defaults, XNNPACK included; `trace` uses LiteRT's own kernels, which keep every tensor."""

    name = _NAME

    def __init__(self, path: Path, graph: Graph, *, uses_xnnpack: bool = True) -> None:
        self._path, self._graph, self._uses_xnnpack = path, graph, uses_xnnpack
        self._opened: dict[bool, _Session] = {}
        if [detail["name"] for detail in self._open(False).inputs] != [value.name for value in graph.inputs]:
            raise MissingRuntimeError("the model is cut at other inputs than its own")

    def reset(self) -> None:
        if self._graph.state:
            self._opened.clear()

    def _open(self, tracing: bool) -> _Session:
        if tracing not in self._opened:
            self._opened[tracing] = _Session(self._path, tracing, self._uses_xnnpack, needs_reset(self._graph))
        return self._opened[tracing]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        session, names = self._open(False), [value.name for value in self._graph.outputs]
        if [detail["name"] for detail in session.outputs] == names:
            session.invoke(inputs)
            found = {detail["name"]: session.read(detail["index"]) for detail in session.outputs}
            return list(map(without_stale_rows(self._graph, found).__getitem__, names))
        everything = self._all_tensors(inputs)
        return [everything[name] for name in names]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        try:
            return self._all_tensors(inputs)
        except MissingRuntimeError:
            return None  # XNNPACK has some custom operators that LiteRT itself lacks.

    def _all_tensors(self, inputs: Sequence[Array]) -> dict[str, Array]:
        # WHILE does not fill a result that nothing reads.
        read = (value for value in self._graph.values if value.producer and (value.uses or value.is_output))
        session, wanted = self._open(True), {value.name: value for value in read}
        session.invoke(inputs)
        found = {name: session.read(index) for name, index in session.results.items() if name in wanted}
        found = without_stale_rows(self._graph, found)
        # A tensor that LiteRT sizes as it runs is freed after its last use, and then looks empty.
        return {
            name: y for name, y in found.items() if y.size or not (wanted[name].is_static and wanted[name].elements)
        }


def _interpreter(path: Path, tracing: bool, uses_xnnpack: bool = True) -> Any:
    kernels = OpResolverType.AUTO if uses_xnnpack and not tracing else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with native_logs_hidden(), warnings.catch_warnings(action="ignore"):
        return Interpreter(
            str(path), num_threads=1, experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=tracing
        )


class _Session:
    def __init__(self, path: Path, tracing: bool, uses_xnnpack: bool, resets: bool) -> None:
        self._lite, self._resets = _interpreter(path, tracing, uses_xnnpack), resets
        self.inputs, self.outputs = self._lite.get_input_details(), self._lite.get_output_details()
        self._shapes: list[tuple[int, ...]] | None = None
        self.results: dict[str, int] = {}
        if tracing:
            computed = {int(index) for operator in self._lite._get_ops_details() for index in operator["outputs"]}
            details = self._lite.get_tensor_details()
            for detail in (*self.outputs, *(detail for detail in details if detail["index"] in computed)):
                self.results.setdefault(detail["name"], detail["index"])

    def invoke(self, inputs: Sequence[Array]) -> None:
        shapes = [np.shape(array) for array in inputs]
        if shapes != self._shapes:
            self._shapes = None
            with native_logs_hidden():
                for detail, shape in zip(self.inputs, shapes, strict=True):
                    self._lite.resize_tensor_input(detail["index"], shape)
                try:
                    self._lite.allocate_tensors()
                except RuntimeError as error:
                    if "unresolved custom op" in str(error) or "Select TensorFlow op" in str(error):
                        raise MissingRuntimeError("LiteRT lacks the model's custom operators") from None
                    raise
            self._shapes = shapes
        if self._resets:
            self._lite.reset_all_variables()
        for detail, array in zip(self.inputs, inputs, strict=True):
            self._lite.set_tensor(detail["index"], np.require(array, requirements="C"))
        self._lite.invoke()

    def read(self, index: int) -> Any:
        try:
            return self._lite.get_tensor(index)
        except ValueError:
            return np.zeros(0)  # The interpreter has no memory for an empty tensor.
