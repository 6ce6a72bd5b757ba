"""Operators that move data, in Slices, Concats, Reshapes and Transposes."""

from __future__ import annotations

import itertools

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.folding import known_elements
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.rewrite import const, op, optional, rule, var, weight


@rule(op[RESHAPES - {"Reshape"}](var.x, ...))
def reshape_by_computed_shape(b: Builder, root: Node, x: Value) -> Value:
    """Squeeze, Unsqueeze or Flatten with several open sizes -> Reshape(x, sizes read from x)"""
    if root.op != "Flatten":
        return b.Reshape(x, b.sizes(root.output.shape, x))
    return b.Reshape(x, b.Concat(b.ReduceProd(b.Shape(x, end=root.attrs["axis"])), [-1], axis=0))


@rule(op.Reshape(var.x, var.shape, allowzero=0))
def reshape_without_copies(b: Builder, x: Value, shape: Value) -> Value:
    """Reshape(x, [0, 0, 4]) -> Reshape(x, [Shape(x)[0], Shape(x)[1], 4]), for targets where 0 is only a size"""
    known = known_elements(shape)
    if known is not None and shape.is_constant:
        return b.Reshape(
            x, b.sizes([x.shape[i] if size == 0 else size for i, size in enumerate(known)], x), allowzero=1
        )
    # A size that was computed from other sizes is 0 only for an empty tensor.
    if shape.symbolic is not None and 0 not in list(shape.symbolic):
        return b.Reshape(x, shape, allowzero=1)
    own = b.Gather(b.Shape(x), np.minimum(np.arange(shape.size(0)), x.rank - 1))
    return b.Reshape(x, b.Add(shape, b.Mul(own, b.cast(b.Equal(shape, 0), "int64"))), allowzero=1)


@rule(op.Shape(var.x))
def shape_as_slice(b: Builder, root: Node, x: Value) -> Value | None:
    """Shape(x, start, end) -> Shape(x)[start:end]"""
    start, end = root.attrs["start"], root.attrs.get("end")
    return None if (start, end) == (0, None) else b.slice(b.Shape(x), {0: slice(start, end)})


@rule(op.Size(var.x))
def size_as_product(b: Builder, x: Value) -> Value:
    """Size(x) -> ReduceProd(Shape(x))"""
    return b.ReduceProd(b.Shape(x), keepdims=0)


@rule(op.Split(var.x, ...))
def split_as_slices(b: Builder, root: Node, x: Value) -> list[Value]:
    """Split(x) -> a Slice for each part"""
    axis = root.attrs["axis"]
    edges = [0, *itertools.accumulate(value.size(axis) for value in root.outputs)]
    return [b.slice(x, {axis: slice(start, end)}) for start, end in itertools.pairwise(edges)]


@rule(op.Expand(var.x, var.shape))
def expand_as_tile(b: Builder, root: Node, x: Value) -> Value | None:
    """Expand(x) -> Tile(x)"""
    x = b.with_rank(x, root.output.rank)
    repeats = [
        1 if old == new else new if old == 1 else None for old, new in zip(x.shape, root.output.shape, strict=True)
    ]
    return b.Tile(x, repeats) if all(isinstance(count, int) for count in repeats) else None


@rule(op.Expand(var.x, var.shape))
def expand_as_broadcast(b: Builder, x: Value, shape: Value) -> Value:
    """Expand(x, shape) -> x * ones(shape)"""
    ones = b.ConstantOfShape(shape, value=np.ones(1, x.dtype))
    return b.And(x, ones) if x.dtype.kind == "b" else b.Mul(x, ones)


@rule(op.Tile(var.x.where(lambda x: not x.is_constant), const.repeats))
def tile_as_concat(b: Builder, x: Value, repeats: Value) -> Value | None:
    """Tile(x) -> Concat(x, x, ...)"""
    if not 0 < min(repeats.ints()) <= max(repeats.ints()) <= _MOST_PIECES:
        return None
    for axis, count in enumerate(repeats.ints()):
        x = b.Concat(*[x] * count, axis=axis) if count > 1 else x
    return x


_MOST_PIECES = 1024


@rule(op.Pad(var.x, ...))
def negative_pad_as_slice(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x, negative) -> Pad(Slice(x))"""
    widths = arguments.pad_widths(root)
    if not widths or min(map(min, widths)) >= 0:
        return None
    cropped = b.slice(x, {axis: slice(max(-a, 0) or None, min(z, 0) or None) for axis, (a, z) in enumerate(widths)})
    return b.pad(cropped, [(max(a, 0), max(z, 0)) for a, z in widths], root.argument(2), root.attrs["mode"])


@rule(op.Pad(var.x, ...))
def pad_as_concat(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x) -> Concat(a border, x, a border) on each axis"""
    widths, mode = arguments.pad_widths(root), root.attrs["mode"]
    for axis, (before, after) in enumerate(widths or ()):
        if before or after:
            if mode == "constant":
                head, tail = (_filler(b, root, x, axis, width) for width in (before, after))
            else:
                head, tail = _borders(b, x, axis, before, after, mode)
            x = b.Concat(*head, x, *tail, axis=axis)
    return x if widths else None


def _filler(b: Builder, pad: Node, x: Value, axis: int, width: int) -> list[Value]:
    shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    fill = b.requantize(pad.argument(2) or Value.constant(np.zeros((), x.dtype)), x.quant)
    return [b.Expand(b.reshape(fill, ()), b.sizes(shape, x))] if width else []


def _borders(b: Builder, x: Value, axis: int, before: int, after: int, mode: str) -> tuple[list[Value], list[Value]]:
    size = x.shape[axis]
    if mode != "edge" and isinstance(size, int) and max(before, after) >= size:
        cells = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
        sides = cells[:before], cells[before + size :]
        head, tail = ([b.Gather(x, side, axis=axis)] if len(side) else [] for side in sides)
        return head, tail
    if mode == "edge":
        return [b.slice(x, {axis: slice(0, 1)})] * before, [b.slice(x, {axis: slice(-1, None)})] * after
    parts = (
        (slice(before, 0, -1), slice(-2, -2 - after, -1))
        if mode == "reflect"
        else (slice(-before, None), slice(0, after))
    )
    head, tail = (
        [b.slice(x, {axis: part})] if width else [] for part, width in zip(parts, (before, after), strict=True)
    )
    return head, tail


@rule(op.DepthToSpace(op.Conv(var.x, weight.w, optional(weight.bias), group=1).named("conv"), mode="CRD"))
def pixel_order_into_weights(b: Builder, root: Node, conv: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """DepthToSpace(Conv(x, w), "CRD") -> DepthToSpace(Conv(x, w with its filters reordered), "DCR")"""
    order = np.arange(w.size(0)).reshape(-1, root.attrs["blocksize"] ** 2).T.reshape(-1)
    return b.rebuild(root, b.rebuild(conv, [x, b.Gather(w, order), bias and b.Gather(bias, order)]), mode="DCR")[0]


@rule(op.DepthToSpace(var.x, mode="CRD"))
def pixel_order_as_shuffle(b: Builder, root: Node, x: Value) -> Value:
    """DepthToSpace(x, "CRD") -> DepthToSpace(ChannelShuffle(x), "DCR")"""
    groups = x.size(1) // root.attrs["blocksize"] ** 2
    return b.rebuild(root, [b.ChannelShuffle(x, axis=1, groups=groups) if groups > 1 else x], mode="DCR")[0]


@rule(op["DepthToSpace", "DepthToSpace2D"](var.x))
def depth_to_space_as_transpose(b: Builder, root: Node, x: Value) -> Value:
    """DepthToSpace(x) -> Reshape(Transpose(Reshape(x)))"""
    block = root.attrs["blocksize"]
    if root.op == "DepthToSpace2D":
        moved = b.transpose(b.reshape(x, (-1, x.size(2), block, x.size(3) // block)), (0, 2, 1, 3))
    else:
        moved = b.transpose(
            b.reshape(x, (x.shape[0], block, block, x.size(1) // block**2, x.size(2), x.size(3))), (0, 3, 4, 1, 5, 2)
        )
    return b.reshape(moved, root.output.shape, x)


@rule(op["SpaceToDepth", "SpaceToDepth2D"](var.x))
def space_to_depth_as_transpose(b: Builder, root: Node, x: Value) -> Value:
    """SpaceToDepth(x) -> Reshape(Transpose(Reshape(x)))"""
    block = root.attrs["blocksize"]
    if root.op == "SpaceToDepth2D":
        moved = b.transpose(b.reshape(x, (-1, block, x.size(2) // block, block * x.size(3))), (0, 2, 1, 3))
    else:
        moved = b.transpose(
            b.reshape(x, (*x.shape[:2], x.size(2) // block, block, x.size(3) // block, block)), (0, 3, 5, 1, 2, 4)
        )
    return b.reshape(moved, root.output.shape, x)


@rule(op.Slice(var.x, ...))
def stepped_slice_as_gather(b: Builder, root: Node, x: Value) -> Value | None:
    """x[::2] -> Gather(x, [0, 2, ...])"""
    parts = dict(enumerate(arguments.slices(root) or ()))
    stepped = [axis for axis, part in parts.items() if part.step not in (None, 1)]
    for axis in stepped:
        x = b.Gather(x, np.arange(x.size(axis))[parts.pop(axis)], axis=axis)
    return b.slice(x, parts) if stepped else None
