"""Tensors that are packed along a small axis and taken apart later, as attention's q, k and v are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorferry.errors import Declined, require
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.graph import discard
from tensorferry.ir.types import fixed_product
from tensorferry.rewrite import const, op, rule, var
from tensorferry.rewrite.arrange.cells import constant_cells, has_own_weights, taken_cells
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.layout.factoring import constant_reshape

_MOST_AXES = 4


class _Place(NamedTuple):
    """Where the packed axis lies in an axis of a tensor: `inner` neighbouring cells belong to one part."""

    axis: int
    inner: int


@rule(op.Gather(var.x, const.index))
def take_one_cell_by_slicing(b: Builder, root: Node, x: Value, index: Value) -> Value | None:
    """Gather(x, one index) -> Reshape(Slice(x)), which every runtime has"""
    if index.elements != 1 or x.dtype.kind != "f" or x.is_constant or not x.is_static:
        return None
    start = index.ints()[0] % x.size(axis := root.attrs["axis"])
    return b.reshape(b.slice(x, {axis: slice(start, start + 1)}), root.output.shape)


@rule(op.Gather(var.x, const.indices))
def drop_idle_gather(b: Builder, root: Node, x: Value) -> Value | None:
    """Gather(x, [0, 1, 2, ...]) -> x"""
    taken = taken_cells(root)
    return x if taken and x.dims == root.output.dims and np.array_equal(taken[1][0], range(x.size(taken[0]))) else None


@rule(op.Transpose(var.x.where(lambda x: x.dims and x.rank > _MOST_AXES and 1 in x.shape)))
def transpose_without_unit_axes(b: Builder, root: Node, x: Value) -> Value | None:
    """Transpose(x of many axes) -> Reshape(Transpose(Reshape(x))), without those of size 1"""
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    squeezed = constant_reshape(b, x, [x.shape[axis] for axis in kept])
    perm = [kept.index(axis) for axis in root.attrs["perm"] if axis in kept]
    return squeezed and constant_reshape(b, b.transpose(squeezed, perm), root.output.shape)


@graph_pass
def unpack_at_the_source(graph: Graph) -> Iterator[str]:
    """Take the parts before the Reshapes and Transposes, which then have an axis less; from a Dense, in its weights."""
    for node in graph.nodes:
        packed = node.output
        if node.op in ("Reshape", "Transpose") and node.is_live and (found := _parts_of(packed)):
            b, (axis, parts) = Builder(node.name), found
            try:
                unpacked = _unpacked(b, packed, axis, parts)
            except Declined:
                discard(b.created)
                continue
            for old, new in unpacked.items():
                graph.replace(old, new)
            yield node.name


def _parts_of(packed: Value) -> tuple[int, dict[Value, int]] | None:
    """The axis of which each reader takes single cells, and the cell of each of their results."""
    if packed.is_output or packed.dims is None or (packed.quant and packed.quant.axis is not None):
        return None
    parts: dict[Value, int] = {}
    axes = set()
    for reader in packed.uses:
        taken = taken_cells(reader) if reader.inputs[0] is packed else None
        if not taken or any(len(cells) != 1 for cells in taken[1]):
            return None
        axes.add(taken[0])
        parts |= {y: int(cells[0]) for y, cells in zip(reader.outputs, taken[1], strict=True) if y.uses or y.is_output}
    is_each_once = len(set(parts.values())) == len(parts) > 1
    return (
        (axes.pop(), parts) if len(axes) == 1 and is_each_once and all(y.quant == packed.quant for y in parts) else None
    )


def _place_before(node: Node, place: _Place, count: int) -> _Place | None:
    x, y = node.inputs[0], node.output
    if x.dims is None or x.quant != y.quant:
        return None
    if node.op == "Transpose":
        return _Place(node.attrs["perm"][place.axis], place.inner)
    if not all(isinstance(size, int) for size in y.shape[place.axis + 1 :]):
        return None
    inner = place.inner * fixed_product(y.shape[place.axis + 1 :])
    for axis in reversed(range(x.rank)):
        size = x.shape[axis]
        if isinstance(size, str) or not size:
            return None
        if size % (inner * count) == 0:
            return _Place(axis, inner)
        if inner % size:
            return None
        inner //= size
    return None


def _unpacked(b: Builder, packed: Value, axis: int, parts: dict[Value, int]) -> dict[Value, Value]:
    count, source, place = packed.size(axis), packed, _Place(axis, 1)
    chain: list[tuple[Node, _Place]] = []
    while (node := source.produced_by("Reshape", "Transpose")) and (source is packed or source.sole_consumer):
        if not (earlier := _place_before(node, place, count)):
            break
        chain.append((node, place))
        source, place = node.inputs[0], earlier
    require(any(node.op == "Transpose" for node, _ in chain) or packed.rank > _MOST_AXES, "nothing would be spared")
    cells = np.arange(source.size(place.axis)).reshape(-1, count, place.inner)
    results = {}
    for old, part in parts.items():
        new = _take(b, source, place.axis, cells[:, part].ravel())
        for node, after in reversed(chain):
            shape = list(node.output.shape)
            shape[after.axis] = node.output.size(after.axis) // count
            new = b.rebuild(node, [new])[0] if node.op == "Transpose" else b.reshape(new, shape)
        results[old] = b.reshape(new, old.shape)
    return results


def _take(b: Builder, x: Value, axis: int, cells: Array) -> Value:
    dense = x.produced_by("Dense") if x.sole_consumer and axis == x.rank - 1 else None
    if dense and has_own_weights(dense):
        b.name = dense.name
        parameters = [constant_cells(value, 0, cells) for value in dense.inputs[1:]]
        return b.stored_as(b.rebuild(dense, [dense.inputs[0], *parameters])[0], x.quant)
    steps = set(np.diff(cells).tolist()) or {1}
    require(len(steps) == 1, "it would take a Gather")
    return b.slice(x, {axis: slice(int(cells[0]), int(cells[-1]) + 1, steps.pop())})
