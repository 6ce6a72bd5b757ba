"""A tensor of open size, as one of its largest size and the numbers that say how much of that is in use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.errors import Declined, require
from tensorferry.ir import Builder, Value
from tensorferry.ir.builder import Operand
from tensorferry.ir.dims import Dim, extremes, open_dim, total
from tensorferry.ir.folding import known_elements
from tensorferry.ir.types import INT64


class Padded(NamedTuple):
    data: Value
    """Beyond the sizes it may hold anything."""
    sizes: Sequence[Value]
    """For each axis a scalar: a constant, or one whose `symbolic` is an expression in counts."""

    @classmethod
    def whole(cls, data: Value) -> Padded:
        return cls(data, [number(size) for size in data.static_shape])

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if not size.is_constant]

    def resized(self, axis: int, *sizes: Value) -> list[Value]:
        """Its sizes, with these in place of one."""
        return [*self.sizes[:axis], *sizes, *self.sizes[axis + 1 :]]


def number(size: int) -> Value:
    return Value.constant(np.int64(size))


def dim_of(size: Value) -> Dim:
    known = known_elements(size)
    if known is None or known.item() is None:
        raise Declined("it has a size that no bound is known for")
    dim: Dim = known.item()
    return dim


class Counts:
    """Builds with sizes that are known only as the model runs, and knows the range of each."""

    def __init__(self) -> None:
        self.b = Builder()
        self._ranges: dict[str, tuple[int, int]] = {}

    def new(self, count: Value, most: int, least: int = 0) -> Value:
        """`count` as a size of its own."""
        if least == most:
            return number(most)
        size, name = self.b.Identity(self.b.reshape(self.b.cast(count, INT64), ())), open_dim()
        size.symbolic, self._ranges[name] = np.array(name, object), (least, most)
        return size

    def range_of(self, size: Value) -> tuple[int, int]:
        return extremes(dim_of(size), self._ranges.__getitem__)

    def extreme(self, op: str, x: Value, y: Value) -> Value:
        """The "Min" or the "Max" of two sizes."""
        if (difference := total([dim_of(x)], less=[dim_of(y)])) is not None:
            low, high = extremes(difference, self._ranges.__getitem__)
            if high <= 0 or low >= 0:
                return x if (high <= 0) == (op == "Min") else y
        least, most = map(min if op == "Min" else max, self.range_of(x), self.range_of(y))
        return self.new(self.b.add(op, [x, y])[0], most, least)

    def elements(self, vector: Value) -> list[Value]:
        flat = self.b.reshape(self.b.cast(vector, INT64), (vector.elements,))
        return [self.b.Gather(flat, place) for place in range(vector.elements)]

    def fit(self, data: Value, sizes: Sequence[Value], fill: Operand = None) -> Padded:
        """Cut or padded to the most that each size can be, so that tensors of equal sizes have equal shapes."""
        pairs = [(max(self.range_of(size)[1], 0), now) for size, now in zip(sizes, data.static_shape, strict=True)]
        data = self.b.slice(data, {axis: slice(most) for axis, (most, now) in enumerate(pairs) if most < now})
        return Padded(self.b.pad(data, [(0, max(most - now, 0)) for most, now in pairs], fill), sizes)

    def in_use(self, x: Padded, axis: int) -> Value:
        """Which places of an axis count, shaped to broadcast against the data."""
        places = self.b.cast(self.b.positions(x.data, axis), "int32")
        return self.b.Less(places, self.b.cast(x.sizes[axis], "int32"))

    def masked(self, x: Padded, fill: Operand = 0, axes: Sequence[int] | None = None) -> Value:
        """The data with `fill` beyond the sizes of these axes, by default of all."""
        data = x.data
        for axis in x.open_axes:
            if axes is None or axis in axes:
                is_mask = data.dtype.kind == "b" and fill == 0
                used = self.in_use(x, axis)
                data = self.b.And(used, data) if is_mask else self.b.Where(used, data, fill)
        return data

    def common_sizes(self, shapes: Sequence[Sequence[Value]]) -> list[Value]:
        """Of broadcasting."""
        rank, sizes = max(map(len, shapes)), []
        for axis in range(-rank, 0):
            given = {dim_of(shape[axis]): shape[axis] for shape in shapes if len(shape) >= -axis}
            given.pop(1, None)
            require(len(given) <= 1, "it joins tensors whose sizes are not known to be equal")
            sizes.append(next(iter(given.values()), number(1)))
        return sizes
