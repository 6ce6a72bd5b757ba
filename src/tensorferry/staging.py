"""Output appears all at once, and only on success."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tensorferry import supervision
from tensorferry.errors import TensorferryError

FolderTest = Callable[[Path], bool]
_LOCKS_MAPPED_FILES = os.name == "nt"


def check_destination(
    destination: Path, protected: Iterable[Path] = (), is_replaceable: FolderTest = lambda folder: False
) -> None:
    """Refuse to overwrite the source, or a folder that holds anything but an earlier result."""
    if not destination.exists():
        return
    real = destination.resolve()
    for path in protected:
        if path.exists() and (
            destination.samefile(path) or real.is_relative_to(path.resolve()) or path.resolve().is_relative_to(real)
        ):
            raise TensorferryError(
                f"{destination} is part of the source, which is never overwritten", hint="choose another name"
            )
    if destination.is_dir() and any(destination.iterdir()) and not is_replaceable(destination):
        raise TensorferryError(
            f"{destination} is a folder that holds other files", hint="remove it or choose another name"
        )
    if not (destination.is_dir() or destination.is_file()):
        raise TensorferryError(f"{destination} is a device or a pipe, not a file")


@contextlib.contextmanager
def staged(
    destination: Path, protected: Iterable[Path] = (), is_replaceable: FolderTest = lambda folder: False
) -> Iterator[Path]:
    """A path of the same name in a scratch folder. All that the block leaves there moves beside `destination`."""
    protected, parent = list(protected), destination.absolute().parent
    scratch = None
    try:
        check_destination(destination, protected, is_replaceable)
        parent.mkdir(parents=True, exist_ok=True)
        scratch = parent / f".tensorferry-{os.urandom(8).hex()}"
        supervision.tell("scratch", str(scratch))  # Before it exists, so that no signal can come between.
        scratch.mkdir(0o700)
        (new := scratch / "new").mkdir()
        yield new / destination.name
        _unmap_files()
        entries = sorted(new.iterdir())
        for entry in entries:
            check_destination(parent / entry.name, protected, is_replaceable)
        _move_in(entries, parent, scratch)
    except OSError as error:
        raise TensorferryError(f"cannot write {destination}: {error.strerror or error}") from None
    finally:
        if scratch:
            _unmap_files()
            shutil.rmtree(scratch, ignore_errors=True)


def _unmap_files() -> None:
    """The check maps what it reads back, and a graph is freed only with its cycles."""
    if _LOCKS_MAPPED_FILES:
        gc.collect()


def _move_in(entries: list[Path], parent: Path, scratch: Path) -> None:
    if len(entries) == 1 and entries[0].is_file() and not (parent / entries[0].name).is_dir():
        entries[0].replace(parent / entries[0].name)
        return
    done: list[tuple[Path, Path]] = []
    try:
        for number, entry in enumerate(entries):
            final = parent / entry.name
            for old, new in [(final, scratch / f"old {number}")] * os.path.lexists(final) + [(entry, final)]:
                done.append((old, new))
                old.rename(new)
    except BaseException:
        for old, new in reversed(done):
            if os.path.lexists(new) and not os.path.lexists(old):
                new.rename(old)
        raise
