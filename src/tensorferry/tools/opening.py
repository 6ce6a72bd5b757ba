"""Opening what a command is given as a model: a file, or the manifest of a split one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorferry.errors import UsageError
from tensorferry.formats.options import StrPath
from tensorferry.tools.models import Model, open_file, read_options
from tensorferry.tools.split import manifest


def open_model(source: StrPath, options: Mapping[str, Any]) -> Model:
    path, given = Path(source), read_options(options)
    if found := manifest.find(path):
        if stray := sorted(given.keys() - {"outputs"}):
            raise UsageError(f"a manifest takes no {stray[0].replace('_', ' ')}; only its outputs can be chosen")
        return manifest.open_parts(found, given.get("outputs"))
    return open_file(path, given)
