"""Users' own rules, operators and formats. A plugin is a module that registers them when it is imported."""

from __future__ import annotations

import functools
import importlib.util
import sys
from pathlib import Path

from tensorferry.errors import TensorferryError, first_line

ENTRY_POINT_GROUP = "tensorferry.plugins"


def load_file(path: Path) -> None:
    name = f"tensorferry_plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not spec or not spec.loader or not path.is_file():
        raise TensorferryError(f"the plugin {path} is no Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except Exception as error:
        raise TensorferryError(f"the plugin {path} failed: {type(error).__name__}: {first_line(error)}") from error


@functools.cache
def load_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            raise TensorferryError(
                f"the plugin {entry.name} failed: {type(error).__name__}: {first_line(error)}"
            ) from error
