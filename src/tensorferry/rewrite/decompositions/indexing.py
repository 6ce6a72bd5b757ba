"""Gathers, scatters and masks in simpler ones."""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.ops.slicing import overwrite_along
from tensorferry.rewrite import const, op, optional, rule, var

_MOST_RUNS = 256
_MOST_COMPARISONS = 2**24


def _from_the_front(b: Builder, indices: Value, sizes: Value | int | list[int]) -> Value:
    return b.Mod(b.cast(indices, "int64"), b.Max(sizes, 1))  # An empty tensor is no reason to divide by 0.


@rule(op.Gather(var.x, const.indices))
def gather_as_slices(b: Builder, root: Node, x: Value, indices: Value) -> Value | None:
    """Gather(x, constant) -> Concat(a Slice for each run of neighbours)"""
    axis = root.attrs["axis"]
    cells = indices.stored.reshape(-1)
    cells = cells % x.size(axis) if isinstance(x.shape[axis], int) else cells
    runs = np.split(cells, np.flatnonzero((np.diff(cells) != 1) | (cells[1:] == 0)) + 1)
    if not cells.size or len(runs) > _MOST_RUNS or x.is_constant:
        return None
    pieces = [b.slice(x, {axis: slice(int(run[0]), int(run[-1]) + 1 or None)}) for run in runs]
    joined = b.Concat(*pieces, axis=axis) if len(pieces) > 1 else pieces[0]
    return joined if indices.rank == 1 else b.reshape(joined, root.output.shape, x)


def _flat_positions(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened `x` each element of `indices` points, as GatherElements reads them."""
    sizes = [b.Gather(b.Shape(x), each) for each in range(x.rank)]
    strides = [functools.reduce(b.Mul, sizes[each + 1 :], Value.constant(np.int64(1))) for each in range(x.rank)]
    others = [b.Mul(b.positions(indices, other), strides[other]) for other in range(x.rank) if other != axis]
    return functools.reduce(b.Add, others, b.Mul(_from_the_front(b, indices, sizes[axis]), strides[axis]))


def _flat_rows(b: Builder, indices: Value, sizes: tuple[int, ...]) -> Value:
    """The row that each index tuple on the last axis points to, among axes of these `sizes`."""
    strides = [math.prod(sizes[later + 1 :]) for later in range(len(sizes))]
    return b.ReduceSum(b.Mul(_from_the_front(b, indices, list(sizes)), strides), [-1], keepdims=0)


@rule(op.GatherElements(var.x, var.indices))
def gather_elements_as_gather(b: Builder, root: Node, x: Value, indices: Value) -> Value:
    """GatherElements(x, i) -> Gather(x flattened, positions)"""
    return b.take(b.reshape(x, (-1,)), _flat_positions(b, x, indices, root.attrs["axis"]))


@rule(op.GatherND(var.x, var.indices))
def gather_nd_as_gather(b: Builder, root: Node, x: Value, indices: Value) -> Value:
    """GatherND(x, i) -> Gather(x with its indexed axes joined, rows)"""
    batch = root.attrs["batch_dims"]
    end = batch + indices.size(-1)
    rows = _flat_rows(b, indices, tuple(map(x.size, range(batch, end))))
    for axis in range(batch):
        rows = b.Add(rows, b.Mul(b.positions(rows, axis), math.prod(map(x.size, range(axis + 1, end)))))
    return b.take(b.reshape(x, (-1, *x.shape[end:])), rows)


def _add_to_known_rows(b: Builder, x: Value, rows: Array, updates: Value) -> Value | None:
    """Each row gathers its own updates, and a row of zeros where it has fewer than the others."""
    order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=x.size(0))
    if x.size(0) * counts.max(initial=0) > _MOST_COMPARISONS:
        return None
    sources = np.full((x.size(0), counts.max(initial=1)), len(rows))
    sources[np.arange(sources.shape[1]) < counts[:, None]] = order
    return b.Add(x, b.ReduceSum(b.Gather(b.pad(updates, [(0, 1), (0, 0)]), sources), [1], keepdims=0))


def _scatter_rows(b: Builder, x: Value, rows: Value, updates: Value, reduction: str) -> Value | None:
    """`x` [n, width] with `updates` [k, width] put at `rows` [k]."""
    if reduction == "none":
        is_cheap = rows.is_constant or x.size(0) * rows.elements <= _MOST_COMPARISONS
        return overwrite_along(b, x, 0, rows, updates) if is_cheap else None
    if rows.is_constant and reduction == "add":
        return _add_to_known_rows(b, x, rows.stored, updates)
    if x.elements * rows.elements > _MOST_COMPARISONS:
        return None
    hits = b.Equal(b.reshape(rows, (1, -1, 1)), np.arange(x.size(0)).reshape(-1, 1, 1))
    if reduction in ("max", "min"):
        spread = b.Where(hits, updates, b.Unsqueeze(x, [1]))
        return b.add(reduction.title(), [x, b.add(f"Reduce{reduction.title()}", [spread, [1]], {"keepdims": 0})[0]])[0]
    if reduction == "mul":
        return b.Mul(x, b.ReduceProd(b.Where(hits, updates, 1), [1], keepdims=0))
    return b.Add(x, b.ReduceSum(b.Where(hits, updates, 0), [1], keepdims=0))


@rule(op.ScatterElements(var.x, var.indices, var.updates) | op.ScatterND(var.x, var.indices, var.updates))
def scatter_as_select(b: Builder, root: Node, x: Value, indices: Value, updates: Value) -> Value | None:
    """ScatterND, ScatterElements -> a Gather for constant indices, and otherwise a comparison with every row"""
    if root.op == "ScatterND":
        rows, width = (
            _flat_rows(b, indices, x.static_shape[: indices.size(-1)]),
            math.prod(x.static_shape[indices.size(-1) :]),
        )
    else:
        rows, width = _flat_positions(b, x, indices, root.attrs["axis"]), 1
    flat = (b.reshape(x, (-1, width)), b.reshape(rows, (-1,)), b.reshape(updates, (-1, width)))
    y = _scatter_rows(b, *flat, root.attrs["reduction"]) if indices.is_static else None
    return y and b.reshape(y, x.shape)


@rule(op.OneHot(var.indices, const.depth, var.values))
def one_hot_as_comparison(b: Builder, root: Node, indices: Value, depth: Value, values: Value) -> Value:
    """OneHot(i) -> Where(i == position, on, off)"""
    axis, count = root.attrs["axis"], depth.ints()[0]
    chosen = b.Unsqueeze(b.cast(indices, "int64"), [axis])
    positions = np.arange(count).reshape(-1, *[1] * (indices.rank - axis))
    hits = b.Or(b.Equal(chosen, positions), b.Equal(chosen, positions - count))
    return b.Where(hits, b.Gather(values, 1), b.Gather(values, 0))


@rule(op.Trilu(var.x, optional(var.k)))
def triangle_as_select(b: Builder, root: Node, x: Value, k: Value | None) -> Value:
    """Trilu(x) -> Where(column - row >= k, x, 0)"""
    offsets = b.Sub(b.positions(x, x.rank - 1), b.positions(x, x.rank - 2))
    kept = (b.GreaterOrEqual if root.attrs["upper"] else b.LessOrEqual)(offsets, k or 0)
    return b.And(kept, x) if x.dtype.kind == "b" else b.Where(kept, x, 0)


@rule(op.EyeLike(var.x))
def eye_as_comparison(b: Builder, root: Node, x: Value) -> Value:
    """EyeLike(x) -> column - row == k"""
    return b.cast(b.Equal(b.Sub(b.positions(x, 1), b.positions(x, 0)), root.attrs["k"]), root.output.dtype)


@rule(op.ReverseSequence(var.x, var.lengths))
def reverse_sequence_as_gather(b: Builder, root: Node, x: Value, lengths: Value) -> Value:
    """ReverseSequence(x) -> GatherElements(x, length - 1 - step, or step beyond the length)"""
    time = root.attrs["time_axis"]
    steps, ends = b.positions(x, time), b.reshape(lengths, (-1, *[1] * (x.rank - 1 - root.attrs["batch_axis"])))
    source = b.Where(b.Less(steps, ends), b.Sub(b.Sub(ends, 1), steps), steps)
    return b.GatherElements(x, b.Expand(source, b.Shape(x)), axis=time)


@rule(op.Compress(var.x, const.condition))
def compress_as_gather(b: Builder, root: Node, x: Value, condition: Value) -> Value:
    """Compress(x, constant) -> Gather(x)"""
    source = x if "axis" in root.attrs else b.reshape(x, (-1,))
    return b.Gather(source, np.flatnonzero(condition.stored), axis=root.attrs.get("axis", 0))
