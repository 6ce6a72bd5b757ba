"""The operators whose results have a size that depends on the data."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import Node, Value
from tensorferry.ir.ops.detection import SELECT, corners_around, filled
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.rewrite.fixed_sizes.operators import PADDED, reshaped
from tensorferry.rewrite.fixed_sizes.tensors import Counts, Padded, number

_LOWEST = np.finfo(np.float32).min


def _true_places(c: Counts, mask: Value) -> Padded:
    """In the flattened mask."""
    flat = c.b.reshape(mask, (mask.elements,))
    return Padded(c.b.TrueFirst(flat), [c.new(c.b.ReduceSum(c.b.cast(flat, "int32")), mask.elements)])


@PADDED.of("NonZero")
def non_zero(c: Counts, node: Node, x: Padded) -> Padded:
    b, shape = c.b, x.data.static_shape
    require(shape, "its input is a scalar")
    places, rows = _true_places(c, c.masked(Padded(b.cast(x.data, "bool"), x.sizes))), []
    for axis, size in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        row = b.Div(places.data, stride) if stride > 1 else places.data
        rows.append(b.Mod(row, size) if math.prod(shape[:axis]) > 1 else row)
    return Padded(b.stack(rows, 0), [number(len(shape)), *places.sizes])


@PADDED.of("Compress")
def compress(c: Counts, node: Node, x: Padded, condition: Padded) -> Padded:
    if "axis" not in node.attrs:
        x = reshaped(c, x, [None])
    axis = node.attrs.get("axis", 0) % x.data.rank
    places = _true_places(c, c.b.slice(c.masked(condition), {0: slice(x.data.size(axis))}))
    return Padded(c.b.take(x.data, places.data, axis), x.resized(axis, *places.sizes))


@PADDED.of("NonMaxSuppression")
def suppress(c: Counts, node: Node, boxes: Padded, scores: Padded, *limits: Padded | None) -> Padded:
    b, (images, classes, anchors) = c.b, scores.data.static_shape
    most, overlap, least = (limit.data if limit else None for limit in (*limits, None, None, None)[:3])
    require(most and boxes.data.size(1) == anchors and scores.open_axes in ([], [2]), "its sizes do not fit")
    assert most
    per_class = _boxes_per_class(c, c.elements(most)[0], scores.sizes[2])
    total = int(min(classes * per_class, _rows_read(node.output)))
    require(total > 0, "it keeps no boxes")
    # Without a threshold even a score of minus infinity counts, and here that marks the padding.
    merits = c.masked(Padded(scores.data if least else b.Max(scores.data, _LOWEST), scores.sizes), -math.inf)
    attrs = {
        "overlap": overlap.array.item() if overlap else 0.0,
        "least_score": least.array.item() if least else -math.inf,
        "per_class": per_class,
        "total": total,
        "is_sorted": False,
    }
    corners = _corners(c, boxes.data) if node.attrs["center_point_box"] else boxes.data
    kept, kinds, counts = b.add(SELECT, [b.Unsqueeze(corners, [2]), b.transpose(merits, (0, 2, 1))], attrs, 3)
    numbers = Value.constant(np.arange(images).repeat(total).reshape(images, total))
    rows = b.reshape(b.stack([numbers, kinds, kept], 2), (images * total, 3))
    if images == 1:
        return Padded(rows, [c.new(counts, total), number(3)])
    places = _true_places(c, filled(b, counts, total))
    return Padded(b.take(rows, places.data), [*places.sizes, number(3)])


def _boxes_per_class(c: Counts, most: Value, anchors: Value) -> int:
    if most.is_constant:
        return min(most.ints()[0], c.range_of(anchors)[1])
    require(c.extreme("Min", anchors, most) is anchors, "the most boxes that it keeps must be a constant")
    return c.range_of(anchors)[1]


def _corners(c: Counts, boxes: Value) -> Value:
    centres, sizes = c.b.split(boxes, (2, 2), 2)
    return corners_around(c.b, centres, c.b.Mul(c.b.Max(sizes, 0), 0.5))


def _rows_read(rows: Value) -> float:
    """How many of its first rows can matter. Exporters let suppression keep every box, and then take a few."""
    if rows.is_output or not rows.dims or [isinstance(dim, str) for dim in rows.dims] != [1, *[0] * (rows.rank - 1)]:
        return math.inf
    return max((_rows_read_by(node, rows) for node in rows.uses), default=0)


def _rows_read_by(node: Node, rows: Value) -> float:
    if node.inputs[0] is not rows:
        return math.inf
    keeps_rows = node.op in RESHAPES | {"Cast", "Identity"} or (node.op == "Gather" and node.attrs["axis"] > 0)
    if keeps_rows and node.output.elements <= rows.elements:
        return _rows_read(node.output)
    if node.op == "Slice" and (parts := arguments.slices(node)):
        first = parts[0]
        if not first.start and first.step in (None, 1) and (first.stop is None or first.stop >= 0):
            return min(math.inf if first.stop is None else first.stop, _rows_read(node.output))
    elif node.op == "Slice" and len(node.inputs) == 3 and node.inputs[1].scalar == 0:
        choice = node.inputs[2].produced_by("Where")  # All or nothing, from a branch for empty frames.
        if choice and all(x.is_constant and x.stored.min() >= 0 for x in choice.inputs[1:]):
            return _rows_read(node.output)
    return math.inf
