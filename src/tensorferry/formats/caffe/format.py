"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.caffe import TEXT_SUFFIX, WEIGHTS_SUFFIX, both_files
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


_FIRST_FIELD = re.compile(r"\s*(name|input(_dim|_shape)?|layers?|state|force_backward)\s*[:{<]")
_LAYER = re.compile(r"\blayers?[\s:\[]*+[{<]")


class Caffe(Format):
    name, title, suffixes = "caffe", "Caffe", (TEXT_SUFFIX, WEIGHTS_SUFFIX)
    options = ("weights",)
    needs_fixed_shapes = True
    keeps_order = False
    runtime_package = "opencv-python-headless"

    def recognises(self, probe: Probe) -> bool:
        if probe.head and probe.path.suffix.lower() in self.suffixes:
            return True
        text = re.sub(r"#.*", "", decode(probe.head))
        return bool(_FIRST_FIELD.match(text) and _LAYER.search(text))

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.caffe.reader import CaffeSource

        return CaffeSource(path, Path(options.weights) if options.weights else None)

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target:
        from tensorferry.formats.caffe.target import TARGET

        return TARGET

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written:
        from tensorferry.formats.caffe.writer import write_caffe

        return Written(write_caffe(graph, *both_files(path)))

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.caffe.runner import OpenCVRuntime

        return OpenCVRuntime(*both_files(path), graph)

    def source_runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.formats.caffe.runner import OpenCVRuntime

        return OpenCVRuntime.of_source(graph.metadata[self.name], graph)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.caffe.reads import reads

        return reads

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        from tensorferry.formats.caffe.writes import writes
        from tensorferry.formats.caffe.writes.table import with_blobs

        writes(op)(lambda node: with_blobs(function(node)))

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.caffe.reads import reads
        from tensorferry.formats.caffe.writes import writes

        return reads.ops, writes.ops


FORMATS = [Caffe()]
