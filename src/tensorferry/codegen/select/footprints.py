"""Which elements of an input a kernel reads for which elements of its output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tensorferry.ir import Array, Node, Value


class Footprint(ABC):
    """Both tensors count as flat arrays."""

    @abstractmethod
    def reads(self, results: range) -> range:
        """Elements of the input that are enough to compute these of the output."""

    @property
    @abstractmethod
    def lead(self) -> int:
        """How many elements earlier the output must start to overlap the input, if one call computes all of it."""


class ElementWise(Footprint):
    def reads(self, results: range) -> range:
        return results

    @property
    def lead(self) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Bursts(Footprint):
    """The output is written in bursts that follow each other, each in any order. The arrays have an entry for each."""

    written: Array
    """The element of the output where it ends."""
    first_read: Array
    """Neither it nor a later one reads anything before this."""
    end_read: Array
    is_buffered: bool
    """Whether a burst has read an element before it writes anything that could lie there."""

    def reads(self, results: range) -> range:
        first, last = np.searchsorted(self.written, [results[0], results[-1]], "right")
        return range(self.first_read[first], self.end_read[first : last + 1].max())

    @property
    def lead(self) -> int:
        overlaps = self.written[:-1] - self.first_read[1:] if self.is_buffered else self.written - self.first_read
        return int(overlaps.max(initial=0))


def row_by_row(rows: int, size: int, *, is_buffered: bool = True) -> Bursts:
    """Of a kernel whose rows each read the same elements as they write."""
    edges = np.arange(rows + 1) * size
    return Bursts(edges[1:], edges[:-1], edges[1:], is_buffered)


def element_wise(node: Node) -> dict[Value, Footprint]:
    """For the inputs of an element-wise kernel that its output can replace. Only bytes may alias another type."""
    y = node.output
    return {
        x: ElementWise()
        for x in node.inputs
        if x.elements == y.elements and (x.stored_dtype == y.stored_dtype or y.stored_dtype.itemsize == 1)
    }
