"""Gathering and scattering."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.shapes import (
    as_strided,
    broadcast_together,
    diagonal,
    expand,
    flatten,
    from_the_front,
    move_axes,
    sliced,
)
from tensorferry.formats.pytorch.reads.table import (
    Number,
    Operand,
    arithmetic_on_sizes,
    aten,
    axis_of,
    broadcast_to,
    promoted,
)
from tensorferry.formats.pytorch.schema import TensorType
from tensorferry.formats.reading.operators import arithmetic, indexing
from tensorferry.formats.reading.operators.sizes import Size, as_tensor, as_vector, reshaped, size_of, sizes_of
from tensorferry.ir import Builder, DType, Value
from tensorferry.ir.builder import END
from tensorferry.ir.types import INT32, INT64, inverse, permuted

Indices = Sequence[Value | None]
_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
    "mean": "add",
}


@aten("embedding")
def embedding(b: Builder, table: Value, ids: Value, *for_training: object) -> Value:
    return b.take(table, ids)


@aten("index_select")
def index_select(b: Builder, x: Value, dim: int, index: Value) -> Value:
    return b.take(x, b.with_rank(index, 1), axis_of(x, dim)) if x.rank else x


@aten("gather", inert=["sparse_grad"])
def gather(b: Builder, x: Value, dim: int, index: Value) -> Value:
    return b.GatherElements(x, index, axis=axis_of(x, dim)) if x.rank else x


@aten("take_along_dim")
def take_along(b: Builder, x: Value, index: Value, dim: int | None = None) -> Value:
    if dim is None:
        return b.Gather(b.reshape(x, (-1,)), b.reshape(index, (-1,)))

    def spread(own: Value, other: Value) -> Value:
        sizes = sizes_of(b, other)
        sizes[dim] = 1
        return b.Expand(own, as_vector(b, sizes))

    return gather(b, spread(x, index), dim, spread(index, x))


aten("take")(lambda b, x, index: b.Gather(b.reshape(x, (-1,)), index))


def _true_cells(b: Builder, mask: Value) -> list[Value]:
    """A vector of positions for each axis."""
    require(mask.rank, "its input must have an axis")
    if mask.is_constant:
        return [Value.constant(line) for line in np.nonzero(mask.array)]
    found = b.NonZero(mask)
    return [b.Gather(found, axis) for axis in range(mask.rank)]


aten("nonzero argwhere")(
    lambda b, x: b.stack(_true_cells(b, x), 1) if x.is_constant or not x.rank else b.Transpose(b.NonZero(x))
)
aten("nonzero_numpy where")(_true_cells)


def _is_mask(index: Value) -> bool:
    return index.dtype in (bool, np.uint8)


class _Selection(NamedTuple):
    """NumPy's advanced indexing, as one index into one axis."""

    joined: Value
    """The tensor with the indexed axes made one."""
    axis: int
    cells: Value
    perm: list[int]
    """What brought the indexed axes together."""


def _counts_from_front(index: Value) -> bool:
    steps = index.produced_by("Range")
    known = steps.inputs[::2] if steps else [index]  # Its start and its step.
    return all(value.is_constant and value.stored.min(initial=0) >= 0 for value in known)


def _selection(b: Builder, x: Value, indices: Indices) -> _Selection:
    spread = [part for index in indices for part in (_true_cells(b, index) if index and _is_mask(index) else [index])]
    given = {axis: index for axis, index in enumerate(spread) if index}
    axes = list(given)
    if len(axes) == 1:
        return _Selection(x, axes[0], given[axes[0]], list(range(x.rank)))
    are_neighbours = axes[-1] - axes[0] == len(axes) - 1
    perm = list(range(x.rank)) if are_neighbours else [*axes, *(axis for axis in range(x.rank) if axis not in given)]
    flat = None
    for axis, index in given.items():
        size = size_of(b, x, axis)
        index = b.cast(index, INT64)
        index = index if _counts_from_front(index) else b.Mod(index, size)
        flat = b.Add(b.Mul(flat, size), index) if flat else index
    assert flat is not None
    start = perm.index(axes[0])
    return _Selection(flatten(b, b.transpose(x, perm), start, start + len(axes) - 1), start, flat, perm)


@aten("index.Tensor _unsafe_index.Tensor")
def index(b: Builder, x: Value, indices: Indices) -> Value:
    selection = _selection(b, x, indices)
    return b.Gather(selection.joined, selection.cells, axis=selection.axis)


@aten("_unsafe_masked_index")
def masked_index(b: Builder, x: Value, mask: Value, indices: Indices, fill: Operand) -> Value:
    inside = [
        cells and b.Min(b.Max(cells, 0), b.Sub(as_tensor(b, size_of(b, x, axis), cells.dtype), 1))
        for axis, cells in enumerate(indices)
    ]
    return b.Where(mask, index(b, x, inside), as_tensor(b, fill, x.dtype))


@aten("isin.Tensor_Tensor isin.Tensor_Scalar", inert=["assume_unique"])
def is_in(b: Builder, x: Value, members: Operand, *, invert: bool = False) -> Value:
    x, members = promoted(b, x, members)
    found = arithmetic.reduce(
        b, "ReduceAny", b.Equal(b.Unsqueeze(x, [-1]), b.reshape(members, (-1,))), as_vector(b, [-1]), False
    )
    return b.Not(found) if invert else found


@aten("masked_select")
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    x, mask = broadcast_together(b, [x, mask])
    return index(b, b.reshape(x, (-1,)), [b.reshape(mask, (-1,))])


@aten("index_put _unsafe_index_put")
def index_put(b: Builder, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    values = b.cast(values, x.dtype)
    *skipped, mask = indices
    if mask and _is_mask(mask) and not any(skipped) and not mask.is_constant:
        after = x.rank - len(skipped) - mask.rank
        if all(size == 1 for size in values.shape[: max(values.rank - after, 0)]):
            values = b.reshape(values, values.shape[max(values.rank - after, 0) :])
            mask = b.reshape(b.cast(mask, bool), (*mask.shape, *[1] * after))
            return b.Where(mask, b.Add(x, values) if accumulate else values, x)
    joined, axis, cells, perm = _selection(b, x, indices)
    sizes = [*sizes_of(b, joined, slice(axis)), *sizes_of(b, cells), *sizes_of(b, joined, slice(axis + 1, None))]
    values = expand(b, b.reshape(values, values.shape[max(values.rank - len(sizes), 0) :]), sizes)
    values = flatten(b, values, axis, axis + cells.rank - 1) if cells.rank else b.Unsqueeze(values, [axis])
    cells = b.Mod(b.cast(b.reshape(cells, (-1,)), INT64), size_of(b, joined, axis))
    y = index_add(b, joined, axis, cells, values) if accumulate else indexing.put_along(b, joined, axis, cells, values)
    return b.transpose(reshaped(b, y, permuted(sizes_of(b, x), perm)), inverse(perm))


@aten("index_copy")
def index_copy(b: Builder, x: Value, dim: int, cells: Value, source: Value) -> Value:
    return indexing.put_along(b, x, axis_of(x, dim), b.with_rank(cells, 1), b.with_rank(source, x.rank))


@aten("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(b: Builder, x: Value, dim: int, cells: Value, fill: Operand) -> Value:
    return index_put(b, x, [*[None] * axis_of(x, dim), cells], as_tensor(b, fill, x.dtype))


@aten("index_add")
def index_add(b: Builder, x: Value, dim: int, cells: Value, source: Value, *, alpha: Number = 1) -> Value:
    require(x.rank, "its input must have an axis")
    source = source if alpha == 1 else b.Mul(source, alpha)
    rows, updates = (move_axes(b, value, dim, 0) for value in (x, source))
    return move_axes(b, b.ScatterND(rows, b.reshape(b.cast(cells, INT64), (-1, 1)), updates, reduction="add"), 0, dim)


@aten("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(b: Builder, x: Value, dim: int, cells: Value, source: Operand, *, reduce: str | None = None) -> Value:
    """The source may be larger than the index."""
    require(reduce is None or reduce in _REDUCTIONS, f"there is no reduction '{reduce}'")
    require(x.rank and not (reduce and x.dtype == bool), "its input must have an axis, and numbers to reduce")
    source = as_tensor(b, source, x.dtype)
    for axis in range(source.rank):
        source = (
            source if source.shape[axis] == cells.shape[axis] else sliced(b, source, axis, 0, size_of(b, cells, axis))
        )
    reduction = _REDUCTIONS[reduce] if reduce else "none"
    return b.ScatterElements(x, cells, broadcast_to(b, source, cells), axis=axis_of(x, dim), reduction=reduction)


aten("scatter_add")(lambda b, x, dim, cells, source: scatter(b, x, dim, cells, source, reduce="add"))


@aten("scatter_reduce.two")
def scatter_reduce(
    b: Builder, x: Value, dim: int, cells: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    if not include_self:
        low, high = (-math.inf, math.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        x = scatter(b, x, dim, cells, {"prod": 1, "amax": low, "amin": high}.get(reduce, 0))
    y = scatter(b, x, dim, cells, source, reduce=reduce)
    if reduce != "mean":
        return y
    counts = scatter(b, broadcast_to(b, as_tensor(b, include_self, x.dtype), x), dim, cells, 1, reduce="add")
    return b.Div(y, b.Max(counts, 1)) if x.dtype.kind == "f" else arithmetic.floor_div(b, y, b.Max(counts, 1))


@aten("masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    x, mask = broadcast_together(b, [x, mask])
    taken = b.Max(b.Sub(b.CumSum(b.cast(b.reshape(mask, (-1,)), INT32), 0), 1), 0)
    spare = b.Concat(b.reshape(source, (-1,)), np.zeros(1, x.dtype), axis=0)  # The source may be empty.
    return b.Where(mask, reshaped(b, b.take(spare, taken), sizes_of(b, x)), x)


@aten("slice_scatter")
def slice_scatter(
    b: Builder, x: Value, part: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    axis, part = axis_of(x, dim), b.cast(part, x.dtype)
    if step != 1:
        cells = sliced(b, b.reshape(b.positions(x, axis), (-1,)), 0, start, end, step)
        return indexing.put_along(b, x, axis, cells, part)
    if part.shape[axis] in (0, x.shape[axis]):
        return part if part.shape[axis] else x
    before = [sliced(b, x, axis, 0, start)] if start else []
    after = [] if end in (None, END) else [sliced(b, x, axis, end)]
    return b.Concat(*(piece for piece in (*before, part, *after) if piece.shape[axis] != 0), axis=axis)


@aten("select_scatter")
def select_scatter(b: Builder, x: Value, part: Value, dim: int, cell: Size) -> Value:
    start = from_the_front(b, x, dim, cell)
    return slice_scatter(
        b, x, b.Unsqueeze(part, [axis_of(x, dim)]), dim, start, arithmetic_on_sizes(b, "Add", start, 1)
    )


def scatter_through(b: Builder, x: Value, part: Value, view: Callable[[Value], Value]) -> Value:
    """`x` with `part` in the place of any view of it, which shows on numbered cells where that lies."""
    cells = view(Value.constant(np.arange(math.prod(x.static_shape)).reshape(x.static_shape)))
    require(np.unique(cells.stored).size == cells.elements, "it is changed in place, and its cells overlap")
    flat, places, updates = (b.reshape(value, (-1,)) for value in (x, cells, b.cast(part, x.dtype)))
    return b.reshape(indexing.put_along(b, flat, 0, places, updates), x.shape)


@aten("diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, part: Value, *where: int) -> Value:
    return scatter_through(b, x, part, lambda numbered: diagonal(b, numbered, *where))


@aten("as_strided_scatter")
def as_strided_scatter(b: Builder, x: Value, part: Value, *where: Any, input_type: TensorType) -> Value:
    return scatter_through(b, x, part, lambda numbered: as_strided(b, numbered, *where, input_type=input_type))


@aten("one_hot")
def one_hot(b: Builder, x: Value, classes: Size = -1) -> Value:
    require(classes != -1, "its number of classes must be given")
    return b.cast(b.Equal(b.Unsqueeze(x, [-1]), b.Range(0, as_tensor(b, classes, x.dtype), 1)), INT64)


@aten("searchsorted.Tensor", inert=["out_int32"])
def search_sorted(
    b: Builder,
    bounds: Value,
    x: Value,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    result_type: DType,
) -> Value:
    bounds = gather(b, bounds, -1, sorter) if sorter else bounds
    x, bounds = promoted(b, b.Unsqueeze(x, [-1]), b.Unsqueeze(bounds, [-2]) if bounds.rank > 1 else bounds)
    passed = (b.LessOrEqual if right or side == "right" else b.Less)(bounds, x)
    return b.cast(b.ReduceSum(b.cast(passed, INT32), [-1], keepdims=0), result_type)


@aten("bucketize.Tensor", inert=["out_int32"])
def bucketize(b: Builder, x: Value, bounds: Value, *, right: bool = False, result_type: DType) -> Value:
    return search_sorted(b, bounds, x, right=right, result_type=result_type)


@aten("embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    b: Builder,
    table: Value,
    ids: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Value | None = None,
    include_last_offset: bool = False,
    padding: int | None = -1,
) -> Value:
    """The sum, the mean or the maximum of each bag's rows."""
    require(mode in (0, 1, 2), f"there is no mode {mode}")
    bounds = b.cast(offsets, INT64) if include_last_offset else b.Concat(b.cast(offsets, INT64), b.Shape(ids), axis=0)
    starts, ends = (b.Unsqueeze(b.slice(bounds, {0: part}), [1]) for part in (slice(-1), slice(1, None)))
    belongs = b.And(b.GreaterOrEqual(b.positions(ids, 0), starts), b.Less(b.positions(ids, 0), ends))
    if padding is not None and padding >= 0:
        belongs = b.And(belongs, arithmetic.not_equal(b, ids, as_tensor(b, padding, ids.dtype)))
    rows, members = b.take(table, ids), b.cast(belongs, table.dtype)
    counts = b.ReduceSum(members, [1])
    if mode == 2:
        largest = b.ReduceMax(b.Where(b.Unsqueeze(belongs, [2]), rows, -math.inf), [1], keepdims=0)
        return b.Where(b.Equal(counts, 0), 0, largest)
    total = b.MatMul(b.Mul(members, weights) if weights else members, rows)
    return b.Div(total, b.Max(counts, 1)) if mode else total
