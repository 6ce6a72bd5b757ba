"""The custom operator that ends SSD and EfficientDet-Lite files."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.tflite.reads.table import reads
from tensorferry.formats.tflite.schema import DETECTION_POSTPROCESS
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops.detection import POSTPROCESS

_FOR_THE_CONVERTER = (
    "_output_quantized",
    "_support_output_type_float_in_quantized_op",
    "_output_types",
    "_output_shapes",
)


@reads(DETECTION_POSTPROCESS, inert=_FOR_THE_CONVERTER)
def detection_postprocess(
    b: Builder,
    encodings: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    num_classes: int,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    verbatim: object,
    declared: list[Value],
) -> list[Value]:
    require(encodings.rank == scores.rank == 3 and anchors.rank == 2, "its inputs must have 3, 3 and 2 axes")
    require(encodings.shape[0] == 1 or isinstance(encodings.shape[0], str), "it takes one image")
    require(encodings.size(2) >= 4 and anchors.shape == (scores.size(1), 4), "it needs four numbers for each anchor")
    require(scores.size(2) - num_classes in (0, 1), f"its scores do not fit {num_classes} classes")
    require(0 < nms_iou_threshold <= 1, "its nms_iou_threshold must be above 0, and at most 1")
    sizes = {
        "max_detections": int(max_detections),
        "max_classes_per_detection": int(max_classes_per_detection),
        "detections_per_class": int(detections_per_class) if use_regular_nms else 1,
        "num_classes": int(num_classes),
    }
    require(min(sizes.values()) > 0 and len(declared) == 4, "it needs four outputs, and sizes above 0")
    for value in declared:
        value.quant = None  # Some files state scales for them, but the kernel always gives floats.
    attrs = {
        **sizes,
        "use_regular_nms": bool(use_regular_nms),
        "nms_score_threshold": float(nms_score_threshold),
        "nms_iou_threshold": float(nms_iou_threshold),
        "scales": (y_scale, x_scale, h_scale, w_scale),
        "verbatim": verbatim,
    }
    return b.add(POSTPROCESS, [*(b.reshape(x, (1, *x.shape[1:])) for x in (encodings, scores)), anchors], attrs, 4)
