"""Protocol buffers' wire format, for looking into a message without parsing or copying it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tensorferry.errors import InvalidModelError

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_DAMAGED = "the file is cut short or damaged"


class Field(NamedTuple):
    number: int
    kind: int
    payload: memoryview
    whole: memoryview
    """With its tag and length."""


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """A number, and where it ends."""
    number = 0
    for shift, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return number, at + shift + 1
    raise InvalidModelError(_DAMAGED)


def varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def bytes_header(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a string or a message in field `number`."""
    return varint(number << 3 | BYTES) + varint(length)


def fields(message: bytes | memoryview, *, is_prefix: bool = False) -> Iterator[Field]:
    """The fields of a message. If it `is_prefix` of one, the last field may be incomplete."""
    data, at = memoryview(message), 0
    while at < len(data):
        start = at
        tag, at = read_varint(data, at)
        if tag & 7 == VARINT:
            end = read_varint(data, at)[1]
        elif tag & 7 == BYTES:
            length, at = read_varint(data, at)
            end = at + length
        else:
            end = at + (8 if tag & 7 == FIXED64 else 4)
        if tag < 8 or tag & 7 not in (VARINT, FIXED64, BYTES, FIXED32) or (end > len(data) and not is_prefix):
            raise InvalidModelError(_DAMAGED)
        yield Field(tag >> 3, tag & 7, data[at:end], data[start:end])
        at = end


def leading_fields(head: bytes | memoryview) -> list[Field]:
    """The fields that a file starts with, as far as they are sound. It serves to recognise formats."""
    found: list[Field] = []
    try:
        for field in fields(head, is_prefix=True):
            found.append(field)
    except InvalidModelError:
        pass
    return found
