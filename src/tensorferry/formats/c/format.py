"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.codegen.select import processors
from tensorferry.formats.base import Format
from tensorferry.formats.c.written import Fused, WrittenC
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph


class C(Format):
    name, title, suffixes = "c", "C", (".c",)
    options = ("cpu", "max_ram", "max_flash", "rows", "threads", "external_weights", "self_test", "profile", "labels")
    schemes = ("int8", "uint8", "int16x8", "int4", "dynamic", "int4-weights")
    cpus = processors.NAMES
    needs_fixed_shapes, has_float16 = True, False
    prunes_channels = pads_detections = True

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.c.target import target_for

        return target_for(processors.processor_named(options.cpu), fuses=options.rows or options.max_ram is not None)

    def lower(self, graph: Graph, options: FormatOptions) -> None:
        from tensorferry.formats.c.fusing import interleave_image

        if options.rows:
            interleave_image(graph, options)
        super().lower(graph, options)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.codegen.emit.extras import extras_for
        from tensorferry.codegen.emit.weights import weights_beside
        from tensorferry.codegen.emit.writer import write_c
        from tensorferry.codegen.plan.layers import Build
        from tensorferry.codegen.plan.program import compile_graph

        processor = processors.processor_named(options.cpu)
        build = Build(options.threads or 1, options.external_weights)
        program = compile_graph(graph, processor, options.max_ram, options.rows, build)
        program.require_flash_within(options.max_flash)
        write_c(program, path, extras_for(graph, options))
        graph.notes += program.notes()
        return WrittenC(
            cpu=program.processor.name,
            arena_bytes=program.memory.arena.size,
            constant_bytes=program.constant_bytes,
            fusion=Fused.of(program, options) if program.trade_off else None,
            faster_cpus=processors.much_faster_than(processor.name, is_quantized=graph.is_quantized),
            threads=options.threads,
            weights_bytes=weights_beside(path).stat().st_size if options.external_weights else None,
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
        from tensorferry.codegen.select.processor import transformer_kernels

        return [], sorted({op for kernel in (*KERNELS, *transformer_kernels(None)) for op in kernel.ops})


FORMATS = [C()]
