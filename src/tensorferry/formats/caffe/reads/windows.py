"""Convolutions, pooling and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.caffe.reads.table import Ints, axis_of, flattened, member, reads
from tensorferry.formats.caffe.weights import Blobs
from tensorferry.ir import Builder, Value, limits
from tensorferry.ir.semantics import windows

_METHODS = ("MAX", "AVE", "STOCHASTIC")
_GEOMETRY = ("kernel_size", "kernel_h", "kernel_w", "stride", "stride_h", "stride_w", "pad", "pad_h", "pad_w")


def _per_axis(fields: Fields, name: str, rank: int, default: int) -> tuple[int, ...]:
    """One number for all the axes, a number for each, or the pair that ends in _h and _w."""
    given, pair = listed(fields.get(name)), [f"{name.removesuffix('_size')}_{side}" for side in "hw"]
    if any(key in fields for key in pair):
        given = () if given else tuple(fields.get(key, 0) for key in pair)
    else:
        given = given * rank if len(given) == 1 else given or (default,) * rank
    if len(given) != rank or not all(isinstance(size, int) and size >= (name != "pad") for size in given):
        raise InvalidModelError(f"its {name} is missing, is given twice, or does not fit {rank} spatial axes")
    return given


def _window(fields: Fields, rank: int, known: Sequence[str] = (*_GEOMETRY, "dilation")) -> dict[str, Any]:
    unknown = sorted(fields.keys() - {*known, "engine", "force_nd_im2col"})
    require(not unknown, f"its attribute {', '.join(unknown)} is not understood")
    return {
        "kernel_shape": _per_axis(fields, "kernel_size", rank, 0),
        "strides": _per_axis(fields, "stride", rank, 1),
        "pads": _per_axis(fields, "pad", rank, 0) * 2,
        "dilations": _per_axis(fields, "dilation", rank, 1),
    }


def _slide(b: Builder, op: str, x: Value, axis: int, *weights: Any, **attrs: Any) -> Value:
    """All the axes before the channels count as the batch."""
    if axis == 1:
        return b.add(op, [x, *weights], attrs)[0]
    y = b.add(op, [b.reshape(x, (-1, *x.shape[axis:])), *weights], attrs)[0]
    return b.reshape(y, (*x.shape[:axis], *y.shape[1:]), x)


def _register_convolution(name: str, op: str) -> None:
    @reads(name)
    def convolution(
        b: Builder,
        x: Value,
        *more: Value,
        blobs: Blobs,
        num_output: int,
        bias_term: bool = True,
        group: int = 1,
        axis: int = 1,
        weight_filler: Fields | None = None,
        bias_filler: Fields | None = None,
        **geometry: Any,
    ) -> list[Value]:
        axis = axis_of(x, axis)
        window, channels = _window(geometry, x.rank - axis - 1), x.size(axis)
        group = channels if name == "ConvolutionDepthwise" else group
        if group < 1 or channels % group or num_output % group:
            raise InvalidModelError(f"{channels} channels and {num_output} outputs do not make {group} groups")
        leading = (num_output, channels // group) if op == "Conv" else (channels, num_output // group)
        w = Value.constant(blobs.take((*leading, *window["kernel_shape"]), weight_filler))
        bias = Value.constant(blobs.take((num_output,), bias_filler or {})) if bias_term else None
        return [_slide(b, op, each, axis, w, bias, group=group, **window) for each in (x, *more)]


for _name in ("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution"):
    _register_convolution(_name, "Conv")
_register_convolution("Deconvolution", "ConvTranspose")


@reads("Im2col")
def im2col(b: Builder, x: Value, *, axis: int = 1, **geometry: Any) -> Value:
    axis = axis_of(x, axis)
    window, channels = _window(geometry, x.rank - axis - 1), x.size(axis)
    taps = math.prod(window["kernel_shape"])
    limits.check_tensor_size((channels, taps, taps), np.float32)
    w = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *window["kernel_shape"])
    return _slide(b, "Conv", x, axis, w, group=channels, **window)


@reads("InnerProduct")
def inner_product(
    b: Builder,
    x: Value,
    *,
    blobs: Blobs,
    num_output: int,
    bias_term: bool = True,
    axis: int = 1,
    transpose: bool = False,
    weight_filler: Fields | None = None,
    bias_filler: Fields | None = None,
) -> Value:
    axis = axis_of(x, axis)
    depth = math.prod(map(x.size, range(axis, x.rank)))
    w = (
        blobs.take((depth, num_output), weight_filler).T
        if transpose
        else blobs.take((num_output, depth), weight_filler)
    )
    bias = blobs.take((num_output,), bias_filler or {}) if bias_term else None
    return b.Dense(b.reshape(x, (*x.shape[:axis], depth)), w, bias)


def _pool(b: Builder, x: Value, method: str, window: dict[str, Any], ceil: bool, tops: int = 1) -> list[Value]:
    """An average counts the padding, but not what a last window overhangs beyond it."""
    kernel, strides, pads = window["kernel_shape"], window["strides"], window["pads"][:2]
    if any(pad >= size for pad, size in zip(pads, kernel, strict=True)):
        raise InvalidModelError("its padding must be smaller than its kernel")
    overhangs = [False, False]
    for i in range(2) if ceil else ():
        if isinstance(x.shape[2 + i], str) and pads[i] + strides[i] <= kernel[i]:
            overhangs[i] = strides[i] > 1
            continue
        size, room = x.size(2 + i), x.size(2 + i) + 2 * pads[i] - kernel[i]
        is_outside = -(-room // strides[i]) * strides[i] >= size + pads[i]
        require(not is_outside or any(pads), "its last window lies outside the input, where Caffe gives no number")
        overhangs[i] = bool(room % strides[i]) and not is_outside
    if method == "MAX":
        y, *at = b.add("MaxPool", [x], {**window, "ceil_mode": int(any(overhangs))}, min(tops, 2))
        return [y, *(b.cast(b.Mod(cells, x.size(2) * x.size(3)), "float32") for cells in at)]
    if method == "STOCHASTIC":
        squares, sums = (_pool(b, terms, "AVE", window, ceil)[0] for terms in (b.Mul(x, x), x))
        return [b.Div(squares, b.Add(sums, float(np.finfo(np.float32).tiny)))]
    if not any(overhangs):
        return [b.AveragePool(x, **window, count_include_pad=1)]
    # Runtimes disagree on whether count_include_pad counts an overhang, so the padding is spelled out.
    padded = b.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in pads)])
    if all(overhangs) or not all(isinstance(size, int) for size in x.shape[2:]):
        return [b.AveragePool(padded, kernel_shape=kernel, strides=strides, ceil_mode=1)]
    ends = [(kernel[i] - padded.size(2 + i)) % strides[i] * overhangs[i] for i in range(2)]
    return [b.AveragePool(padded, kernel_shape=kernel, strides=strides, pads=(0, 0, *ends))]


@reads("Pooling")
def pooling(
    b: Builder,
    x: Value,
    *,
    tops: int,
    pool: str | int = "MAX",
    global_pooling: bool = False,
    round_mode: str | int = "CEIL",
    ceil_mode: bool = True,
    **geometry: Ints,
) -> list[Value]:
    method = member(pool, _METHODS)
    if x.rank != 4:
        raise InvalidModelError(f"its input has {x.rank} axes, not 4")
    if global_pooling:
        window = _window({**geometry, "kernel_size": 1}, 2, _GEOMETRY)
        if "kernel_size" in geometry or any(window["pads"]):
            raise InvalidModelError("global pooling takes neither a kernel nor padding")
        if tops == 1 and method != "STOCHASTIC":
            return [b.GlobalMaxPool(x) if method == "MAX" else b.GlobalAveragePool(x)]
        geometry = {"kernel_size": (x.size(2), x.size(3))}
    ceil = member(round_mode, ("CEIL", "FLOOR")) == "CEIL" and ceil_mode
    return _pool(b, x, method, _window(geometry, 2, _GEOMETRY), ceil, tops)


@reads("SPP")
def spatial_pyramid(b: Builder, x: Value, *, pyramid_height: int, pool: str | int = "MAX") -> Value:
    levels, sizes = [], (x.size(2), x.size(3))
    for level in range(pyramid_height):
        kernel = [-(-size // 2**level) for size in sizes]
        pads = windows.split_pads([k * 2**level - size for k, size in zip(kernel, sizes, strict=True)])[2:]
        window = {"kernel_shape": kernel, "strides": kernel, "pads": pads * 2}
        levels += _pool(b, x, member(pool, _METHODS), window, True)
    return levels[0] if pyramid_height == 1 else b.Concat(*(flattened(b, level, 1) for level in levels), axis=1)


@reads("LRN")
def local_response(
    b: Builder,
    x: Value,
    *,
    local_size: int = 5,
    alpha: float = 1,
    beta: float = 0.75,
    k: float = 1,
    norm_region: str | int = "ACROSS_CHANNELS",
) -> Value:
    if local_size % 2 != 1:
        raise InvalidModelError("its local_size must be odd")
    if member(norm_region, ("ACROSS_CHANNELS", "WITHIN_CHANNEL")) == "ACROSS_CHANNELS":
        return b.LRN(x, size=local_size, alpha=float(alpha), beta=float(beta), bias=float(k))
    # Within a channel, Caffe does not use k.
    mean = b.AveragePool(b.Mul(x, x), kernel_shape=[local_size] * 2, pads=[local_size // 2] * 4, count_include_pad=1)
    return b.Mul(x, b.Pow(b.Add(b.Mul(mean, alpha), 1), np.float32(-beta)))
