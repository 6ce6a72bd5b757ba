"""Operators that look across pixels, spelled exactly with a square convolution that has no stride.

Where a size must grow, a mirrored border serves as filler that no tap reads, since FFmpeg's constant pad is unusable.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorferry.errors import Declined, require
from tensorferry.formats.ffmpeg.convolution import identity, mix, place_taps
from tensorferry.ir import Array, Builder, Node, Value, limits
from tensorferry.ir.semantics import arguments, windows
from tensorferry.rewrite import op, optional, rule, var, weight

Ints = Sequence[int]
_WIDEST_EDGE = 256
_IMAGE = var.x.where(lambda x: x.rank == 4)


def _extended(b: Builder, x: Value, extra: Ints, mode: str) -> Value:
    return b.pad(x, [(0, 0), (0, extra[0]), (0, extra[1]), (0, 0)], mode=mode)


def _subsampled(b: Builder, x: Value, strides: Ints) -> Value:
    steps = {stride for stride, size in zip(strides, x.shape[1:3], strict=True) if size != 1}
    require(len(steps) <= 1, "its strides must be equal")
    return b.AveragePool2D(x, kernel_shape=(1, 1), strides=(*steps, *steps)) if steps - {1} else x


def _valid(b: Builder, x: Value, w: Array, bias: Array | None, taps: Sequence[Ints], spans: Ints) -> Value:
    """Windows of `spans` cells that stay inside the image, with `taps` counted from their start."""
    radius = max(spans) // 2
    filled = _extended(b, x, [2 * radius + 1 - span for span in spans], "symmetric")
    return place_taps(b, filled, w, bias, [[tap - radius for tap in axis] for axis in taps], "valid", radius)


def _cropped(b: Builder, x: Value, befores: Ints, afters: Ints) -> Value:
    spans = [before + 1 + after for before, after in zip(befores, afters, strict=True)]
    if max(spans) == 1:
        return x
    return _valid(b, x, identity(x.size(3))[:, None, None], None, [[before] for before in befores], spans)


def _shifted(b: Builder, x: Value, offsets: Ints) -> Value:
    """Each pixel takes the one at `offsets` from it, or zero beyond the image."""
    w = identity(x.size(3))[:, None, None]
    return place_taps(b, x, w, None, [[offset] for offset in offsets], "same") if any(offsets) else x


def _ungrouped(w: Array, groups: int) -> Array:
    outputs, inputs = w.shape[0] // groups, w.shape[3]
    limits.check_tensor_size((*w.shape[:3], inputs * groups), w.dtype)
    full = np.zeros((*w.shape[:3], inputs * groups), w.dtype)
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        full[rows, :, :, group * inputs : (group + 1) * inputs] = w[rows]
    return full


def check_convolution(node: Node) -> None:
    if node.attrs["auto_pad"] != "NOTSET":
        raise Declined("its padding depends on the size of the frame", hint="give that size with --inputs")
    strides = {stride for stride, size in zip(node.attrs["strides"], node.output.shape[1:3], strict=True) if size != 1}
    require(len(strides) <= 1, "its strides must be equal")
    require(all(value.is_constant for value in node.inputs[1:]), "its weights must be constant")


@rule(op["Conv2D", "DepthwiseConv2D"](var.x, weight.w, optional(weight.bias)))
def conv_in_square_kernel(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """Conv2D(x) -> FFmpegConv(x) at every pixel, then those that the padding and the strides keep"""
    check_convolution(root)
    pads, strides, dilations = (root.attrs[name] for name in ("pads", "strides", "dilations"))
    grouped = (w.array, root.attrs["group"]) if root.op == "Conv2D" else (w.array.transpose(3, 1, 2, 0), x.size(3))
    filters, shift = _ungrouped(*grouped), bias.array if bias else None
    spans = windows.extents(filters.shape[1:3], dilations)
    taps = [range(0, span, dilation) for span, dilation in zip(spans, dilations, strict=True)]
    if any(pads):
        losses = [spans[i] - 1 - sum(pads[i::2]) for i in range(2)]
        grown = _extended(b, x, [max(-loss, 0) for loss in losses], "constant")
        y = place_taps(b, grown, filters, shift, [[tap - pads[i] for tap in taps[i]] for i in range(2)], "same")
        y = b.clamp(y, root.attrs["clamp"])
        is_cut_by_stride = y.is_static and all(
            -(-y.size(1 + i) // strides[i]) == root.output.shape[1 + i] for i in (0, 1)
        )
        y = y if is_cut_by_stride else _cropped(b, y, (0, 0), [max(loss, 0) for loss in losses])
    else:
        y = b.clamp(_valid(b, x, filters, shift, taps, spans), root.attrs["clamp"])
    return _subsampled(b, y, strides)


@rule(op.ConvTranspose2D(var.x, weight.w, optional(weight.bias)))
def conv_transpose_as_shuffle(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """ConvTranspose2D(x) -> DepthToSpace(Conv2D(x, a filter for each place in a block))"""
    (stride, other), pads, kernel = root.attrs["strides"], root.attrs["pads"], w.static_shape[1:3]
    require(stride == other, "its strides must be equal")
    indexes, befores, afters, surplus = [], [], [], []
    for i, size in enumerate(kernel):
        back, ahead = max((size - 1 - pads[i]) // stride, 0), (stride - 1 + pads[i]) // stride
        index = np.arange(stride)[:, None] + pads[i] - stride * np.arange(-back, ahead + 1)
        growth = size - stride - sum(pads[i::2]) + root.attrs["output_padding"][i]
        blocks = max(-(-growth // stride), 0)
        indexes.append(np.where((index >= 0) & (index < size), index, size))
        befores.append(back)
        afters.append(ahead + blocks)
        surplus.append(blocks * stride - growth)
    with_zero = np.pad(w.array, [(0, 0), (0, 1), (0, 1), (0, 0)])
    filters = with_zero[:, indexes[0]][:, :, :, indexes[1]].transpose(1, 3, 0, 2, 4, 5)
    shift = np.tile(bias.array, stride**2) if bias else None
    y = b.Conv2D(x, filters.reshape(-1, *filters.shape[3:]), shift, pads=(*befores, *afters), clamp=root.attrs["clamp"])
    return _cropped(b, b.DepthToSpace2D(y, blocksize=stride) if stride > 1 else y, (0, 0), surplus)


@rule(op.SpaceToDepth2D(var.x))
def space_to_depth_as_conv(b: Builder, root: Node, x: Value) -> Value:
    """SpaceToDepth2D(x) -> a strided Conv2D that picks each cell of a block"""
    block = root.attrs["blocksize"]
    return b.Conv2D(x, identity(block**2 * x.size(3)).reshape(-1, block, block, x.size(3)), strides=(block, block))


@rule(op.AveragePool2D(var.x, pads=(0, 0, 0, 0), auto_pad="NOTSET"))
def average_pool_as_conv(b: Builder, root: Node, x: Value) -> Value:
    """AveragePool2D(x) -> DepthwiseConv2D(x, 1 / area)"""
    kernel = root.attrs["kernel_shape"]
    w = np.full((1, *kernel, x.size(3)), 1 / math.prod(kernel), np.float32)
    return b.DepthwiseConv2D(x, w, strides=root.attrs["strides"], clamp=root.attrs["clamp"])


@rule(op.MaxPool2D(var.x, auto_pad="NOTSET"))
def max_pool_at_every_pixel(b: Builder, root: Node, x: Value) -> Value | None:
    """MaxPool2D(x, pads, strides) -> every few pixels of MaxPool2D(x with its edge repeated)"""
    pads, strides = root.attrs["pads"], root.attrs["strides"]
    if not any(pads) and set(strides) == {1}:
        return None
    padded = b.pad(x, [(0, 0), pads[0::2], pads[1::2], (0, 0)], mode="edge")
    return _subsampled(b, b.rebuild(root, [padded], pads=(0,) * 4, strides=(1, 1))[0], strides)


@rule(op.Slice(_IMAGE, ...))
def slice_as_conv(b: Builder, root: Node, x: Value) -> Value | None:
    """x[:, rows, columns, channels] -> convolutions that pick them"""
    parts = arguments.slices(root)
    if not parts or parts[0] != slice(None):
        return None
    befores, afters, steps = [], [], []
    for size, part in zip(x.shape[1:3], parts[1:3], strict=True):
        start, stop, step = part.start or 0, part.stop, part.step or 1
        if isinstance(size, int):
            start, end, _ = part.indices(size)
            stop = end - size or None
        require(step > 0 and start >= 0 and (stop is None or stop < 0), "it must keep its distance to the borders")
        befores.append(start)
        afters.append(-(stop or 0))
        steps.append(step)
    y = x if parts[3] == slice(None) else mix(b, x, identity(x.size(3))[parts[3]])
    return _subsampled(b, _cropped(b, y, befores, afters), steps)


@rule(op.Pad(_IMAGE, ...))
def pad_by_mirroring(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x, 0) -> a mirrored border, shifted out so that zeros come in;  Pad(x, "edge") -> mirrors of one cell"""
    widths, fill = arguments.pad_widths(root), arguments.pad_fill(root)
    if not widths or any(widths[0]) or min(map(min, widths)) < 0:
        return None
    if root.attrs["mode"] == "edge":
        require(max(map(max, widths)) <= _WIDEST_EDGE, "its border is too wide")
        for done in range(max(map(max, widths))):
            x = b.pad(x, [[int(width > done) for width in pair] for pair in widths], mode="symmetric")
        return x
    if fill is None or not math.isfinite(fill):
        return None
    if fill:
        inside = b.pad(mix(b, x, 0 * identity(x.size(3)), 1), widths)
        return b.Add(b.pad(x, widths), b.Mul(b.Sub(1, inside), fill))
    totals = [sum(pair) for pair in widths[1:3]]
    y = _shifted(b, _extended(b, x, totals, "symmetric"), [-total for total in totals])
    y = _shifted(b, y, [after for _, after in widths[1:3]])
    return mix(b, y, np.pad(identity(x.size(3)), [widths[3], (0, 0)])) if any(widths[3]) else y


@rule(op.SymmetricPad(_IMAGE))
def wide_mirror_in_steps(b: Builder, root: Node, x: Value) -> Value | None:
    """SymmetricPad(x, more than x holds) -> SymmetricPad(SymmetricPad(x, all of x), the rest)"""
    widths = [root.attrs["pads"][axis::4] for axis in range(4)]
    first = [
        [min(n, size) if isinstance(size, int) else n for n in pair] for size, pair in zip(x.shape, widths, strict=True)
    ]
    rest = np.subtract(widths, first).tolist()
    return b.pad(b.pad(x, first, mode="symmetric"), rest, mode="symmetric") if np.any(rest) else None
