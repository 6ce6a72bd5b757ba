"""Text files as people save them."""

from __future__ import annotations

import codecs

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes | memoryview) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or else in Windows-1252; lines end in LF."""
    raw = bytes(data)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if raw.startswith(mark)), None)
    if encoding is None and len(raw) > 3 and raw[:4].count(0) == 2 and (raw[0] == raw[2] == 0 or raw[1] == raw[3] == 0):
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    try:
        text = raw.decode(encoding or "utf-8-sig", errors="replace" if encoding else "strict")
    except UnicodeDecodeError:
        text = raw.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Text from a model, without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)
