"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.tensorflow import PRODUCER, legal_node_name
from tensorferry.formats.tensorflow.io import recognition
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.emit import Emit
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph, Node


class _TensorFlow(Format):
    options = ("verify_with", "signature")
    runtime_package = "tensorflow"
    keeps_order = False

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.tensorflow.target import TARGET

        return TARGET

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.execute.runtime import MissingRuntimeError

        if options.verify_with != "tensorflow":
            raise MissingRuntimeError("TensorFlow is used only with --verify-with tensorflow")
        from tensorferry.formats.tensorflow.runner import TensorFlowRuntime

        return TensorFlowRuntime(path, graph, options.signature, is_saved_model=isinstance(self, SavedModel))

    def installed_runtime(self) -> str | None:
        import importlib.metadata

        for package in ("tensorflow", "tensorflow-cpu"):
            for found in importlib.metadata.distributions(name=package):
                return f"{package} {found.version}"
        return None

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.tensorflow.reads import reads

        return reads

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        from tensorferry.formats.tensorflow.writes.table import add_writer

        add_writer(op, function)

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.tensorflow.reads import reads
        from tensorferry.formats.tensorflow.writes import writes

        return reads.ops, writes.ops


class GraphDef(_TensorFlow):
    name, title, suffixes = "graphdef", "GraphDef", (".pb", ".pbtxt")

    def recognises(self, probe: Probe) -> bool:
        is_checkpoint = recognition.meta_graph_files(probe) or recognition.is_part_of_checkpoint(probe.path)
        return bool(is_checkpoint) or recognition.is_graph(probe)

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.tensorflow.files import read_graph_file

        return read_graph_file(path, options)

    def legal_name(self, name: str) -> str:
        return legal_node_name(name)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.tensorflow.writer import write_graph_def

        return Written(write_graph_def(graph, path))


class SavedModel(_TensorFlow):
    name, title, suffixes = "savedmodel", "SavedModel", ("",)

    def recognises(self, probe: Probe) -> bool:
        return recognition.saved_model_file(probe) is not None

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.tensorflow.files import read_saved_model

        return read_saved_model(path, options)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.tensorflow.writer import write_saved_model

        return Written(write_saved_model(graph, path))

    def is_replaceable_folder(self, folder: Path) -> bool:
        """Only one that we wrote: any other may hold the only copy of a trained model."""
        file = folder / recognition.SAVED_MODEL_FILES[0]
        is_alone = [path for path in folder.rglob("*") if not path.is_dir()] == [file]
        return is_alone and PRODUCER.encode() in Probe(file).head[:64]


FORMATS = [SavedModel(), GraphDef()]
