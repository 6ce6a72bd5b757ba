"""The files of a model, in a folder or in a tar archive. Nothing is ever unpacked under a name from the archive."""

from __future__ import annotations

import gzip
import io
import mmap
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.formats.base import Probe
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.nnef import ARCHIVE_SUFFIXES, GRAPH, GZIP_MAGIC, QUANTIZATION, TENSOR_SUFFIX, is_tar
from tensorferry.ir import limits

_LARGEST_READ = 2**20


class Container:
    def __init__(self, path: Path) -> None:
        self.files: list[Path] = []
        """Those that were read beside `path`."""
        self._path, self._members = path, None
        head = Probe(path).head
        if head.startswith(GZIP_MAGIC) or is_tar(head):
            self._members = _members_of(path, head.startswith(GZIP_MAGIC))

    def _file(self, name: str) -> Path:
        if self._path.is_dir():
            return file_inside(self._path, name)
        return self._path if name == GRAPH else file_inside(self._path.parent, name)

    def __contains__(self, name: str) -> bool:
        return self._file(name).exists() if self._members is None else name in self._members

    def read(self, name: str) -> memoryview:
        if self._members is not None:
            if (found := self._members.get(posixpath.normpath(name))) is None:
                raise InvalidModelError(f"the archive lacks {name}")
            return found
        data = map_file(file := self._file(name))
        self.files += [] if self._path.is_dir() or file == self._path else [file]
        # Every mapping keeps a file open, and a model may have thousands.
        return data if len(data) > _LARGEST_READ else memoryview(bytes(data))


class _ShortReads:
    """tarfile reads a long name in one piece, however long the archive says it is."""

    def __init__(self, file: Any) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_READ:
            raise tarfile.ReadError("a header is too long")
        return bytes(self._file.read(size))


def _members_of(path: Path, is_zipped: bool) -> dict[str, memoryview]:
    """What lies in the folder of the topmost graph.nnef."""
    with (gzip.open if is_zipped else open)(path, "rb") as file, tempfile.TemporaryFile() as spool:
        try:
            places = _spool(_ShortReads(file), spool)
            file.read(_LARGEST_READ)  # The checksum is at the end.
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            reason = f"the archive is cut short or damaged ({first_line(error)})"
            raise InvalidModelError(reason, hint="download or save it again") from None
        spool.flush()
        data = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) if spool.tell() else b"")
    roots = sorted((name.count("/"), name) for name in places if posixpath.basename(name) == GRAPH)
    if not roots or (len(roots) > 1 and roots[0][0] == roots[1][0]):
        raise InvalidModelError(f"the archive holds {len(roots)} files called {GRAPH}", hint="unpack it and choose")
    root = roots[0][1].removesuffix(GRAPH)
    return {name.removeprefix(root): data[place] for name, place in places.items() if name.startswith(root)}


def _spool(file: Any, spool: IO[bytes]) -> dict[str, slice]:
    places = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        total = 0
        for count, member in enumerate(archive):
            name, total = posixpath.normpath(member.name), total + member.size
            if total > limits.LARGEST_UNPACKED_BYTES or count > limits.MOST_NODES or member.size < 0:
                limit = f"{limits.LARGEST_UNPACKED_BYTES >> 30} GiB or {limits.MOST_NODES:,} files"
                raise InvalidModelError(f"the archive holds more than {limit}")
            if name.split("/")[0] in ("", "..") or not (member.isfile() or member.isdir()):
                raise InvalidModelError(f"the archive's entry {member.name!r} is a link or leads outside it")
            if name.endswith((GRAPH, QUANTIZATION, TENSOR_SUFFIX)) and (content := archive.extractfile(member)):
                places[name] = slice(spool.tell(), spool.tell() + member.size)
                shutil.copyfileobj(content, spool, _LARGEST_READ)
    return places


def write_container(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """An archive if the name says so, with nothing in it that depends on the time or the user; else a folder."""
    if not path.name.lower().endswith((*ARCHIVE_SUFFIXES, ".tar", ".tar.gz")):
        return write_folder(path, files)
    with path.open("wb") as raw:
        packed: Any = raw if path.suffix.lower() == ".tar" else gzip.GzipFile("", "wb", 1, raw, mtime=0)
        with packed, tarfile.open(fileobj=packed, mode="w:") as archive:
            for name, data in files:
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))


def write_folder(folder: Path, files: Iterable[tuple[str, bytes | memoryview]]) -> None:
    folder.mkdir(exist_ok=True)
    for name, data in files:
        file = file_inside(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
