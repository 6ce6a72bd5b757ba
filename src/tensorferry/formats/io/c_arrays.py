"""TFLite models as arrays in C source, as `xxd -i` and the TFLite Micro examples write them. Nothing is compiled."""

from __future__ import annotations

import re
from pathlib import Path

from tensorferry.errors import InvalidModelError
from tensorferry.formats.io.files import map_file
from tensorferry.ir import limits
from tensorferry.text import decode

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino")
_IDENTIFIER = b"TFL3"
_IDENTIFIER_AS_TEXT = re.compile(rb"(?i)0x54,\s*0x46,\s*0x4c,\s*0x33")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_ARRAY = re.compile(r"\b(\w{1,200}+)\s*+\[([^][]{0,200})\][^][{};]{0,200}\{([^{}]*+)(\}?)")
_BYTE = re.compile(r"(-?)(0[xX][0-9a-fA-F]{1,8}|0[0-7]{0,3}|[1-9]\d{0,2})[uU]?")


def may_hold_models(path: Path, head: bytes) -> bool:
    return bool(head) and (path.suffix.lower() in SUFFIXES or bool(_IDENTIFIER_AS_TEXT.search(head)))


def read_models(path: Path, *, is_optional: bool) -> dict[str, bytes]:
    """By the name of their array."""
    if path.stat().st_size > limits.LARGEST_C_SOURCE_BYTES:
        raise InvalidModelError(f"{path} is C source of more than {limits.LARGEST_C_SOURCE_BYTES >> 20} MiB")
    text = _COMMENT.sub(" ", decode(map_file(path)))
    # From standard input, xxd writes the numbers alone.
    arrays = _ARRAY.findall(text) or [("model", "", text, "}")]
    models: dict[str, bytes] = {}
    for name, size, body, closing in arrays:
        if [_byte(item) for item in body.split(",", 8)[4:8]] != list(_IDENTIFIER):
            continue
        model = _bytes_of(body, f"the array {name} in {path}")
        lengths = [size.strip(), *re.findall(rf"\b{name}_(?:len|length|size)\s*=\s*(\d{{1,12}})\s*;", text)]
        if not closing or any(re.fullmatch(r"[1-9]\d{0,11}", n) and int(n) > len(model) for n in lengths):
            raise InvalidModelError(f"the array {name} in {path} is cut short, at {len(model):,} bytes")
        if models.setdefault(name, model) != model:
            raise InvalidModelError(f"{path} has two arrays called {name}", hint="remove the one that is not compiled")
    if not models and not is_optional:
        hint = "give the file that has the bytes, not the header that declares them; generated C is not read back"
        raise InvalidModelError(f"{path} is not a model: no array in it holds a TFLite file", hint=hint)
    return models


def _byte(item: str) -> int | None:
    if not (found := _BYTE.fullmatch(item.strip())):
        return None
    digits = found[2].lower()
    number = int(digits, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
    return None if number > (128 if found[1] else 255) else -number % 256 if found[1] else number


def _bytes_of(body: str, what: str) -> bytes:
    items = body.rstrip().removesuffix(",").split(",")
    meanings = {}
    for item in dict.fromkeys(items):
        if (number := _byte(item)) is None:
            raise InvalidModelError(f"{what} has {item.strip()[:40]!r}, which is no byte")
        meanings[item] = number
    return bytes(map(meanings.__getitem__, items))
