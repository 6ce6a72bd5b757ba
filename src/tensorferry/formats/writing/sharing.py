"""Equal weights, such as an embedding that is tied to the last layer, are stored once."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array

_SAMPLED = 64


class SharedArrays:
    def __init__(self) -> None:
        self._firsts: dict[object, Array] = {}

    @staticmethod
    def _key(array: Array) -> object:
        return array.dtype, array.shape, array.flat[:: max(array.size // _SAMPLED, 1)].tobytes()

    def find(self, array: Array) -> Array | None:
        """An earlier array with the same bytes."""
        first, bits = self._firsts.get(self._key(array)), f"u{array.itemsize}"
        return (
            first
            if first is not None and array.itemsize <= 8 and np.array_equal(first.view(bits), array.view(bits))
            else None
        )

    def add(self, array: Array) -> Array:
        """`array`, or an earlier one that is equal to it."""
        found = self.find(array)
        self._firsts.setdefault(self._key(array), array)
        return array if found is None else found
