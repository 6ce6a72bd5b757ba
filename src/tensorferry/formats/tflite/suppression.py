"""ONNX's NonMaxSuppression as TFLite's, which takes one image and one class, and pads its result."""

from __future__ import annotations

import itertools

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.ops.composites import SUPPRESSION
from tensorferry.rewrite import op, optional, rule, var

_MOST_SUPPRESSIONS = 128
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
    # TFLite takes equal scores in any order, so it is given the boxes sorted, and their ranks as scores.
    ordered, order = b.add("TopK", [scores, count], outputs=2)
    ranks = b.cast(b.Sub(count, b.positions(scores, 2)), "float32")
    ranks = b.Where(b.Greater(ordered, b.reshape(least, ()) if least else -np.inf), ranks, -1)
    # TFLite suppresses at an overlap that equals the threshold, and ONNX only above it.
    above = b.Add(b.Mul(b.reshape(overlap, ()) if overlap else np.float32(0), 1 + _FLOATS.eps), _FLOATS.tiny)
    bounds = [most, b.Min(above, 1), Value.constant(np.float32(0))]
    rows = []
    for image, kind in itertools.product(range(images), range(classes)):
        own_order, own_ranks = (b.Gather(b.Gather(value, image), kind) for value in (order, ranks))
        candidates = b.take(b.Gather(corners, image), own_order)
        padded, found = b.add(SUPPRESSION, [candidates, own_ranks, *bounds], outputs=2)
        kept = b.Slice(b.take(own_order, padded), np.zeros(1, np.int32), b.reshape(found, (1,)))
        rows.append(b.Add(b.pad(b.Unsqueeze(kept, [1]), [(0, 0), (2, 0)]), [image, kind, 0]))
    return b.Concat(*rows, axis=0)


def _corners(b: Builder, boxes: Value, is_centred: bool) -> Value:
    """TFLite picks an empty box again and again, so each of those becomes one that overlaps no other."""
    first, second = b.split(boxes, (2, 2), 2)
    sizes = second if is_centred else b.Abs(b.Sub(second, first))
    if is_centred:
        boxes = b.Concat(b.Sub(first, b.Div(sizes, 2)), b.Add(first, b.Div(sizes, 2)), axis=2)
    apart = b.Sub(np.array([0, 0, 1, 1], np.float32) + _FAR_AWAY, b.cast(b.positions(boxes, 1), "float32"))
    return b.Where(b.Greater(b.ReduceMin(sizes, [2]), 0), boxes, apart)
