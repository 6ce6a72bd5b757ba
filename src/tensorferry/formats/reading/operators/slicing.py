"""Slicing, stacking and gathering as TensorFlow does it."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import InvalidModelError
from tensorferry.ir import Builder, Value
from tensorferry.ir.builder import END
from tensorferry.ir.dims import open_dim
from tensorferry.ir.folding import known_elements


def _element(b: Builder, vector: Value, position: int) -> Value:
    return b.cast(b.Gather(vector, [position]), "int64")


def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """x[...] with NumPy's kinds of index. The bounds may be computed at run time; the strides may not."""
    steps = strides.ints()
    if 0 in steps:
        raise InvalidModelError("a stride is 0")
    adds = [bool(new_axis_mask >> i & 1) and not ellipsis_mask >> i & 1 for i in range(len(steps))]
    axis = result_axis = 0
    bounds: dict[int, tuple[Value | list[int], Value | list[int], int]] = {}
    dropped, inserted = [], []
    for i, step in enumerate(steps):
        if ellipsis_mask >> i & 1:
            skipped = x.rank - (len(steps) - sum(adds) - 1)
            axis, result_axis = axis + skipped, result_axis + skipped
        elif adds[i]:
            inserted.append(result_axis)
            result_axis += 1
        elif shrink_axis_mask >> i & 1:
            start = Value.constant([0]) if begin_mask >> i & 1 else _element(b, begin, i)
            bounds[axis] = start, b.Where(b.Equal(start, -1), [END], b.Add(start, 1)), 1
            dropped.append(axis)
            axis += 1
        else:
            first = [0 if step > 0 else -1] if begin_mask >> i & 1 else _element(b, begin, i)
            last = [END if step > 0 else -END] if end_mask >> i & 1 else _element(b, end, i)
            size = x.shape[axis]
            if step < 0 and isinstance(first, Value) and isinstance(size, int) and (first.scalar or 0) < -size:
                last = [0]  # ONNX would move such a start onto the first element, and take that.
            if (first, last, step) != ([0], [END], 1):
                bounds[axis] = first, last, step
            axis, result_axis = axis + 1, result_axis + 1
    if bounds:
        starts, ends, taken = zip(*bounds.values(), strict=True)
        x = b.Slice(x, b.Concat(*starts, axis=0), b.Concat(*ends, axis=0), list(bounds), list(taken))
    x = b.Squeeze(x, dropped) if dropped else x
    return b.Unsqueeze(x, inserted) if inserted else x


def sized_slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """`size` cells from `begin` on each axis, where -1 takes the rest."""
    begin, size = b.cast(begin, "int64"), b.cast(size, "int64")
    y = b.Slice(x, begin, b.Where(b.Equal(size, -1), [END], b.Add(begin, size)))
    known = known_elements(size)
    if known is not None and not y.is_constant:
        y.dims = tuple(dim if wanted in (None, -1) else wanted for dim, wanted in zip(y.shape, known, strict=True))
    return y


def unstack(b: Builder, x: Value, count: int, axis: int) -> list[Value]:
    return [b.Squeeze(part, [axis]) for part in b.split(x, [1] * count, axis)]


def split_evenly(b: Builder, x: Value, count: int, axis: int) -> list[Value]:
    return b.add("Split", [x], {"axis": axis, "num_outputs": count}, count)


def split_by_sizes(b: Builder, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    """One size may be -1, for the rest."""
    return b.split(x, [x.size(axis) - sum(sizes) - 1 if size == -1 else size for size in sizes], axis)


def squeeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Without `axes`, every axis of size 1 goes."""
    chosen = sorted({axis % x.rank for axis in axes}) or [axis for axis, dim in enumerate(x.shape) if dim == 1]
    return b.Squeeze(x, chosen) if chosen else x


def reshape(b: Builder, x: Value, shape: Value) -> Value:
    """Unlike ONNX's, a size of 0 is 0."""
    target = b.cast(b.reshape(shape, (shape.elements,)) if shape.is_static else shape, "int64")
    return b.Reshape(x, target, allowzero=int(target.is_constant and 0 in target.ints()))


def reverse(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.slice(x, {axis % x.rank: slice(None, None, -1) for axis in axes})


def pad(b: Builder, x: Value, paddings: Value, fill: Value | None = None, mode: str = "constant") -> Value:
    """`paddings` is [rank, 2]."""
    fill = fill and b.reshape(fill, ())
    if paddings.is_constant or mode == "symmetric":
        return b.pad(x, paddings.stored.reshape(-1, 2).tolist(), fill, mode)
    return b.Pad(x, b.reshape(b.Transpose(b.cast(paddings, "int64")), (-1,)), fill, mode=mode)


def gather(b: Builder, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """With `batch_dims`, each of the first axes has indices of its own."""
    axis, batch = axis % x.rank, batch_dims + indices.rank * (batch_dims < 0)
    indices = indices if indices.dtype in ("int32", "int64") else b.cast(indices, "int32")
    if not batch:
        return b.Gather(x, indices, axis=axis)
    front = b.transpose(x, (*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank)))
    y = b.GatherND(front, b.Unsqueeze(b.cast(indices, "int64"), [-1]), batch_dims=batch)
    between = range(indices.rank, indices.rank + axis - batch)
    return b.transpose(y, (*range(batch), *between, *range(batch, indices.rank), *range(between.stop, y.rank)))


def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, axis: int) -> Value:
    """Unlike ONNX's, a negative index sets nothing."""
    axis %= indices.rank + 1
    positions = b.Range(0, b.cast(b.reshape(depth, ()), indices.dtype), 1)
    return b.Where(
        b.Equal(b.Unsqueeze(indices, [axis]), b.reshape(positions, (-1, *[1] * (indices.rank - axis)))), on, off
    )


def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """The first Select, whose condition may be a vector over the first axis."""
    if condition.rank == 1 and x.rank > 1:
        condition = b.Unsqueeze(condition, list(range(1, x.rank)))
    return b.Where(condition, x, y)


def fill(b: Builder, shape: Value, value: Value) -> Value:
    shape = b.cast(shape, "int64")
    if value.is_constant and not value.quant:
        return b.ConstantOfShape(shape, value=value.stored.reshape(1))
    return b.Expand(b.reshape(value, ()), shape)


def scatter_into_zeros(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    """ScatterNd, which adds up updates to the same place."""
    zeros = fill(b, shape, b.cast(Value.constant(0), updates.dtype))
    return b.ScatterND(zeros, b.cast(indices, "int64"), updates, reduction="add")


def space_to_batch(b: Builder, x: Value, block: Value, paddings: Value) -> Value:
    """Paddings that are computed from open sizes become a Pad of their own."""
    if min(block.ints()) < 1:
        raise InvalidModelError("its blocks are empty")
    if paddings.is_constant:
        return b.SpaceToBatch(x, block=block.ints(), pads=paddings.stored.reshape(-1, 2).T.reshape(-1).tolist())
    axes = range(1, 1 + block.elements)
    padded = b.Pad(x, b.reshape(b.Transpose(b.cast(paddings, "int64")), (-1,)), None, list(axes))
    padded.dims = (x.shape[0], *(open_dim() for _ in axes), *x.shape[axes.stop :])
    return b.SpaceToBatch(padded, block=block.ints(), pads=[0] * 2 * block.elements)


def batch_to_space(b: Builder, x: Value, block: Value, crops: Value) -> Value:
    if crops.is_constant:
        return b.BatchToSpace(x, block=block.ints(), crops=crops.stored.reshape(-1, 2).T.reshape(-1).tolist())
    whole, axes = b.BatchToSpace(x, block=block.ints(), crops=[0] * 2 * block.elements), range(1, 1 + block.elements)
    starts, cut = (b.Gather(b.cast(crops, "int64"), side, axis=1) for side in (0, 1))
    return b.Slice(whole, starts, b.Sub(b.Shape(whole, start=1, end=axes.stop), cut), list(axes))
