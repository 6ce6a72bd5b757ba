"""Each operator on padded tensors. An entry takes the node's arguments, and gives its results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import DType, Node, Value
from tensorferry.ir.nodes import NON_NEGATIVE
from tensorferry.ir.semantics.families import BROADCASTING, RESHAPES, UNARY
from tensorferry.ir.semantics.registry import Table
from tensorferry.ir.types import INT64, permuted
from tensorferry.ir.walks import moves_or_casts, source_of
from tensorferry.rewrite.fixed_sizes.tensors import Counts, Padded, dim_of, number

PADDED = Table[Callable[..., Padded | Sequence[Padded]]]()
_FAR = 2**31 - 1


def _closed(x: Padded | None) -> Value | None:
    require(not x or not x.open_axes, "one of its parameters has an open size")
    return x.data if x else None


def _rebuilt(c: Counts, node: Node, data: Value, others: Sequence[Padded | None]) -> Value:
    return c.b.rebuild(node, [data, *map(_closed, others)])[0]


def _farthest(dtype: DType, is_low: bool) -> float:
    require(dtype.kind in "fiu", f"it ranks {dtype}")
    if dtype.kind == "f":
        return -math.inf if is_low else math.inf
    return np.iinfo(dtype.name).min if is_low else np.iinfo(dtype.name).max


@PADDED.of(*UNARY)
def unary(c: Counts, node: Node, x: Padded, *others: Padded | None) -> Padded:
    return Padded(_rebuilt(c, node, x.data, others), x.sizes)


@PADDED.of(*BROADCASTING)
def broadcasting(c: Counts, node: Node, *operands: Padded) -> Padded:
    sizes, data = c.common_sizes([x.sizes for x in operands]), [x.data for x in operands]
    if node.op in ("Div", "Mod") and data[1].dtype.kind != "f":
        data[1] = c.masked(operands[1], 1)
    return Padded(c.b.rebuild(node, data)[0], sizes)


@PADDED.of("Shape")
def shape(c: Counts, node: Node, x: Padded) -> Padded:
    return Padded.whole(c.b.stack(x.sizes[node.attrs["start"] : node.attrs.get("end")], 0))


def _product(c: Counts, sizes: Sequence[Value]) -> Value:
    return functools.reduce(c.b.Mul, sizes, number(1))


@PADDED.of("Size")
def size(c: Counts, node: Node, x: Padded) -> Padded:
    return Padded.whole(_product(c, x.sizes))


@PADDED.of("Transpose")
def transpose(c: Counts, node: Node, x: Padded) -> Padded:
    return Padded(c.b.transpose(x.data, node.attrs["perm"]), permuted(x.sizes, node.attrs["perm"]))


def _wanted_sizes(c: Counts, node: Node, x: Padded, given: Value | None) -> list[Value | None]:
    """None stands for what is left."""
    if node.op == "Flatten":
        return [_product(c, x.sizes[: node.attrs["axis"]]), _product(c, x.sizes[node.attrs["axis"] :])]
    require(given, "it does not say which axes it drops")
    assert given
    sizes: list[Value | None] = list(x.sizes)
    if node.op == "Squeeze":
        return [size for axis, size in enumerate(sizes) if axis not in np.mod(given.ints(), len(sizes))]
    if node.op == "Unsqueeze":
        for axis in sorted(np.mod(given.ints(), len(sizes) + given.elements)):
            sizes.insert(axis, number(1))
        return sizes
    copies = not node.attrs["allowzero"]
    return [
        None if size.scalar == -1 else sizes[axis] if size.scalar == 0 and copies else size
        for axis, size in enumerate(c.elements(given))
    ]


@PADDED.of(*RESHAPES)
def reshape(c: Counts, node: Node, x: Padded, given: Padded | None = None) -> Padded:
    return reshaped(c, x, _wanted_sizes(c, node, x, _closed(given)))


def reshaped(c: Counts, x: Padded, wanted: Sequence[Value | None]) -> Padded:
    """The padding must stay at the end of one axis, so the axes before that one must keep their elements."""
    fixed = [size.ints()[0] if size and size.is_constant else -1 for size in wanted]
    if not x.open_axes and fixed.count(-1) <= 1:
        return Padded.whole(c.b.reshape(x.data, fixed))
    require(len(x.open_axes) == 1 == fixed.count(-1), "it needs one axis of open size, before and after")
    old, new = x.open_axes[0], fixed.index(-1)
    before, row = math.prod(x.data.static_shape[:old]), math.prod(fixed[new + 1 :])
    require(before == math.prod(fixed[:new]) and row, "it mixes the axis of open size with those before it")
    length = c.b.Div(_product(c, x.sizes[old:]), row)
    flat = c.fit(c.b.reshape(x.data, (before, -1)), [number(before), number(c.range_of(length)[1] * row)])
    return Padded(c.b.reshape(flat.data, fixed), [length if size < 0 else number(size) for size in fixed])


def _is_never_negative(indices: Value) -> bool:
    source = source_of(indices, moves_or_casts)
    if source.is_constant:
        return bool((source.stored >= 0).all())
    counter = source.produced_by("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")
    return bool(counter and source is counter.outputs[-1])


def _safe_indices(c: Counts, node: Node, indices: Padded, sizes: Value) -> Value:
    """Those of the padding are 0, and none counts from the end, which is not that of the data."""
    places = c.masked(indices)
    if node.attrs.get(NON_NEGATIVE) or _is_never_negative(node.inputs[1]):
        return places
    wrapped = c.b.Where(c.b.Less(places, 0), c.b.Add(places, c.b.cast(sizes, places.dtype)), places)
    return c.b.Max(wrapped, 0)  # The tensor may be empty, in a branch that is not taken.


@PADDED.of("Gather")
def gather(c: Counts, node: Node, x: Padded, indices: Padded) -> Padded:
    axis = node.attrs["axis"] % x.data.rank
    data = c.b.take(x.data, _safe_indices(c, node, indices, x.sizes[axis]), axis)
    return Padded(data, x.resized(axis, *indices.sizes))


@PADDED.of("GatherND")
def gather_nd(c: Counts, node: Node, x: Padded, indices: Padded) -> Padded:
    require(indices.sizes[-1].is_constant, "its indices have an open length")
    batch = node.attrs["batch_dims"]
    end = batch + indices.data.size(-1)
    places = _safe_indices(c, node, indices, c.b.stack(x.sizes[batch:end], 0))
    if (batch, end) == (0, 1):
        data = c.b.take(x.data, c.b.reshape(places, places.shape[:-1]))
    else:
        data = c.b.rebuild(node, [x.data, places], **{NON_NEGATIVE: True})[0]
    return Padded(data, [*indices.sizes[:-1], *x.sizes[end:]])


@PADDED.of("GatherElements")
def gather_elements(c: Counts, node: Node, x: Padded, indices: Padded) -> Padded:
    places = _safe_indices(c, node, indices, x.sizes[node.attrs["axis"]])
    return Padded(c.b.rebuild(node, [x.data, places])[0], indices.sizes)


@PADDED.of("ScatterND")
def scatter(c: Counts, node: Node, x: Padded, indices: Padded, updates: Padded) -> Padded:
    """The padding goes into one more row, which is then dropped."""
    sizes = [x.sizes[: indices.data.size(-1)], indices.sizes[:-1], updates.sizes[: indices.data.rank - 1]]
    require(list(map(dim_of, sizes[1])) == list(map(dim_of, sizes[2])), "its updates may not fit its indices")
    spare = np.zeros(len(sizes[0]), INT64)
    spare[0] = x.data.size(0)
    places = c.masked(Padded(_safe_indices(c, node, indices, c.b.stack(sizes[0], 0)), indices.sizes), spare)
    longer = c.b.pad(x.data, [(0, 1), *[(0, 0)] * (x.data.rank - 1)])
    return c.fit(c.b.rebuild(node, [longer, places, updates.data])[0], x.sizes)


def _slice_bound(c: Counts, bound: Value, length: Value) -> Value:
    """As a place from 0 to `length`."""
    if bound.is_constant:
        place = int(np.clip(bound.ints()[0], -_FAR, _FAR))
        return (
            c.extreme("Max", c.b.Add(length, place), number(0))
            if place < 0
            else c.extreme("Min", number(place), length)
        )
    if bound.symbolic is not None and bound.symbolic.item() is not None and c.range_of(bound)[0] >= 0:
        return c.extreme("Min", bound, length)
    wrapped = c.b.Where(c.b.Less(bound, 0), c.b.Add(bound, length), bound)
    return c.new(c.b.Min(c.b.Max(wrapped, 0), length), c.range_of(length)[1])


def _from(c: Counts, data: Value, axis: int, start: Value, count: int) -> Value:
    """So many entries of an axis, of which those beyond its ends are any."""
    places = c.b.Min(c.b.Max(c.b.Add(np.arange(count), start), 0), max(data.size(axis) - 1, 0))
    return c.b.take(data, places, axis)


@PADDED.of("Slice")
def sliced(c: Counts, node: Node, x: Padded, starts: Padded, ends: Padded, *others: Padded | None) -> Padded:
    axes, steps = (_closed(given) for given in (*others, None, None)[:2])
    for place, (start, end) in enumerate(zip(c.elements(starts.data), c.elements(ends.data), strict=True)):
        axis, step = (axes.ints()[place] if axes else place) % x.data.rank, steps.ints()[place] if steps else 1
        if all(value.is_constant for value in (start, end, x.sizes[axis])):
            data = c.b.Slice(x.data, start.ints(), end.ints(), [axis], [step])
            x = Padded(data, x.resized(axis, number(data.size(axis))))
            continue
        require(step == 1, "it takes steps along an axis of open size")
        first, last = (_slice_bound(c, bound, x.sizes[axis]) for bound in (start, end))
        length = c.extreme("Max", c.b.Sub(last, first), number(0))
        data = x.data if first.scalar == 0 else _from(c, x.data, axis, first, c.range_of(length)[1])
        x = c.fit(data, x.resized(axis, length))
    return x


@PADDED.of("Split")
def split(c: Counts, node: Node, x: Padded, parts: Padded | None = None) -> list[Padded]:
    axis = node.attrs["axis"] % x.data.rank
    require(axis not in x.open_axes, "it splits an axis of open size")
    return [Padded(y, x.resized(axis, number(y.size(axis)))) for y in c.b.rebuild(node, [x.data, _closed(parts)])]


@PADDED.of("Concat")
def concat(c: Counts, node: Node, *parts: Padded) -> Padded:
    b, axis = c.b, node.attrs["axis"] % parts[0].data.rank
    others = c.common_sizes([x.resized(axis, number(1)) for x in parts])
    joined, length = (
        b.Concat(*(x.data for x in parts), axis=axis),
        functools.reduce(b.Add, (x.sizes[axis] for x in parts)),
    )
    if any(axis in x.open_axes for x in parts[:-1]):
        used = b.Concat(*(b.reshape(c.in_use(x, axis), (x.data.size(axis),)) for x in parts), axis=0)
        joined = b.take(joined, b.TrueFirst(used), axis)
    return c.fit(joined, [*others[:axis], length, *others[axis + 1 :]])


@PADDED.of("Pad")
def pad(c: Counts, node: Node, x: Padded, pads: Padded, *others: Padded | None) -> Padded:
    (fill, axes), widths = map(_closed, (*others, None, None)[:2]), c.elements(pads.data)
    require(node.attrs["mode"] == "constant", "it pads with other than one number")
    fill = c.b.reshape(fill, ()) if fill and fill.elements else None
    sizes, leading = list(x.sizes), [(0, 0)] * x.data.rank
    for place, axis in enumerate(axes.ints() if axes else range(x.data.rank)):
        before, after = widths[place], widths[place + len(widths) // 2]
        require(before.ints()[0] >= 0, "it crops the start of an axis")
        sizes[axis], leading[axis] = c.b.Add(c.b.Add(sizes[axis], before), after), (before.ints()[0], 0)
    return c.fit(c.b.pad(c.masked(x, fill or 0), leading, fill), sizes, fill)


def _spread(c: Counts, data: Value, sizes: Sequence[Value]) -> Padded:
    return Padded(c.b.Expand(data, [max(c.range_of(size)[1], 0) for size in sizes]), sizes)


@PADDED.of("Expand")
def expand(c: Counts, node: Node, x: Padded, wanted: Padded) -> Padded:
    return _spread(c, x.data, c.common_sizes([x.sizes, c.elements(wanted.data)]))


@PADDED.of("Tile")
def tile(c: Counts, node: Node, x: Padded, repeats: Padded) -> Padded:
    pairs = list(zip(x.sizes, c.elements(repeats.data), strict=True))
    require(all(size.is_constant or times.scalar == 1 for size, times in pairs), "it repeats an axis of open size")
    data = c.b.Tile(x.data, [c.range_of(times)[1] for _, times in pairs])
    return c.fit(data, [c.b.Mul(size, times) for size, times in pairs])


@PADDED.of("ConstantOfShape")
def constant_of_shape(c: Counts, node: Node, wanted: Padded) -> Padded:
    fill = Value.constant(node.attrs.get("value", np.zeros(1, np.float32)).reshape(()))
    return _spread(c, fill, c.elements(wanted.data))


@PADDED.of("Range")
def steps(c: Counts, node: Node, start: Padded, end: Padded, step: Padded) -> Padded:
    require(step.data.scalar == 1 and step.data.dtype.kind == "i", "it does not count by ones")
    length = c.extreme("Max", c.elements(c.b.Sub(end.data, start.data))[0], number(0))
    return Padded(c.b.Add(np.arange(c.range_of(length)[1], dtype=start.data.dtype), start.data), [length])


@PADDED.of("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(c: Counts, node: Node, x: Padded, given: Padded | None = None) -> Padded:
    if node.op.startswith("Arg"):
        require(not node.attrs["select_last_index"], "it takes the last of equals")
        axes: Sequence[int] = [node.attrs["axis"] % x.data.rank]
    else:
        require(not given or given.data.is_constant, "its axes must be constants")
        listed = [axis % x.data.rank for axis in given.data.ints()] if given else []
        axes = listed or ([] if node.attrs["noop_with_empty_axes"] else range(x.data.rank))
    neutral = {"ReduceSum": 0, "ReduceProd": 1}.get(node.op)
    fill = _farthest(x.data.dtype, node.op.endswith("Max")) if neutral is None else neutral
    sizes = [number(1) if axis in axes else size for axis, size in enumerate(x.sizes)]
    kept = [size for axis, size in enumerate(sizes) if node.attrs["keepdims"] or axis not in axes]
    return Padded(_rebuilt(c, node, c.masked(x, fill, axes), [given]), kept)


@PADDED.of("Softmax", "LogSoftmax")
def along_a_fixed_axis(c: Counts, node: Node, x: Padded) -> Padded:
    require(x.sizes[node.attrs["axis"]].is_constant, "it runs along an axis of open size")
    return Padded(c.b.rebuild(node, [x.data])[0], x.sizes)


@PADDED.of("CumSum")
def cumulative_sum(c: Counts, node: Node, x: Padded, axis: Padded) -> Padded:
    return Padded(_rebuilt(c, node, c.masked(x), [axis]), x.sizes)


@PADDED.of("TopK")
def top_k(c: Counts, node: Node, x: Padded, k: Padded) -> list[Padded]:
    """The padding loses every tie, as it comes last."""
    axis, (length,) = node.attrs["axis"] % x.data.rank, c.elements(k.data)
    ranked = c.masked(x, _farthest(x.data.dtype, bool(node.attrs["largest"])), [axis])
    most = min(c.range_of(length)[1], ranked.size(axis))
    return [c.fit(y, x.resized(axis, length)) for y in c.b.rebuild(node, [ranked, [most]])]
