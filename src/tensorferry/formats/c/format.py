"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.codegen.select import processors
from tensorferry.formats.base import Format
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Measurements, Runtime
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph


@dataclass(frozen=True, kw_only=True)
class WrittenC(Written):
    cpu: str
    arena_bytes: int
    constant_bytes: int

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        flags = processors.processor_named(self.cpu).flags
        built = f", built with {' '.join(flags)}" if flags else ""
        rows = {
            "code": f"{destination.name} and {destination.with_suffix('.h').name} for --cpu {self.cpu}{built}",
            "RAM": f"{self.arena_bytes:,} bytes of arena, with the inputs and outputs",
            "flash": f"{self.constant_bytes:,} bytes of constants, and the code",
        }
        if measured:
            code = measured.code_bytes
            rows["RAM"] += f", and {measured.stack_bytes:,} of stack"
            rows["flash"] = f"{measured.flash_bytes - code:,} bytes of constants and {code:,} of code"
            rows["work"] = f"{measured.instructions:,} instructions an inference, counted in QEMU"
        return rows


class C(Format):
    name, title, suffixes = "c", "C", (".c",)
    options = ("cpu", "max_ram", "max_flash")
    schemes = ("int8", "uint8", "int4")
    cpus = processors.NAMES
    needs_fixed_shapes, has_float16 = True, False
    prunes_channels = True

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.c.target import target_for

        return target_for(processors.processor_named(options.cpu))

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.codegen.emit.writer import write_c
        from tensorferry.codegen.plan.program import compile_graph

        program = compile_graph(graph, processors.processor_named(options.cpu))
        program.require_within(options.max_ram, options.max_flash)
        write_c(program, path)
        return WrittenC(
            cpu=program.processor.name, arena_bytes=program.arena.size, constant_bytes=program.constant_bytes
        )

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.codegen.run.runner import CompiledRuntime

        return CompiledRuntime(path, graph, processors.processor_named(options.cpu))

    def installed_runtime(self) -> str | None:
        from tensorferry.codegen.run.toolchain import compiler_version, host_compiler

        compiler = host_compiler()
        return compiler_version(compiler) if compiler else None

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.codegen.select.portable import KERNELS

        return [], sorted({op for kernel in KERNELS for op in kernel.ops})


FORMATS = [C()]
