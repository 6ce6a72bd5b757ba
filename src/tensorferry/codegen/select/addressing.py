"""Where the matrices of a tensor lie in the tensors that it is rearranged from or to, so that nothing is copied."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.select.portable.movement import strided_reads
from tensorferry.errors import require
from tensorferry.ir import Array, Node, Value


class StridedMatrices(NamedTuple):
    """The last two axes of a tensor, in `base`. The elements of a row are neighbours."""

    base: Value
    starts: Array
    """Of each matrix. It has the tensor's other axes."""
    row_step: int
    """0 if there is one row, which then serves for any number."""

    @classmethod
    def of(cls, value: Value) -> StridedMatrices:
        found = cls.at(value, _places(value))
        assert found
        return found

    @classmethod
    def at(cls, base: Value, places: Array) -> StridedMatrices | None:
        """From where each element is in `base`; None if that is not so regular."""
        places = np.atleast_2d(places)
        starts, rows, columns = places[..., :1, :1], np.arange(places.shape[-2])[:, None], np.arange(places.shape[-1])
        step = int(places[..., -1, 0].flat[0] - starts.flat[0]) // max(len(rows) - 1, 1)
        return cls(base, starts[..., 0, 0], step) if np.array_equal(places, starts + rows * step + columns) else None


def earliest_source(value: Value) -> StridedMatrices:
    *_, found = filter(None, (StridedMatrices.at(*pair) for pair in _sources(value)))
    return found


def as_part_of(result: Value, value: Value) -> StridedMatrices:
    """Where `value` must be written to give `result`, which is a permutation of it."""
    places = next(places for source, places in _sources(result) if source is value)
    found = StridedMatrices.at(result, np.argsort(places, axis=None).reshape(value.static_shape))
    require(found, "its rows would be torn apart")
    assert found
    return found


def _places(value: Value) -> Array:
    return np.arange(value.elements, dtype=np.int32).reshape(value.static_shape)


def _sources(value: Value) -> Iterator[tuple[Value, Array]]:
    """It and each tensor before it, with the place there of each of its elements."""
    places = _places(value)
    yield value, places
    while (node := value.producer) and _is_plain_move(node) and (walks := strided_reads(node)):
        sizes, strides, start = walks[node.outputs.index(value)]
        indices = np.unravel_index(places, sizes)
        value, places = node.inputs[0], np.asarray(start + sum(map(np.multiply, indices, strides)))
        yield value, places


def _is_plain_move(node: Node) -> bool:
    return bool(node.inputs) and node.inputs[0].stored_dtype == node.output.stored_dtype
