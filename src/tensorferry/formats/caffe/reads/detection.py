"""The layer that ends an SSD."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.caffe.reads.table import member, reads
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops.detection import Detections, decode_centres, detect, filled

_FOR_SHOWING = ("save_file", "save_output_param", "transform_param", "visualize", "visualize_threshold")


@reads("DetectionOutput", inert=_FOR_SHOWING)
def detection_output(
    b: Builder,
    locations: Value,
    confidences: Value,
    priors: Value,
    *,
    num_classes: int,
    share_location: bool = True,
    background_label_id: int = 0,
    nms_param: dict[str, Any] | None = None,
    code_type: str | int = "CORNER",
    variance_encoded_in_target: bool = False,
    keep_top_k: int = -1,
    confidence_threshold: float = -math.inf,
    clip: bool = False,
    normalized_bbox: bool = True,
) -> list[Value]:
    """Gives rows of [image, label, score, left, top, right, bottom], padded with zeros, and their count."""
    nms = {"nms_threshold": 0.3, "top_k": -1, "eta": 1, **(nms_param or {})}
    require(len(nms) == 3, "its nms_param has a field that is not understood")
    require(nms["eta"] == 1, "an overlap threshold that adapts (eta) is not supported")
    require(normalized_bbox, "boxes in pixels (normalized_bbox: false) are not supported")
    require(keep_top_k and nms["top_k"], "it keeps no boxes")
    images, anchors, sets = locations.size(0), priors.size(2) // 4, 1 if share_location else num_classes
    sizes = [math.prod(x.static_shape) for x in (locations, confidences)]
    if num_classes < 1 or sizes != [images * anchors * sets * 4, images * anchors * num_classes]:
        raise InvalidModelError(f"its inputs do not fit {anchors} priors and {num_classes} classes")
    table = b.reshape(b.Gather(priors, 0), (-1, anchors, 1, 4))
    offsets = b.reshape(locations, (images, anchors, sets, 4))
    code = member(code_type, ("CORNER", "CENTER_SIZE", "CORNER_SIZE"), first=1)
    offsets = offsets if variance_encoded_in_target else b.Mul(offsets, b.Gather(table, 1))
    boxes = _decoded(b, offsets, b.Gather(table, 0), code)
    boxes = b.clamp(boxes, (0, 1)) if clip else boxes
    candidates = min(nms["top_k"], anchors) if nms["top_k"] > 0 else anchors
    found = detect(
        b,
        boxes,
        b.reshape(confidences, (images, anchors, num_classes)),
        None if code == "CENTER_SIZE" else _without_inverted(b, boxes),
        overlap=min(float(nms["nms_threshold"]), 1),
        least_score=float(confidence_threshold),
        candidates=candidates,
        per_class=candidates,
        total=keep_top_k if keep_top_k > 0 else candidates * (num_classes - (0 <= background_label_id < num_classes)),
        background=background_label_id,
    )
    return [_as_table(b, found), b.ReduceSum(b.cast(found.counts, "int32"))]


def _decoded(b: Builder, offsets: Value, priors: Value, code: str) -> Value:
    low, high = b.split(priors, (2, 2), 2)
    sizes = b.Sub(high, low)
    if code == "CENTER_SIZE":
        return decode_centres(b, offsets, b.Mul(b.Add(low, high), 0.5), sizes)
    return b.Add(priors, offsets if code == "CORNER" else b.Mul(offsets, b.Concat(sizes, sizes, axis=2)))


def _without_inverted(b: Builder, boxes: Value) -> Value:
    """Caffe takes a box whose corners are the wrong way round for an empty one."""
    low, high = b.split(boxes, (2, 2), 3)
    return b.Concat(low, b.Max(low, high), axis=3)


def _as_table(b: Builder, found: Detections) -> Value:
    """By image and then by score, as in OpenCV. Caffe's own layer groups an image's rows by label."""
    images, total = found.scores.static_shape
    is_filled = filled(b, found.counts, total)
    numbers = b.Where(is_filled, np.arange(images, dtype=np.float32)[:, None], np.float32(0))
    columns = b.stack([numbers, b.cast(found.classes, "float32"), found.scores], 2)
    rows = b.reshape(b.Concat(columns, found.boxes, axis=2), (1, 1, images * total, 7))
    return rows if images == 1 else b.take(rows, b.TrueFirst(b.reshape(is_filled, (images * total,))), 2)
