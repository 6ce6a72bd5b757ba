"""Nested loops that walk tensors together."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorferry.ir import Node, Value


def element_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def merged_loops(sizes: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The fewest nested loops, each (size, *strides), that walk some tensors together."""
    loops: list[tuple[int, ...]] = []
    for size, *steps in zip(sizes, *strides, strict=True):
        if size > 1 and loops and list(loops[-1][1:]) == [size * step for step in steps]:
            loops[-1] = (loops[-1][0] * size, *steps)
        elif size > 1:
            loops.append((size, *steps))
    return loops


def broadcast_strides(value: Value, shape: Sequence[int]) -> list[int]:
    own = (1,) * (len(shape) - value.rank) + value.static_shape
    return [stride * (size > 1) for size, stride in zip(own, element_strides(own), strict=True)]


def broadcast_loops(node: Node) -> list[tuple[int, ...]]:
    shape = node.output.static_shape
    return merged_loops(shape, *(broadcast_strides(value, shape) for value in node.inputs))


def loop_columns(loops: Sequence[tuple[int, ...]], depth: int, tensors: int) -> list[tuple[int, ...]]:
    """The sizes, and then each tensor's strides, for a kernel that has `depth` loops. The outer ones may run once."""
    filled = [(1, *[0] * tensors)] * (depth - len(loops)) + list(loops)
    return list(zip(*filled, strict=True))
