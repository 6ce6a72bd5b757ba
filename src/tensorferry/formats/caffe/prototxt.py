"""Protocol buffers' text format without a schema, since every fork of Caffe has fields of its own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir import limits

Fields: TypeAlias = dict[str, Any]
"""A message. A field is a number, a truth value, a string, a `Word` or a message; or a tuple, if it is repeated."""


class Word(str):
    """A member of an enum, which is written without quotes."""


_TOKEN = re.compile(r"""\#.*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|[^\s\x1a]""")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_INTEGER = re.compile(r"[-+]?(?:(0[xX][0-9a-fA-F]{1,16})|(0[0-7]{0,22})|[1-9][0-9]{0,19})")
_REAL = re.compile(r"([-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf(?:inity)?|nan))f?", re.IGNORECASE | re.ASCII)
_ESCAPE = re.compile(rb"\\(?:([0-3]?[0-7]{1,2})|x([0-9a-fA-F]{1,2})|(.))")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_TRUTH = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_CLOSING = {"{": "}", "<": ">"}


def listed(field: Any) -> tuple[Any, ...]:
    """The values of a repeated field, however many it has."""
    return field if isinstance(field, tuple) else () if field is None else (field,)


def parse(text: str) -> Fields:
    return _Parser(text).message("", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.token, self.at = text, "", 0
        self.matches = (match for match in _TOKEN.finditer(text) if match[0][0] != "#")
        self.take()

    def take(self) -> str:
        taken, match = self.token, next(self.matches, None)
        self.token, self.at = (match[0], match.start()) if match else ("", len(self.text))
        return taken

    def skip(self, *tokens: str) -> bool:
        return self.token in tokens and bool(self.take())

    def fail(self, expected: str) -> InvalidModelError:
        line, found = self.text.count("\n", 0, self.at) + 1, repr(self.token[:40]) if self.token else "the end"
        return InvalidModelError(f"line {line} of the prototxt has {found} where {expected} belongs")

    def message(self, closing: str, depth: int) -> Fields:
        if depth > limits.DEEPEST_NESTING:
            raise InvalidModelError(f"the prototxt is nested more than {limits.DEEPEST_NESTING} deep")
        found: dict[str, list[Any]] = {}
        while self.token != closing:
            if not _NAME.fullmatch(self.token):
                raise self.fail(f"a field or '{closing}'" if closing else "a field")
            values = found.setdefault(self.take(), [])
            if not self.skip(":") and self.token not in (*_CLOSING, "["):
                raise self.fail("':' or '{'")
            values += self.values(depth)
            self.skip(",", ";")
        self.take()
        return {name: values[0] if len(values) == 1 else tuple(values) for name, values in found.items()}

    def values(self, depth: int) -> list[Any]:
        if not self.skip("["):
            return [self.value(depth)]
        values: list[Any] = []
        while not self.skip("]"):
            if values and not self.skip(","):
                raise self.fail("',' or ']'")
            values.append(self.value(depth))
        return values

    def value(self, depth: int) -> Any:
        if self.token in _CLOSING:
            return self.message(_CLOSING[self.take()], depth + 1)
        parts = []
        while len(self.token) > 1 and self.token[0] in "\"'":
            parts.append(_ESCAPE.sub(_unescape, self.take()[1:-1].encode(errors="replace")))
        if parts:
            return b"".join(parts).decode(errors="replace")
        if match := _INTEGER.fullmatch(self.token):
            return int(self.take(), 16 if match[1] else 8 if match[2] else 10)
        if match := _REAL.fullmatch(self.token):
            self.take()
            return float(match[1])
        if not _NAME.fullmatch(self.token):
            raise self.fail("a value")
        word = self.take()
        return _TRUTH.get(word, Word(word))


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = match.groups()
    return bytes([_CONTROLS.get(letter[0], letter[0]) if letter else int(octal or hexadecimal, 8 if octal else 16)])


def render(fields: Mapping[str, Any]) -> str:
    """The text of a message. A field of None is left out."""
    return "".join(_lines(fields, ""))


def _lines(fields: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, field in fields.items():
        for value in listed(field):
            if isinstance(value, dict):
                yield f"{indent}{name} {{\n"
                yield from _lines(value, indent + "  ")
                yield f"{indent}}}\n"
            else:
                yield f"{indent}{name}: {_scalar(value)}\n"


def _scalar(value: Any) -> str:
    if isinstance(value, Word):
        return value
    if isinstance(value, str):
        plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in value.encode())
        return f'"{"".join(plain)}"'
    return str(np.float32(value) if isinstance(value, float) else value).lower()
