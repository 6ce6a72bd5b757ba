"""ONNX's NonMaxSuppression as TFLite's, which takes one image and one class, and pads its result."""

from __future__ import annotations

import itertools

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.ops.composites import SUPPRESSION
from tensorferry.ir.ops.detection import SELECT, corners_around, filled, pick
from tensorferry.rewrite import op, optional, rule, var

_MOST_SUPPRESSIONS, _MOST_SELECTIONS = 128, 2048
_FLOATS = np.finfo(np.float32)
_FAR_AWAY = -(2**20)


@rule(op.NonMaxSuppression(var.boxes, var.scores, var.most, optional(var.overlap), optional(var.least)))
def suppress_each_class(
    b: Builder, root: Node, boxes: Value, scores: Value, most: Value, overlap: Value | None, least: Value | None
) -> Value | None:
    """NonMaxSuppression -> Concat(the boxes that are kept of each image and class)"""
    images, classes = scores.size(0), scores.size(1)
    if images * classes > _MOST_SUPPRESSIONS or (overlap and overlap.scalar == 1):
        return None
    corners = _corners(b, boxes, bool(root.attrs["center_point_box"]))
    count = b.Gather(b.Shape(scores), [2])
    most = b.cast(b.reshape(b.Min(most, count), ()), "int32")
    _, order, ranks = _ranked(b, scores, count, b.reshape(least, ()) if least else -np.inf)
    bounds = _bounds(b, most, b.reshape(overlap, ()) if overlap else Value.constant(np.float32(0)))
    rows = []
    for image, kind in itertools.product(range(images), range(classes)):
        own_order, own_ranks = (b.Gather(b.Gather(value, image), kind) for value in (order, ranks))
        candidates = b.take(b.Gather(corners, image), own_order)
        padded, found = b.add(SUPPRESSION, [candidates, own_ranks, *bounds], outputs=2)
        kept = b.Slice(b.take(own_order, padded), np.zeros(1, np.int32), b.reshape(found, (1,)))
        rows.append(b.Add(b.pad(b.Unsqueeze(kept, [1]), [(0, 0), (2, 0)]), [image, kind, 0]))
    return b.Concat(*rows, axis=0)


@rule(op[SELECT](var.boxes, var.scores))
def select_each_class(b: Builder, root: Node, boxes: Value, scores: Value) -> list[Value]:
    """SelectBoxes -> TopK(the boxes that are kept of each class), all of fixed sizes"""
    (images, anchors, classes), sets, attrs = scores.static_shape, boxes.size(2), root.attrs
    kinds = [kind for kind in range(classes) if kind != attrs["background"]]
    require(0 < images * len(kinds) <= _MOST_SELECTIONS, "it has too many classes")
    candidates = min(attrs["candidates"] or anchors, anchors)
    most = min(attrs["per_class"], attrs["total"], candidates)
    corners = b.reshape(b.transpose(b.requantize(boxes, None), (0, 2, 1, 3)), (images * sets, anchors, 4))
    corners = _corners(b, b.Mul(corners, 0) if attrs["overlap"] >= 1 else corners, False)
    # The many scores below the threshold are sorted faster if they are equal.
    by_class = b.transpose(b.clamp(b.requantize(scores, None), (attrs["least_score"], np.inf)), (0, 2, 1))
    ordered, order, ranks = _ranked(b, by_class, Value.constant(np.array([candidates])), attrs["least_score"])
    order, ranks = (b.reshape(x, (images * classes, candidates)) for x in (order, ranks))
    bounds = _bounds(b, Value.constant(np.int32(most)), Value.constant(np.float32(attrs["overlap"])))
    rows, found = [image * classes + kind for image in range(images) for kind in kinds], []
    for row in rows:
        own = b.take(b.Gather(corners, row // (classes // sets)), b.Gather(order, row))
        found.append(b.add(SUPPRESSION, [own, b.Gather(ranks, row), *bounds], outputs=2))
    kept, counts = (b.stack(column, 0) for column in zip(*found, strict=True))
    # Each entry is a place in the flattened `order`.
    entries = b.reshape(b.Add(kept, np.array(rows, np.int32)[:, None] * candidates), (images, -1))
    is_kept, total = b.reshape(filled(b, counts, most), (images, -1)), min(attrs["total"], entries.size(1))
    if len(kinds) > 1:
        merits = b.take(b.reshape(ordered, (-1,)), entries) if attrs["is_sorted"] else Value.constant(np.float32(0))
        entries = pick(b, entries, b.add("TopK", [b.Where(is_kept, merits, -np.inf), [total]], outputs=2)[1])
    count = b.Min(b.ReduceSum(b.reshape(counts, (images, -1)), [1], keepdims=0), total)
    columns = b.cast(b.take(b.reshape(order, (-1,)), entries), "int32"), b.Mod(b.Div(entries, candidates), classes)
    padded = [b.pad(b.Where(filled(b, count, total), x, 0), [(0, 0), (0, attrs["total"] - total)]) for x in columns]
    return [b.cast(x, "int64") for x in (*padded, count)]


def _ranked(b: Builder, scores: Value, count: Value, least: Value | float) -> tuple[Value, Value, Value]:
    """TFLite takes equal scores in any order, so it is given the boxes sorted, and their ranks as scores."""
    ordered, order = b.add("TopK", [scores, count], outputs=2)
    ranks = b.cast(b.Sub(count, b.positions(ordered, 2)), "float32")
    return ordered, order, b.Where(b.Greater(ordered, least), ranks, -1)


def _bounds(b: Builder, most: Value, overlap: Value) -> list[Value]:
    """TFLite suppresses at an overlap that equals the threshold, and ONNX only above it."""
    above = b.Add(b.Mul(overlap, 1 + _FLOATS.eps), _FLOATS.tiny)
    return [most, b.Min(above, 1), Value.constant(np.float32(0))]


def _corners(b: Builder, boxes: Value, is_centred: bool) -> Value:
    """TFLite picks an empty box again and again, so each of those becomes one that overlaps no other."""
    first, second = b.split(boxes, (2, 2), 2)
    sizes = second if is_centred else b.Abs(b.Sub(second, first))
    if is_centred:
        boxes = corners_around(b, first, b.Mul(sizes, 0.5))
    apart = b.Sub(np.array([0, 0, 1, 1], np.float32) + _FAR_AWAY, b.cast(b.positions(boxes, 1), "float32"))
    return b.Where(b.Greater(b.ReduceMin(sizes, [2]), 0), boxes, apart)
