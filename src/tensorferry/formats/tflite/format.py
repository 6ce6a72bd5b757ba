"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.tflite import IDENTIFIER
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.emit import Emit
    from tensorferry.formats.writing.target import Target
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

        return read_tflite(path, options.signature)

    def adapts(self, graph: Graph, options: FormatOptions) -> bool:
        return any(value.quant and value.quant.block_size for value in graph.values)

    def adapt(self, graph: Graph, options: FormatOptions) -> bool:
        from tensorferry.formats.tflite.blocks import fit_to_kernel

        return fit_to_kernel(graph)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.tflite.target import TARGET

        return TARGET

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.tflite.writer import write_tflite

        return Written(write_tflite(graph, path))

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.tflite.runner import open_runtime

        return open_runtime(path, graph)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.tflite.reads import reads

        return reads

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        from tensorferry.formats.tflite.writes import writes

        writes(op)(function)

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.tflite.reads import reads
        from tensorferry.formats.tflite.writes import writes

        return reads.ops, writes.ops


FORMATS = [TFLite()]
