"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.ffmpeg import MAGIC
from tensorferry.formats.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.tables import ReaderTable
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

    def lower(self, graph: Graph, options: FormatOptions) -> None:
        from tensorferry.formats.ffmpeg.lowering import lower_for_ffmpeg

        lower_for_ffmpeg(graph, is_legacy=options.get("ffmpeg_legacy", False))

    def legal_name(self, name: str) -> str:
        """FFmpeg keeps 127 bytes, and a suffix may yet be added."""
        return name.replace("\0", "_").encode(errors="replace")[-120:].decode(errors="ignore")

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Mapping[str, Any]:
        from tensorferry.formats.ffmpeg.writer import write_ffmpeg

        return {"ffmpeg": write_ffmpeg(graph, path, is_legacy=options.get("ffmpeg_legacy", False))}

    def describe(self, destination: Path, facts: Mapping[str, Any]) -> Mapping[str, str]:
        from tensorferry.formats.ffmpeg.command import command_line

        needs = facts["ffmpeg"]
        return {"needs": f"FFmpeg {needs['releases']}", "run": command_line(destination, needs)}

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
