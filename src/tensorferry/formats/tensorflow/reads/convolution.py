"""Convolutions, their gradients, which models use to upsample, and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.reads.table import DT_INT64, from_last, is_channels_first, reads, spatial, to_last
from tensorferry.ir import Builder, Dim, Value
from tensorferry.ir.dims import product, total
from tensorferry.ir.folding import known_elements
from tensorferry.ir.semantics.inference import known_sizes
from tensorferry.ir.semantics.windows import auto_pad, extents, same_pads

Ints = Sequence[int]


class Window:
    """The attributes that all of these operators share, for the spatial axes alone."""

    def __init__(
        self,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (),
    ) -> None:
        self.data_format, self.strides = data_format, spatial(strides, data_format)
        self.dilations = spatial(dilations, data_format) if dilations else (1,) * len(self.strides)
        self.is_same = padding != "EXPLICIT" and auto_pad(padding) != "VALID"
        self.pads = (0,) * 2 * len(self.strides)
        if padding == "EXPLICIT":
            first = 4 if is_channels_first(data_format) else 2
            listed = explicit_paddings[first : first + len(self.pads)]
            require(sum(listed) == sum(explicit_paddings), "it must not pad the batch or the channels")
            self.pads = (*listed[::2], *listed[1::2])

    @property
    def attrs(self) -> dict[str, Any]:
        padding = {"auto_pad": "SAME_UPPER"} if self.is_same else {"pads": self.pads}
        return {"strides": self.strides, "dilations": self.dilations, **padding}

    def enter(self, b: Builder, x: Value) -> Value:
        """`x` with its channels first."""
        return x if is_channels_first(self.data_format) else b.to_channels_first(x)

    def leave(self, b: Builder, y: Value) -> Value:
        return y if is_channels_first(self.data_format) else b.to_channels_last(y)


def _window(attrs: dict[str, Any]) -> Window:
    unknown = attrs.keys() - {"strides", "padding", "explicit_paddings", "data_format", "dilations"}
    require(not unknown, f"its attribute {', '.join(sorted(unknown))} is not understood")
    return Window(**attrs)


def _filters(b: Builder, w: Value, is_depthwise: bool) -> Value:
    """From [*kernel, inputs, outputs], or [*kernel, channels, multiplier], to ONNX's order."""
    w = b.reshape(w, (*w.shape[:2], 1, w.size(2) * w.size(3))) if is_depthwise else w
    return b.transpose(w, (w.rank - 1, w.rank - 2, *range(w.rank - 2)))


def convolve(b: Builder, x: Value, w: Value, attrs: dict[str, Any], *, is_depthwise: bool) -> Value:
    window = _window(attrs)
    x = window.enter(b, x)
    group = w.size(2) if is_depthwise else x.size(1) // w.size(-2) if isinstance(x.shape[1], int) else 1
    return window.leave(b, b.Conv(x, _filters(b, w, is_depthwise), group=group, **window.attrs))


reads("Conv2D", "Conv3D")(lambda b, x, w, **attrs: convolve(b, x, w, attrs, is_depthwise=False))
reads("DepthwiseConv2dNative")(lambda b, x, w, **attrs: convolve(b, x, w, attrs, is_depthwise=True))


def _surplus(sizes: Value, index: int, size: Dim, span: int, stride: int) -> int | None:
    """By how much all that the kernel touches exceeds the wanted size, if that is the same for every input."""
    wanted, scaled = (known_sizes(sizes) or [None] * (index + 1))[index], product((size, stride))
    beyond = None if wanted is None or scaled is None else total([wanted], less=[scaled])
    return span - stride - beyond if isinstance(beyond, int) else None


def convolve_transposed(
    b: Builder, sizes: Value, w: Value, x: Value, attrs: dict[str, Any], is_depthwise: bool
) -> Value:
    window = _window(attrs)
    x, rank, is_first = window.enter(b, x), len(window.strides), is_channels_first(window.data_format)
    first = 0 if sizes.size(0) == rank else 1 + is_first
    channels = known[1 if is_first else -1] if first and (known := known_elements(sizes)) is not None else None
    group = w.size(2) if is_depthwise else channels // w.size(-2) if isinstance(channels, int) else 1
    filters, spans = _filters(b, w, is_depthwise), extents(w.static_shape[:rank], window.dilations)
    geometry = {"group": group, "strides": window.strides, "dilations": window.dilations}
    found = [_surplus(sizes, first + i, x.shape[2 + i], spans[i], window.strides[i]) for i in range(rank)]
    surpluses = [surplus for surplus in found if surplus is not None]
    if len(surpluses) == rank:
        begins = [max(surplus, 0) // 2 for surplus in surpluses] if window.is_same else window.pads[:rank]
        ends = [surplus - begin for surplus, begin in zip(surpluses, begins, strict=True)]
        pads, extra = (*begins, *(max(end, 0) for end in ends)), [max(-end, 0) for end in ends]
        if any(more >= stride for more, stride in zip(extra, window.strides, strict=True)):
            raise InvalidModelError("its output size does not fit its input")
        return window.leave(b, b.ConvTranspose(x, filters, pads=pads, output_padding=extra, **geometry))
    # One more cell of zeros gives all that the wanted size may reach, and the rest is cut off at run time.
    whole = b.ConvTranspose(b.pad(x, [(0, 0), (0, 0), *[(0, 1)] * rank]), filters, **geometry)
    wanted = b.cast(b.slice(sizes, {0: slice(first, first + rank)}), "int64")
    excess = b.Max(b.Sub(b.Sub(b.Shape(whole, start=2), list(window.strides)), wanted), 0)
    starts = b.Div(excess, 2) if window.is_same else Value.constant(np.array(window.pads[:rank], np.int64))
    return window.leave(b, b.Slice(whole, starts, b.Add(starts, wanted), list(range(2, rank + 2))))


reads("Conv2DBackpropInput", "Conv3DBackpropInputV2")(
    lambda b, sizes, w, x, **attrs: convolve_transposed(b, sizes, w, x, attrs, False)
)
reads("DepthwiseConv2dNativeBackpropInput")(
    lambda b, sizes, w, x, **attrs: convolve_transposed(b, sizes, w, x, attrs, True)
)


@reads("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")
def filter_gradient(b: Builder, x: Value, sizes: Value, gradient: Value, **attrs: Any) -> Value:
    """A convolution of the input with the gradient, in which the batch is summed over as channels are."""
    window, (*kernel, channels, _) = _window(attrs), sizes.ints()
    rank = len(kernel)
    swap = (1, 0, *range(2, rank + 2)) if is_channels_first(window.data_format) else (rank + 1, *range(rank + 1))
    x, gradient = b.transpose(x, swap), b.transpose(gradient, swap)
    require(x.shape[0] == channels, "groups are not supported")
    spans = extents(kernel, window.dilations)
    pads = same_pads([x.size(2 + i) for i in range(rank)], spans, window.strides) if window.is_same else window.pads
    y = b.Conv(x, gradient, strides=window.dilations, dilations=window.strides, pads=pads)
    y = b.slice(y, {2 + i: slice(size) for i, size in enumerate(kernel) if y.shape[2 + i] != size})
    return b.transpose(y, (*range(2, rank + 2), 0, 1))


def _pool(op: str) -> Callable[..., Value]:
    def translate(b: Builder, x: Value, *, ksize: Ints, **attrs: Any) -> Value:
        data_format = attrs.get("data_format", "NHWC")
        if op == "MaxPool" and (depth := ksize[1 if is_channels_first(data_format) else -1]) > 1:
            require(list(ksize) == list(attrs["strides"]) and np.prod(ksize) == depth, "it pools channels and space")
            x = to_last(b, x, data_format)
            groups = b.reshape(x, (*x.shape[:-1], x.size(-1) // depth, depth))
            return from_last(b, b.ReduceMax(groups, [-1], keepdims=0), data_format)
        window = _window(attrs)
        return window.leave(
            b, b.add(op, [window.enter(b, x)], {**window.attrs, "kernel_shape": spatial(ksize, data_format)})[0]
        )

    return translate


reads("AvgPool", "AvgPool3D")(_pool("AveragePool"))
reads("MaxPool", "MaxPool3D")(_pool("MaxPool"))
reads("MaxPoolV2")(
    lambda b, x, ksize, strides, **attrs: _pool("MaxPool")(b, x, ksize=ksize.ints(), strides=strides.ints(), **attrs)
)


@reads("MaxPoolWithArgmax")
def max_pool_with_indices(
    b: Builder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: int = DT_INT64,
    include_batch_in_index: bool = False,
) -> list[Value]:
    """ONNX counts positions with the channels first, and TensorFlow with the channels last."""
    attrs = {**Window(strides=strides, padding=padding).attrs, "kernel_shape": spatial(ksize, "NHWC")}
    y, places = map(b.to_channels_last, b.add("MaxPool", [b.to_channels_first(x)], attrs, 2))
    area, channels = b.ReduceProd(b.Shape(x, start=1, end=3), keepdims=0), x.size(3)
    cells = b.Mod(places, area)
    if include_batch_in_index:
        cells = b.Add(cells, b.Mul(b.positions(x, 0), area))
    return [y, b.cast(b.Add(b.Mul(cells, channels), np.arange(channels)), dtype_of(Targmax))]
