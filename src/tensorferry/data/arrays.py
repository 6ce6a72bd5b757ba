"""Arrays in files, read a few rows at a time. Nothing is unpickled."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Protocol

import numpy as np

from tensorferry.errors import TensorferryError, first_line
from tensorferry.ir import Array, DType, limits

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK"
_SIGNS_OF_DAMAGE = (EOFError, RuntimeError, SyntaxError, TokenError, ValueError, zipfile.BadZipFile, zlib.error)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TensorferryError(f"cannot read {path}: {error.strerror or first_line(error)}") from None
    except _SIGNS_OF_DAMAGE as error:
        raise TensorferryError(f"cannot read {path}: it is damaged ({first_line(error)})") from None


@dataclass
class StoredArray:
    """An array at `offset` in a file, or in a `member` of an archive. It is sliced like one, along its first axis."""

    path: Path
    member: str | None
    offset: int
    shape: tuple[int, ...]
    dtype: DType
    is_fortran: bool = False
    _stream: IO[bytes] | None = field(default=None, repr=False)
    """A compressed member has to be read from its start, so it stays open until its last row."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_stream": None}

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            hint = "save plain arrays of one shape each; for samples of different sizes, one file for each"
            raise TensorferryError(f"{self.path} holds pickled objects, which are never loaded", hint=hint)
        if self.is_fortran and not self.member:
            return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, "F")[rows])
        if self.is_fortran:
            return self._read(0, math.prod(self.shape)).reshape(self.shape, order="F")[rows]
        if not self.shape:
            return self._read(0, 1).reshape(())
        start, stop, _ = rows.indices(self.shape[0])
        row = math.prod(self.shape[1:])
        return self._read(start * row, stop * row).reshape(stop - start, *self.shape[1:])

    def _read(self, start: int, stop: int) -> Array:
        limits.check_tensor_size([stop - start], self.dtype)
        with reading(self.path):
            stream, self._stream = self._stream or _open(self.path, self.member), None
            try:
                stream.seek(self.offset + start * self.dtype.itemsize)
                data = stream.read((stop - start) * self.dtype.itemsize)
                if self.member and stop < math.prod(self.shape):
                    self._stream = stream
            finally:
                if not self._stream:
                    stream.close()
            return np.frombuffer(data, self.dtype, stop - start)


class Rows(Protocol):
    """An array, or something that is sliced like one along its first axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


def _open(path: Path, member: str | None) -> IO[bytes]:
    if member is None:
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:
        return archive.open(member)


def open_arrays(path: Path) -> dict[str, Rows]:
    """The arrays of an .npz file by name, or that of an .npy file as "x". Only their headers are read."""
    with reading(path), path.open("rb") as file:
        if not file.peek(2).startswith(ZIP_MAGIC):
            return {"x": _described(file, path, None, path.stat().st_size)}
        with zipfile.ZipFile(file) as archive:
            members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
            if not members:
                raise TensorferryError(f"{path} is an archive without arrays", hint="unpack it, and name the folder")
            return {
                info.filename.removesuffix(".npy"): _described(archive.open(info), path, info.filename, info.file_size)
                for info in members
            }


def _described(stream: IO[bytes], path: Path, member: str | None, size: int) -> StoredArray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if min(shape, default=0) < 0 or (not dtype.hasobject and stream.tell() + math.prod(shape) * dtype.itemsize > size):
        raise EOFError("it is shorter than its header says")
    return StoredArray(path.absolute(), member, stream.tell(), shape, dtype, is_fortran and len(shape) > 1)


class Spool:
    """A temporary file that takes what can be read only once, or only slowly. It goes when this object does."""

    def __init__(self) -> None:
        # It is read by name while it is open, which Windows forbids for a file that deletes itself.
        descriptor, name = tempfile.mkstemp(prefix="tensorferry-")
        self._path, self._file = Path(name), os.fdopen(descriptor, "wb")
        weakref.finalize(self, _remove, self._file, self._path)

    def add(self, array: Array, onto: StoredArray | None = None) -> StoredArray:
        """`array`, stored; or `onto`, which must be the last that was added, with the rows of `array` appended."""
        try:
            offset = self._file.tell()
            self._file.write(array.tobytes())
            self._file.flush()
        except OSError as error:
            hint = "make room there, or name another folder in TMPDIR"
            message = f"cannot keep the samples in {self._path.parent}: {error.strerror or first_line(error)}"
            raise TensorferryError(message, hint=hint) from None
        if onto is None:
            return StoredArray(self._path, None, offset, array.shape, array.dtype)
        onto.shape = (onto.shape[0] + len(array), *onto.shape[1:])
        return onto


def _remove(file: IO[bytes], path: Path) -> None:
    with contextlib.suppress(OSError):  # Closing repeats a write that has failed.
        file.close()
    path.unlink(missing_ok=True)
