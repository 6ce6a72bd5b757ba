"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorferry.codegen.select import processors
from tensorferry.formats.base import Format
from tensorferry.formats.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.ir import Graph


class C(Format):
    name, title, suffixes = "c", "C", (".c",)
    options = ("cpu", "max_ram", "max_flash")
    schemes = ("int8", "uint8")
    cpus = processors.NAMES
    needs_fixed_shapes = True
    prunes_channels = True

    def lower(self, graph: Graph, options: FormatOptions) -> None:
        from tensorferry.formats.c.lowering import lower_for_c

        lower_for_c(graph)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Mapping[str, Any]:
        from tensorferry.codegen.emit.writer import write_c
        from tensorferry.codegen.plan.program import compile_graph

        program = compile_graph(graph, processors.processor_named(options.get("cpu")))
        program.require_within(options.get("max_ram"), options.get("max_flash"))
        write_c(program, path)
        return {
            "cpu": program.processor.name,
            "arena_bytes": program.arena.size,
            "constant_bytes": program.constant_bytes,
        }

    def describe(self, destination: Path, facts: Mapping[str, Any]) -> Mapping[str, str]:
        processor = processors.processor_named(facts["cpu"])
        flags = f", built with {' '.join(processor.flags)}" if processor.flags else ""
        return {
            "code": f"{destination.name} and {destination.with_suffix('.h').name} for --cpu {processor.name}{flags}",
            "RAM": f"{facts['arena_bytes']:,} bytes of arena, with the inputs and outputs",
            "flash": f"{facts['constant_bytes']:,} bytes of constants, and the code",
            **processor.describe(facts),
        }

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.codegen.run.runner import CompiledRuntime

        return CompiledRuntime(path, graph, processors.processor_named(options.get("cpu")))

    def installed_runtime(self) -> str | None:
        from tensorferry.codegen.run.toolchain import compiler_version, host_compiler

        compiler = host_compiler()
        return compiler_version(compiler) if compiler else None

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.codegen.select.portable import writes

        return [], writes.ops


FORMATS = [C()]
