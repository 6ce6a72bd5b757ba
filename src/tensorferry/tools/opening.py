"""Opening what a command is given as a model: a file, or the manifest of a split one."""

from __future__ import annotations

from pathlib import Path

from tensorferry.errors import UsageError
from tensorferry.options import FormatOptions, StrPath
from tensorferry.tools.models import Model, open_file
from tensorferry.tools.split import manifest


def open_model(source: StrPath, options: FormatOptions, *, is_one_of_many: bool = False) -> Model:
    if found := manifest.find(Path(source)):
        if stray := sorted(options.keys() - {"outputs"}):
            raise UsageError(f"a manifest takes no {stray[0].replace('_', ' ')}; only its outputs can be chosen")
        return manifest.open_parts(found, options.outputs)
    return open_file(Path(source), options, is_one_of_many=is_one_of_many)
