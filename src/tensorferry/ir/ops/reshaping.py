"""Operators that rearrange all the elements of a tensor, or make one from a shape."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import InvalidModelError
from tensorferry.ir.builder import Builder
from tensorferry.ir.dims import Shape, is_never_negative, open_dim, product, total
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.axes import Axis, broadcast_axes, kept, kept_except, mixed, windowed
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.semantics.inference import known_sizes, with_open_sizes
from tensorferry.ir.semantics.registry import AXES, SHAPES, operator
from tensorferry.ir.types import fixed_product, format_shape, inverse, permuted


@operator("ChannelShuffle")
def channel_shuffle(b: Builder, x: Value, *, axis: int, groups: int) -> Value:
    """Interleaves the `groups` equal parts of one axis."""
    split = b.reshape(x, (*x.shape[:axis], groups, x.size(axis) // groups, *x.shape[axis + 1 :]))
    return b.reshape(b.transpose(split, (*range(axis), axis + 1, axis, *range(axis + 2, split.rank))), x.shape, x)


def _scaled(b: Builder, x: Value, block: Sequence[int], op: str) -> list[Value]:
    """The size of each blocked axis, as a vector, multiplied or divided by its block."""
    return [b.add(op, [b.sizes([x.shape[1 + i]], x), step])[0] for i, step in enumerate(block)]


@operator("SpaceToBatch")
def space_to_batch(b: Builder, x: Value, *, block: Sequence[int], pads: Sequence[int]) -> Value:
    """TensorFlow's SpaceToBatchND, on the axes after the first. `pads` is in the order of ONNX's Pad."""
    count, rest = len(block), x.shape[1 + len(block) :]
    padded = b.pad(x, [(0, 0), *(pads[i::count] for i in range(count)), *[(0, 0)] * len(rest)])
    sizes, last = _scaled(b, padded, block, "Div"), b.sizes(rest, x)
    pairs = [part for size, step in zip(sizes, block, strict=True) for part in (size, Value.constant([step]))]
    split = b.Reshape(padded, b.Concat([0], *pairs, last, axis=0))
    perm = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank))
    return b.Reshape(b.transpose(split, perm), b.Concat([-1], *sizes, last, axis=0))


@operator("BatchToSpace")
def batch_to_space(b: Builder, x: Value, *, block: Sequence[int], crops: Sequence[int]) -> Value:
    """TensorFlow's BatchToSpaceND, which undoes SpaceToBatch."""
    count, rest = len(block), b.sizes(x.shape[1 + len(block) :], x)
    split = b.reshape(x, (*block, -1, *x.shape[1:]))
    perm = (count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *range(2 * count + 1, split.rank))
    whole = b.Reshape(b.transpose(split, perm), b.Concat([-1], *_scaled(b, x, block, "Mul"), rest, axis=0))
    return b.slice(whole, {1 + i: slice(crops[i] or None, -crops[count + i] or None) for i in range(count)})


@SHAPES.of("Reshape")
def _reshape_shape(node: Node) -> Shape | None:
    old, target = node.inputs[0].shape, known_sizes(node.inputs[1])
    if target is None:
        return None
    copies = [] if node.attrs["allowzero"] else [place for place, dim in enumerate(target) if dim == 0]
    if max(copies, default=-1) >= len(old) or target.count(-1) > 1:
        raise InvalidModelError(f"{format_shape(old)} cannot be reshaped to {target}")
    target = [old[place] if place in copies else dim for place, dim in enumerate(target)]
    given = [dim for dim in target if dim is not None and dim != -1]
    missing = product(old, given) if len(target) - len(given) <= 1 else None
    is_fixed = all(isinstance(dim, int) for dim in (*old, *given))
    if (
        is_fixed
        and None not in target
        and (missing is None if -1 in target else fixed_product(old) != fixed_product(given))
    ):
        raise InvalidModelError(f"{format_shape(old)} cannot be reshaped to {target}")
    return tuple((open_dim() if missing is None else missing) if dim is None or dim == -1 else dim for dim in target)


@SHAPES.of("Flatten")
def _flatten_shape(node: Node) -> Shape:
    shape, axis = node.inputs[0].shape, node.attrs["axis"]
    rows, columns = (product(part) for part in (shape[:axis], shape[axis:]))
    return (open_dim() if rows is None else rows, open_dim() if columns is None else columns)


@SHAPES.of("Transpose")
def _transpose_shape(node: Node) -> Shape:
    x, perm = node.inputs[0], node.attrs["perm"]
    if sorted(perm) != list(range(x.rank)):
        raise InvalidModelError(f"{list(perm)} is no permutation of {x.rank} axes")
    return permuted(x.shape, perm)


@SHAPES.of("ConstantOfShape")
def _constant_of_shape_shape(node: Node) -> Shape | None:
    sizes = known_sizes(node.inputs[0])
    return None if sizes is None else with_open_sizes(sizes)


@SHAPES.of("Expand")
def _expand_shape(node: Node) -> Shape | None:
    old, sizes = node.inputs[0].shape, known_sizes(node.inputs[1])
    if sizes is None:
        return None
    rank = max(len(old), len(sizes))
    pairs = zip([1] * (rank - len(old)) + list(old), [1] * (rank - len(sizes)) + sizes, strict=True)
    return with_open_sizes(
        [
            b if a == 1 else a if isinstance(a, int) or b in (1, a) else b if isinstance(b, int) else None
            for a, b in pairs
        ]
    )


@SHAPES.of("Tile")
def _tile_shape(node: Node) -> Shape | None:
    old, repeats = node.inputs[0].shape, known_sizes(node.inputs[1])
    if repeats is None or len(repeats) != len(old):
        return None
    return with_open_sizes(
        [None if times is None else product((dim, times)) for dim, times in zip(old, repeats, strict=True)]
    )


@SHAPES.of("Range")
def _range_shape(node: Node) -> Shape | None:
    start, limit = map(known_sizes, node.inputs[:2])
    if node.inputs[2].scalar != 1 or not start or not limit or start[0] is None or limit[0] is None:
        return None
    length = total([limit[0]], less=[start[0]])
    return (length,) if length is not None and is_never_negative(length) else None


def place_after_reshape(old: Shape, new: Shape, axis: int) -> tuple[int, int] | None:
    """The axis of `new` that holds all of one axis of `old`, and how many neighbouring cells each old one becomes."""
    if any(isinstance(dim, str) for dim in old[axis:]):
        return None
    run, below = fixed_product(old[axis + 1 :]), 1
    period = fixed_product(old[axis:])
    for to in reversed(range(len(new))):
        size = new[to]
        if isinstance(size, str) or not size * period or run % below:
            break
        if below * size % period == 0:
            return to, run // below
        below *= size
    return None


@AXES.of(*RESHAPES)
def _reshape_axes(node: Node, position: int) -> list[Axis] | None:
    """An axis is kept if the result has one of its size, with as many elements before it."""
    if position:
        return None
    old, new = node.inputs[0].shape, node.output.shape
    places = {(product(new[:to]), size): to for to, size in enumerate(new)}
    found = [
        places.get((before, size)) if (before := product(old[:axis])) is not None else None
        for axis, size in enumerate(old)
    ]
    # Of several neighbours of size 1, only one can be the result's.
    return [mixed() if to is None or to in found[:axis] else kept(to) for axis, to in enumerate(found)]


@AXES.of("Transpose")
def _transpose_axes(node: Node, position: int) -> list[Axis]:
    return [kept(to) for to in inverse(node.attrs["perm"])]


@AXES.of("Expand")
def _expand_axes(node: Node, position: int) -> list[Axis] | None:
    return None if position else broadcast_axes(node.inputs[0].shape, node.output.shape)


@AXES.of("Tile")
def _tile_axes(node: Node, position: int) -> list[Axis] | None:
    if position or not node.inputs[1].is_constant:
        return None
    return [kept(axis) if times == 1 else mixed(axis) for axis, times in enumerate(node.inputs[1].ints())]


@AXES.of("ChannelShuffle")
def _shuffle_axes(node: Node, position: int) -> list[Axis]:
    return kept_except(node.output.rank, {node.attrs["axis"]: mixed(node.attrs["axis"])})


@AXES.of("DepthToSpace", "SpaceToDepth")
def _block_axes(node: Node, position: int) -> list[Axis]:
    block = node.attrs["blocksize"]
    spatial = [windowed(to, block, block) if node.op == "SpaceToDepth" else mixed(to) for to in (2, 3)]
    return [kept(0), mixed(1), *spatial]
