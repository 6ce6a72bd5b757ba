"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.keras import CONFIG, HDF5_SIGNATURE, METADATA, WEIGHTS, ZIP_SIGNATURE, is_json
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Runtime
    from tensorferry.formats.reading.source import Source
    from tensorferry.formats.reading.table import ReaderTable
    from tensorferry.ir import Graph


class Keras(Format):
    name, title = "keras", "Keras"
    options = ("verify_with", "weights", "define")
    runtime_package = "keras"

    def recognises(self, probe: Probe) -> bool:
        if probe.path.is_dir():
            return all((probe.path / name).is_file() for name in (CONFIG, METADATA))
        if probe.head.startswith(ZIP_SIGNATURE):
            if probe.members and CONFIG not in probe.members:  # Other bundles have a metadata.json too.
                return probe.path.suffix == ".keras"
            first_member = probe.head[30:].decode("latin-1")
            return probe.path.suffix == ".keras" or first_member.startswith((CONFIG, METADATA, WEIGHTS))
        return probe.head.startswith(HDF5_SIGNATURE) or is_json(probe.head)

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.keras.containers import open_model
        from tensorferry.formats.keras.reader import KerasSource

        return KerasSource(open_model(path, _weights(options)), options.define)

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        from tensorferry.execute.runtime import MissingRuntimeError

        if options.verify_with != "tensorflow":
            raise MissingRuntimeError("Keras is used only with --verify-with tensorflow")
        from tensorferry.formats.keras.runner import KerasRuntime

        return KerasRuntime(path, _weights(options), graph, options.define)

    def reader_table(self) -> ReaderTable:
        from tensorferry.formats.keras.layers import reads

        return reads

    def operators(self) -> tuple[list[str], list[str]]:
        return [op for op in self.reader_table().ops if "(" not in op] + ["TimeDistributed"], []


def _weights(options: FormatOptions) -> Path | None:
    return Path(options.weights) if options.weights else None


FORMATS = [Keras()]
