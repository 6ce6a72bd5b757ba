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
from tensorferry.ir import Array, Graph


class LiteRuntime(Runtime):
    """`run` uses the defaults, XNNPACK included; `trace` uses LiteRT's own kernels, which keep every tensor."""

    def __init__(self, path: Path, graph: Graph) -> None:
        self.name = f"LiteRT {ai_edge_litert.__version__}"
        self._path, self._graph = path, graph
        kept = graph.metadata.get("tflite")
        self._subgraph = kept.subgraph if kept else 0
        self.reset()
        if [detail["name"] for detail in self._open(False).inputs] != [value.name for value in graph.inputs]:
            raise MissingRuntimeError("the model is cut at other inputs than its own")

    def reset(self) -> None:
        if self._graph.state or not hasattr(self, "_opened"):
            self._opened: dict[bool, _Session] = {}

    def _open(self, tracing: bool) -> _Session:
        if tracing not in self._opened:
            self._opened[tracing] = _Session(self._path, self._subgraph, tracing)
        return self._opened[tracing]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        session, names = self._open(False), [value.name for value in self._graph.outputs]
        if [detail["name"] for detail in session.outputs] == names:
            session.invoke(inputs)
            return [session.read(detail["index"]) for detail in session.outputs]
        everything = self.trace(inputs)
        return [everything[name] for name in names]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        session, wanted = self._open(True), {value.name for value in self._graph.values if value.producer}
        session.invoke(inputs)
        return {name: session.read(index) for name, index in session.results.items() if name in wanted}


class _Session:
    def __init__(self, path: Path, subgraph: int, tracing: bool) -> None:
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if tracing else OpResolverType.AUTO
        with native_logs_hidden(), warnings.catch_warnings(action="ignore"):
            self._lite = Interpreter(
                str(path),
                num_threads=1,
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=tracing,
            )
        if subgraph:
            raise MissingRuntimeError("only the first graph of a file can be run")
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
        for detail, array in zip(self.inputs, inputs, strict=True):
            self._lite.set_tensor(detail["index"], np.require(array, requirements="C"))
        self._lite.invoke()

    def read(self, index: int) -> Any:
        try:
            return self._lite.get_tensor(index)
        except ValueError:
            return np.zeros(0)  # The interpreter has no memory for an empty tensor.
