"""Resizing and cropping images, as TensorFlow 2 does it: between the centres of pixels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.keras.layers.table import (
    TFJS,
    Keras,
    as_float,
    each_axis,
    from_channels_first,
    is_channels_first,
    reads,
    refuse_training,
    spatial_axes,
    to_channels_first,
)
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.formats.reading.operators import resizing
from tensorferry.formats.reading.operators.resizing import interpolate_in_order, rounds_inexactly
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.resampling.filters import area_weights, cubic_weights, filter_weights
from tensorferry.ir.semantics.windows import auto_pad

_MODES = {"nearest": "nearest", "bilinear": "linear"}


def resize(b: Builder, x: Value, size: Value, method: str, antialias: bool = False) -> Value:
    """`x` is channels-last, and `size` is [height, width]."""
    if x.rank == 3:
        return b.Squeeze(resize(b, b.Unsqueeze(x, [0]), size, method, antialias), [0])
    if method == "nearest" or (method == "bilinear" and not antialias):
        x = x if method == "nearest" else as_float(b, x)
        return resizing.resize(b, x, size, _MODES[method], align_corners=False, half_pixel=True)
    down, across = (_weights(x.size(1 + i), new, method, antialias) for i, new in enumerate(size.ints()))
    return resizing.resize_by_weights(b, as_float(b, x), down, across)


def _weights(old: int, new: int, method: str, antialias: bool) -> Array:
    if method == "area":
        return area_weights(old, new, align_corners=False)
    if method == "bicubic" and not antialias:
        return cubic_weights(old, new, align_corners=False, half_pixel=True)
    name = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
    return filter_weights(name, old, new, new / old, 0, antialias)


def _in_channels_last(b: Builder, x: Value, data_format: str | None, change: Callable[[Value], Value]) -> Value:
    return b.to_channels_first(change(b.to_channels_last(x))) if is_channels_first(data_format) else change(x)


def _centre(b: Builder, x: Value, height: int, width: int) -> Value:
    top, left = (x.size(-3) - height) // 2, (x.size(-2) - width) // 2
    return b.slice(x, {x.rank - 3: slice(top, top + height), x.rank - 2: slice(left, left + width)})


@reads("ops.Resize")
def resize_to(
    b: Builder,
    x: Value,
    *,
    keras: Keras | None = None,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    height, width = size
    is_rounded = x.dtype.kind in "iu" and keras and keras.has(Quirk.RESIZING_KEEPS_INTEGERS)

    def change(x: Value) -> Value:
        if crop_to_aspect_ratio or pad_to_aspect_ratio:
            old = x.size(-3), x.size(-2)
            pairs = list(zip(old, (old[1] * height // width, old[0] * width // height), strict=True))
            if crop_to_aspect_ratio:
                x = _centre(b, x, *(max(min(pair), 1) for pair in pairs))
            else:
                require(fill_mode == "constant", f"the fill_mode '{fill_mode}' is not supported")
                margins = [(max(fitting - own, 0) // 2,) * 2 for own, fitting in pairs]
                x = b.pad(x, [*[(0, 0)] * (x.rank - 3), *margins, (0, 0)], fill_value)
        if is_rounded and interpolation == "bilinear" and not antialias and rounds_inexactly(x.shape[-3:-1], size):
            return interpolate_in_order(b, as_float(b, x), size)
        return resize(b, x, b.sizes((height, width)), interpolation, antialias)

    y = _in_channels_last(b, x, data_format, change)
    if not is_rounded or y.dtype == x.dtype:
        return y
    bounds = np.iinfo(x.dtype)
    return b.cast(b.Clip(b.Round(y), bounds.min, bounds.max), x.dtype)


@reads("Resizing", inert=["bounding_box_format"])
def resizing_layer(b: Builder, x: Value, *, keras: Keras, height: int, width: int, **settings: object) -> list[Value]:
    x = x if keras.has(Quirk.RESIZING_KEEPS_INTEGERS) else as_float(b, x)
    return reads.translate(b, "ops.Resize", [x], {"size": (height, width), **settings}, keras=keras)


@reads("CenterCrop", inert=["bounding_box_format"])
def center_crop(b: Builder, x: Value, *, height: int, width: int, data_format: str | None = None) -> Value:
    def change(x: Value) -> Value:
        if x.size(-3) >= height and x.size(-2) >= width:
            return _centre(b, x, height, width)
        return resize_to(b, x, size=(height, width), crop_to_aspect_ratio=True)

    return _in_channels_last(b, as_float(b, x), data_format, change)


@reads("RandomCrop", inert=["bounding_box_format", "rng_type"])
def random_crop(
    b: Builder,
    x: Value,
    *,
    keras: Keras,
    height: int,
    width: int,
    data_format: str | None = None,
    training: bool = False,
) -> Value:
    refuse_training(training)
    is_whole = [x.shape[axis] for axis in spatial_axes(x, data_format)] == [height, width]
    require(is_whole or not keras.is_3, "versions of Keras 3 disagree on what it does at inference")
    return resize_to(b, as_float(b, x), size=(height, width), crop_to_aspect_ratio=True, data_format=data_format)


@reads("UpSampling1D", "UpSampling2D", "UpSampling3D")
def up_sampling(
    b: Builder,
    x: Value,
    *,
    keras: Keras,
    size: int | Sequence[int] = 2,
    interpolation: str = "nearest",
    data_format: str | None = None,
) -> Value:
    factors = each_axis(size, x.rank - 2)
    if interpolation not in _MODES:
        sizes = [x.size(axis) * factor for axis, factor in zip(spatial_axes(x, data_format), factors, strict=True)]
        return resize_to(b, x, size=sizes, interpolation=interpolation, data_format=data_format)
    how = {"mode": _MODES[interpolation], "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if interpolation == "bilinear" and keras.backend != TFJS:
        how["coordinate_transformation_mode"] = "half_pixel"
    y = b.Resize(to_channels_first(b, x, data_format), None, np.array([1, 1, *factors], np.float32), **how)
    return from_channels_first(b, y, data_format)


@reads("ops.ExtractPatches")
def extract_patches(
    b: Builder,
    x: Value,
    *,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    dilation_rate: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    """A convolution whose filters each pick one element."""
    window, channels = each_axis(size, 2), x.size(1 if is_channels_first(data_format) else -1)
    count = window[0] * window[1] * channels
    limits.check_tensor_size((count, count), np.float32)
    picks = np.eye(count, dtype=np.float32).reshape(count, *window, channels).transpose(0, 3, 1, 2)
    steps = {"strides": each_axis(strides or window, 2), "dilations": each_axis(dilation_rate, 2)}
    y = b.Conv(to_channels_first(b, x, data_format), picks, auto_pad=auto_pad(padding), **steps)
    return from_channels_first(b, y, data_format)
