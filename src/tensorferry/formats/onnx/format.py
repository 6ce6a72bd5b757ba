"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.io import wire
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Measurements, Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.emit import Emit
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph, Node


@dataclass(frozen=True, kw_only=True)
class WrittenOnnx(Written):
    opset: int

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        return {"opset": str(self.opset)}


class Onnx(Format):
    name, title, suffixes = "onnx", "ONNX", (".onnx",)
    options = ("opset", "runtime")
    runtimes = ("onnxruntime",)
    schemes = ("int8", "uint8", "int16x8", "int16", "int4", "int4-weights", "dynamic", "float16", "fixed-point")
    pads_detections = True
    runtime_package = "onnxruntime"

    def recognises(self, probe: Probe) -> bool:
        """A model starts with a small IR version, and goes on with its producer or its graph."""
        tags = [(field.number, field.kind) for field in wire.leading_fields(probe.head)[:2]]
        if len(tags) != 2 or tags[0] != (1, wire.VARINT) or not 2 <= tags[1][0] <= 8:
            return False
        # A SavedModel starts alike, with its version 1.
        return probe.head[1] < 64 and (probe.head[1] > 1 or probe.path.suffix == ".onnx")

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.onnx.reader import OnnxSource

        return OnnxSource(path)

    def arrange(self, graph: Graph, options: FormatOptions) -> None:
        if options.runtime:
            from tensorferry.rewrite.arrange import arrange

            arrange(graph)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.onnx.target import target_for

        return target_for(graph, options.opset, bool(options.runtime))

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.onnx.writer import write_onnx

        return WrittenOnnx(opset=write_onnx(graph, path, options.opset))

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.onnx.runner import OnnxRuntime

        return OnnxRuntime(path, graph)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.onnx.reads import reads

        return reads

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        from tensorferry.formats.onnx.writer import plugged

        plugged(op)(function)


FORMATS = [Onnx()]
