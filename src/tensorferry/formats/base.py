"""What a format provides. A subclass imports its reader, writer and runtime only when they are called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.formats.writing.emit import Emit
    from tensorferry.formats.writing.target import Target
    from tensorferry.formats.writing.written import Written
    from tensorferry.ir import Graph, Node

_HEAD_BYTES = 4096


class Probe:
    """A file or folder whose format is to be recognised."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def head(self) -> bytes:
        """The first few kilobytes; nothing for a folder."""
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as file:
            return file.read(_HEAD_BYTES)

    @functools.cached_property
    def members(self) -> list[str]:
        """The names in a ZIP file; none for anything else, or for one that is damaged."""
        import zipfile

        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        except (zipfile.BadZipFile, IsADirectoryError, NotImplementedError, ValueError):
            return []


class Format:
    """A reader overrides `recognises` and `parse`; a writer `lower` and `write`."""

    name: str
    """As in `--from` and `--to`."""
    title: str
    suffixes: tuple[str, ...] = ()
    """The endings of destinations that choose this format; "" stands for a folder."""
    options: tuple[str, ...] = ()
    """The fields of `FormatOptions` that only some formats take, and this one does."""
    framework = "tensorflow"
    """What `--verify-with` names to run it, if that is among its options."""
    schemes: tuple[str, ...] = ()
    """The quantization schemes that it can hold."""
    cpus: tuple[str, ...] = ()
    """The choices of `--cpu`."""
    runtimes: tuple[str, ...] = ()
    """The choices of `--runtime`."""
    strict_runtimes: tuple[str, ...] = ()
    """Those that do not load a model at all unless they take it whole."""
    needs_fixed_shapes = False
    has_float16 = True
    """If not, a float16 model gets inputs and outputs in float32."""
    casts_uint8 = True
    """If not, a float model dequantizes the pixels of `--raw-input`."""
    keeps_order = True
    """Whether a file states its inputs and outputs in an order."""
    prunes_channels = False
    """Whether `--prune-channels` is on by default."""
    pads_detections = False
    """Whether a detector's results get a fixed size and a count."""
    runtime_package: str | None = None
    """The Python distribution that runs it."""

    @property
    def can_read(self) -> bool:
        return type(self).parse is not Format.parse

    @property
    def can_write(self) -> bool:
        return type(self).write is not Format.write

    @property
    def rules_package(self) -> str:
        """Where its own rules are defined."""
        return type(self).__module__.rpartition(".")[0]

    def runs_in(self, framework: str | None) -> bool:
        return "verify_with" in self.options and framework == self.framework

    def recognises(self, probe: Probe) -> bool:
        return False

    def parse(self, path: Path, options: FormatOptions) -> Source:
        """The model in its own terms. Nothing is translated yet, so this works on a model that cannot be converted."""
        raise UnsupportedError(f"{self.title} can be written but not read")

    def for_runtime(self, name: str | None, destination: Path) -> Format:
        """The writer that `--runtime`, or the destination's name, asks for."""
        return self

    def arrange(self, graph: Graph, options: FormatOptions) -> None:
        """Rewrite a simplified graph in place into the layers that its runtimes do best, before it is quantized."""

    def with_needed_sizes(self, graph: Graph, options: FormatOptions) -> Graph:
        """A graph as it was read, or a new one with those open sizes fixed that `options` need fixed."""
        return graph

    def fuse(self, graph: Graph, options: FormatOptions) -> None:
        """Give a simplified graph the format's own operators that the user asked for, before it is quantized."""

    def adapts(self, graph: Graph, options: FormatOptions) -> bool:
        """Whether `adapt` has to be asked, which costs a copy of the graph."""
        return type(self).adapt is not Format.adapt

    def adapt(self, graph: Graph, options: FormatOptions) -> bool:
        """Requantize in place what the format cannot hold exactly, with a note. Says whether any number changed."""
        return False

    def lowering_target(self, graph: Graph, options: FormatOptions) -> Target | None:
        """What a built-in writer asks of a graph."""
        return None

    def lower(self, graph: Graph, options: FormatOptions) -> None:
        """Rewrite `graph` in place into what `write` takes, or raise `UnsupportedError` with all that is in the way."""
        if target := self.lowering_target(graph, options):
            from tensorferry.formats.writing.lowering import lower_to_target

            lower_to_target(graph, target)

    def legal_name(self, name: str) -> str:
        """The closest to `name` that a tensor may be called."""
        return name

    def write(self, graph: Graph, path: Path, options: FormatOptions) -> Written | Mapping[str, Any]:
        """Write a lowered graph, whose values have unique legal names, at `path` and beside it in an empty folder.

        Returns more keys for the summary.
        """
        raise UnsupportedError(f"{self.title} can be read but not written")

    def runtime_problems(self, graph: Graph) -> Mapping[str, Sequence[str]]:
        """For each of its runtimes, what that one would not take of a lowered graph."""
        return {}

    def is_replaceable_folder(self, folder: Path) -> bool:
        """Whether an existing folder holds a model of this format and nothing else, so that nothing else is lost."""
        return False

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        """The file in its own engine. `graph` was read from it or written to it, and names the inputs and outputs."""
        from tensorferry.execute.runtime import MissingRuntimeError

        raise MissingRuntimeError(f"no {self.title} runtime is in use")

    def source_runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        """`runtime` for a file that `graph` was read from, if that needs another one than a file that we wrote."""
        return self.runtime(path, graph, options)

    def installed_runtime(self) -> str | None:
        """The engine and its version, if there is one on this machine."""
        import importlib.metadata

        try:
            return self.runtime_package and f"{self.runtime_package} {importlib.metadata.version(self.runtime_package)}"
        except importlib.metadata.PackageNotFoundError:
            return None

    def reader_table(self) -> ReaderTable | None:
        """Where a plugin registers more of the format's operators."""
        return None

    def add_writer(self, op: str, function: Callable[[Node], Emit]) -> None:
        raise UsageError(f"the {self.title} writer takes no more operators", hint="define yours by an expansion")

    def operators(self) -> tuple[list[str], list[str]]:
        """For the manual: its own operators that are read, and the graph's operators that are written as they are."""
        return [], []
