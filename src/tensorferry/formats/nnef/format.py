"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.nnef import (
    ARCHIVE_SUFFIXES,
    GRAPH,
    GZIP_MAGIC,
    QUANTIZATION,
    TENSOR_MAGIC,
    TENSOR_SUFFIX,
    is_tar,
)
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions
from tensorferry.text import decode

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.emit import Emit
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph, Node


_KEYWORDS = re.compile(
    "else|extension|for|fragment|graph|if|in|integer|length_of|logical|range_of|scalar|shape_of|string|tensor|version"
    "|yield|(true|false|inf|[0-9]).*|"  # tract takes the start of these for a literal.
)


class NNEF(Format):
    name, title, suffixes = "nnef", "NNEF", (".nnef", *ARCHIVE_SUFFIXES)
    options = ("nnef_borders",)
    schemes = ("int8", "uint8")
    needs_fixed_shapes = True
    runtime_package = "tract"

    def recognises(self, probe: Probe) -> bool:
        if probe.path.is_dir():
            return (probe.path / GRAPH).exists()
        head = _unzipped(probe.head)
        if is_tar(head):
            signs = (GRAPH.encode(), QUANTIZATION.encode(), b"\0" + TENSOR_MAGIC + b"\1\0")
            return ".nnef" in probe.path.suffixes or any(sign in head for sign in signs)
        text = re.sub(r"#.*", "", decode(head))
        return probe.path.name == GRAPH or bool(re.match(r"\s*version\s+1\.\d+\s*;", text))

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.nnef.reader import NNEFSource

        return NNEFSource(path)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.nnef.target import target_for

        return target_for(with_borders=options.nnef_borders)

    def legal_name(self, name: str) -> str:
        plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
        return f"_{plain}" if _KEYWORDS.fullmatch(plain) else plain

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.nnef.writer import write_nnef

        return Written(write_nnef(graph, path, options.nnef_borders))

    def is_replaceable_folder(self, folder: Path) -> bool:
        def is_tensor(file: Path) -> bool:
            return file.suffix == TENSOR_SUFFIX and Probe(file).head.startswith(TENSOR_MAGIC)

        others = (entry for entry in folder.rglob("*") if entry not in (folder / GRAPH, folder / QUANTIZATION))
        return (folder / GRAPH).is_file() and all(entry.is_dir() or is_tensor(entry) for entry in others)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.nnef.runner import runtime_for

        return runtime_for(path, graph, is_source=False)

    def source_runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.nnef.runner import runtime_for

        return runtime_for(path, graph, is_source=True)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.nnef.reads import reads

        return reads

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        from tensorferry.formats.nnef.writes import writes
        from tensorferry.formats.nnef.writes.table import without_omissions

        writes(op)(lambda node: without_omissions(function(node)))

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.nnef.reads import COMPOUND, reads
        from tensorferry.formats.nnef.writes import writes

        return sorted([*reads.ops, *COMPOUND]), writes.ops


def _unzipped(head: bytes) -> bytes:
    try:
        return zlib.decompressobj(31).decompress(head, 2**16) if head.startswith(GZIP_MAGIC) else head
    except zlib.error:
        return b""


FORMATS = [NNEF()]
