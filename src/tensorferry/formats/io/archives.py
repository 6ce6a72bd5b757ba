"""ZIP files, with a bound on what they unpack to."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from tensorferry.errors import InvalidModelError, UnsupportedError, first_line
from tensorferry.ir import limits

_ALWAYS_UNPACKED_BYTES, _MOST_COMPRESSION = 2**26, 100


def most_unpacked_bytes(file_size: int) -> int:
    """Trained weights hardly compress, so a large file that does is a bomb."""
    return min(max(_ALWAYS_UNPACKED_BYTES, _MOST_COMPRESSION * file_size), limits.LARGEST_UNPACKED_BYTES)


@contextlib.contextmanager
def open_zip(path: Path, hint: str) -> Iterator[zipfile.ZipFile]:
    """`hint` is for an archive that is sound, but is not unpacked."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(info.file_size for info in archive.infolist()) > most_unpacked_bytes(path.stat().st_size):
                raise InvalidModelError("the archive unpacks to far more than a model of its size can hold", hint=hint)
            for info in archive.infolist():
                # Python cannot bound what the other methods unpack to, and no framework uses them.
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise UnsupportedError(f"{info.filename} is compressed by an unusual method", hint=hint)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        message = f"the archive is cut short or damaged ({first_line(error)})"
        raise InvalidModelError(message, hint="download or save it again") from None


def unpacked(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    """No more is decompressed than the archive declares."""
    with archive.open(info) as file:
        return file.read(info.file_size + 1)
