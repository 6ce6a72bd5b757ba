"""Reading the files of a model that may come from anywhere."""

from __future__ import annotations

import mmap
from pathlib import Path

from tensorferry.errors import InvalidModelError


def map_file(path: Path) -> memoryview:
    """A file's bytes without a copy. Arrays made from them are read-only views."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidModelError(f"{path} is not a file")
        with path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b"")
    except FileNotFoundError:
        raise InvalidModelError(f"{path} is missing", hint="keep all the files of a model together") from None
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror or error}") from None


def file_inside(folder: Path, name: str, model: Path | None = None) -> Path:
    """The file that a model names, which must not lead out of the model's folder, not even through a link.

    In a hub's cache the file `model` is a link itself, so a link may also lead to the folder that it really lies in.
    """
    path = folder / name.replace("\\", "/")
    real = None if "\0" in name else path.resolve()
    is_beside_model = model and real and path.is_symlink() and real.parent == model.resolve().parent
    if not (is_beside_model or (real and real.is_relative_to(folder.resolve()))):
        raise InvalidModelError(
            f"the model refers to {name!r}, which is outside its folder",
            hint="if you trust it, copy the model and its files into one folder, with links resolved (cp -L)",
        )
    return path
