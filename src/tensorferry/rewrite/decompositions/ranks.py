"""Operators on tensors of many axes, done on fewer by joining neighbours that are treated alike."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

from tensorferry.errors import require
from tensorferry.ir import Builder, Dim, Node, Shape, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import BROADCASTING, REDUCTIONS, UNARY
from tensorferry.ir.types import inverse, permuted
from tensorferry.rewrite import op, rule, var
from tensorferry.rewrite.layout.factoring import fewest_axes

_EASY_RANK = 4
"""Every target takes this many axes."""


def _runs(shape: Shape, roles: Sequence[Hashable]) -> list[list[int]]:
    """Neighbouring axes with one role. An axis whose role is its own number stays alone, and so does an open one."""
    kept = [axis for axis, dim in enumerate(shape) if dim != 1 or roles[axis] == axis]
    groups = itertools.groupby(kept, lambda axis: roles[axis] if isinstance(shape[axis], int) else axis)
    return [list(axes) for _, axes in groups]


def _join(b: Builder, x: Value, runs: list[list[int]], rank: int) -> Value:
    shape: tuple[Dim, ...] = (1,) * (rank - x.rank) + x.shape
    return b.reshape(
        x, [shape[run[0]] if len(run) == 1 else math.prod(int(shape[axis]) for axis in run) for run in runs]
    )


def _restore(b: Builder, node: Node, results: Sequence[Value]) -> list[Value]:
    pairs = zip(results, node.outputs, strict=True)
    return [b.reshape(b.stored_as(new, old.quant), old.shape, *node.inputs) for new, old in pairs]


@rule(op[BROADCASTING | UNARY - {"Requantize"}](...).where(lambda node: node.output.rank > _EASY_RANK))
def elementwise_on_fewer_axes(b: Builder, root: Node) -> list[Value] | None:
    """Join the axes along which the same inputs are broadcast; failing that, broadcast them first."""
    shape, data = root.output.shape, root.inputs if root.op in BROADCASTING else root.inputs[:1]
    shapes = [(1,) * (len(shape) - value.rank) + value.shape for value in data]
    runs = _runs(shape, [tuple(own[axis] == 1 for own in shapes) for axis in range(len(shape))])
    if len(runs) == len(shape):
        require(root.output.is_static, "open sizes cannot be joined")
        data = [
            b.Expand(value, list(root.output.static_shape)) if value.elements > 1 and value.dims != shape else value
            for value in data
        ]
        runs = [list(range(len(shape)))]
    return _restore(
        b, root, b.rebuild(root, [*(_join(b, v, runs, len(shape)) for v in data), *root.arguments[len(data) :]])
    )


_ALONG_AN_AXIS = ("ArgMax", "ArgMin", "Concat", "L2Normalization", "LogSoftmax", "LpNormalization", "Softmax", "Split")


@rule(op[_ALONG_AN_AXIS](var.x.where(lambda x: x.rank > _EASY_RANK), ...))
def axis_operator_on_fewer_axes(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """Join the axes before the operator's own, and those after it."""
    axis, data = root.attrs["axis"], root.inputs if root.op == "Concat" else [x]
    runs = _runs(x.shape, [axis if other == axis else "kept" for other in range(x.rank)])
    if len(runs) == x.rank:
        return None
    operands = [*(_join(b, value, runs, x.rank) for value in data), *root.arguments[len(data) :]]
    return _restore(b, root, b.rebuild(root, operands, axis=runs.index([axis])))


@rule(op[REDUCTIONS](var.x.where(lambda x: x.rank > _EASY_RANK), ...))
def reduction_on_fewer_axes(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """Join neighbours that are both reduced or both kept."""
    axes = arguments.reduced_axes(root) or ()
    runs = _runs(x.shape, ["reduced" if axis in axes else "kept" for axis in range(x.rank)])
    reduced = [place for place, run in enumerate(runs) if run[0] in axes]
    return (
        _restore(b, root, b.rebuild(root, [_join(b, x, runs, x.rank), reduced]))
        if reduced and len(runs) < x.rank
        else None
    )


@rule(op["Pad", "Slice"](var.x.where(lambda x: x.rank > _EASY_RANK), ...))
def border_on_fewer_axes(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad or slice one axis at a time, with the axes before it and after it joined."""
    widths, parts = (arguments.pad_widths(root), None) if root.op == "Pad" else (None, arguments.slices(root))
    touched = [axis for axis, change in enumerate(widths or parts or ()) if change not in ((0, 0), slice(None))]
    for axis in touched:
        runs = _runs(x.shape, [axis if other == axis else "kept" for other in range(x.rank)])
        if len(runs) == x.rank:
            return None
        joined, shape = _join(b, x, runs, x.rank), (*x.shape[:axis], root.output.shape[axis], *x.shape[axis + 1 :])
        if widths:
            y = b.pad(
                joined,
                [widths[axis] if run == [axis] else (0, 0) for run in runs],
                root.argument(2),
                root.attrs["mode"],
            )
        elif parts:
            y = b.slice(joined, {runs.index([axis]): parts[axis]})
        x = b.reshape(y, shape, x, y)
    return x if touched else None


@rule(op.Transpose(var.x.where(lambda x: x.rank > _EASY_RANK)))
def transpose_on_fewer_axes(b: Builder, root: Node, x: Value) -> Value | None:
    """Join the axes that move together; failing that, bring one axis to its place, which takes four."""
    shape, perm = fewest_axes(x.shape, root.attrs["perm"])
    if len(shape) < x.rank:
        return b.reshape(b.transpose(b.reshape(x, shape), perm), root.output.shape, x)
    if not x.is_static:
        return None
    place = next(place for place, axis in enumerate(perm) if axis != place)
    first = (*range(place), perm[place], *(axis for axis in range(place, x.rank) if axis != perm[place]))
    shape, simple = fewest_axes(x.shape, first)
    moved = b.reshape(b.transpose(b.reshape(x, shape), simple), permuted(x.shape, first))
    return b.transpose(moved, permuted(inverse(first), perm))


@rule(op.MatMul(var.x.where(lambda x: x.rank > _EASY_RANK), var.y))
def matmul_on_fewer_axes(b: Builder, root: Node, x: Value, y: Value) -> list[Value] | None:
    """Join the batch axes along which the same operand is broadcast."""
    shape = root.output.shape
    shapes = [(1,) * (len(shape) - value.rank) + value.shape for value in (x, y)]
    roles = [axis if axis >= len(shape) - 2 else tuple(own[axis] == 1 for own in shapes) for axis in range(len(shape))]
    runs = _runs(shape, roles)
    if y.rank < 2 or len(runs) == len(shape):
        return None
    return _restore(b, root, [b.MatMul(_join(b, x, runs, len(shape)), _join(b, y, runs, len(shape)))])


@rule(op.Dense(var.x.where(lambda x: x.rank > _EASY_RANK), ...))
def dense_on_fewer_axes(b: Builder, root: Node, x: Value) -> list[Value]:
    """Join all axes but the last."""
    return _restore(b, root, b.rebuild(root, [b.reshape(x, (-1, x.size(-1))), *root.arguments[1:]]))


@rule(op.Gather(var.x, var.indices).where(lambda node: max(node.inputs[0].rank, node.output.rank) > _EASY_RANK))
def gather_on_fewer_axes(b: Builder, root: Node, x: Value, indices: Value) -> list[Value]:
    """Join the axes before the indexed one, those after it, and those of the indices."""
    axis, shape = root.attrs["axis"], x.static_shape
    rows = b.reshape(x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))
    return _restore(b, root, b.rebuild(root, [rows, b.reshape(indices, (-1,))], axis=1))


@rule(op["Expand", "Tile"](var.x, ...).where(lambda node: node.output.rank > _EASY_RANK))
def repeat_on_fewer_axes(b: Builder, root: Node, x: Value) -> list[Value]:
    """Repeat one axis at a time, with the axes before it and after it joined."""
    shape = [1] * (root.output.rank - x.rank) + list(x.static_shape)
    for axis, size in enumerate(root.output.static_shape):
        if size != shape[axis]:
            rows = b.reshape(x, (math.prod(shape[:axis]), 1, math.prod(shape[axis:])))
            x, shape[axis] = b.Expand(rows, [1, size // shape[axis], 1]), size
    return _restore(b, root, [x])
