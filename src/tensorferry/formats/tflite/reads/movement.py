"""Operators that make shapes and move data."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import indexing, slicing
from tensorferry.formats.tflite.reads.table import activate, reads
from tensorferry.ir import Builder, Value

reads("BATCH_TO_SPACE_ND")(slicing.batch_to_space)
reads("BROADCAST_ARGS")(indexing.broadcast_shapes)
reads("MATRIX_DIAG")(indexing.matrix_diagonal)
reads("MATRIX_SET_DIAG")(indexing.set_matrix_diagonal)
reads("REVERSE_SEQUENCE")(
    lambda b, x, lengths, *, seq_dim, batch_dim: indexing.reverse_sequence(b, x, lengths, seq_dim, batch_dim)
)
reads("SPARSE_TO_DENSE", inert=["validate_indices"])(indexing.sparse_to_dense)
reads("BROADCAST_TO")(lambda b, x, shape: b.Expand(x, b.cast(shape, "int64")))
reads("EMBEDDING_LOOKUP")(lambda b, indices, table: b.Gather(table, indices))
reads("EXPAND_DIMS")(lambda b, x, axis: b.Unsqueeze(x, axis.ints()))
reads("FILL")(slicing.fill)
reads("GATHER")(lambda b, x, indices, *, axis=0, batch_dims=0: slicing.gather(b, x, indices, axis, batch_dims))
reads("GATHER_ND")(lambda b, x, indices: b.GatherND(x, b.cast(indices, "int64")))
reads("MIRROR_PAD")(lambda b, x, paddings, *, mode: slicing.pad(b, x, paddings, mode=mode.lower()))
reads("ONE_HOT")(lambda b, indices, depth, on, off, *, axis: slicing.one_hot(b, indices, depth, on, off, axis))
reads("PACK", inert=["values_count"])(lambda b, *parts, axis=0: b.stack(parts, axis))
reads("PAD", "PADV2")(slicing.pad)
reads("RANGE")(lambda b, *bounds: b.Range(*(b.reshape(bound, ()) for bound in bounds)))
reads("RANK")(lambda b, x: Value.constant(np.int32(x.rank)))
reads("REVERSE_V2")(lambda b, x, axes: slicing.reverse(b, x, axes.ints()))
reads("SCATTER_ND")(slicing.scatter_into_zeros)
reads("SHAPE", inert=["out_type"])(lambda b, x, *, declared: b.cast(b.Shape(x), declared[0].dtype))
reads("SLICE")(slicing.sized_slice)
reads("SPACE_TO_BATCH_ND")(slicing.space_to_batch)
reads("SPLIT")(lambda b, axis, x, *, num_splits: slicing.split_evenly(b, x, num_splits, axis.ints()[0]))
reads("SPLIT_V", inert=["num_splits"])(
    lambda b, x, sizes, axis: slicing.split_by_sizes(b, x, sizes.ints(), axis.ints()[0])
)
reads("SQUEEZE")(lambda b, x, *, squeeze_dims=(): slicing.squeeze(b, x, squeeze_dims))
reads("TILE")(lambda b, x, repeats: b.Tile(x, b.cast(repeats, "int64")))
reads("TRANSPOSE")(lambda b, x, perm: b.Transpose(x, perm=[axis % x.rank for axis in perm.ints()]))
reads("UNPACK")(lambda b, x, *, num, axis: slicing.unstack(b, x, num, axis))
reads("WHERE")(lambda b, x: b.Transpose(b.NonZero(x)))
reads("ZEROS_LIKE")(lambda b, x: b.ConstantOfShape(b.Shape(x), value=np.zeros(1, x.dtype)))


@reads("RESHAPE")
def reshape(b: Builder, x: Value, shape: Value | None = None, *, new_shape: list[int] | None = None) -> Value:
    """As in the kernel, the option counts only if the input is no vector of int32; there [0] is a scalar."""
    if shape and shape.rank == 1 and shape.dtype == "int32":
        return slicing.reshape(b, x, shape)
    return slicing.reshape(b, x, Value.constant(np.array([] if new_shape in (None, [0]) else new_shape, np.int64)))


@reads("CONCATENATION")
def concatenation(b: Builder, *parts: Value, axis: int = 0, fused_activation_function: str = "NONE") -> Value:
    return activate(b, b.Concat(*parts, axis=axis), fused_activation_function)


@reads("STRIDED_SLICE")
def strided_slice(
    b: Builder, x: Value, begin: Value, end: Value, strides: Value, *, offset: bool = False, **masks: int
) -> Value:
    return slicing.strided_slice(b, x, begin, b.Add(begin, end) if offset else end, strides, **masks)


def _cells(b: Builder, x: Value, axis: int, wanted: range) -> list[Value]:
    """At most one part. It looks through a Concat, so that a buffer which is filled row by row is joined once."""
    joined = x.produced_by("Concat")
    parts, start = [], 0
    for value in joined.inputs if joined and joined.attrs["axis"] == axis and not x.quant else [x]:
        size = value.size(axis)
        if taken := range(max(wanted.start - start, 0), min(wanted.stop - start, size)):
            parts.append(value if len(taken) == size else b.slice(value, {axis: slice(taken.start, taken.stop)}))
        start += size
    return [b.Concat(*parts, axis=axis)] if len(parts) > 1 else parts


@reads("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """The start is moved so that the update fits. It spans an axis that is open in both, or the result fails to run."""
    sizes = enumerate(zip(x.shape, update.shape, strict=True))
    cut = [axis for axis, (whole, part) in sizes if whole != part and (isinstance(whole, int) or isinstance(part, int))]
    if starts.is_constant and len(cut) == 1 and x.quant == update.quant:
        axis, count = cut[0], update.size(cut[0])
        start = min(max(starts.ints()[axis], 0), x.size(axis) - count)
        before, after = _cells(b, x, axis, range(start)), _cells(b, x, axis, range(start + count, x.size(axis)))
        return b.Concat(*before, update, *after, axis=axis)
    room = np.subtract(x.static_shape, update.static_shape)
    cells = np.moveaxis(np.indices(update.static_shape), 0, -1)
    return b.ScatterND(x, b.Add(cells, b.Min(b.Max(b.cast(starts, "int64"), 0), room)), update)


@reads("UNIQUE", inert=["idx_out_type"])
def unique(b: Builder, x: Value, *, declared: list[Value]) -> list[Value]:
    require(not x.quant, "it is quantized")
    values, _, places = b.add("Unique", [x], {"sorted": 0}, 3)
    return [values, b.cast(places, declared[1].dtype)]
