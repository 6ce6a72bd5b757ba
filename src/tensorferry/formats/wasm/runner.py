"""The delivered files, run in node."""

from __future__ import annotations

from pathlib import Path

from tensorferry.codegen.run.runner import CompiledRuntime
from tensorferry.codegen.run.toolchain import Executable, output_of
from tensorferry.codegen.select.processor import Processor
from tensorferry.formats.wasm.javascript import script_beside
from tensorferry.formats.wasm.node import node_command, node_version


class _Script(Executable):
    def __init__(self, script: Path, cpu: str) -> None:
        self._command = [*node_command(cpu), str(Path(__file__).with_name("harness.mjs")), script.absolute().as_uri()]
        self.name = f"node {node_version()}"

    def run(self, calls: int, inputs: bytes) -> bytes:
        return output_of([*self._command, str(calls)], inputs)

    def trace(self, calls: int, inputs: bytes) -> bytes:
        return output_of([*self._command, str(calls), "trace"], inputs)


class NodeRuntime(CompiledRuntime):
    def _load(self, path: Path, processor: Processor) -> None:
        self._executable, self._by_rows = _Script(script_beside(path), processor.name), False
        self.name = self._executable.name
