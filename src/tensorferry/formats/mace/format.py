"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.errors import UnsupportedError
from tensorferry.formats.base import Format, Probe
from tensorferry.formats.io import wire
from tensorferry.formats.mace import PROGRAM
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph


def _starts_with_operator(net: bytes | memoryview) -> bool:
    """An operator has an output, a type and arguments. A TensorFlow node has its attributes in a field between."""
    first = wire.leading_fields(net)[:1]
    if not first or first[0][:2] != (1, wire.BYTES):
        return False
    numbers = {field.number for field in wire.leading_fields(first[0].payload) if field.kind == wire.BYTES}
    return {1, 2, 4} <= numbers <= {1, 2, 3, 4, 6, 7, 9} and not numbers.isdisjoint({6, 7})


class Mace(Format):
    name, title, suffixes = "mace", "MACE", (".pb",)
    schemes = ("uint8", "int8", "int16", "float16")
    needs_fixed_shapes = True

    def recognises(self, probe: Probe) -> bool:
        nets = [field.payload for field in wire.leading_fields(probe.head)[:3] if field[:2] == (3, wire.BYTES)]
        return _starts_with_operator(probe.head) or any(map(_starts_with_operator, nets))

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.mace.reader import MaceSource

        return MaceSource(path)

    def adapt(self, graph: Graph, options: FormatOptions) -> bool:
        from tensorferry.formats.mace.integers import conform

        if options.io_type not in (None, "float32"):
            raise UnsupportedError(
                "MACE's engine exchanges floats even with a quantized model", hint="leave out --io-type"
            )
        return conform(graph, options.quantize)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.mace.target import target_for

        return target_for(options.quantize)

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.mace.writer import write_mace

        return write_mace(graph, path)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.mace.runner import MaceRuntime

        return MaceRuntime(path, graph)

    def installed_runtime(self) -> str | None:
        return shutil.which(PROGRAM) and PROGRAM

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.mace.reads import reads

        return reads

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.mace.writes import writes

        return self.reader_table().ops, writes.ops


FORMATS = [Mace()]
