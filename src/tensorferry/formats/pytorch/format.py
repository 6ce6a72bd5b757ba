"""The format as the registry knows it. Its reader and runtime are imported when they are called."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.ir import Graph

_FIRST_HEADER_BYTES = 256
_FIRST_MEMBERS = (
    b"/archive_format",
    b"/data/weights/",
    b"/data/aotinductor/",
    b"/models/",
    b"serialized_exported_program.json",
)
_SURE_MEMBERS = ("archive_format", "serialized_exported_program.json")


class ExportedProgram(Format):
    name, title = "pt2", "PyTorch"
    options, framework = ("verify_with",), "torch"
    runtime_package = "torch"

    def recognises(self, probe: Probe) -> bool:
        is_zip, is_checkpoint = probe.head.startswith(b"PK\x03\x04"), b"/data.pkl" in probe.head[:_FIRST_HEADER_BYTES]
        if is_zip and probe.members and not any(name.endswith(_SURE_MEMBERS) for name in probe.members):
            return probe.path.suffix == ".pt2"  # Any zip may have a folder of models, or a .pt2 file.
        return is_zip and not is_checkpoint and any(member in probe.head for member in _FIRST_MEMBERS)

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.pytorch.reader import ExportedSource

        return ExportedSource(path)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.execute.runtime import MissingRuntimeError

        if options.verify_with != self.framework:
            raise MissingRuntimeError("PyTorch is used only with --verify-with torch")
        from tensorferry.formats.pytorch.runner import TorchRuntime

        return TorchRuntime(path, graph)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.pytorch.reads import reads

        return reads

    def operators(self) -> tuple[list[str], list[str]]:
        names = {
            op.split(".")[1] if op.startswith("aten.") else ".".join(op.split(".")[:2])
            for op in self.reader_table().ops
        }
        return sorted(names), []


FORMATS = [ExportedProgram()]
