"""Resizing, patches, and the operators of object detectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import resizing, windows
from tensorferry.formats.tensorflow.reads.table import number, reads, spatial
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.resampling.filters import CUBIC_STEPS, area_weights, cubic_weights, filter_weights
from tensorferry.ir.resampling.scaled import step_between_cells
from tensorferry.ir.semantics.windows import auto_pad, extents, same_pads, window_count

Ints = Sequence[int]


@reads("ResizeBilinear")
def resize_linear(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    x = b.cast(x, "float32")
    return resizing.resize(b, x, size, "linear", align_corners=align_corners, half_pixel=half_pixel_centers)


@reads("ResizeNearestNeighbor")
def resize_nearest(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    return resizing.resize(b, x, size, "nearest", align_corners=align_corners, half_pixel=half_pixel_centers)


def _weighted(b: Builder, x: Value, down: Array, across: Array) -> Value:
    return resizing.resize_by_weights(b, b.cast(x, "float32"), down, across)


@reads("ResizeBicubic")
def resize_cubic(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """A Resize where the table's steps hold every point, or where the sizes are open; otherwise the exact weights."""
    if size.is_constant and all(isinstance(dim, int) for dim in x.shape[1:3]):
        pairs = [(x.size(1 + i), new) for i, new in enumerate(size.ints())]
        if any(step_between_cells(*pair, align_corners) * (CUBIC_STEPS // 2) % 1 for pair in pairs):
            return _weighted(b, x, *(cubic_weights(*pair, align_corners, half_pixel_centers) for pair in pairs))
    mode = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    kernel = {"cubic_coeff_a": -0.5, "exclude_outside": 1} if half_pixel_centers else {}
    sizes = b.Concat(b.sizes((x.shape[0], x.shape[3]), x), b.cast(size, "int64"), axis=0)
    x = b.cast(x, "float32")
    return windows.channels_last(
        b, "Resize", x, None, None, sizes, mode="cubic", coordinate_transformation_mode=mode, **kernel
    )


@reads("ResizeArea")
def resize_by_area(b: Builder, x: Value, size: Value, *, align_corners: bool = False) -> Value:
    return _weighted(b, x, *(area_weights(x.size(1 + i), new, align_corners) for i, new in enumerate(size.ints())))


@reads("ScaleAndTranslate")
def resample(
    b: Builder,
    x: Value,
    size: Value,
    scale: Value,
    shift: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    """`tf.image.resize` with antialiasing."""
    axes = zip((x.size(1), x.size(2)), size.ints(), scale.array, shift.array, strict=True)
    return _weighted(b, x, *(filter_weights(kernel_type, *axis, antialias) for axis in axes))


def _taps(
    b: Builder, x: Value, kernel: Ints, strides: Ints, rates: Ints, padding: str, fill: float | None = None
) -> list[Value]:
    """For each cell of a window, row by row, what it covers as the window slides."""
    require(math.prod(kernel) <= limits.MOST_UNROLLED_STEPS, "its window is too large")
    sizes, spans = [x.size(1), x.size(2)], extents(kernel, rates)
    pads = (auto_pad(padding) != "VALID" and same_pads(sizes, spans, strides)) or (0,) * 4
    padded = b.pad(x, [(0, 0), pads[::2], pads[1::2], (0, 0)], fill)
    reach = [(window_count(sizes[i], spans[i], strides[i], *pads[i::2]) - 1) * strides[i] + 1 for i in range(2)]
    return [
        b.slice(padded, {1 + i: slice(tap[i] * rates[i], tap[i] * rates[i] + reach[i], strides[i]) for i in range(2)})
        for tap in np.ndindex(*kernel)
    ]


@reads("ExtractImagePatches")
def patches(b: Builder, x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Value:
    kernel, strides, rates = (spatial(sizes, "NHWC") for sizes in (ksizes, strides, rates))
    if (
        kernel == strides
        and set(rates) == {1}
        and kernel[0] == kernel[1]
        and not any(x.size(i) % kernel[0] for i in (1, 2))
    ):
        return windows.channels_last(b, "SpaceToDepth", x, blocksize=kernel[0])
    return b.Concat(*_taps(b, x, kernel, strides, rates, padding), axis=3)


@reads("Dilation2D")
def dilate(b: Builder, x: Value, w: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    """The morphological one: the maximum over a window of the input plus the weights."""
    kernel = w.static_shape[:2]
    taps = _taps(b, x, kernel, spatial(strides, "NHWC"), spatial(rates, "NHWC"), padding, -math.inf)
    rows = b.reshape(w, (math.prod(kernel), w.size(2)))
    return b.Max(*(b.Add(tap, b.Gather(rows, place)) for place, tap in enumerate(taps)))


@reads("CropAndResize")
def crop_and_resize(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """Boxes are (top, left, bottom, right) from 0 to 1, and their corners fall on the corner cells of the crop."""
    require(method in ("bilinear", "nearest"), f"the method {method} is not supported")
    x, sizes = b.cast(x, "float32"), b.Shape(x)
    corners: list[tuple[Value, Value | None]] = [(b.Unsqueeze(b.cast(images, "int64"), [1, 2]), None)]
    inside = []
    for axis, count in enumerate(size.ints()):
        limits.check_tensor_size([count], np.float32)
        extent = b.Gather(sizes, 1 + axis)
        last, (start, stop) = (
            b.cast(b.Sub(extent, 1), "float32"),
            (b.Gather(boxes, [i], axis=1) for i in (axis, axis + 2)),
        )
        if count > 1:
            step = b.Div(b.Mul(b.Sub(stop, start), last), count - 1)
            points = b.Add(b.Mul(start, last), b.Mul(step, np.arange(count, dtype=np.float32)))
        else:
            points = b.Mul(b.Mul(b.Add(start, stop), 0.5), last)
        points = b.Unsqueeze(points, [2 - axis])
        inside.append(b.And(b.GreaterOrEqual(points, 0), b.LessOrEqual(points, last)))
        points = b.Min(b.Max(points, 0), last)
        fraction = b.Sub(points, b.Floor(points))
        taps: list[tuple[Value, Value | None]] = [(b.Floor(points), b.Sub(1, fraction)), (b.Ceil(points), fraction)]
        corners = [
            (b.Add(b.Mul(cell, extent), b.cast(tap, "int64")), b.Mul(weight, share) if weight else share)
            for cell, weight in corners
            for tap, share in (taps if method == "bilinear" else [(b.Floor(b.Add(points, 0.5)), None)])
        ]
    cells = b.reshape(x, (-1, x.size(3)))
    terms = [
        b.Mul(b.Gather(cells, at), b.Unsqueeze(weight, [3])) if weight else b.Gather(cells, at)
        for at, weight in corners
    ]
    return b.Where(b.Unsqueeze(b.And(*inside), [3]), b.Sum(*terms), extrapolation_value)


@reads("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(b: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value | None = None) -> Value:
    limit = b.reshape(b.cast(most, "int64"), (1,))
    thresholds = [value and b.reshape(b.cast(value, "float32"), (1,)) for value in (overlap, least)]
    candidates = b.Unsqueeze(b.cast(boxes, "float32"), [0]), b.Unsqueeze(b.cast(scores, "float32"), [0, 1])
    return b.cast(b.Gather(b.NonMaxSuppression(*candidates, limit, *thresholds), 2, axis=1), "int32")


reads("NonMaxSuppression")(
    lambda b, boxes, scores, most, *, iou_threshold=0.5: suppress(
        b, boxes, scores, most, Value.constant(np.float32(iou_threshold))
    )
)


def _padded_to(b: Builder, x: Value, length: Value) -> Value:
    y = b.Pad(x, b.Concat([0], b.Sub(b.reshape(b.cast(length, "int64"), (1,)), b.Shape(x)), axis=0))
    y.dims = (number(length),) if length.is_constant else y.dims
    return y


@reads("NonMaxSuppressionV4")
def suppress_and_count(
    b: Builder, boxes: Value, scores: Value, most: Value, *thresholds: Value, pad_to_max_output_size: bool = False
) -> list[Value]:
    kept = suppress(b, boxes, scores, most, *thresholds)
    return [_padded_to(b, kept, most) if pad_to_max_output_size else kept, b.cast(b.Size(kept), "int32")]


@reads("NonMaxSuppressionV5")
def suppress_with_scores(
    b: Builder, boxes: Value, scores: Value, most: Value, *thresholds: Value, pad_to_max_output_size: bool = False
) -> list[Value]:
    require(thresholds[2].scalar == 0, "soft suppression is not supported")
    kept, count = suppress_and_count(b, boxes, scores, most, *thresholds[:2])
    results = [kept, b.Gather(scores, kept)]
    return [*(_padded_to(b, value, most) if pad_to_max_output_size else value for value in results), count]
