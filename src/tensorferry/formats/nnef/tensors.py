"""The binary file of one tensor."""

from __future__ import annotations

import math
import struct

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.nnef import TENSOR_MAGIC, TENSOR_SUFFIX
from tensorferry.ir import Array

MOST_AXES = 8
_HEADER = struct.Struct(f"<2sBBII{MOST_AXES}IIII72x")
_FLOAT, _UNSIGNED, _QUANTIZED_UNSIGNED, _QUANTIZED_SIGNED, _SIGNED, _LOGICAL = range(6)
_KINDS = {_FLOAT: "f", _UNSIGNED: "u", _QUANTIZED_UNSIGNED: "u", _QUANTIZED_SIGNED: "i", _SIGNED: "i", _LOGICAL: "b"}


def file_of(label: str) -> str:
    return label.lstrip("/") + TENSOR_SUFFIX


def read_tensor(data: memoryview, name: str) -> Array:
    if len(data) < _HEADER.size or data[:2] != TENSOR_MAGIC:
        is_pointer = bytes(data[:23]) == b"version https://git-lfs"
        hint = "fetch the model with `git lfs pull`" if is_pointer else "download or save it again"
        raise InvalidModelError(f"{name} is {'a Git LFS pointer' if is_pointer else 'no NNEF tensor'}", hint=hint)
    _, major, minor, length, rank, *sizes, bits, code, is_signed = _HEADER.unpack_from(data)
    # Before there was a code for signed integers, a flag told them from unsigned ones.
    kind = "i" if code == _UNSIGNED and is_signed else _KINDS.get(code)
    widths = {"f": (16, 32, 64), "b": (1, 8)}.get(kind or "", range(1, 65))
    if (major, minor) != (1, 0) or kind is None or bits not in widths:
        raise UnsupportedError(f"{name} has version {major}.{minor} and items of type {code:#x} with {bits} bits")
    count, items = math.prod(sizes[:rank]), data[_HEADER.size :]
    if rank > MOST_AXES or not len(items) == length == -(-count * bits // 8):
        raise InvalidModelError(f"{name} is cut short or damaged", hint="download or save it again")
    if bits in (8, 16, 32, 64):
        array = np.frombuffer(items, f"<{kind.replace('b', 'u')}{bits // 8}")
    else:
        digits = np.unpackbits(np.frombuffer(items, np.uint8), count=count * bits).reshape(count, bits)
        worth = 2 ** np.arange(bits - 1, -1, -1)
        worth[0] *= -1 if kind == "i" else 1
        array = digits @ worth
    return (array.astype(bool) if kind == "b" else array).reshape(sizes[:rank])


def tensor_bytes(array: Array, is_quantized: bool) -> bytes:
    kind = array.dtype.kind
    plain = {"f": _FLOAT, "u": _UNSIGNED, "i": _SIGNED, "b": _LOGICAL}
    code = {"u": _QUANTIZED_UNSIGNED, "i": _QUANTIZED_SIGNED}[kind] if is_quantized else plain[kind]
    items = np.packbits(array) if kind == "b" else array.astype(array.dtype.newbyteorder("<"), copy=False)
    if items.nbytes >= 2**32:
        raise UnsupportedError("an NNEF tensor cannot hold 4 GiB")
    sizes, bits = [*array.shape, *[0] * (MOST_AXES - array.ndim)], 1 if kind == "b" else 8 * array.itemsize
    return _HEADER.pack(TENSOR_MAGIC, 1, 0, items.nbytes, array.ndim, *sizes, bits, code, 0) + items.tobytes()
