"""Operators that take parts of a tensor, or put it among others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.ir.builder import Builder
from tensorferry.ir.dims import Dim, Shape, total
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.axes import Axis, kept, kept_except, mixed, windowed
from tensorferry.ir.semantics.inference import with_open_sizes
from tensorferry.ir.semantics.registry import AXES, SHAPES, operator


@operator("SymmetricPad")
def symmetric_pad(b: Builder, x: Value, *, pads: Sequence[int]) -> Value:
    """Mirror padding that repeats the edge, which ONNX's Pad lacks. `pads` is in that operator's order."""
    if max(pads) <= 1:
        return b.Pad(x, list(pads), mode="edge")
    for axis in range(x.rank):
        before, after = pads[axis :: x.rank]
        head = [b.slice(x, {axis: slice(before - 1, None, -1)})] if before else []
        tail = [b.slice(x, {axis: slice(-1, -after - 1, -1)})] if after else []
        x = b.Concat(*head, x, *tail, axis=axis) if head or tail else x
    return x


@SHAPES.of("Slice")
def _slice_shape(node: Node) -> Shape | None:
    old, parts = node.inputs[0].shape, arguments.slices(node)
    if parts is not None:
        return with_open_sizes([_sliced(dim, part) for dim, part in zip(old, parts, strict=True)])
    axes = node.argument(3)
    if not (axes.is_constant if axes else node.inputs[1].is_static):
        return with_open_sizes([None] * len(old))
    touched = {axis % len(old) for axis in (axes.ints() if axes else range(node.inputs[1].elements))}
    return with_open_sizes([None if axis in touched else dim for axis, dim in enumerate(old)])


def _sliced(dim: Dim, part: slice) -> Dim | None:
    if isinstance(dim, int):
        return len(range(*part.indices(dim)))
    return dim if part in (slice(None), slice(-1, None, -1)) else None


def _is_open(node: Node) -> bool:
    return node.output.dims is not None and not node.output.is_static


@SHAPES.of("Concat")
def _concat_shape(node: Node) -> Shape | None:
    if not _is_open(node):
        return None
    shape, axis = node.output.shape, node.attrs["axis"]
    return with_open_sizes([*shape[:axis], total(value.shape[axis] for value in node.inputs), *shape[axis + 1 :]])


@SHAPES.of("Pad")
def _pad_shape(node: Node) -> Shape | None:
    if not _is_open(node) or (widths := arguments.pad_widths(node)) is None:
        return None
    return with_open_sizes([total([size, *pair]) for size, pair in zip(node.inputs[0].shape, widths, strict=True)])


@AXES.of("Slice")
def _slice_axes(node: Node, position: int) -> list[Axis] | None:
    if position or (parts := arguments.slices(node)) is None:
        return None
    return [
        _slice_axis(axis, size, part) for axis, (size, part) in enumerate(zip(node.inputs[0].shape, parts, strict=True))
    ]


def _slice_axis(axis: int, size: Dim, part: slice) -> Axis:
    if part == slice(None):
        return kept(axis)
    start, step = part.indices(size)[::2] if isinstance(size, int) else (part.start, part.step)
    is_known = isinstance(size, int) or (start >= 0 and step > 0)
    return windowed(axis, stride=step, padding=-start) if is_known else mixed(axis)


@AXES.of("Pad")
def _pad_axes(node: Node, position: int) -> list[Axis] | None:
    if position or (widths := arguments.pad_widths(node)) is None:
        return None
    is_constant = node.attrs["mode"] == "constant"
    padded = {axis: pair for axis, pair in enumerate(widths) if any(pair)}
    return kept_except(
        len(widths),
        {axis: windowed(axis, padding=pair[0]) if is_constant else mixed(axis) for axis, pair in padded.items()},
    )


@AXES.of("SymmetricPad")
def _symmetric_pad_axes(node: Node, position: int) -> list[Axis]:
    rank = node.output.rank
    return [mixed(axis) if any(node.attrs["pads"][axis::rank]) else kept(axis) for axis in range(rank)]


@AXES.of("Concat")
def _concat_axes(node: Node, position: int) -> list[Axis]:
    axis = node.attrs["axis"]
    start = total(value.shape[axis] for value in node.inputs[:position])
    return kept_except(
        node.output.rank, {axis: windowed(axis, padding=start) if isinstance(start, int) else mixed(axis)}
    )


@AXES.of("Split")
def _split_axes(node: Node, position: int) -> list[Axis] | None:
    return None if position else kept_except(node.output.rank, {node.attrs["axis"]: windowed(node.attrs["axis"])})


@AXES.of("Gather")
def _gather_axes(node: Node, position: int) -> list[Axis]:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if position:
        return [kept(axis + own) for own in range(indices.rank)]
    later = [kept(own + indices.rank - 1) for own in range(axis + 1, x.rank)]
    return [*map(kept, range(axis)), mixed(axis if indices.rank == 1 else None), *later]


def overwrite_along(b: Builder, x: Value, axis: int, cells: Value, updates: Value) -> Value:
    """`x` with the slices of `updates` at `cells`, without a scatter. Computed cells are compared with every place."""
    places = np.arange(x.size(axis))
    if cells.is_constant:
        places[cells.stored] = x.size(axis) + np.arange(cells.elements)
        return b.Gather(b.Concat(x, updates, axis=axis), places, axis=axis)
    hits = b.Equal(places.astype(cells.dtype)[:, None], cells)
    last = b.ReduceMax(b.Where(hits, np.arange(cells.elements, dtype=np.int32), np.int32(-1)), [1], keepdims=0)
    is_kept = b.reshape(b.Less(last, 0), (-1, *[1] * (x.rank - 1 - axis)))
    return b.Where(is_kept, x, b.take(updates, b.Max(last, 0), axis))
