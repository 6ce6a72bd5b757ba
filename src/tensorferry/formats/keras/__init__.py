"""Keras models as .h5 (Keras 2.0 to 3) and .keras, read without Keras."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.formats.source import Source

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ZIP_SIGNATURE = b"PK\x03\x04"
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


class Keras(Format):
    name, title = "keras", "Keras"

    def recognises(self, probe: Probe) -> bool:
        if probe.path.is_dir():
            return all((probe.path / name).is_file() for name in (CONFIG, METADATA))
        if probe.head.startswith(ZIP_SIGNATURE):
            first_member = probe.head[30:].decode("latin-1")
            return probe.path.suffix == ".keras" or first_member.startswith((CONFIG, METADATA, WEIGHTS))
        return probe.head.startswith(HDF5_SIGNATURE)

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.keras.containers import open_model
        from tensorferry.formats.keras.reader import KerasSource

        return KerasSource(open_model(path))

    def operators(self) -> tuple[list[str], list[str]]:
        from tensorferry.formats.keras.layers import reads

        return reads.ops, []


FORMATS = [Keras()]
