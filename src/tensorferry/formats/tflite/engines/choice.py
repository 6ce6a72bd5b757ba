"""The engines that check a file which was written for one runtime."""

from __future__ import annotations

import importlib.metadata
import tempfile
import weakref
from pathlib import Path

from tensorferry.execute.runtime import Deployment, MissingRuntimeError, Runtime
from tensorferry.formats.tflite import ARRAY_SUFFIX, c_array
from tensorferry.formats.tflite.engines import micro, vela
from tensorferry.formats.tflite.engines.gpu import GpuRuntime
from tensorferry.formats.tflite.engines.litert import FirstGraphRuntime, open_runtime
from tensorferry.formats.tflite.kept import Kept
from tensorferry.formats.tflite.runtimes import TITLES
from tensorferry.ir import Graph
from tensorferry.ir.ops.composites import UPSAMPLING


def open_for(runtime: str, path: Path, graph: Graph) -> Runtime:
    """Where that runtime is not installed, LiteRT alone runs the file, and a note says so."""
    is_array = path.suffix.lower() == ARRAY_SUFFIX
    if is_array:
        folder = tempfile.TemporaryDirectory(prefix="tensorferry-")
        model, path = c_array.read_array(path), Path(folder.name, "model.tflite")
        path.write_bytes(model)
    try:
        engine = _engine(runtime, path, graph, is_array)
    except MissingRuntimeError as error:
        engine = open_runtime(path, graph)
        engine.notes = [f"the file was not tried in {TITLES[runtime]}: {error.message}"]
    if is_array:
        weakref.finalize(engine, folder.cleanup)
    return engine


def require_installed(package: str, extra: str) -> str:
    """Gives its version."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise MissingRuntimeError(f"pip install 'tensorferry[{extra}]' brings it") from None


def _engine(runtime: str, path: Path, graph: Graph, is_array: bool) -> Runtime:
    """A delegate shows no layers, so LiteRT's own kernels are checked by layer, and the delegate against those."""
    kept: Kept | None = graph.metadata.get("tflite")
    if kept and kept.subgraph:
        raise MissingRuntimeError("the signature's graph is not the file's first")
    if runtime != "xnnpack" and not all(value.is_static for value in graph.inputs):
        raise MissingRuntimeError("its inputs have open sizes")
    if runtime == "micro":
        require_installed(micro.PACKAGE, runtime)
        return micro.MicroRuntime(path, graph, measures=not is_array)
    if runtime == "ethos-u":
        version = require_installed(vela.PACKAGE, runtime)
        engine = FirstGraphRuntime(path, graph, uses_xnnpack=False)
        engine.name, engine.measured = f"{engine.name}, and compiled by Vela {version},", vela.compile_for_npu(path)
        return engine
    delegate = GpuRuntime(path, graph) if runtime == "gpu" else FirstGraphRuntime(path, graph)
    delegate.name = TITLES[runtime]
    return _BesideDelegate(path, graph, delegate)


class _BesideDelegate(FirstGraphRuntime):
    def __init__(self, path: Path, graph: Graph, delegate: Runtime) -> None:
        super().__init__(path, graph, uses_xnnpack=any(node.op == UPSAMPLING or node.is_opaque for node in graph.nodes))
        self.name, self._delegate = f"{self.name} and {delegate.name}", delegate

    def deployments(self) -> list[Deployment]:
        return [Deployment(self._delegate, is_asked_for=True)]
