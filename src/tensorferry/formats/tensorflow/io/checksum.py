"""CRC-32C in NumPy. It is linear, so words are joined in pairs, level by level, rather than one after another."""

from __future__ import annotations

import functools

import numpy as np

from tensorferry.ir import Array

_POLYNOMIAL = 0x82F63B78
_ALL = 0xFFFFFFFF
_CHUNK_WORDS = 2**16


def _advance(state: Array, bits: int) -> Array:
    for _ in range(bits):
        state = (state >> 1) ^ (state & 1) * np.uint32(_POLYNOMIAL)
    return state


def _apply(table: Array, words: Array) -> Array:
    result: Array = table[0].take(words & 255)
    for place in (1, 2, 3):
        result ^= table[place].take(words >> 8 * place & 255)
    return result


@functools.cache
def _skip(level: int) -> Array:
    """What 2 ** level words of zeros make of each byte of the state."""
    if level:
        return _apply(_skip(level - 1), _skip(level - 1))
    return _advance(np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None], 32)


def crc32c(data: bytes | memoryview) -> int:
    state, whole = np.array([_ALL], np.uint32), np.frombuffer(data, "<u4", len(data) // 4)
    for start in range(0, whole.size, _CHUNK_WORDS):
        chunk = whole[start : start + _CHUNK_WORDS]
        levels = (chunk.size - 1).bit_length()
        words = np.zeros(2**levels, np.uint32)
        words[-chunk.size :] = chunk
        words[-chunk.size] ^= state[0]
        for level in range(levels):
            words = _apply(_skip(level), words[::2]) ^ words[1::2]
        state = _apply(_skip(0), words)
    for byte in data[4 * whole.size :]:
        state = _advance(state ^ np.uint32(byte), 8)
    return int(state[0]) ^ _ALL


def masked_crc32c(data: bytes | memoryview) -> int:
    """As TensorFlow stores it."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ALL
