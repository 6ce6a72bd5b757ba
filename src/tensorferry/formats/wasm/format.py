"""The format as the registry knows it. Its writer and runtime are imported when they are called."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format
from tensorferry.formats.c.format import C
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph


class Wasm(Format):
    name, title, suffixes = "wasm", "WebAssembly", (".wasm",)
    options = ("cpu", "max_ram")
    schemes = C.schemes
    cpus = ("simd128", "relaxed-simd", "portable")
    needs_fixed_shapes, has_float16, prunes_channels = C.needs_fixed_shapes, C.has_float16, C.prunes_channels
    pads_detections = C.pads_detections

    @property
    def rules_package(self) -> str:
        return C().rules_package

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.codegen.select.wasm import wasm_processor
        from tensorferry.formats.c.target import target_for

        return target_for(wasm_processor(options.cpu), fuses=options.max_ram is not None)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.wasm.writer import write_wasm

        return write_wasm(graph, path, options)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.codegen.select.wasm import wasm_processor
        from tensorferry.formats.wasm.runner import NodeRuntime

        return NodeRuntime(path, graph, wasm_processor(options.cpu))

    def installed_runtime(self) -> str | None:
        from tensorferry.formats.wasm.node import node_version

        version = node_version()
        return version and f"node {version}"

    def operators(self) -> tuple[list[str], list[str]]:
        return C().operators()


FORMATS = [Wasm()]
