"""Text files as people save them."""

from __future__ import annotations

import json
import re


def decode(data: bytes | memoryview) -> str:
    """Text in any Unicode encoding, with or without a byte order mark, or else in Windows-1252; lines end in LF."""
    raw = bytes(data)
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def uncommented(data: bytes | memoryview) -> str:
    """Decoded, with the lines that begin with // or # left empty."""
    return re.sub(r"(?m)^[ \t]*(//|#).*", "", decode(data))


def printable(text: str) -> str:
    """Text from a model, without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)
