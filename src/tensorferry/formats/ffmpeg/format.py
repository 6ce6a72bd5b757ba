"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.ffmpeg import MAGIC
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.target import Target
    from tensorferry.ir import Graph


_LEGACY_START = (range(1, 4096), (1,), range(1, 256), range(3), range(5), (1, 3), range(1, 2**16), range(1, 256))
"""A file without a header starts with its number of layers and the fields of a convolution."""


class FFmpeg(Format):
    name, title, suffixes = "ffmpeg", "FFmpeg", (".model",)
    options = ("ffmpeg_legacy",)

    def recognises(self, probe: Probe) -> bool:
        numbers = struct.unpack_from("<8i", probe.head.ljust(32, b"\0"))
        return probe.head.startswith(MAGIC) or all(n in known for n, known in zip(numbers, _LEGACY_START, strict=True))

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.ffmpeg.reader import FFmpegSource

        return FFmpegSource(path)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.ffmpeg.target import target_for

        return target_for(is_legacy=options.ffmpeg_legacy)

    def legal_name(self, name: str) -> str:
        """FFmpeg keeps 127 bytes, and a suffix may yet be added."""
        return name.replace("\0", "_").encode(errors="replace")[-120:].decode(errors="ignore")

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.ffmpeg.writer import write_ffmpeg

        return write_ffmpeg(graph, path, is_legacy=options.ffmpeg_legacy)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.ffmpeg.runner import FFmpegRuntime

        return FFmpegRuntime(path, graph)

    def installed_runtime(self) -> str | None:
        from tensorferry.formats.ffmpeg.command import installed_ffmpeg

        return installed_ffmpeg()

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.ffmpeg.reader import reads

        return reads

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.ffmpeg.writer import writes

        return self.reader_table().ops, writes.ops


FORMATS = [FFmpeg()]
