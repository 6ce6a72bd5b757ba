"""Operators that rearrange, join, cut and pad."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.table import (
    Ints,
    Operand,
    arithmetic_on_sizes,
    aten,
    axes_of,
    axis_of,
    broadcast_to,
    fixed,
)
from tensorferry.formats.pytorch.schema import TensorType
from tensorferry.formats.reading.operators import arithmetic, indexing, slicing
from tensorferry.formats.reading.operators.sizes import Size, as_tensor, as_vector, reshaped, size_of, sizes_of
from tensorferry.ir import Array, Builder, DType, Value, limits
from tensorferry.ir.builder import END
from tensorferry.ir.types import INT64

Sizes = Sequence[Size]
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

aten("alias detach contiguous lift_fresh positive resolve_conj resolve_neg")(lambda b, x: x)
aten("view reshape _unsafe_view view_copy")(reshaped)
aten("view_as reshape_as")(lambda b, x, other: reshaped(b, x, sizes_of(b, other)))
aten("unsqueeze unsqueeze_copy")(lambda b, x, dim: b.Unsqueeze(x, [axis_of(x, dim, 1) if x.rank else 0]))
aten("atleast_1d atleast_2d")(lambda b, x, *, result_rank: b.with_rank(x, result_rank))
aten("ravel")(lambda b, x: b.reshape(x, (-1,)))


@aten("flatten.using_ints")
def flatten(b: Builder, x: Value, start: int = 0, end: int = -1) -> Value:
    first, last, sizes = axis_of(x, start), axis_of(x, end) + 1, sizes_of(b, x)
    return reshaped(b, x, [*sizes[:first], arithmetic_on_sizes(b, "Mul", 1, *sizes[first:last]), *sizes[last:]])


@aten("unflatten.int")
def unflatten(b: Builder, x: Value, dim: int, parts: Sizes) -> Value:
    axis, sizes = axis_of(x, dim), sizes_of(b, x)
    return reshaped(b, x, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


@aten("squeeze squeeze.dim squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims")
def squeeze(b: Builder, x: Value, dim: int | Ints | None = None, *, result_rank: int) -> Value:
    """An open size stays, even if it has since been fixed at 1."""
    axes = [axis for axis in axes_of(x, dim) if x.shape[axis] == 1]
    return x if result_rank == x.rank else b.Squeeze(x, axes)


@aten("permute permute_copy")
def permute(b: Builder, x: Value, dims: Ints) -> Value:
    return b.transpose(x, [axis_of(x, dim) for dim in dims])


@aten("transpose.int transpose_copy.int swapaxes swapdims")
def swap_axes(b: Builder, x: Value, first: int, second: int) -> Value:
    swapped = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return b.transpose(x, [swapped.get(axis, axis) for axis in range(x.rank)])


aten("t t_copy numpy_T")(lambda b, x: b.transpose(x, range(x.rank)[::-1]))
aten("mT")(arithmetic.swap_last_axes)


@aten("movedim.int movedim.intlist moveaxis.int moveaxis.intlist")
def move_axes(b: Builder, x: Value, source: int | Ints, destination: int | Ints) -> Value:
    old, new = ([axis_of(x, dim) for dim in np.ravel(dims).tolist()] for dims in (source, destination))
    perm = [axis for axis in range(x.rank) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        perm.insert(place, axis)
    return b.transpose(x, perm[: x.rank])


@aten("expand expand_copy broadcast_to", inert=["implicit"])
def expand(b: Builder, x: Value, sizes: Sizes) -> Value:
    x = b.with_rank(x, len(sizes))
    wanted = [size if own == 1 and size != -1 else 1 for own, size in zip(x.shape, sizes, strict=True)]
    return (
        x
        if all(size == 1 for size in wanted)
        else b.Expand(x, as_vector(b, [size_of(b, x, axis) if size == 1 else size for axis, size in enumerate(wanted)]))
    )


aten("expand_as")(broadcast_to)


@aten("broadcast_tensors")
def broadcast_together(b: Builder, tensors: Sequence[Value]) -> list[Value]:
    rank = max(x.rank for x in tensors)
    tensors = [b.with_rank(x, rank) for x in tensors]
    sizes = [next((size_of(b, x, axis) for x in tensors if x.shape[axis] != 1), 1) for axis in range(rank)]
    return [expand(b, x, sizes) for x in tensors]


@aten("meshgrid meshgrid.indexing")
def mesh_grid(b: Builder, tensors: Sequence[Value], *, indexing: str = "ij") -> list[Value]:
    require(indexing in ("ij", "xy"), f"there is no indexing '{indexing}'")
    axes = [1, 0, *range(2, len(tensors))] if indexing == "xy" and len(tensors) > 1 else range(len(tensors))
    lines = [b.reshape(x, (-1, *[1] * (len(tensors) - 1 - axis))) for x, axis in zip(tensors, axes, strict=True)]
    return broadcast_together(b, lines)


@aten("repeat tile")
def repeat(b: Builder, x: Value, times: Sizes) -> Value:
    return b.Tile(b.with_rank(x, len(times)), as_vector(b, [*[1] * (x.rank - len(times)), *times]))


@aten("repeat_interleave.self_int", inert=["output_size"])
def repeat_each(b: Builder, x: Value, times: Size, dim: int | None = None) -> Value:
    x, axis = (b.reshape(x, (-1,)), 0) if dim is None else (x, axis_of(x, dim))
    sizes = sizes_of(b, x)
    sizes.insert(axis + 1, times)
    return flatten(b, expand(b, b.Unsqueeze(x, [axis + 1]), sizes), axis, axis + 1)


@aten("repeat_interleave.Tensor", inert=["output_size"])
def repeated_positions(b: Builder, times: Value) -> Value:
    limits.check_tensor_size([int(times.stored.sum())], INT64)
    return Value.constant(np.repeat(np.arange(times.elements), times.stored).astype(times.dtype))


@aten("repeat_interleave.self_Tensor", inert=["output_size"])
def repeat_unevenly(b: Builder, x: Value, times: Value, dim: int | None = None) -> Value:
    if times.elements == 1:
        return repeat_each(b, x, times.ints()[0], dim)
    return b.Gather(b.reshape(x, (-1,)) if dim is None else x, repeated_positions(b, times), axis=dim or 0)


@aten("cat concat concatenate")
def concatenate(b: Builder, tensors: Sequence[Value], dim: int = 0, *, result_type: DType) -> Value:
    """An empty vector fits any shape."""
    parts = [b.cast(x, result_type) for x in [x for x in tensors if x.shape != (0,)] or tensors]
    return b.Concat(*parts, axis=dim) if len(parts) > 1 else parts[0]


@aten("stack")
def stack(b: Builder, tensors: Sequence[Value], dim: int = 0, *, result_type: DType) -> Value:
    return b.stack([b.cast(x, result_type) for x in tensors], dim % (tensors[0].rank + 1))


@aten("hstack")
def side_by_side(b: Builder, tensors: Sequence[Value], *, result_type: DType) -> Value:
    return concatenate(b, [b.with_rank(x, 1) for x in tensors], int(tensors[0].rank > 1), result_type=result_type)


@aten("column_stack")
def as_columns(b: Builder, tensors: Sequence[Value], *, result_type: DType) -> Value:
    return concatenate(b, [x if x.rank > 1 else b.reshape(x, (-1, 1)) for x in tensors], 1, result_type=result_type)


@aten("vstack")
def one_below_another(b: Builder, tensors: Sequence[Value], *, result_type: DType) -> Value:
    return concatenate(b, [b.with_rank(x, 2) for x in tensors], result_type=result_type)


@aten("slice.Tensor slice_copy.Tensor")
def sliced(
    b: Builder, x: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    bounds = [start or 0, END if end is None else end, step]
    if bounds == [0, END, 1]:
        return x
    first, last, stride = (as_vector(b, [bound]) for bound in bounds)
    return b.Slice(x, first, last, [axis_of(x, dim)], None if step == 1 else stride)


def from_the_front(b: Builder, x: Value, dim: int, index: Size) -> Size:
    size = size_of(b, x, dim)
    if isinstance(index, int):
        return index if index >= 0 else arithmetic_on_sizes(b, "Add", size, index)
    return b.Where(b.Less(index, 0), b.Add(index, size), index)


@aten("narrow narrow_copy")
def narrow(b: Builder, x: Value, dim: int, start: Size, length: Size) -> Value:
    first = from_the_front(b, x, dim, start)
    return sliced(b, x, dim, first, arithmetic_on_sizes(b, "Add", first, length))


@aten("select.int select_copy.int")
def select(b: Builder, x: Value, dim: int, index: Size) -> Value:
    return b.Gather(x, index, axis=axis_of(x, dim))


@aten("split_with_sizes split_with_sizes_copy split.sizes unsafe_split_with_sizes")
def split_by_sizes(b: Builder, x: Value, sizes: Sizes, dim: int = 0) -> list[Value]:
    if all(isinstance(size, int) for size in sizes):
        return b.split(x, fixed(sizes), axis_of(x, dim))
    ends = itertools.accumulate([0, *sizes], functools.partial(arithmetic_on_sizes, b, "Add"))
    return [sliced(b, x, dim, start, end) for start, end in itertools.pairwise(ends)]


@aten("split.Tensor unsafe_split.Tensor split_copy.Tensor")
def split_in_steps(b: Builder, x: Value, step: Size, dim: int = 0, *, count: int) -> list[Value]:
    """The last part has what is left."""
    rest = arithmetic_on_sizes(b, "Sub", size_of(b, x, dim), arithmetic_on_sizes(b, "Mul", step, count - 1))
    require(isinstance(rest, Value) or isinstance(step, Value) or 0 <= rest <= step, "it gives another number of parts")
    return split_by_sizes(b, x, [*[step] * (count - 1), rest], dim)


@aten("chunk unsafe_chunk")
def chunk(b: Builder, x: Value, chunks: int, dim: int = 0, *, count: int) -> list[Value]:
    step = arithmetic_on_sizes(b, "Div", arithmetic_on_sizes(b, "Add", size_of(b, x, dim), chunks - 1), chunks)
    return split_in_steps(b, x, step, dim, count=count)


@aten("tensor_split.sections tensor_split.indices")
def split_at(b: Builder, x: Value, cuts: Size | Sizes, dim: int = 0) -> list[Value]:
    if isinstance(cuts, Sequence):
        return [sliced(b, x, dim, start, end) for start, end in itertools.pairwise([0, *cuts, END])]
    (count,) = fixed([cuts])
    return b.split(x, [(x.size(dim) + count - 1 - part) // count for part in range(count)], axis_of(x, dim))


@aten("unbind.int unbind_copy.int")
def unbind(b: Builder, x: Value, dim: int = 0) -> list[Value]:
    return slicing.unstack(b, x, x.size(dim), axis_of(x, dim))


aten("flip")(slicing.reverse)
aten("fliplr")(lambda b, x: slicing.reverse(b, x, [1]))
aten("flipud")(lambda b, x: slicing.reverse(b, x, [0]))


@aten("roll")
def roll(b: Builder, x: Value, shifts: Sizes, dims: Ints = ()) -> Value:
    if not dims:
        return reshaped(b, roll(b, b.reshape(x, (-1,)), shifts, [0]), sizes_of(b, x))
    for shift, dim in zip(shifts, dims, strict=True):
        cut = arithmetic_on_sizes(b, "Mod", arithmetic_on_sizes(b, "Sub", 0, shift), size_of(b, x, dim))
        x = x if cut == 0 else b.Concat(sliced(b, x, dim, cut), sliced(b, x, dim, 0, cut), axis=dim)
    return x


@aten("rot90")
def rotate(b: Builder, x: Value, turns: int = 1, dims: Ints = (0, 1)) -> Value:
    for _ in range(turns % 4):
        x = swap_axes(b, slicing.reverse(b, x, dims[1:]), *dims)
    return x


@aten("pad")
def pad(b: Builder, x: Value, widths: Sizes, mode: str = "constant", fill: Operand | None = None) -> Value:
    """`widths` has two numbers for each axis, from the last one backward."""
    require(mode in _PAD_MODES, f"there is no padding mode '{mode}'")
    before, after = ([*[0] * (x.rank - len(widths) // 2), *widths[side::2][::-1]] for side in (0, 1))
    if not any(widths):
        return x
    return b.Pad(
        x, as_vector(b, [*before, *after]), as_tensor(b, fill, x.dtype) if fill else None, mode=_PAD_MODES[mode]
    )


aten("constant_pad_nd")(lambda b, x, widths, fill=0: pad(b, x, widths, "constant", fill))
aten("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda b, x, widths: pad(b, x, widths, "reflect"))
aten("replication_pad1d replication_pad2d replication_pad3d")(lambda b, x, widths: pad(b, x, widths, "replicate"))


@aten("unfold unfold_copy")
def windows_along(b: Builder, x: Value, dim: int, length: int, step: int) -> Value:
    axis = axis_of(x, dim)
    return move_axes(b, b.Frames(x, axis=axis, length=length, hop=step), axis + 1, -1)


@aten("diagonal diagonal_copy")
def diagonal(b: Builder, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    rows, columns = x.size(first), x.size(second)
    down = np.arange(max(-offset, 0), min(rows, columns - offset))
    return b.Gather(flatten(b, move_axes(b, x, [first, second], [-2, -1]), -2), down * (columns + 1) + offset, axis=-1)


@aten("diag_embed")
def on_diagonal(b: Builder, x: Value, offset: int = 0, first: int = -2, second: int = -1) -> Value:
    above, below = max(offset, 0), max(-offset, 0)
    return move_axes(b, pad(b, indexing.matrix_diagonal(b, x), [above, below, below, above]), [-2, -1], [first, second])


aten("diag")(lambda b, x, offset=0: (on_diagonal if x.rank == 1 else diagonal)(b, x, offset))
aten("trace")(lambda b, x, *, result_type: b.ReduceSum(b.cast(diagonal(b, x), result_type), keepdims=0))
aten("tril")(lambda b, x, offset=0: b.Trilu(x, as_tensor(b, offset, INT64), upper=0))
aten("triu")(lambda b, x, offset=0: b.Trilu(x, as_tensor(b, offset, INT64), upper=1))


@aten("as_strided as_strided_copy")
def as_strided(
    b: Builder, x: Value, sizes: Sizes, strides: Sizes, offset: Size | None = None, *, input_type: TensorType
) -> Value:
    """The strides count in memory, so they are first turned into places in `x`."""
    shape = fixed(sizes)
    limits.check_tensor_size(shape, INT64)
    require(x.static_shape == input_type.example_sizes, "its input must have the shape that it was exported with")
    own = _addresses(x.static_shape, input_type.strides, input_type.offset).reshape(-1)
    wanted = _addresses(shape, fixed(strides), input_type.offset if offset is None else fixed([offset])[0])
    order = np.argsort(own, kind="stable")
    places = order[np.minimum(np.searchsorted(own, wanted, sorter=order), own.size - 1)]
    require(np.array_equal(own[places], wanted), "it reads memory outside its input")
    if np.array_equal(places.reshape(-1), np.arange(own.size)):
        return b.reshape(x, shape)
    return b.Gather(b.reshape(x, (-1,)), places)


def _addresses(shape: Ints, strides: Ints, offset: int) -> Array:
    lines = np.ix_(*(np.arange(size) * stride for size, stride in zip(shape, strides, strict=True)))
    return np.asarray(sum(lines, np.int64(offset)))
