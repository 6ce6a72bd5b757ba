"""A TFLite file in LiteRT's GPU delegate, in float32."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.tflite.engines.process import EngineError, EngineProcess
from tensorferry.formats.tflite.kept import Kept, signature_key
from tensorferry.ir import Array, Graph, Value

_NO_ADAPTER = ("No adapters found", "GPU accelerator could not be loaded")


class GpuRuntime(Runtime):
    """On this machine's GPU, or else on Chromium's software Vulkan driver."""

    name = "LiteRT's GPU delegate"

    def __init__(self, path: Path, graph: Graph) -> None:
        self._graph, self._process = graph, opened(path)
        kept: Kept | None = graph.metadata.get("tflite")
        self._signature, self._keys = signature_key(kept), kept.keys if kept else {}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        def key(value: Value) -> str:
            return self._keys.get(value.name, value.name)

        given = dict(zip(map(key, self._graph.inputs), inputs, strict=True))
        wanted = {key(value): (value.static_shape, value.stored_dtype) for value in self._graph.outputs}
        return list(self._process.call("run", self._signature, given, wanted))


def opened(path: Path) -> EngineProcess:
    for in_software in (False, True):
        process = EngineProcess("gpu")
        try:
            process.call("open", str(path), in_software)
        except EngineError as error:
            if not any(sign in error.log for sign in _NO_ADAPTER):
                raise
        else:
            return process
    raise MissingRuntimeError("there is no GPU, nor Debian's chromium, whose software driver would do")
