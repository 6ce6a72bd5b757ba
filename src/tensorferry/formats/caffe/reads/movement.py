"""Layers that move data, and those that make it."""

from __future__ import annotations

import itertools

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.caffe.reads.table import Ints, axis_of, flattened, reads
from tensorferry.formats.caffe.weights import Blobs, filled
from tensorferry.ir import Builder, Value


@reads("Split")
def copies(b: Builder, x: Value, *, tops: int) -> list[Value]:
    return [b.Identity(x) for _ in range(tops)]


@reads("Silence")
def silence(b: Builder, *ignored: Value) -> list[Value]:
    return []


@reads("Concat")
def concat(b: Builder, x: Value, *more: Value, axis: int = 1, concat_dim: int | None = None) -> Value:
    return b.Concat(x, *more, axis=axis_of(x, axis if concat_dim is None else concat_dim))


@reads("Slice")
def split(
    b: Builder, x: Value, *, tops: int, axis: int = 1, slice_dim: int | None = None, slice_point: Ints = ()
) -> list[Value]:
    axis, points = axis_of(x, axis if slice_dim is None else slice_dim), listed(slice_point)
    size = x.size(axis)
    sizes = [end - start for start, end in itertools.pairwise((0, *points, size))] if points else [size // tops] * tops
    if len(sizes) != tops or sum(sizes) != size or min(sizes) < 1:
        raise InvalidModelError(f"an axis of {size} cannot be cut into its {tops} tops")
    return b.split(x, sizes, axis)


@reads("Flatten")
def flatten(b: Builder, x: Value, *, axis: int = 1, end_axis: int = -1) -> Value:
    return flattened(b, x, axis_of(x, axis), end_axis)


@reads("Reshape")
def reshape(b: Builder, x: Value, *, shape: Fields, axis: int = 0, num_axes: int = -1) -> Value:
    first = axis if axis >= 0 else x.rank + axis + 1
    end = x.rank if num_axes == -1 else first + num_axes
    if not 0 <= first <= end <= x.rank:
        raise InvalidModelError(f"its input has no {num_axes} axes from axis {axis} on")
    sizes = [size or x.shape[first + place] for place, size in enumerate(listed(shape.get("dim")))]
    y = b.reshape(x, (*x.shape[:first], *sizes, *x.shape[end:]))
    if x.is_static and y.elements != x.elements:
        raise InvalidModelError(f"{x} does not have the {y.elements} numbers of its shape")
    return y


@reads("Crop")
def crop(b: Builder, x: Value, like: Value, *, axis: int = 2, offset: Ints = 0) -> Value:
    axes, starts = list(range(axis_of(x, axis), x.rank)), list(listed(offset))
    starts = starts * len(axes) if len(starts) == 1 else starts
    for each, start in zip(axes, starts, strict=True):
        if x.is_static and like.is_static and not 0 <= start <= x.size(each) - like.size(each):
            raise InvalidModelError(f"{like} does not fit into {x} at {start} on axis {each}")
    y = b.Slice(x, starts, b.Add(b.sizes(like.shape[axes[0] : x.rank], like), starts), axes)
    y.dims = (*x.shape[: axes[0]], *like.shape[axes[0] : x.rank])
    return y


@reads("Tile")
def tile(b: Builder, x: Value, *, tiles: int, axis: int = 1) -> Value:
    return b.Tile(x, [tiles if other == axis_of(x, axis) else 1 for other in range(x.rank)])


@reads("BatchReindex")
def batch_reindex(b: Builder, x: Value, rows: Value) -> Value:
    return b.Gather(x, b.cast(rows, "int32"))


@reads("Filter")
def filter_rows(b: Builder, *inputs: Value) -> list[Value]:
    chosen = b.cast(b.reshape(inputs[-1], (-1,)), "bool")
    return [b.Compress(x, chosen, axis=0) for x in inputs[:-1]]


@reads("Embed")
def embed(
    b: Builder,
    x: Value,
    *,
    blobs: Blobs,
    input_dim: int,
    num_output: int,
    bias_term: bool = True,
    weight_filler: Fields | None = None,
    bias_filler: Fields | None = None,
) -> Value:
    table = blobs.take((input_dim, num_output), weight_filler)
    return b.Gather(table + blobs.take((num_output,), bias_filler or {}) if bias_term else table, b.cast(x, "int32"))


@reads("Parameter")
def parameter(b: Builder, *, blobs: Blobs, shape: Fields) -> Value:
    return Value.constant(blobs.take(listed(shape.get("dim"))))


@reads("DummyData")
def dummy_data(
    b: Builder,
    *,
    tops: int,
    data_filler: Fields | tuple[Fields, ...] = (),
    shape: Fields | tuple[Fields, ...] = (),
    num: Ints = (),
    channels: Ints = (),
    height: Ints = (),
    width: Ints = (),
) -> list[Value]:
    results, fillers = [], listed(data_filler) or ({},)
    for top in range(tops):
        legacy = [given[top % len(given)] for given in map(listed, (num, channels, height, width)) if given]
        sizes = legacy or listed(listed(shape)[top % len(listed(shape))].get("dim"))
        require(len(legacy) in (0, 4), "it needs a shape, or all of num, channels, height and width")
        if (array := filled(sizes, fillers[top % len(fillers)])) is None:
            raise UnsupportedError("it draws random numbers", hint="make its top an input with --inputs")
        results.append(Value.constant(np.asarray(array)))
    return results
