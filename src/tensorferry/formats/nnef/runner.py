"""An NNEF model in tract; or, if we wrote it and tract lacks one of its operations, in Khronos's interpreter."""

from __future__ import annotations

import importlib.metadata
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.execute.quiet import native_logs_hidden
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.nnef import GRAPH
from tensorferry.formats.nnef.container import Container, write_folder
from tensorferry.formats.nnef.parsing import Operation
from tensorferry.formats.nnef.reader import read_document
from tensorferry.formats.nnef.tensors import file_of
from tensorferry.ir import Array, Graph
from tensorferry.text import decode

_NOT_IN_TRACT = {
    *("add_n", "argmax_pool", "cast", "constant", "debox", "desample", "gather", "max_pool_with_index"),
    *("multilinear_upsample", "nearest_upsample", "rcp", "sample", "selu", "silu", "split", "update"),
}


def runtime_for(path: Path, graph: Graph, *, is_source: bool) -> Runtime:
    try:
        import nnef  # noqa: F401
        import tract  # noqa: F401
    except ImportError:
        raise MissingRuntimeError("tract or nnef is not installed (pip install 'tensorferry[nnef]')") from None
    container = Container(path)
    document = read_document(container)
    if [document.inputs, document.outputs] != [[v.name for v in side] for side in (graph.inputs, graph.outputs)]:
        raise MissingRuntimeError("the model is cut at other tensors than its own")
    shapes = {item.outputs[0]: tuple(item.attrs["shape"]) for item in document.operations if "shape" in item.attrs}
    if any(shapes[value.name] != value.shape for value in graph.inputs):
        raise MissingRuntimeError("tract takes only the input shapes that the file states")
    if document.quantization or graph.state:
        raise MissingRuntimeError(f"no NNEF runtime {'keeps state' if graph.state else 'follows graph.quant in full'}")
    obstacle = next((item for item in document.operations if not _suits_tract(item, shapes, is_source)), None)
    if obstacle and (is_source or obstacle.name == "conv"):
        raise MissingRuntimeError(f"tract does not compute {obstacle.name} '{obstacle.outputs[0]}' as NNEF defines it")
    # The runtimes get a folder of their own, with the text in UTF-8 and only the files that were checked.
    with tempfile.TemporaryDirectory() as folder, native_logs_hidden():
        files = [file_of(item.attrs["label"]) for item in document.operations if item.name == "variable"]
        write_folder(Path(folder), ((name, container.read(name)) for name in files))
        write_folder(Path(folder), [(GRAPH, decode(container.read(GRAPH)).encode())])
        return _Interpreter(folder, graph) if obstacle else _Tract(folder, graph)


def _suits_tract(item: Operation, shapes: dict[str, tuple[int, ...]], is_source: bool) -> bool:
    """On the others it fails, ends the process, or computes something else."""
    attrs, border = item.attrs, item.attrs.get("border", "constant")
    pads = [pad for pair in attrs.get("padding", ()) for pad in pair]
    if item.name in _NOT_IN_TRACT or min([*pads, *attrs.get("stride", ()), 0]) < 0:
        return False
    if item.name == "deconv" and is_source:
        filters = shapes.get(item.inputs[1], ())
        return border == "constant" and bool(pads) and filters[:2] == (attrs["groups"], 1) and not attrs["output_shape"]
    if "size" in attrs:
        is_on_images = len(attrs["size"]) > 2 and attrs["size"][:2] == [1, 1] and not any(pads[:4])
        is_unpadded = bool(pads) and not any(pads)
        return is_on_images and (
            border == "ignore" or (border == "constant" and (item.name != "max_pool" or is_unpadded))
        )
    if item.name == "slice":
        return all(bound >= 0 for bound in (*attrs["begin"], *attrs["end"]))
    if item.name.startswith("arg"):
        return len(attrs["axes"]) == 1
    is_plain_elu = item.name != "elu" or attrs["alpha"] == 1
    return is_plain_elu and (border == "constant" or (item.name, border) == ("pad", "reflect"))


class _Engine(Runtime):
    integer: type[np.integer[Any]]
    """Its one type for integers."""
    graph: Graph

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = [np.array(x, self.integer if x.dtype.kind == "i" else x.dtype, order="C") for x in inputs]
        with native_logs_hidden():
            results = self.call(arrays)
        return [np.array(y, value.dtype) for y, value in zip(results, self.graph.outputs, strict=True)]

    @abstractmethod
    def call(self, inputs: list[Array]) -> Sequence[Array]: ...


class _Tract(_Engine):
    integer = np.int64

    def __init__(self, folder: str, graph: Graph) -> None:
        import tract

        self.name, self.graph = f"tract {importlib.metadata.version('tract')}", graph
        self._model = tract.nnef().load(folder).into_runnable()

    def call(self, inputs: list[Array]) -> Sequence[Array]:
        return [np.array(y.to_numpy()) for y in self._model.run(inputs)]


class _Interpreter(_Engine):
    integer = np.int32

    def __init__(self, folder: str, graph: Graph) -> None:
        import nnef

        self.name, self.graph = f"Khronos's interpreter {importlib.metadata.version('nnef')}", graph
        self._session = nnef.Session(folder, lowered=[])
        weakref.finalize(self, self._session.__exit__, None, None, None)

    def call(self, inputs: list[Array]) -> Sequence[Array]:
        return list(self._session(*inputs))
