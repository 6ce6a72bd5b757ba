"""An ONNX file in ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from tensorferry.execute.runtime import Deployment, MissingRuntimeError, Runtime
from tensorferry.execute.saturation import PRECISE_OPTION
from tensorferry.execute.session import open_default_session, open_session, session_name
from tensorferry.formats.onnx.saturation import can_saturate
from tensorferry.ir import Array, Graph


class _Session(Runtime):
    """Feeds a session by the graph's names, and carries the state."""

    def __init__(self, name: str, session: Any, graph: Graph) -> None:
        self.name, self._session, self._graph = name, session, graph
        self._inputs = [value.name for value in graph.inputs]
        self._sinks = [value.name for value in graph.sinks]
        self.reset()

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


class OnnxRuntime(_Session):
    """Runs the operators as they are written, with the optimizer off."""

    def __init__(self, path: Path, graph: Graph) -> None:
        self._path = path
        has_signed_bytes = any(value.stored_dtype == "int8" for value in graph.values)
        try:
            session = open_session(self._model(), data_folder=path.parent) if has_signed_bytes else open_session(path)
        except Exception as error:
            if "is not a registered function/op" in str(error):
                raise MissingRuntimeError("ONNX Runtime lacks its custom operators") from None
            raise
        super().__init__(session_name(), session, graph)
        if {info.name for info in session.get_inputs()} != set(self._inputs):
            raise MissingRuntimeError("the model is cut at other inputs than its own")
        if not {info.name for info in session.get_outputs()}.issuperset(self._sinks):
            self._session = self._tracer

    def _model(self) -> onnx.ModelProto:
        return onnx.load(self._path, format="protobuf", load_external_data=False)

    def deployments(self) -> list[Deployment]:
        def opened(name: str, is_precise: bool) -> Runtime:
            return _Session(name, open_default_session(self._path, is_precise=is_precise), self._graph)

        default = opened("a default session of ONNX Runtime", is_precise=False)
        if not can_saturate(self._graph):
            return [Deployment(default)]
        precise = opened(f"ONNX Runtime with {PRECISE_OPTION}", is_precise=True)
        return [Deployment(precise), Deployment(default, is_warned_of=True)]

    @functools.cached_property
    def _tracer(self) -> Any:
        model = self._model()
        listed = {info.name for info in model.graph.output}
        wanted = {value.name for value in self._graph.values if value.producer and value.container is None} - listed
        model.graph.output.extend(
            onnx.ValueInfoProto(name=n) for node in model.graph.node for n in node.output if n and n in wanted
        )
        return open_session(model, data_folder=self._path.parent)

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return self._call(self._tracer, [info.name for info in self._tracer.get_outputs()], inputs)
