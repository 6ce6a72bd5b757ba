"""An ONNX file in ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.execute.session import open_session, session_name
from tensorferry.ir import Array, Graph


class OnnxRuntime(Runtime):
    """Runs the operators as they are written, with the optimizer off."""

    def __init__(self, path: Path, graph: Graph) -> None:
        self.name = session_name()
        self._path, self._graph = path, graph
        try:
            self._session = open_session(path)
        except Exception as error:
            if "is not a registered function/op" in str(error):
                raise MissingRuntimeError("ONNX Runtime lacks its custom operators") from None
            raise
        self._inputs = [value.name for value in graph.inputs]
        if {info.name for info in self._session.get_inputs()} != set(self._inputs):
            raise MissingRuntimeError("the model is cut at other inputs than its own")
        self._sinks = [value.name for value in graph.sinks]
        if not {info.name for info in self._session.get_outputs()}.issuperset(self._sinks):
            self._session = self._tracer
        self.reset()

    def load_as_users_do(self) -> None:
        open_session(self._path, optimize=True)

    @functools.cached_property
    def _tracer(self) -> Any:
        model = onnx.load(self._path, format="protobuf", load_external_data=False)
        listed = {info.name for info in model.graph.output}
        wanted = {value.name for value in self._graph.values if value.producer and value.container is None} - listed
        model.graph.output.extend(
            onnx.ValueInfoProto(name=n) for node in model.graph.node for n in node.output if n and n in wanted
        )
        return open_session(model.SerializeToString(), data_folder=self._path.parent)

    def reset(self) -> None:
        self._state: dict[str, Array] = {}

    def _call(self, session: Any, names: list[str], inputs: Sequence[Array]) -> dict[str, Array]:
        feed = {**self._state, **dict(zip(self._inputs, inputs, strict=True))}
        results = dict(zip(names, session.run(names, feed), strict=True))
        self._state = {entry.value.name: results[entry.updated.name] for entry in self._graph.state}
        return results

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = self._call(self._session, self._sinks, inputs)
        return [results[value.name] for value in self._graph.outputs]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return self._call(self._tracer, [info.name for info in self._tracer.get_outputs()], inputs)
