"""The arrays of an HDF5 file, which may not lead to any other file. h5py's low-level calls are several times faster."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import h5py
import numpy as np
from h5py import h5a, h5d, h5l, h5s

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.formats.io.archives import most_unpacked_bytes
from tensorferry.ir import Array, limits


@contextlib.contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError) as error:
        raise InvalidModelError(
            f"its HDF5 data is cut short or damaged ({first_line(error)})", hint="download or save it again"
        ) from None


def _outside(path: str, how: str) -> InvalidModelError:
    return InvalidModelError(
        f"'{path}' is kept outside the file, as {how}",
        hint="if you trust it, load the model in Keras and save it again",
    )


@contextlib.contextmanager
def open_hdf5(source: Path | IO[bytes]) -> Iterator[Hdf5File]:
    with _damage_reported(), h5py.File(source, "r", locking=False) as file:
        yield Hdf5File(file)


class Hdf5File:
    def __init__(self, file: h5py.File) -> None:
        self._file, self._room = file, most_unpacked_bytes(file.id.get_filesize())
        kinds: dict[bytes, int] = {}
        file.id.links.visit(lambda path, link: kinds.update({path: link.type}), info=True)
        self.paths = {path.decode(errors="replace"): path for path in kinds}
        """Every group and array, by its path as text."""
        for path, raw in self.paths.items():
            if kinds[raw] not in (h5l.TYPE_HARD, h5l.TYPE_SOFT):
                raise _outside(path, "an external link")

    def _texts(self, group: str, name: str) -> list[str] | None:
        owner = self.paths[group] if group else b"."
        if not h5a.exists(self._file.id, name.encode(), obj_name=owner):
            return None
        attribute = h5a.open(self._file.id, name.encode(), obj_name=owner)
        shape, dtype = attribute.shape, attribute.dtype
        if shape is None or not h5py.check_string_dtype(dtype):
            return []
        limits.check_tensor_size(shape, dtype)
        items = np.empty(shape, dtype)
        attribute.read(items)
        return [item.decode(errors="replace") for item in items.flat]

    def text(self, group: str, name: str) -> str | None:
        return next(iter(self._texts(group, name) or ()), None)

    def names(self, group: str, name: str) -> list[str]:
        """A list of texts, which Keras cuts into `name0`, `name1`... when it is too long for one attribute."""
        if (whole := self._texts(group, name)) is not None:
            return whole
        parts: list[list[str]] = []
        while (part := self._texts(group, f"{name}{len(parts)}")) is not None:
            parts.append(part)
        return [item for part in parts for item in part]

    def array(self, path: str) -> Array:
        """An empty one for text, which only layers that we cannot translate hold."""
        if path not in self.paths:
            raise InvalidModelError(f"the weight '{path}' is missing", hint="download or save it again")
        dataset = h5d.open(self._file.id, self.paths[path])
        settings = dataset.get_create_plist()
        if settings.get_layout() == h5d.VIRTUAL:
            raise _outside(path, "a virtual dataset")
        if settings.get_external_count():
            raise _outside(path, "external storage")
        shape, dtype = dataset.shape, dataset.dtype
        is_bfloat16 = dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names
        if shape is None or not (dtype.kind in "biuf" or is_bfloat16):
            return np.empty(0, np.float32)
        limits.check_tensor_size(shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        self._room -= size
        if self._room < 0 or (size and not dataset.get_storage_size()):
            raise InvalidModelError(f"the file does not hold the {size:,} bytes of the weight '{path}'")
        array = np.empty(shape, dtype if is_bfloat16 else dtype.newbyteorder("="))
        if size:
            dataset.read(h5s.ALL, h5s.ALL, array)
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else array
