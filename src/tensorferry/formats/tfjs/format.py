"""The format as the registry knows it. Its reader, writer and runtime are imported when they are called."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tensorferry.formats.base import Format, Probe
from tensorferry.formats.tfjs import MODEL_FILE
from tensorferry.options import FormatOptions
from tensorferry.text import uncommented

if TYPE_CHECKING:
    from tensorferry.formats.reading.source import Source

_SIGN = r'"modelTopology"|"weightsManifest"|"(graph|layers)-model"'


class TensorFlowJs(Format):
    name, title = "tfjs", "TF.js"
    options = ("define",)

    def recognises(self, probe: Probe) -> bool:
        text = uncommented(Probe(probe.path / MODEL_FILE).head if probe.path.is_dir() else probe.head)
        return text.lstrip().startswith("{") and bool(re.search(_SIGN, text))

    def parse(self, path: Path, options: FormatOptions) -> Source:
        from tensorferry.formats.tfjs.reader import read_tfjs

        return read_tfjs(path, options)


FORMATS = [TensorFlowJs()]
