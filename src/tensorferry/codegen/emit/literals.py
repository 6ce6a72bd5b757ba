"""Numbers, types and text as C spells them."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.ir import Array, DType

TYPES = {
    "bool": "uint8_t",
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
LONG_ARRAY = 1024
"""So many elements are not written as numbers, where there is a better way."""
_LONGEST_COMMENT = 100
_STRING_LINE_BYTES = 64


def short_name(dtype: DType) -> str:
    return {"f": "f", "i": "s"}.get(dtype.kind, "u") + str(8 * dtype.itemsize)


def number(item: Any, suffix: str = "f") -> str:
    if isinstance(item, float | np.floating):
        with np.errstate(over="ignore"):
            real = np.float32(item) if suffix else np.float64(item)
        if math.isfinite(real):
            return f"{real!s}{suffix}"
        return "NAN" if math.isnan(real) else "INFINITY" if real > 0 else "-INFINITY"
    whole = int(item)
    return "INT64_MIN" if whole == -(2**63) else f"{whole}u" if whole >= 2**63 else str(whole)


def numbers(array: Array) -> str:
    """The lines of an initializer."""
    flat = array.reshape(-1)
    if array.dtype.kind == "f" or array.itemsize == 8:
        items = [number(item, "f" if array.itemsize == 4 else "") for item in flat]
    else:
        items = list(map(str, flat.astype(np.int64).tolist()))
    count = 24 if array.itemsize == 1 else 8
    return "".join(f"    {','.join(items[start : start + count])},\n" for start in range(0, len(items), count))


def string(array: Array) -> str:
    """An array's bytes, little end first, as the lines of a string literal. Compilers read that far faster."""
    escapes = np.frombuffer("".join(f"\\{byte:03o}" for byte in range(256)).encode(), np.uint32)
    text = escapes[np.frombuffer(array.astype(array.dtype.newbyteorder("<")).tobytes(), np.uint8)].tobytes().decode()
    width = 4 * _STRING_LINE_BYTES
    return "".join(f'"{text[start : start + width]}"\n' for start in range(0, len(text), width))


def quoted(words: str) -> str:
    """A string literal in UTF-8, in which all but plain characters are escaped."""
    plain = re.sub(rb"[^A-Za-z0-9 _.,:'/-]", lambda found: b"\\%03o" % found[0][0], words.encode(errors="replace"))
    return f'"{plain.decode()}"'


def comment(text: str) -> str:
    """Without any character that could end the comment, continue its line or form a trigraph."""
    safe = re.sub(r"[^A-Za-z0-9 _.,:;'()\[\]=+/-]", "_", text)
    return f"/* {safe if len(safe) <= _LONGEST_COMMENT else safe[: _LONGEST_COMMENT - 3] + '...'} */"


def prefix_of(path: Path) -> str:
    """What the names in a file begin with."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", path.stem)
    return name if name[:1].isalpha() else f"net_{name}"


def header_beside(path: Path) -> Path:
    header = path.with_suffix(".h")
    if header == path or re.search(r'["\\\x00-\x1f]|\?\?', header.name):
        hint = f"choose a name such as net{path.suffix if header != path else '.c'}"
        raise UsageError(f"a C file named {path.name!r} cannot include its header", hint=hint)
    return header
