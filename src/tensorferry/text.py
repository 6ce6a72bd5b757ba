"""Text files as people save them."""

from __future__ import annotations

import re
from pathlib import Path

from tensorferry.errors import TensorferryError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030"]
"""Given more to choose from, the library takes a short table of numbers in UTF-8 for an old code page."""
_MOST_CHAOS = 2.0
"""Model files are full of symbols, so only control characters may rule a reading out."""


def decode(data: bytes | memoryview) -> str:
    """The text in a file's bytes, with lines that end in LF. It is empty for bytes that are no text."""
    import charset_normalizer

    readings = charset_normalizer.from_bytes(bytes(data), cp_isolation=_ENCODINGS, threshold=_MOST_CHAOS)
    # The library ranks by how much a reading looks like prose. Bytes that are valid UTF-8 are hardly ever so by chance.
    text = str(min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=""))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_at_most(path: Path, most_bytes: int, hint: str) -> bytes:
    """Of a file that a flag names."""
    if not path.is_file():
        raise TensorferryError(f"there is no file {path}")
    if path.stat().st_size > most_bytes:
        raise TensorferryError(f"{path} has over {most_bytes:,} bytes", hint=hint)
    return path.read_bytes()


def uncommented(data: bytes | memoryview) -> str:
    """Decoded, with the lines that begin with // or # left empty."""
    return re.sub(r"(?m)^[ \t]*(//|#).*", "", decode(data))


def printable(text: str) -> str:
    """Text from a model, without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def shortened(name: str, letters: int = 34) -> str:
    return name if len(name) <= letters else f"{name[: letters // 2 - 1]}\N{HORIZONTAL ELLIPSIS}{name[-letters // 2 :]}"
