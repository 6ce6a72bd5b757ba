"""Operations that move data, and those that make it."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.formats.nnef.reads.table import Ints, Padding, bordered, reads, with_rank
from tensorferry.ir import Builder, DType, Value, limits


@reads("constant")
def constant(b: Builder, *, shape: Ints, value: list[float], dtype: DType) -> Value:
    limits.check_tensor_size(shape, dtype)
    numbers = np.array(value, dtype)
    return Value.constant(np.broadcast_to(numbers[0], shape) if len(value) == 1 else numbers.reshape(shape))


@reads("update")
def update(b: Builder, variable: Value, x: Value) -> Value:
    if x.shape != variable.shape:
        raise InvalidModelError(f"{x} does not have the shape of {variable}")
    return b.Identity(x)


@reads("reshape")
def reshape(b: Builder, x: Value, *, shape: Ints, axis_start: int, axis_count: int) -> Value:
    end = x.rank if axis_count == -1 else axis_start + axis_count
    sizes = [size or x.shape[axis_start + place] for place, size in enumerate(shape)]
    y = b.reshape(x, (*x.shape[:axis_start], *sizes, *x.shape[end:]))
    if x.is_static and y.elements != x.elements:
        raise InvalidModelError(f"{x} does not have the {y.elements} numbers of its shape")
    return y


@reads("squeeze")
def squeeze(b: Builder, x: Value, *, axes: Ints) -> Value:
    return b.Squeeze(x, axes) if axes else x


@reads("unsqueeze")
def unsqueeze(b: Builder, x: Value, *, axes: Ints) -> Value:
    return b.Unsqueeze(x, axes) if axes else x


@reads("transpose")
def transpose(b: Builder, x: Value, *, axes: Ints) -> Value:
    return b.transpose(with_rank(b, x, len(axes)), [*axes, *range(len(axes), x.rank)])


@reads("concat")
def concat(b: Builder, parts: list[Value], *, axis: int) -> Value:
    rank = max(axis + 1, *(part.rank for part in parts))
    return b.Concat(*(with_rank(b, part, rank) for part in parts), axis=axis)


@reads("stack")
def stack(b: Builder, parts: list[Value], *, axis: int) -> Value:
    return b.Concat(*(b.Unsqueeze(part, [axis]) for part in parts), axis=axis)


@reads("split")
def split(b: Builder, x: Value, *, axis: int, ratios: Ints) -> list[Value]:
    if x.size(axis) % sum(ratios):
        raise InvalidModelError(f"an axis of {x.size(axis)} cannot be split as {ratios}")
    return b.split(x, [ratio * x.size(axis) // sum(ratios) for ratio in ratios], axis)


@reads("unstack")
def unstack(b: Builder, x: Value, *, axis: int) -> list[Value]:
    if x.size(axis) > limits.MOST_NODES:
        raise InvalidModelError(f"it has more than {limits.MOST_NODES:,} results")
    return [b.Squeeze(part, [axis]) for part in b.split(x, [1] * x.size(axis), axis)]


@reads("slice")
def take_slice(b: Builder, x: Value, *, axes: Ints, begin: Ints, end: Ints, stride: Ints) -> Value:
    """Without strides, an end of 0 is the end of the axis."""
    steps = stride or [1] * len(axes)
    if 0 in steps:
        raise InvalidModelError("a stride is 0")
    ends = [stop or None for stop in end] if set(steps) == {1} else end
    return b.slice(x, {axis: slice(*part) for axis, *part in zip(axes, begin, ends, steps, strict=True)})


@reads("tile")
def tile(b: Builder, x: Value, *, repeats: Ints) -> Value:
    return b.Tile(with_rank(b, x, len(repeats)), repeats)


@reads("pad")
def pad(b: Builder, x: Value, *, padding: Padding, border: str, value: float) -> Value:
    return bordered(b, x, padding, border, value)


@reads("gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return b.Gather(x, indices, axis=axis)
