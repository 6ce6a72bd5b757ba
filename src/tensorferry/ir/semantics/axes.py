"""What an operator can do to an axis of its input."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import NamedTuple

from tensorferry.ir.dims import Shape


class Role(enum.Enum):
    """Which cells of the axis one cell of the result depends on."""

    KEPT = enum.auto()
    """The cell at the same index."""
    WINDOWED = enum.auto()
    """Those under a window that slides along the axis."""
    REDUCED = enum.auto()
    """All of them, and the axis is gone or has one cell."""
    MIXED = enum.auto()
    """Any of them."""


class Axis(NamedTuple):
    """If it is kept or windowed, index `i` of the result reads `span` cells from `i * stride - padding` on."""

    role: Role
    to: int | None
    """The axis of the result that it becomes, if there is one."""
    span: int = 1
    stride: int = 1
    padding: int = 0

    def cells_read(self, index: int) -> range:
        """It may reach beyond the input, into the padding."""
        start = index * self.stride - self.padding
        return range(start, start + self.span)


def kept(to: int) -> Axis:
    return Axis(Role.KEPT, to)


def windowed(to: int, span: int = 1, stride: int = 1, padding: int = 0) -> Axis:
    return Axis(Role.WINDOWED, to, span, stride, padding)


def reduced(to: int | None = None) -> Axis:
    return Axis(Role.REDUCED, to)


def mixed(to: int | None = None) -> Axis:
    return Axis(Role.MIXED, to)


def kept_except(rank: int, others: Mapping[int, Axis]) -> list[Axis]:
    """For an operator whose result has the axes of its input."""
    return [others.get(axis) or kept(axis) for axis in range(rank)]


def broadcast_axes(shape: Shape, result: Shape) -> list[Axis]:
    """An axis of size 1 is read by every cell of the result. An open one may be of size 1."""
    return [
        kept(to) if size == result[to] else windowed(to, stride=0) if size == 1 else mixed(to)
        for to, size in enumerate(shape, len(result) - len(shape))
    ]
