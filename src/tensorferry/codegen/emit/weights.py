"""The long constants of a program as a binary file, which the caller hands over at run time.

Version 1 is a head of 64 bytes: "TFWEIGHT", the version and the file's size as little-endian integers of 8 bytes, the
SHA-256 of all that follows the head, and zeros. Then come the arrays, little end first, each at a multiple of 64.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tensorferry.codegen.emit.literals import LONG_ARRAY
from tensorferry.errors import UsageError
from tensorferry.ir import Array

ALIGNMENT, _VERSION = 64, 1
_HEAD = struct.Struct("<8sQQ32s8x")


class WeightsFile:
    def __init__(self, constants: Iterable[Array]) -> None:
        self.arrays = [array for array in constants if array.size >= LONG_ARRAY]
        self.offsets: dict[int, int] = {}
        """By the identity of an array."""
        self.size, digest = _HEAD.size, hashlib.sha256()
        for array in self.arrays:
            self.offsets[id(array)] = self.size
            self.size += array.nbytes + -array.nbytes % ALIGNMENT
        for piece in self._pieces():
            digest.update(piece)
        self.head = np.frombuffer(_HEAD.pack(b"TFWEIGHT", _VERSION, self.size, digest.digest()), np.uint8)

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines([self.head.data, *self._pieces()])

    def _pieces(self) -> Iterator[memoryview]:
        for array in self.arrays:
            yield array.astype(array.dtype.newbyteorder("<"), copy=False).data
            yield memoryview(bytes(-array.nbytes % ALIGNMENT))


def weights_beside(path: Path) -> Path:
    if path.suffix.lower() == ".weights":
        raise UsageError(f"{path.name} would be the name of the weights", hint="end the name in .c")
    return path.with_suffix(".weights")
