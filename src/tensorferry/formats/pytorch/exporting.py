"""A model that is in memory, saved as a file for the length of one conversion."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorferry.errors import UnsupportedError, UsageError, first_line


@contextlib.contextmanager
def saved(model: object, example_inputs: object) -> Iterator[Path]:
    """`model` is an `ExportedProgram`, or a module."""
    program = _exported(model, example_inputs)
    # On Windows the file cannot go while a graph maps its weights.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.pt2")
        try:
            sys.modules["torch"].export.save(program, path)
        except Exception as error:
            raise UnsupportedError(f"torch.export.save fails on it: {first_line(error)}") from error
        yield path


def _exported(model: object, example_inputs: Any) -> Any:
    torch = sys.modules.get("torch")  # Whoever has such a model has imported it.
    if torch is None or not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise TypeError(f"a source is a path, an ExportedProgram or a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.export.ExportedProgram):
        if example_inputs is not None:
            raise UsageError("example_inputs= is for a module; an ExportedProgram has its own")
        return model
    if example_inputs is None:
        raise UsageError("a module needs example_inputs=", hint="give a tuple of the arguments of its forward method")
    try:
        if isinstance(example_inputs, Mapping):
            return torch.export.export(model, (), dict(example_inputs))
        is_listed = isinstance(example_inputs, tuple | list)
        return torch.export.export(model, tuple(example_inputs) if is_listed else (example_inputs,))
    except Exception as error:
        raise UnsupportedError(f"torch.export.export fails on it: {first_line(error)}") from error
