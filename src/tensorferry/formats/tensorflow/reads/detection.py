"""Non-maximum suppression over all images and classes."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.tensorflow.reads.table import reads
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops.detection import detect


@reads("CombinedNonMaxSuppression")
def combined_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    max_per_class: Value,
    max_total: Value,
    overlap: Value,
    least_score: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    per_class, total = max_per_class.ints()[0], max_total.ints()[0]
    thresholds = {"overlap": overlap.array.item(), "least_score": least_score.array.item()}
    require(per_class > 0 and total > 0, "its sizes must be above 0")
    require(0 <= thresholds["overlap"] <= 1, "its iou_threshold must be between 0 and 1")
    total = min(total, per_class * scores.size(2)) if pad_per_class else total
    found = detect(b, boxes, scores, per_class=per_class, total=total, **thresholds)
    corners = b.clamp(found.boxes, (0, 1)) if clip_boxes else found.boxes
    return [corners, found.scores, b.cast(found.classes, "float32"), b.cast(found.counts, "int32")]
