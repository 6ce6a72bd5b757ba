"""Saved variables: an index in LevelDB's table format, and the data files that it points into."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.io.messages import parse_binary
from tensorferry.formats.io.wire import read_varint
from tensorferry.formats.tensorflow.io.checksum import masked_crc32c
from tensorferry.formats.tensorflow.io.protos import pb
from tensorferry.formats.tensorflow.io.tensors import array_from_bytes, dtype_of, stored_shape
from tensorferry.ir import Array

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_LONGEST_KEY = 4096
_AGAIN = "download or save it again"


class Bundle:
    def __init__(self, index: Path) -> None:
        data = map_file(index)
        try:
            self._entries = dict(_table(data))
            header = parse_binary(pb.BundleHeaderProto, self._entries[b""])
        except (InvalidModelError, KeyError):
            raise InvalidModelError(f"{index} is cut short or damaged", hint=_AGAIN) from None
        if header.endianness:
            raise UnsupportedError(f"{index} was saved on a big-endian machine")
        self._shards: list[tuple[Path, memoryview]] = []
        for shard in range(header.num_shards):
            path = file_inside(index.parent, f"{index.stem}.data-{shard:05}-of-{header.num_shards:05}")
            self._shards.append((path, map_file(path)))
        self.files = [index, *(path for path, _ in self._shards)]

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._entries

    def __getitem__(self, key: str) -> Array:
        entry = parse_binary(pb.BundleEntryProto, self._entries[key.encode()])
        return self._joined(key, entry) if entry.slices else self._array(entry)

    def _array(self, entry: Any) -> Array:
        (path, shard), dtype = self._shards[entry.shard_id], dtype_of(entry.dtype)
        data = shard[entry.offset : entry.offset + entry.size]
        if dtype.kind != "O" and (len(data) != entry.size or masked_crc32c(data) != entry.crc32c):
            raise InvalidModelError(f"{path.name} is cut short or damaged", hint=_AGAIN)
        return array_from_bytes(data, dtype, stored_shape(entry.shape, dtype))

    def _joined(self, key: str, entry: Any) -> Array:
        """A partitioned variable, whose parts have entries of their own."""
        dtype, parts = dtype_of(entry.dtype), {}
        for part in entry.slices:
            name = _part_key(key, part.extent)
            where = tuple(slice(e.start, None if e.length < 0 else e.start + e.length) for e in part.extent)
            parts[name] = where, self._array(parse_binary(pb.BundleEntryProto, self._entries[name]))
        shape = stored_shape(entry.shape, dtype)
        if sum(array.size for _, array in parts.values()) != math.prod(shape):
            raise InvalidModelError(f"the parts of '{key}' do not make the whole")
        whole = np.zeros(shape, dtype)
        for where, array in parts.values():
            whole[where] = array
        return whole


def _part_key(key: str, extents: Any) -> bytes:
    """In TensorFlow's ordered code: a 0, the name, the rank, then each start and length."""

    def signed(number: int) -> bytes:
        length = max(number, ~number).bit_length() // 7 + 1
        header = (2**length - 1) << 7 * length
        return int.to_bytes(number % (1 << 8 * length) ^ header, length, "big")

    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + key.encode() + b"\0\1" + rank + b"".join(signed(e.start) + signed(e.length) for e in extents)


def _table(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    footer = data[-_FOOTER_BYTES:]
    if len(footer) < _FOOTER_BYTES or footer[-8:] != _MAGIC:
        raise InvalidModelError("it is no table")
    _, _, after_filters = _handle(footer)
    reached = 0
    for _, handle in _block(data, *_handle(footer[after_filters:])[:2]):
        start, size, _ = _handle(handle)
        if start < reached:
            raise InvalidModelError("its blocks overlap")
        reached = start + size
        yield from _block(data, start, size)


def _handle(data: memoryview) -> tuple[int, int, int]:
    """Where a block starts, its size, and the length of this handle."""
    start, at = read_varint(data, 0)
    return start, *read_varint(data, at)


def _block(data: memoryview, start: int, size: int) -> Iterator[tuple[bytes, memoryview]]:
    """Keys share their beginnings with the key before. A byte for the compression and a checksum follow the block."""
    block, trailer = data[start : start + size], data[start + size : start + size + 5]
    if len(trailer) < 5 or masked_crc32c(data[start : start + size + 1]) != int.from_bytes(trailer[1:], "little"):
        raise InvalidModelError("a checksum is wrong")
    if trailer[0]:
        raise UnsupportedError("the index of its variables is compressed", hint="save it again in a later TensorFlow")
    at, key, end = 0, b"", size - 4 * (int.from_bytes(block[-4:], "little") + 1)
    while at < end:
        shared, at = read_varint(block, at)
        own, at = read_varint(block, at)
        length, at = read_varint(block, at)
        if shared + own > _LONGEST_KEY:
            raise InvalidModelError("a key is too long")
        key = key[:shared] + bytes(block[at : at + own])
        yield key, block[at + own : at + own + length]
        at += own + length
