"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.options import FormatOptions
from tensorferry.formats.tflite import IDENTIFIER

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.tables import Emit, ReaderTable
    from tensorferry.ir import Graph, Node


class TFLite(Format):
    name, title, suffixes = "tflite", "TFLite", (".tflite", ".lite")
    options = ("signature",)
    schemes = ("int8", "uint8", "int16x8", "int4", "dynamic", "float16")
    runtime_package = "ai-edge-litert"

    def recognises(self, probe: Probe) -> bool:
        return probe.head[4:8] == IDENTIFIER

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.tflite.reader import read_tflite

        return read_tflite(path, options.get("signature"))

    def lower(self, graph: Graph, options: FormatOptions) -> None:
        from tensorferry.formats.tflite.lowering import lower_for_tflite

        lower_for_tflite(graph)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Mapping[str, Any]:
        from tensorferry.formats.tflite.writer import write_tflite

        return {"operators": write_tflite(graph, path)}

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.tflite.runner import open_runtime

        return open_runtime(path, graph)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.tflite.reads import reads

        return reads

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        from tensorferry.formats.tflite.writes import Operator, writes

        writes(op)(lambda node: Operator.emitted(function(node)))

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.tflite.reads import reads
        from tensorferry.formats.tflite.writes import writes

        return reads.ops, writes.ops


FORMATS = [TFLite()]
