"""Sliding windows. Unlike the graph's pooling, NNEF's may slide along any axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.nnef.reads.arithmetic import channel_bias
from tensorferry.formats.nnef.reads.table import Ints, Padding, bordered, reads
from tensorferry.ir import Array, Builder, Dim, Shape, Value, limits
from tensorferry.ir.semantics import windows
from tensorferry.ir.types import inverse, permuted
from tensorferry.rewrite.rules.padding import lower_bound

_LOWEST = float(np.finfo(np.float32).min)


class _Window:
    """`sizes` are those of the larger side: the input, or the output of a transposed operation."""

    def __init__(self, sizes: Shape, size: Ints, *, padding: Padding, stride: Ints, dilation: Ints) -> None:
        rank = len(size)
        self.kernel, self.strides, self.dilations = size, stride or [1] * rank, dilation or [1] * rank
        parts = (sizes, self.strides, self.dilations, padding or size)
        if any(len(part) != rank for part in parts) or min(*size, *self.strides, *self.dilations) < 1:
            raise InvalidModelError(f"its size, strides, dilations and padding do not describe {len(sizes)} axes")
        self.spans = windows.extents(size, self.dilations)
        if not padding:
            pads = windows.same_pads(sizes, self.spans, self.strides)
            require(pads is not None, "its padding depends on an open size")
            padding = [(pads or ())[axis::rank] for axis in range(rank)]
        self.padding = [tuple(pair) for pair in padding]

    def attrs(self, axes: Ints, *, padded: bool = True) -> dict[str, Any]:
        pads = [self.padding[axis][side] * padded for side in (0, 1) for axis in axes]
        geometry = {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations}
        return {**{name: permuted(sizes, axes) for name, sizes in geometry.items()}, "pads": pads}

    def transposed(self, axes: Ints, small: Shape, large: Shape) -> dict[str, Any]:
        attrs, extras = self.attrs(axes), []
        for axis in axes:
            old, new, stride = small[axis], large[axis], self.strides[axis]
            is_fixed = isinstance(old, int) and isinstance(new, int)
            grown = int(new) - int(old) * stride if is_fixed else self.spans[axis] - stride - sum(self.padding[axis])
            extras.append(grown + stride + sum(self.padding[axis]) - self.spans[axis])
            if not 0 <= extras[-1] < stride:
                raise InvalidModelError("its output_shape does not fit its input")
        require(min(attrs["pads"]) >= 0, "its padding is negative")
        return {**attrs, "output_padding": extras}

    @property
    def moving(self) -> list[int]:
        """The axes that it does anything along; all of an image's, if they include no other."""
        rank = len(self.kernel)
        axes = [i for i in range(rank) if self.kernel[i] > 1 or self.strides[i] > 1 or any(self.padding[i])]
        return list(range(2, rank)) if 2 < rank <= 5 and min(axes, default=2) >= 2 else axes or [rank - 1]

    def taps(self) -> Array:
        """A filter for each cell of the window."""
        count = math.prod(self.kernel)
        limits.check_tensor_size((count, count), np.float32)
        return np.eye(count, dtype=np.float32).reshape(count, 1, *permuted(self.kernel, self.moving))


def _enlarged(sizes: Shape, size: Ints, output_shape: Ints, geometry: dict[str, Any]) -> tuple[_Window, Shape]:
    """The window of a transposed operation, and the sizes of its result."""
    require(all(isinstance(dim, int) for dim in sizes), "it needs fixed sizes")
    old, strides = [int(dim) for dim in sizes], geometry["stride"] or [1] * len(size)
    large = tuple(output_shape or (dim * stride for dim, stride in zip(old, strides, strict=True)))
    window = _Window(large, size, **geometry)
    if geometry["padding"] and not output_shape:
        large = tuple((old[i] - 1) * strides[i] + window.spans[i] - sum(window.padding[i]) for i in range(len(old)))
    return window, large


def _as_planes(b: Builder, x: Value, axes: Ints) -> Value:
    """`x` as images of one channel over these axes."""
    moved = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    return b.reshape(moved, (-1, 1, *map(x.size, axes)))


def _from_planes(b: Builder, y: Value, like: Value, axes: Ints) -> Value:
    others = [axis for axis in range(like.rank) if axis not in axes]
    shape: list[Dim] = [*permuted(like.shape, others), *y.shape[2:]]
    return b.transpose(b.reshape(y, shape, like), inverse([*others, *axes]))


@reads("conv")
def convolution(b: Builder, x: Value, w: Value, bias: Value, *, border: str, groups: int, **geometry: Any) -> Value:
    window = _Window(x.shape[2:], w.static_shape[2:], **geometry)
    is_plain = border in ("constant", "ignore") and np.min(window.padding) >= 0
    if not is_plain:
        x = bordered(b, x, [(0, 0), (0, 0), *window.padding], border.replace("ignore", "constant"))
    attrs = window.attrs(range(x.rank - 2), padded=is_plain)
    return b.Conv(x, w, channel_bias(b, bias, w.size(0)), group=groups or x.size(1), **attrs)


@reads("deconv")
def deconvolution(
    b: Builder, x: Value, w: Value, bias: Value, *, border: str, groups: int, output_shape: Ints, **geometry: Any
) -> Value:
    require(border in ("constant", "ignore"), f"the border '{border}' is not supported")
    window, large = _enlarged(x.shape[2:], w.static_shape[2:], output_shape[2:], geometry)
    groups = groups or (output_shape[1] if output_shape else x.size(1))
    attrs = window.transposed(range(x.rank - 2), x.shape[2:], large)
    return b.ConvTranspose(x, w, channel_bias(b, bias, w.size(1) * groups), group=groups, **attrs)


def _pool(b: Builder, op: str, x: Value, window: _Window, border: str) -> Value:
    axes, is_max = window.moving, op == "MaxPool"
    is_narrow = all(0 <= pad < size for pair, size in zip(window.padding, window.kernel, strict=True) for pad in pair)
    is_own = is_narrow and (border == "ignore" or (border == "constant" and (not is_max or lower_bound(x) >= 0)))
    if not is_own and border == "ignore" and not is_max:
        ones = b.Expand(np.float32(1), list(x.static_shape))
        return b.Div(*(_pool(b, op, terms, window, "constant") for terms in (x, ones)))
    if not is_own:
        x = bordered(b, x, window.padding, border.replace("ignore", "constant"), _LOWEST * (border == "ignore"))
    attrs = window.attrs(axes, padded=is_own) | ({} if is_max else {"count_include_pad": int(border != "ignore")})
    if axes == list(range(2, x.rank)):
        return b.add(op, [x], attrs)[0]
    require(len(axes) <= 3, "it slides along more than three axes")
    return _from_planes(b, b.add(op, [_as_planes(b, x, axes)], attrs)[0], x, axes)


@reads("max_pool")
def max_pool(b: Builder, x: Value, *, size: Ints, border: str, **geometry: Any) -> Value:
    return _pool(b, "MaxPool", x, _Window(x.shape, size, **geometry), border)


@reads("box", "avg_pool")
def box(b: Builder, x: Value, *, size: Ints, border: str, normalize: bool = True, **geometry: Any) -> Value:
    window = _Window(x.shape, size, **geometry)
    if normalize:
        return _pool(b, "AveragePool", x, window, border)
    return b.Mul(_pool(b, "AveragePool", x, window, border.replace("ignore", "constant")), math.prod(size))


@reads("debox")
def debox(
    b: Builder, x: Value, *, size: Ints, border: str, output_shape: Ints, normalize: bool, **geometry: Any
) -> Value:
    require(border == "constant" or (border == "ignore" and not normalize), f"the border '{border}' is not supported")
    window, large = _enlarged(x.shape, size, output_shape, geometry)
    axes = window.moving
    limits.check_tensor_size(size, np.float32)
    w = np.full((1, 1, *permuted(size, axes)), 1 / math.prod(size) if normalize else 1, np.float32)
    return _from_planes(
        b, b.ConvTranspose(_as_planes(b, x, axes), w, **window.transposed(axes, x.shape, large)), x, axes
    )


def _cells(b: Builder, x: Value, window: _Window, border: str) -> Value:
    """Planes with a channel for each cell of the window."""
    padded = bordered(b, x, window.padding, border.replace("ignore", "constant"), _LOWEST * (border == "ignore"))
    return b.Conv(_as_planes(b, padded, window.moving), window.taps(), **window.attrs(window.moving, padded=False))


@reads("argmax_pool")
def argmax_pool(b: Builder, x: Value, *, size: Ints, border: str, **geometry: Any) -> Value:
    """The place of each largest number within its window."""
    window = _Window(x.shape, size, **geometry)
    return _from_planes(b, b.cast(b.ArgMax(_cells(b, x, window, border), axis=1), "int32"), x, window.moving)


@reads("max_pool_with_index")
def max_pool_with_index(b: Builder, x: Value, **attrs: Any) -> list[Value]:
    return [max_pool(b, x, **attrs), argmax_pool(b, x, **attrs)]


@reads("sample")
def sample(b: Builder, x: Value, index: Value, *, size: Ints, border: str, **geometry: Any) -> Value:
    window = _Window(x.shape, size, **geometry)
    chosen = b.GatherElements(_cells(b, x, window, border), _as_planes(b, index, window.moving), axis=1)
    return _from_planes(b, chosen, x, window.moving)


@reads("desample")
def desample(
    b: Builder, x: Value, index: Value, *, size: Ints, border: str, output_shape: Ints, **geometry: Any
) -> Value:
    require(border in ("constant", "ignore"), f"the border '{border}' is not supported")
    window, large = _enlarged(x.shape, size, output_shape, geometry)
    axes, taps = window.moving, window.taps()
    places = np.arange(len(taps), dtype=np.int32).reshape(-1, *[1] * len(axes))
    cells = b.Where(b.Equal(_as_planes(b, index, axes), places), _as_planes(b, x, axes), 0)
    return _from_planes(b, b.ConvTranspose(cells, taps, **window.transposed(axes, x.shape, large)), x, axes)


@reads("local_response_normalization")
def local_response(b: Builder, x: Value, *, size: Ints, alpha: float, beta: float, bias: float) -> Value:
    if x.rank == len(size) == 4 and size[1] == math.prod(size) and size[1] % 2 and min(alpha, beta) > 0:
        return b.LRN(x, size=size[1], alpha=alpha, beta=beta, bias=bias)
    mean = box(b, b.Mul(x, x), size=size, border="constant", padding=[], stride=[], dilation=[])
    return b.Div(x, b.Pow(b.Add(b.Mul(mean, alpha), bias), np.float32(beta)))


def _resize(b: Builder, x: Value, factor: Ints, **attrs: str) -> Value:
    return b.Resize(x, None, np.array([1, 1, *factor], np.float32), **attrs)


@reads("nearest_upsample")
def nearest_upsample(b: Builder, x: Value, *, factor: Ints) -> Value:
    return _resize(b, x, factor, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@reads("multilinear_upsample")
def multilinear_upsample(b: Builder, x: Value, *, factor: Ints, method: str, border: str) -> Value:
    modes = {"symmetric": "half_pixel", "asymmetric": "asymmetric", "aligned": "align_corners"}
    if method not in modes:
        raise InvalidModelError(f"there is no method '{method}'")
    attrs = {"mode": "linear", "coordinate_transformation_mode": modes[method]}
    if method == "aligned" or border in ("ignore", "reflect-even", "replicate"):
        return _resize(b, x, factor, **attrs)
    y = _resize(b, bordered(b, x, [(0, 0), (0, 0), *[(1, 1)] * len(factor)], border), factor, **attrs)
    return b.slice(y, {2 + i: slice(times, -times) for i, times in enumerate(factor)})
