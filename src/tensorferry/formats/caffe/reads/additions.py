"""Layers that BVLC's Caffe lacks, as the forks that introduced them define them."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.caffe.reads.table import Floats, Ints, flattened, from_axis, reads
from tensorferry.formats.caffe.weights import Blobs
from tensorferry.ir import Builder, Value, limits


@reads("ReLU6")
def relu6(b: Builder, x: Value, *, negative_slope: float = 0) -> Value:
    return b.Min(b.LeakyRelu(x, alpha=float(negative_slope)), 6) if negative_slope else b.Clip(x, 0, 6)


@reads("Mish")
def mish(b: Builder, x: Value) -> Value:
    return b.Mish(x)


@reads("Axpy")
def axpy(b: Builder, gate: Value, x: Value, y: Value) -> Value:
    """SENet's."""
    return b.Add(b.Mul(from_axis(b, gate, x, 0), x), y)


@reads("Permute")
def permute(b: Builder, x: Value, *, order: Ints = ()) -> Value:
    first = listed(order)
    return b.Transpose(x, perm=[*first, *(axis for axis in range(x.rank) if axis not in first)])


@reads("ShuffleChannel")
def shuffle_channel(b: Builder, x: Value, *, group: int = 1) -> Value:
    if group < 1 or x.size(1) % group:
        raise InvalidModelError(f"{x.size(1)} channels do not make {group} groups")
    return b.ChannelShuffle(x, axis=1, groups=group)


@reads("Normalize")
def normalize(
    b: Builder,
    x: Value,
    *,
    blobs: Blobs,
    across_spatial: bool = True,
    channel_shared: bool = True,
    eps: float = 1e-10,
    scale_filler: Fields | None = None,
) -> Value:
    """SSD's."""
    scale = Value.constant(blobs.take(() if channel_shared else (x.size(1),), scale_filler or {"value": 1}))
    squares = b.ReduceSum(b.Mul(x, x), list(range(1, x.rank if across_spatial else 2)))
    return b.Mul(b.Div(x, b.Sqrt(b.Add(squares, eps))), from_axis(b, scale, x, 1))


@reads("Interp")
def interp(
    b: Builder,
    x: Value,
    like: Value | None = None,
    *,
    height: int | None = None,
    width: int | None = None,
    zoom_factor: int | None = None,
    shrink_factor: int | None = None,
    pad_beg: int = 0,
    pad_end: int = 0,
) -> Value:
    """DeepLab's and PSPNet's. A factor scales the distance between the first cell and the last."""
    require(max(pad_beg, pad_end) <= 0, "its padding can only crop")
    x = b.slice(x, dict.fromkeys((2, 3), slice(-pad_beg or None, pad_end or None)))
    factors = [factor for factor in (zoom_factor, shrink_factor) if factor is not None]
    if like:
        sizes = like.shape[2:]
    elif height and width and len(factors) != 1:
        sizes = (height, width)
    elif factors and min(factors) > 0:
        sizes = tuple((x.size(axis) - 1) // (shrink_factor or 1) * (zoom_factor or 1) + 1 for axis in (2, 3))
    else:
        raise InvalidModelError("it needs a positive factor, a height and a width, or a second input")
    shape = b.sizes((*x.shape[:2], *sizes), x, like or x)
    return b.Resize(x, None, None, shape, mode="linear", coordinate_transformation_mode="align_corners")


@reads("Upsample")
def upsample(
    b: Builder,
    x: Value,
    mask: Value | None = None,
    *,
    scale: float = 2,
    upsample_h: int | None = None,
    upsample_w: int | None = None,
    pad_out_h: bool = False,
    pad_out_w: bool = False,
) -> Value:
    """Darknet's, which repeats cells; or, given the mask of a pooling, SegNet's, which puts them back."""
    require(scale >= 1 and scale == int(scale), "its scale must be a whole number")
    if mask is None:
        require(not (upsample_h or upsample_w or pad_out_h or pad_out_w), "without a mask it takes only a scale")
        factors = np.array([1, 1, scale, scale], np.float32)
        return b.Resize(x, None, factors, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    sizes = (upsample_h or x.size(2) * int(scale) - pad_out_h, upsample_w or x.size(3) * int(scale) - pad_out_w)
    empty = b.ConstantOfShape(b.sizes((*x.shape[:2], math.prod(sizes)), x))
    y = b.ScatterElements(empty, b.cast(flattened(b, mask, 2), "int32"), flattened(b, x, 2), axis=2)
    return b.reshape(y, (*x.shape[:2], *sizes))


def _prior_sizes(smallest: Floats, largest: Floats, aspect_ratio: Floats, flip: bool) -> list[tuple[float, float]]:
    """The width and height of each box around one cell. The sizes are cut to whole pixels first."""
    ratios, small, large = [1.0], list(map(int, listed(smallest))), list(map(int, listed(largest)))
    if len(large) not in (0, len(small)):
        raise InvalidModelError("it needs a max_size for each min_size, or none")
    for ratio in listed(aspect_ratio):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for place, size in enumerate(small):
        sizes += [(side, side) for side in ([size, math.sqrt(size * large[place])] if large else [size])]
        sizes += [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@reads("PriorBox")
def prior_box(
    b: Builder,
    x: Value,
    image: Value,
    *,
    min_size: Floats,
    max_size: Floats = (),
    aspect_ratio: Floats = (),
    flip: bool = True,
    clip: bool = False,
    variance: Floats = 0.1,
    offset: float = 0.5,
    img_size: int = 0,
    img_h: int = 0,
    img_w: int = 0,
    step: float = 0,
    step_h: float = 0,
    step_w: float = 0,
) -> Value:
    """SSD's. It depends on sizes alone, so it is a constant: the corners of the boxes, then their variances."""
    halves = np.array(_prior_sizes(min_size, max_size, aspect_ratio, flip)) / 2
    limits.check_tensor_size((x.size(2), x.size(3), len(halves), 8), np.float64)
    extent = np.array([img_w or img_size or image.size(3), img_h or img_size or image.size(2)])
    steps = [step_w or step or extent[0] / x.size(3), step_h or step or extent[1] / x.size(2)]
    cells = np.stack(np.meshgrid(np.arange(x.size(3)), np.arange(x.size(2))), axis=-1).reshape(-1, 1, 2)
    centres = (cells + offset) * steps
    corners = np.concatenate([(centres - halves) / extent, (centres + halves) / extent], axis=-1)
    both = [corners.clip(0, 1) if clip else corners, np.broadcast_to(listed(variance), corners.shape)]
    return Value.constant(np.array(both, np.float32).reshape(1, 2, -1))
