"""The functions of `keras.ops` that select, arrange or make elements, under the names of their classes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.ops.operands import ints, number_type, promoted, sizes, tensor
from tensorferry.formats.keras.layers.table import from_channels_first, reads, sorted_axes, to_channels_first
from tensorferry.formats.reading.operators import slicing
from tensorferry.ir import Builder, Value, limits


@reads("ops.GetItem")
def get_item(b: Builder, x: Value, key: Any = None) -> Value:
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    parts = []
    for place, item in enumerate(key if isinstance(key, list) else [key]):
        part = item if isinstance(item, slice) else slice(0 if item is None or item is ... else item, 0)
        require(
            all(tensor(b, end).rank == 0 for end in (part.start, part.stop) if end is not None),
            "it indexes by an array",
        )
        parts.append([0 if end is None else end for end in (part.start, part.stop)] + [part.step or 1])
        masks["begin_mask"] |= (part.start is None) << place
        masks["end_mask"] |= (part.stop is None) << place
        masks["ellipsis_mask"] |= (item is ...) << place
        masks["new_axis_mask"] |= (item is None) << place
        masks["shrink_axis_mask"] |= (item is not None and item is not ... and not isinstance(item, slice)) << place
    begin, end, strides = (sizes(b, list(column)) for column in zip(*parts, strict=True))
    return slicing.strided_slice(b, x, begin, end, strides, **masks)


@reads("ops.Slice")
def sized_slice(b: Builder, x: Value, start_indices: Any, *, shape: Any) -> Value:
    return slicing.sized_slice(b, x, sizes(b, start_indices), sizes(b, shape))


@reads("ops.Reshape")
def reshape(b: Builder, x: Any, *, newshape: Any) -> Value:
    """Keras 3 writes None for an open size that it read from a shape."""
    shape = [-1 if size is None else size for size in newshape] if isinstance(newshape, list) else newshape
    return slicing.reshape(b, tensor(b, x), sizes(b, shape))


@reads("ops.Ravel")
def ravel(b: Builder, x: Value) -> Value:
    return b.reshape(x, (-1,))


@reads("ops.ExpandDims")
def expand_dims(b: Builder, x: Any, *, axis: Any) -> Value:
    return b.Unsqueeze(tensor(b, x), ints(axis))


@reads("ops.Squeeze")
def squeeze(b: Builder, x: Value, *, axis: Any = None) -> Value:
    require(axis is not None or x.is_static, "without an axis, its result depends on a size that is open")
    return slicing.squeeze(b, x, [] if axis is None else ints(axis))


@reads("ops.Transpose")
def transpose(b: Builder, x: Value, *, axes: Any = None) -> Value:
    return b.transpose(x, range(x.rank)[::-1] if axes is None else [axis % x.rank for axis in ints(axes)])


@reads("ops.Swapaxes")
def swap_axes(b: Builder, x: Value, *, axis1: int, axis2: int) -> Value:
    perm = list(range(x.rank))
    perm[axis1], perm[axis2] = perm[axis2], perm[axis1]
    return b.transpose(x, perm)


@reads("ops.Moveaxis")
def move_axis(b: Builder, x: Value, *, source: Any, destination: Any) -> Value:
    moves = sorted((to % x.rank, axis % x.rank) for to, axis in zip(ints(destination), ints(source), strict=True))
    perm = [axis for axis in range(x.rank) if axis not in dict(moves).values()]
    for to, axis in moves:
        perm.insert(to, axis)
    return b.transpose(x, perm)


@reads("ops.Concatenate")
def concatenate(b: Builder, parts: list[Any], *, axis: Any = 0) -> Value:
    return b.Concat(*promoted(b, *parts), axis=ints(axis)[0])


@reads("ops.Stack")
def stack(b: Builder, parts: list[Any], *, axis: int = 0) -> Value:
    return b.stack(promoted(b, *parts), axis)


@reads("ops.Unstack")
def unstack(b: Builder, x: Value, *, num: int | None = None, axis: int = 0) -> list[Value]:
    return slicing.unstack(b, x, _countable(num or x.size(axis)), axis)


def _countable(count: int) -> int:
    if not 0 < count <= limits.MOST_UNROLLED_STEPS:
        raise InvalidModelError(f"it has {count} parts")
    return count


@reads("ops.Split")
def split(b: Builder, x: Value, *, indices_or_sections: Any, axis: Any = 0) -> list[Value]:
    place = ints(axis)[0] % x.rank
    if isinstance(indices_or_sections, int):
        return slicing.split_evenly(b, x, _countable(indices_or_sections), place)
    return [b.slice(x, {place: slice(*ends)}) for ends in itertools.pairwise([None, *ints(indices_or_sections), None])]


@reads("ops.Tile")
def tile(b: Builder, x: Any, *, repeats: Any) -> Value:
    counts = sizes(b, repeats)
    x = b.with_rank(tensor(b, x), counts.size(0))
    return b.Tile(x, b.Concat([1] * (x.rank - counts.size(0)), counts, axis=0) if x.rank > counts.size(0) else counts)


@reads("ops.Repeat")
def repeat(b: Builder, x: Value, *, repeats: Any, axis: int | None = None) -> Value:
    x, place = (ravel(b, x), 0) if axis is None else (x, axis % x.rank)
    if x.shape[place] == 1:
        return b.Tile(x, sizes(b, [repeats if other == place else 1 for other in range(x.rank)]))
    limits.check_tensor_size((x.size(place), max(ints(repeats)), 64), np.int64)
    return b.Gather(x, np.repeat(np.arange(x.size(place)), ints(repeats)), axis=place)


@reads("ops.BroadcastTo")
def broadcast_to(b: Builder, x: Any, *, shape: Any) -> Value:
    return b.Expand(tensor(b, x), sizes(b, shape))


@reads("ops.Flip")
def flip(b: Builder, x: Value, *, axis: Any = None) -> Value:
    return slicing.reverse(b, x, sorted_axes(x, None if axis is None else ints(axis)))


@reads("ops.Roll")
def roll(b: Builder, x: Value, *, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return b.Reshape(roll(b, ravel(b, x), shift=shift, axis=0), b.Shape(x))
    for steps, place in np.broadcast(ints(shift), ints(axis)):
        if cut := -int(steps) % x.size(place):
            ends = (b.slice(x, {int(place) % x.rank: part}) for part in (slice(cut, None), slice(cut)))
            x = b.Concat(*ends, axis=int(place))
    return x


@reads("ops.Pad")
def pad(
    b: Builder, x: Value, fill: Any = None, *, pad_width: Any, mode: str = "constant", constant_values: Any = None
) -> Value:
    fill, mode = constant_values if fill is None else fill, mode.lower()
    require(mode in ("constant", "reflect", "symmetric"), f"the mode '{mode}' is not supported")
    widths = tensor(b, pad_width)
    widths = Value.constant(np.broadcast_to(widths.stored, (x.rank, 2))) if widths.is_constant else widths
    return slicing.pad(b, x, widths, b.cast(tensor(b, fill), x.dtype) if fill and mode == "constant" else None, mode)


def _from_start(b: Builder, indices: Any, x: Value, axis: int) -> Value:
    """Indices that may count from the end."""
    positions = b.cast(tensor(b, indices), "int32")
    return b.Where(b.Less(positions, 0), b.Add(positions, b.cast(b.Gather(b.Shape(x), axis), "int32")), positions)


@reads("ops.Take")
def take(b: Builder, x: Any, indices: Any, *, axis: int | None = None) -> Value:
    x, place = (ravel(b, tensor(b, x)), 0) if axis is None else (tensor(b, x), axis)
    return slicing.gather(b, x, _from_start(b, indices, x, place), place)


@reads("ops.TakeAlongAxis")
def take_along_axis(b: Builder, x: Value, indices: Any, *, axis: int) -> Value:
    """The indices broadcast on the other axes."""
    others = [1 if place == axis % x.rank else dim for place, dim in enumerate(x.shape)]
    positions = _from_start(b, indices, x, axis)
    require(
        all(
            dim != 1 or theirs == 1
            for place, (dim, theirs) in enumerate(zip(x.shape, positions.shape, strict=True))
            if place != axis % x.rank
        ),
        "it broadcasts its input",
    )
    return b.GatherElements(x, b.Expand(positions, b.sizes(others, x)), axis=axis)


@reads("ops.OneHot")
def one_hot(
    b: Builder,
    x: Value,
    *,
    num_classes: Any,
    axis: int | None = -1,
    dtype: Any = None,
    sparse: bool = False,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
) -> Value:
    require(not sparse, "a sparse result is not supported")
    on, off = promoted(b, on_value, off_value)
    hot = slicing.one_hot(b, b.cast(x, "int32"), tensor(b, num_classes), on, off, -1 if axis is None else axis)
    return b.cast(hot, number_type(dtype, hot.dtype))


@reads("ops.FullLike")
def full_like(b: Builder, x: Value, fill_value: Any, *, dtype: Any = None) -> Value:
    return slicing.fill(b, b.Shape(x), b.cast(tensor(b, fill_value), number_type(dtype, x.dtype)))


@reads("ops.ZerosLike", inert=["optimize", "layout"])
def zeros_like(b: Builder, x: Value, *, dtype: Any = None) -> Value:
    return full_like(b, x, 0, dtype=dtype)


@reads("ops.OnesLike", inert=["optimize", "layout"])
def ones_like(b: Builder, x: Value, *, dtype: Any = None) -> Value:
    return full_like(b, x, 1, dtype=dtype)


@reads("ops.Tril")
def lower_triangle(b: Builder, x: Value, *, k: int = 0) -> Value:
    return b.Trilu(x, np.int64(k), upper=0)


@reads("ops.Triu")
def upper_triangle(b: Builder, x: Value, *, k: int = 0) -> Value:
    return b.Trilu(x, np.int64(k))


def _define_shuffle(op: str) -> None:
    @reads(f"ops.{op}")
    def shuffle(b: Builder, x: Value, *, block_size: int, data_format: str = "channels_last") -> Value:
        layout = {"NHWC": "channels_last", "NCHW": "channels_first"}.get(data_format, data_format)
        require(layout == "channels_last" or data_format == "NCHW", "it is supported with channels_last only")
        return from_channels_first(
            b, b.add(op, [to_channels_first(b, x, layout)], {"blocksize": block_size})[0], layout
        )


_define_shuffle("DepthToSpace")
_define_shuffle("SpaceToDepth")
