"""Diagonals, segments and other ways of picking elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.formats.reading.operators import slicing
from tensorferry.formats.reading.operators.sizes import as_tensor, reshaped, size_of, sizes_of
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops.slicing import overwrite_along
from tensorferry.ir.types import inverse

_MOST_COMPARED = 2**20


def broadcast_shapes(b: Builder, first: Value, second: Value) -> Value:
    rank = max(first.size(0), second.size(0))
    first, second = (b.Concat([1] * (rank - s.size(0)), s, axis=0) for s in (first, second))
    return b.Where(b.Equal(first, 1), second, first)


def reverse_sequence(b: Builder, x: Value, lengths: Value, seq_dim: int, batch_dim: int) -> Value:
    perm = (seq_dim, batch_dim, *(axis for axis in range(x.rank) if axis not in (seq_dim, batch_dim)))
    return b.transpose(b.ReverseSequence(b.transpose(x, perm), b.cast(lengths, "int64")), inverse(perm))


def _on_diagonal(b: Builder, rows: int, columns: int) -> Value:
    return b.Equal(b.Unsqueeze(b.Range(0, rows, 1), [1]), b.Range(0, columns, 1))


def matrix_diagonal(b: Builder, diagonal: Value) -> Value:
    return b.Where(_on_diagonal(b, diagonal.size(-1), diagonal.size(-1)), b.Unsqueeze(diagonal, [-1]), 0)


def set_matrix_diagonal(b: Builder, x: Value, diagonal: Value) -> Value:
    rows, columns = x.size(-2), x.size(-1)
    return b.Where(_on_diagonal(b, rows, columns), b.Unsqueeze(diagonal, [-1 if rows <= columns else -2]), x)


def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    rows = b.cast(indices if indices.rank == 2 else b.reshape(indices, (-1, 1)), "int64")
    return b.ScatterND(slicing.fill(b, shape, default), rows, b.Expand(values, b.Shape(rows, end=1)))


def bucketize(b: Builder, x: Value, boundaries: Sequence[float]) -> Value:
    passed = b.GreaterOrEqual(b.Unsqueeze(b.cast(x, "float32"), [-1]), list(boundaries))
    return b.ReduceSum(b.cast(passed, "int32"), [-1], keepdims=0)


def reduce_segments(b: Builder, x: Value, segments: Value, count: Value | None = None, *, reduction: str) -> Value:
    """The "Sum", "Prod", "Max" or "Min" of the rows that have each number in `segments`."""
    total = b.cast(b.reshape(count, ()), segments.dtype) if count else b.Add(b.ReduceMax(segments, keepdims=0), 1)
    limits = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype)
    neutral = np.asarray({"Sum": 0, "Prod": 1, "Max": limits.min, "Min": limits.max}[reduction], x.dtype)
    belongs = b.Equal(segments, b.reshape(b.Range(0, total, 1), (-1, *[1] * segments.rank)))
    belongs = b.Unsqueeze(belongs, list(range(belongs.rank, x.rank + 1))) if x.rank > segments.rank else belongs
    axes = list(range(1, segments.rank + 1))
    return b.add(f"Reduce{reduction}", [b.Where(belongs, x, neutral), axes], {"keepdims": 0})[0]


def put_along(b: Builder, x: Value, axis: int, cells: Value, updates: Value) -> Value:
    """`x` with the slices of `updates` at `cells`, a vector of places on one axis, none of them negative."""
    if cells.shape == (0,):
        return x
    is_fixed = isinstance(x.shape[axis], int) and cells.is_static
    if is_fixed and (cells.is_constant or (cells.elements > 1 and x.size(axis) * cells.elements <= _MOST_COMPARED)):
        return overwrite_along(b, x, axis, cells, updates)
    if cells.shape == (1,):
        return b.Where(b.Equal(b.cast(b.positions(x, axis), cells.dtype), cells), updates, x)
    perm = (axis, *range(axis), *range(axis + 1, x.rank))
    rows = b.ScatterND(b.transpose(x, perm), b.Unsqueeze(b.cast(cells, "int64"), [1]), b.transpose(updates, perm))
    return b.transpose(rows, inverse(perm))


def write_from(
    b: Builder, cache: Value, update: Value, starts: Value, axis: int, *, is_circular: bool = False
) -> Value:
    """`cache` with `update` along one axis, from a start that each sample has for itself."""
    firsts = b.reshape(b.cast(starts, "int32"), (-1, *[1] * (cache.rank - 1)))
    length, count = (as_tensor(b, size_of(b, x, axis), "int32") for x in (cache, update))
    offsets = b.Sub(b.cast(b.positions(cache, axis), "int32"), firsts)
    offsets = b.Mod(offsets, length) if is_circular else offsets
    if update.shape[axis] == 1:
        return b.Where(b.Equal(offsets, 0), update, cache)
    cells = b.Min(b.Max(offsets, 0), b.Sub(count, 1))
    if starts.shape == (1,):
        spread = b.take(update, b.reshape(cells, (-1,)), axis)
    else:
        perm = (0, axis, *range(1, axis), *range(axis + 1, cache.rank))
        moved = b.transpose(update, perm)
        rows = b.Add(cells, b.Mul(b.cast(b.positions(update, 0), "int32"), count))
        listed = reshaped(b, moved, [-1, *sizes_of(b, moved, slice(2, None))])
        spread = b.transpose(b.take(listed, reshaped(b, rows, [-1, size_of(b, cache, axis)])), inverse(perm))
    y = b.Where(b.Equal(cells, offsets), spread, cache)
    y.dims = cache.dims
    return y
