"""Writes the module, the script that loads it, and that one's types."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tensorferry.codegen.emit.writer import write_c
from tensorferry.codegen.plan.program import Program, compile_graph
from tensorferry.codegen.select.wasm import wasm_processor
from tensorferry.errors import UnsupportedError
from tensorferry.execute.runtime import Measurements
from tensorferry.formats.c.written import Fused, WrittenC
from tensorferry.formats.wasm import javascript
from tensorferry.formats.wasm.compiler import Compiler, find_compiler
from tensorferry.ir import Graph
from tensorferry.options import FormatOptions

_MOST_CONSTANT_BYTES, _MOST_MEMORY_BYTES = 2**30 - 2**24, 2**31 - 2**24
"""Engines take modules of 1 GiB, and addresses reach the script with a sign. Both leave room for the rest."""


@dataclass(frozen=True, kw_only=True)
class WrittenWasm(WrittenC):
    compiler: str

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        script, types = javascript.script_beside(destination), javascript.declarations_beside(destination)
        return {
            "code": f"{destination.name}, {script.name} and {types.name} for --cpu {self.cpu}, by {self.compiler}",
            "memory": f"{self.arena_bytes:,} bytes of arena and {self.constant_bytes:,} of constants",
            **(self.fusion.summary() if self.fusion else {}),
        }


def write_wasm(graph: Graph, path: Path, options: FormatOptions) -> WrittenWasm:
    script, compiler = javascript.script_beside(path), find_compiler()
    program = compile_graph(graph, wasm_processor(options.cpu), options.max_ram)
    _require_room(program)
    path.write_bytes(_module(program, compiler))
    script.write_text(javascript.script_text(program, path.name), encoding="ascii")
    javascript.declarations_beside(path).write_text(javascript.declarations_text(graph), encoding="ascii")
    graph.notes += program.notes()
    return WrittenWasm(
        cpu=program.processor.name,
        compiler=compiler.name,
        arena_bytes=program.memory.arena.size,
        constant_bytes=program.constant_bytes,
        fusion=Fused.of(program, options) if program.trade_off else None,
    )


def _require_room(program: Program) -> None:
    constants, arena = program.constant_bytes, program.memory.arena.size
    if constants > _MOST_CONSTANT_BYTES or constants + arena > _MOST_MEMORY_BYTES:
        raise UnsupportedError(
            f"the model is too large for WebAssembly, with {constants:,} bytes of constants and {arena:,} of arena",
            hint="it holds 1 GiB of constants and 2 GiB in all; --quantize int8 and --max-ram may help",
        )


def _module(program: Program, compiler: Compiler) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
        write_c(program, Path(folder, "net.c"))
        source = shutil.copyfile(Path(__file__).with_name("exports.c"), Path(folder, "exports.c"))
        return compiler.build(source, [*program.processor.flags, f"-DFINGERPRINT={javascript.fingerprint(program)}"])
