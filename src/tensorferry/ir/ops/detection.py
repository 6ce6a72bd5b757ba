"""What detection heads are made of. Every result has a fixed size, and a count says how much of it is filled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir.builder import Builder
from tensorferry.ir.limits import check_tensor_size
from tensorferry.ir.nodes import NON_NEGATIVE, Value
from tensorferry.ir.semantics.registry import operator
from tensorferry.ir.types import INT64, compatible

SELECT, POSTPROCESS = "SelectBoxes", "DetectionPostProcess"


@operator("TrueFirst")
def true_first(b: Builder, mask: Value) -> Value:
    """The places at which a vector is true, in order, and then the others."""
    return b.add("TopK", [b.cast(mask, "float32"), [mask.size(0)]], outputs=2)[1]


@operator(SELECT)
def select_boxes(
    b: Builder,
    boxes: Value,
    scores: Value,
    *,
    overlap: float,
    least_score: float,
    per_class: int,
    total: int,
    candidates: int = 0,
    background: int = -1,
    is_sorted: bool = True,
) -> list[Value]:
    """Non-maximum suppression of corners [images, anchors, 1 or classes, 4] by scores [images, anchors, classes].

    Each class but the `background` goes through its best `candidates` (0 for all) that score above `least_score`. It
    keeps up to `per_class` of them, whose intersection over union with each kept before is at most `overlap`.
    An image gets the first `total`: by score if `is_sorted`, then by class, by score, and by anchor.
    Gives their anchors and their classes [images, total], padded with zeros, and their count [images].
    """
    images, anchors, classes = scores.shape[0], scores.shape[1], scores.size(2)
    if boxes.rank != 4 or boxes.shape[2] not in (1, classes) or not compatible(boxes.shape[1::2], (anchors, 4)):
        raise InvalidModelError(f"its boxes {boxes} do not fit its scores {scores}")
    check_tensor_size((total, 4), INT64)
    by_class = _eligible(b, b.transpose(b.requantize(scores, None), (0, 2, 1)), candidates, background)
    corners, sets = b.transpose(b.requantize(boxes, None), (0, 2, 1, 3)), boxes.size(2)
    rows = b.reshape(by_class, (-1, classes // sets, anchors), scores)
    limits = [min(per_class, total)], *np.array([[overlap], [least_score]], np.float32)
    kept = b.NonMaxSuppression(b.reshape(corners, (-1, anchors, 4), scores), rows, *limits)
    # With rows that belong to no image, there are always enough to choose from.
    padded = b.pad(kept, [(0, total), (0, 0)])
    row, kind, anchor = (b.Gather(padded, column, axis=1) for column in range(3))
    is_real = b.Less(b.positions(row, 0), b.Gather(b.Shape(kept), 0))
    is_own = b.And(b.Equal(b.Div(row, sets), b.reshape(b.positions(scores, 0), (images, 1), scores)), is_real)
    merits = b.GatherND(rows, padded) if is_sorted else Value.constant(np.float32(0))
    places = b.add("TopK", [b.Where(is_own, merits, -math.inf), [total]], outputs=2)[1]
    count = b.Min(b.ReduceSum(b.cast(is_own, INT64), [1], keepdims=0), total)
    is_filled = filled(b, count, total)
    results = [b.Where(is_filled, b.Gather(x, places), 0) for x in (anchor, b.Add(kind, b.Mod(row, sets)))]
    for result in results:
        result.dims = (images, total)
    count.dims = (images,)
    return [*results, count]


def _eligible(b: Builder, scores: Value, candidates: int, background: int) -> Value:
    """Scores [images, classes, anchors], with minus infinity for those that take no part."""
    if 0 <= background < scores.size(1):
        scores = b.Where(np.arange(scores.size(1))[:, None] == background, -math.inf, scores)
    if candidates and candidates < scores.size(2):
        best, places = b.add("TopK", [scores, [candidates]], outputs=2)
        scores = b.ScatterElements(b.Expand(np.float32(-math.inf), b.Shape(scores)), places, best, axis=2)
    return scores


def filled(b: Builder, count: Value, total: int) -> Value:
    """Which of the rows [images, total] hold a detection."""
    return b.Less(np.arange(total, dtype=np.int32), b.Unsqueeze(b.cast(count, "int32"), [1]))


def pick(b: Builder, x: Value, places: Value) -> Value:
    """For each image, the entries of `x` [images, entries, ...] at its `places` [images, count]."""
    if x.shape[0] == 1:
        return b.take(x, b.reshape(places, places.shape[1:]), 1)
    return b.add("GatherND", [x, b.Unsqueeze(places, [2])], {"batch_dims": 1, NON_NEGATIVE: True})[0]


def _as_stored(x: Value) -> Value:
    """Integers are ranked as well as the floats that were made of them, in a quarter of the memory."""
    widening = x.produced_by("Requantize")
    return widening.inputs[0] if widening and not x.quant else x


class Detections(NamedTuple):
    """The best of each image, padded with zeros."""

    boxes: Value
    scores: Value
    classes: Value
    counts: Value


def detect(b: Builder, boxes: Value, scores: Value, judged_boxes: Value | None = None, **options: Any) -> Detections:
    """What SelectBoxes chooses. It measures overlaps on `judged_boxes`, if those are given."""
    boxes, scores = b.requantize(boxes, None), _as_stored(scores)
    anchors, classes, count = b.add(SELECT, [judged_boxes or boxes, scores], options, 3)
    is_filled, images = filled(b, count, options["total"]), scores.shape[0]
    entries = b.Add(b.Mul(anchors, scores.size(2)), classes)
    corners = pick(b, b.reshape(boxes, (images, -1, 4)), anchors if boxes.size(2) == 1 else entries)
    merits = b.requantize(pick(b, b.reshape(scores, (images, -1)), entries), None)
    return Detections(b.Where(b.Unsqueeze(is_filled, [2]), corners, 0), b.Where(is_filled, merits, 0), classes, count)


def decode_centres(b: Builder, offsets: Value, centres: Value, sizes: Value) -> Value:
    """Corners, from the shifts of the anchors' centres and the logarithms of their growth, on the last axis."""
    shifts, growth = b.split(offsets, (2, 2), offsets.rank - 1)
    return corners_around(b, b.Add(b.Mul(shifts, sizes), centres), b.Mul(b.Exp(growth), b.Mul(sizes, 0.5)))


def corners_around(b: Builder, centres: Value, half_sizes: Value) -> Value:
    return b.Concat(b.Sub(centres, half_sizes), b.Add(centres, half_sizes), axis=-1)


@operator(POSTPROCESS)
def detection_postprocess(
    b: Builder,
    encodings: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    detections_per_class: int,
    use_regular_nms: bool,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    num_classes: int,
    scales: Sequence[float],
    verbatim: Any,
) -> list[Value]:
    """TFLite_Detection_PostProcess. Gives boxes, classes, scores and their count, all as floats."""
    offsets = b.Div(b.requantize(b.slice(encodings, {2: slice(4)}), None), np.array(scales, np.float32))
    boxes = b.Unsqueeze(decode_centres(b, offsets, *b.split(b.requantize(anchors, None), (2, 2), 1)), [2])
    scores, first_class = _as_stored(scores), scores.size(2) - num_classes
    limits: dict[str, Any] = {
        "overlap": nms_iou_threshold,
        "least_score": _just_below(nms_score_threshold),
        "total": max_detections,
    }
    if use_regular_nms:
        found = detect(b, boxes, scores, per_class=detections_per_class, background=first_class - 1, **limits)
        classes = b.Relu(b.Sub(b.cast(found.classes, "float32"), first_class))
        spare = (0, max_detections * (max_classes_per_detection - 1))
        columns = [b.pad(x, [(0, 0), spare, (0, 0)][: x.rank]) for x in (found.boxes, classes, found.scores)]
        return [*columns, b.cast(found.counts, "float32")]
    return _suppress_by_best_class(
        b, boxes, b.slice(scores, {2: slice(first_class or None, None)}), max_classes_per_detection, limits
    )


def _just_below(threshold: float) -> float:
    """Some runtimes take subnormal numbers for zero."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)) if threshold else -np.finfo(np.float32).tiny)


def _suppress_by_best_class(b: Builder, boxes: Value, scores: Value, rows: int, limits: dict[str, Any]) -> list[Value]:
    """Each box that is kept has so many rows, for its best classes."""
    total, listed = limits["total"], min(rows, scores.size(2))
    anchors, _, count = b.add(SELECT, [boxes, b.ReduceMax(scores, [2])], {"per_class": total, **limits}, 3)
    merits, classes = b.add("TopK", [b.requantize(pick(b, scores, anchors), None), [listed]], outputs=2)
    corners = b.Expand(pick(b, boxes, anchors), [1, total, listed, 4])
    is_filled, columns = b.reshape(filled(b, count, total), (1, total, 1, 1)), []
    for x in (corners, b.Unsqueeze(b.cast(classes, "float32"), [3]), b.Unsqueeze(merits, [3])):
        padded = b.pad(b.Where(is_filled, x, 0), [(0, 0), (0, 0), (0, rows - listed), (0, 0)])
        columns.append(b.reshape(padded, (1, total * rows, 4) if x is corners else (1, total * rows)))
    return [*columns, b.cast(count, "float32")]
