"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.errors import UsageError
from tensorferry.formats.base import Format, Probe
from tensorferry.formats.tflite import ARRAY_SUFFIX, IDENTIFIER
from tensorferry.formats.tflite.runtimes import TITLES
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.emit import Emit
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph, Node


_SCHEMES = {"micro": ("int8", "int16x8", "int4", "float16"), "ethos-u": ("int8", "int16x8", "int4")}
"""Of the runtimes that take fewer than LiteRT."""


class TFLite(Format):
    name, title, suffixes = "tflite", "TFLite", (".tflite", ".lite", ARRAY_SUFFIX)
    options = ("signature", "runtime", "fused_lstm")
    schemes: tuple[str, ...] = ("int8", "uint8", "int16x8", "int4", "int4-weights", "dynamic", "float16")
    runtimes, strict_runtimes = tuple(TITLES), ("micro",)
    pads_detections = True
    casts_uint8 = False  # TFLite Micro and XNNPACK cannot.
    runtime_package = "ai-edge-litert"

    def __init__(self, runtime: str | None = None) -> None:
        self._runtime = runtime
        if runtime:
            self.title, self.schemes = TITLES[runtime], _SCHEMES.get(runtime, self.schemes)
            self.needs_fixed_shapes, self.has_float16 = runtime != "xnnpack", False

    def for_runtime(self, name: str | None, destination: Path) -> Format:
        if destination.suffix.lower() == ARRAY_SUFFIX:
            if name not in (None, "micro"):
                hint = "Vela compiles a .tflite file for your own NPU and its memory" if name == "ethos-u" else None
                raise UsageError(f"a {ARRAY_SUFFIX} file is for --runtime micro", hint=hint)
            name = "micro"
        return TFLite(name) if name else self

    def recognises(self, probe: Probe) -> bool:
        return probe.head[4:8] == IDENTIFIER

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.tflite.reader import read_tflite

        return read_tflite(path, options.signature)

    def arrange(self, graph: Graph, options: FormatOptions) -> None:
        from tensorferry.rewrite.arrange import arrange
        from tensorferry.rewrite.lower.legalize import decompose
        from tensorferry.rewrite.simplify import simplify

        if decompose(graph, lambda node: node.op != "Attention"):
            simplify(graph)
        arrange(graph)

    def with_needed_sizes(self, graph: Graph, options: FormatOptions) -> Graph:
        if not options.fused_lstm:
            return graph
        from tensorferry.formats.tflite.fusing import with_fixed_batches

        return with_fixed_batches(graph)

    def fuse(self, graph: Graph, options: FormatOptions) -> None:
        if not options.fused_lstm:
            return
        if self._runtime == "gpu":
            raise UsageError(f"{self.title} has no fused LSTM", hint="leave out --fused-lstm")
        from tensorferry.formats.tflite.fusing import fuse

        fuse(graph, options.quantize)

    def adapts(self, graph: Graph, options: FormatOptions) -> bool:
        has_kernel = self._runtime in (None, "xnnpack")
        return has_kernel and any(value.quant and value.quant.block_size for value in graph.values)

    def adapt(self, graph: Graph, options: FormatOptions) -> bool:
        from tensorferry.formats.tflite.blocks import fit_to_kernel

        return self.adapts(graph, options) and fit_to_kernel(graph)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.tflite.runtimes.targets import target_for

        return target_for(self._runtime, bool(options.io_type))

    def runtime_problems(self, graph: Graph) -> Mapping[str, Sequence[str]]:
        from tensorferry.formats.tflite.delivery import packed_for

        return packed_for(self._runtime, graph).runtime_problems()

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.tflite.delivery import deliver

        return deliver(self._runtime, graph, path)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        if self._runtime:
            from tensorferry.formats.tflite.engines.choice import open_for

            return open_for(self._runtime, path, graph)
        from tensorferry.formats.tflite.engines.litert import open_runtime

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
