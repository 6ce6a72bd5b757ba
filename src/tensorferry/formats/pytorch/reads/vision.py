"""The operators of torchvision."""

from __future__ import annotations

import numpy as np

from tensorferry.formats.pytorch.reads.table import (
    reads,
)
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import INT64


@reads("torchvision.nms")
def non_max_suppression(b: Builder, boxes: Value, scores: Value, overlap: float) -> Value:
    operands = b.Unsqueeze(boxes, [0]), b.Unsqueeze(scores, [0, 1]), b.Shape(scores), np.array([overlap], np.float32)
    return b.Gather(b.NonMaxSuppression(*operands), 2, axis=1)


@reads("torchvision.roi_align")
def roi_align(
    b: Builder, x: Value, regions: Value, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Value:
    return b.RoiAlign(
        x,
        b.slice(regions, {1: slice(1, None)}),
        b.cast(b.Gather(regions, 0, axis=1), INT64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        spatial_scale=float(scale),
    )
