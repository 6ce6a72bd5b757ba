"""Operators that make shapes and move data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import indexing, slicing, windows
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.reads.table import DT_INT32, filled_like, from_last, number, reads, to_last
from tensorferry.ir import Builder, Value, limits


def _shape(b: Builder, x: Value, *, out_type: int = DT_INT32) -> Value:
    return b.cast(b.Shape(x), dtype_of(out_type))


def _block_move(op: str) -> Callable[..., Value]:
    def translate(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
        return from_last(b, windows.channels_last(b, op, to_last(b, x, data_format), blocksize=block_size), data_format)

    return translate


def _scatter(reduction: str) -> Callable[..., Value]:
    return lambda b, x, indices, updates: b.ScatterND(x, b.cast(indices, "int64"), updates, reduction=reduction)


def _square(size: int) -> Value:
    return Value.constant(np.array([size, size]))


_POLICY = ["bad_indices_policy"]

reads("BatchToSpace")(lambda b, x, crops, *, block_size: slicing.batch_to_space(b, x, _square(block_size), crops))
reads("BatchToSpaceND")(slicing.batch_to_space)
reads("BroadcastArgs")(indexing.broadcast_shapes)
reads("BroadcastTo")(lambda b, x, shape: b.Expand(x, b.cast(shape, "int64")))
reads("Concat")(lambda b, axis, *parts: b.Concat(*parts, axis=number(axis)))
reads("ConcatV2")(lambda b, *operands: b.Concat(*operands[:-1], axis=number(operands[-1])))
reads("DepthToSpace")(_block_move("DepthToSpace"))
reads("ExpandDims")(lambda b, x, axis: b.Unsqueeze(x, [number(axis)]))
reads("Fill")(slicing.fill)
reads("Gather", "ResourceGather")(lambda b, x, at, *, batch_dims=0: slicing.gather(b, x, at, batch_dims, batch_dims))
reads("GatherNd", "ResourceGatherNd", inert=_POLICY)(lambda b, x, indices: b.GatherND(x, b.cast(indices, "int64")))
reads("GatherV2")(lambda b, x, indices, axis, *, batch_dims=0: slicing.gather(b, x, indices, number(axis), batch_dims))
reads("InvertPermutation")(lambda b, x: Value.constant(np.argsort(x.stored).astype(x.dtype)))
reads("MatrixDiag")(indexing.matrix_diagonal)
reads("MatrixSetDiag")(indexing.set_matrix_diagonal)
reads("MirrorPad")(lambda b, x, paddings, *, mode: slicing.pad(b, x, paddings, mode=mode.lower()))
reads("OneHot")(lambda b, indices, depth, on, off, *, axis=-1: slicing.one_hot(b, indices, depth, on, off, axis))
reads("OnesLike")(lambda b, x: filled_like(b, x, 1))
reads("Pack")(lambda b, *parts, axis=0: b.stack(parts, axis))
reads("Pad", "PadV2")(slicing.pad)
reads("Range")(lambda b, *bounds: b.Range(*(b.reshape(bound, ()) for bound in bounds)))
reads("Rank")(lambda b, x: Value.constant(np.int32(x.rank)))
reads("Reshape")(slicing.reshape)
reads("Reverse")(lambda b, x, flags: slicing.reverse(b, x, np.flatnonzero(flags.stored).tolist()))
reads("ReverseSequence")(
    lambda b, x, lengths, *, seq_dim, batch_dim=0: indexing.reverse_sequence(b, x, lengths, seq_dim, batch_dim)
)
reads("ReverseV2")(lambda b, x, axes: slicing.reverse(b, x, axes.ints()))
reads("ScatterNd", inert=_POLICY)(slicing.scatter_into_zeros)
reads("Shape", "VariableShape")(_shape)
reads("ShapeN")(lambda b, *parts, out_type=DT_INT32: [_shape(b, part, out_type=out_type) for part in parts])
reads("Size")(lambda b, x, *, out_type=DT_INT32: b.cast(b.Size(x), dtype_of(out_type)))
reads("Slice")(slicing.sized_slice)
reads("SpaceToBatch")(lambda b, x, pads, *, block_size: slicing.space_to_batch(b, x, _square(block_size), pads))
reads("SpaceToBatchND")(slicing.space_to_batch)
reads("SpaceToDepth")(_block_move("SpaceToDepth"))
reads("SparseToDense")(indexing.sparse_to_dense)
reads("Split")(lambda b, axis, x, *, num_split: slicing.split_evenly(b, x, num_split, number(axis)))
reads("Squeeze")(lambda b, x, *, squeeze_dims=(): slicing.squeeze(b, x, squeeze_dims))
reads("StridedSlice")(slicing.strided_slice)
reads("TensorScatterAdd", inert=_POLICY)(_scatter("add"))
reads("TensorScatterMax", inert=_POLICY)(_scatter("max"))
reads("TensorScatterMin", inert=_POLICY)(_scatter("min"))
reads("TensorScatterSub", inert=_POLICY)(lambda b, x, indices, updates: _scatter("add")(b, x, indices, b.Neg(updates)))
reads("TensorScatterUpdate", inert=_POLICY)(_scatter("none"))
reads("Tile")(lambda b, x, repeats: b.Tile(x, b.cast(repeats, "int64")))
reads("Transpose")(lambda b, x, perm: b.transpose(x, [axis % x.rank for axis in perm.ints()]))
reads("Unpack")(lambda b, x, *, num, axis=0: slicing.unstack(b, x, num, axis))
reads("Where")(lambda b, x: b.Transpose(b.NonZero(x)))
reads("ZerosLike")(lambda b, x: filled_like(b, x, 0))


@reads("DynamicPartition")
def partition(b: Builder, x: Value, parts: Value, *, num_partitions: int) -> list[Value]:
    require(num_partitions <= limits.MOST_UNROLLED_STEPS, "it has too many parts")
    return [b.GatherND(x, b.Transpose(b.NonZero(b.Equal(parts, part)))) for part in range(num_partitions)]


@reads("SplitV")
def split(b: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    along = number(axis) % x.rank
    if sizes.is_constant and (isinstance(x.shape[along], int) or -1 not in sizes.ints()):
        return slicing.split_by_sizes(b, x, sizes.ints(), along)
    sizes = b.cast(sizes, "int64")
    rest = b.Sub(b.Gather(b.Shape(x), [along]), b.Add(b.ReduceSum(sizes), 1))
    return b.add("Split", [x, b.Where(b.Equal(sizes, -1), rest, sizes)], {"axis": along}, num_split)


@reads("Roll")
def roll(b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(shifts.ints(), axes.ints(), strict=True):
        if cut := -shift % max(x.size(axis), 1):
            parts = (b.slice(x, {axis % x.rank: part}) for part in (slice(cut, None), slice(cut)))
            x = b.Concat(*parts, axis=axis)
    return x


@reads("MatrixBandPart")
def band(b: Builder, x: Value, below: Value, above: Value) -> Value:
    """A negative count keeps that whole triangle."""
    x = b.Trilu(x, -number(below), upper=1) if number(below) >= 0 else x
    return b.Trilu(x, number(above), upper=0) if number(above) >= 0 else x


def _require_main_diagonal(offsets: Value) -> None:
    require(not any(offsets.ints()), "only the main diagonal is supported")


@reads("MatrixDiagV2", "MatrixDiagV3", inert=["align"])
def diagonal_matrix(b: Builder, diagonal: Value, offsets: Value, rows: Value, columns: Value, fill: Value) -> Value:
    _require_main_diagonal(offsets)
    size = diagonal.size(-1)
    shape = [max(number(count), size) for count in (rows, columns)]
    limits.check_tensor_size(shape, bool)
    return b.Where(np.eye(*shape, dtype=bool), b.Unsqueeze(diagonal, [-1 if shape[0] == size else -2]), fill)


@reads("MatrixSetDiagV2", "MatrixSetDiagV3", inert=["align"])
def set_diagonal(b: Builder, x: Value, diagonal: Value, offsets: Value) -> Value:
    _require_main_diagonal(offsets)
    return indexing.set_matrix_diagonal(b, x, diagonal)


@reads("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", inert=["align"])
def diagonal_part(b: Builder, x: Value, offsets: Value | None = None, fill: Value | None = None) -> Value:
    if offsets:
        _require_main_diagonal(offsets)
    rows, columns = x.size(-2), x.size(-1)
    flat = b.reshape(x, (*x.shape[:-2], rows * columns))
    return b.slice(flat, {x.rank - 2: slice(0, min(rows, columns) * (columns + 1), columns + 1)})


@reads("Unique")
def unique(b: Builder, x: Value, *, out_idx: int = DT_INT32) -> list[Value]:
    values, _, places = b.add("Unique", [x], {"sorted": 0}, 3)
    return [values, b.cast(places, dtype_of(out_idx))]


@reads("ListDiff")
def difference(b: Builder, x: Value, unwanted: Value, *, out_idx: int = DT_INT32) -> list[Value]:
    """`tensordot` finds its free axes with it."""
    kept = np.flatnonzero(~np.isin(x.stored, unwanted.stored))
    return [Value.constant(x.stored[kept]), Value.constant(kept.astype(dtype_of(out_idx)))]


@reads("LinSpace")
def evenly_spaced(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    steps = b.cast(b.Range(0, b.cast(count, "int64"), 1), start.dtype)
    return b.Add(start, b.Mul(steps, b.Div(b.Sub(stop, start), b.Max(b.Sub(b.cast(count, start.dtype), 1), 1))))


@reads("DynamicStitch", "ParallelDynamicStitch")
def stitch(b: Builder, *operands: Value) -> Value:
    """Where an index occurs twice, the later row wins."""
    indices, parts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    rows = [b.reshape(x, (i.elements, *x.shape[i.rank :])) for i, x in zip(indices, parts, strict=True)]
    sources = {index: row for row, index in enumerate(index for value in indices for index in value.ints())}
    require(sorted(sources) == list(range(len(sources))), "its indices leave gaps")
    return b.Gather(b.Concat(*rows, axis=0), [sources[index] for index in range(len(sources))])


@reads("TensorStridedSliceUpdate")
def update_slice(b: Builder, x: Value, begin: Value, end: Value, strides: Value, update: Value, **masks: int) -> Value:
    limits.check_tensor_size(x.static_shape, np.int64)
    cells = Value.constant(np.arange(x.elements).reshape(x.static_shape))
    chosen = slicing.strided_slice(b, cells, begin, end, strides, **masks)
    updates = b.reshape(b.Expand(update, b.Shape(chosen)), (-1,))
    return b.reshape(b.ScatterND(b.reshape(x, (-1,)), b.reshape(chosen, (-1, 1)), updates), x.shape)
