"""Windows as Caffe has them: on images, padded alike on both sides, and with pooled sizes rounded up."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.caffe.writes.layers import pooled_size
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments, windows
from tensorferry.rewrite import const, op, optional, rule, var
from tensorferry.rewrite.rules import matrices

_IMAGE = var.x.where(lambda x: x.rank == 4)


@rule(op["AveragePool", "Conv", "ConvTranspose", "MaxPool"](var.x.where(lambda x: x.rank == 3), ...))
def signal_as_image(b: Builder, root: Node, x: Value) -> Value:
    """A window over a signal -> one over an image of one column"""
    first = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}
    attrs = {name: (*root.attrs[name], size) for name, size in first.items() if name in root.attrs}
    operands = [b.Unsqueeze(value, [3]) if value.rank == 3 else value for value in root.inputs]
    begin, end = root.attrs["pads"]
    return b.Squeeze(b.rebuild(root, operands, pads=(begin, 0, end, 0), **attrs)[0], [3])


@rule(op.Conv(_IMAGE, const.w, optional(const.bias), dilations=(1, 1)))
def uneven_padding_into_kernel(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """Conv(x, w, pads=(0, 1)) -> Conv(x, w with a row of zeros in front, pads=(1, 1))"""
    pads, zeros = [], []
    for i, stride in enumerate(root.attrs["strides"]):
        begin, end = root.attrs["pads"][i::2]
        needed = (root.output.size(2 + i) - 1) * stride + w.size(2 + i) - begin - x.size(2 + i)
        pads.append(max(begin, min(needed, end)))
        zeros.append((pads[-1] - begin, max(pads[-1] - needed - stride + 1, 0)))
    if not np.any(zeros):
        return None
    return b.rebuild(root, [x, np.pad(w.stored, [(0, 0), (0, 0), *zeros]), bias], pads=pads * 2)[0]


@rule(op.ConvTranspose(_IMAGE, const.w, optional(const.bias), dilations=(1, 1)))
def uneven_cropping_into_kernel(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """ConvTranspose(x, w, pads=(0, 1)) -> ConvTranspose(x, w with a row of zeros in front, pads=(1, 1))"""
    crops = [(root.attrs["pads"][i], root.attrs["pads"][2 + i] - root.attrs["output_padding"][i]) for i in range(2)]
    zeros = [(max(pair) - pair[0], max(pair) - pair[1]) for pair in crops]
    if not np.any(zeros):
        return None
    wider = np.pad(w.stored, [(0, 0), (0, 0), *zeros])
    return b.rebuild(root, [x, wider, bias], pads=[max(pair) for pair in crops] * 2, output_padding=(0, 0))[0]


@rule(op.Pad(_IMAGE, ...).where(lambda node: arguments.pad_fill(node) == 0))
def pad_as_convolution(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x, 0) -> a convolution of each channel with a single 1"""
    widths = arguments.pad_widths(root)
    if not widths or np.any(widths[:2]) or np.min(widths) < 0 or x.dtype.kind != "f":
        return None
    pads = [pair[side] for side in (0, 1) for pair in widths[2:]]
    return b.Conv(x, np.ones((x.size(1), 1, 1, 1), x.dtype), group=x.size(1), pads=pads)


@rule(op["AveragePool", "MaxPool"](_IMAGE, dilations=(1, 1), pads=(0, 0, 0, 0), ceil_mode=0))
def pool_rounding_down(b: Builder, root: Node, x: Value) -> Value | None:
    """Pooling that leaves cells over -> pooling of a Slice that leaves none"""
    kernel, strides = root.attrs["kernel_shape"], root.attrs["strides"]
    over = [(x.size(2 + i) - kernel[i]) % strides[i] for i in range(2)]
    if not any(over) or any(value.uses or value.is_output for value in root.outputs[1:]):
        return None
    return b.add(root.op, [b.slice(x, {2 + i: slice(None, -over[i] or None) for i in range(2)})], root.attrs)[0]


@rule(op.MaxPool(_IMAGE, dilations=(1, 1), ceil_mode=0))
def max_pool_with_even_padding(b: Builder, root: Node, x: Value) -> Value | None:
    """MaxPool(x, pads) -> Slice(MaxPool(x, with whole windows more at either end))"""
    begins, ends, kept = [], [], {}
    for i, (kernel, stride) in enumerate(zip(root.attrs["kernel_shape"], root.attrs["strides"], strict=True)):
        size, count, begin = x.size(2 + i), root.output.size(2 + i), root.attrs["pads"][i]
        for skipped, pad in enumerate(range(begin, kernel, stride)):
            total = pooled_size(size, kernel, stride, pad)
            if total >= skipped + count and (total - 1) * stride < size + pad:
                break
        else:
            return None
        begins.append(pad)
        ends.append(max((total - 1) * stride + kernel - pad - size, 0))
        kept[2 + i] = slice(None) if total == count else slice(skipped, skipped + count)
    if all(part == slice(None) for part in kept.values()):
        return None
    return b.slice(b.MaxPool(x, **{**root.attrs, "pads": (*begins, *ends)}), kept)


@rule(op.AveragePool(_IMAGE, ceil_mode=0))
def average_pool_as_convolution(b: Builder, root: Node, x: Value) -> Value:
    """AveragePool(x) -> a convolution of each channel with ones, divided by how many cells count"""
    geometry = {name: root.attrs[name] for name in ("strides", "dilations", "pads")}
    kernel, shares = root.attrs["kernel_shape"], []
    y = b.Conv(x, np.full((x.size(1), 1, *kernel), 1 / math.prod(kernel), x.dtype), group=x.size(1), **geometry)
    for i, span in enumerate(windows.extents(kernel, geometry["dilations"])):
        starts = np.arange(y.size(2 + i))[:, None] * geometry["strides"][i] - geometry["pads"][i]
        cells = starts + np.arange(0, span, geometry["dilations"][i])
        shares.append(((cells >= 0) & (cells < x.size(2 + i))).mean(axis=1))
    if root.attrs["count_include_pad"]:
        return y
    require(all(share.all() for share in shares), "a window holds only padding")
    return b.Mul(y, (1 / np.outer(*shares)).astype(x.dtype))


@rule(op.Resize(_IMAGE, ...))
def repetition_as_deconvolution(b: Builder, root: Node, x: Value) -> Value | None:
    """A Resize that repeats cells -> a transposed convolution of each channel with ones"""
    batch, channels, *factors = matrices.repetitions(root)
    if batch != 1 or channels != 1 or x.dtype.kind != "f":
        return None
    return b.ConvTranspose(x, np.ones((x.size(1), 1, *factors), x.dtype), group=x.size(1), strides=factors)


@rule(op.DepthToSpace(var.x.where(lambda x: x.dtype.kind == "f")))
def depth_to_space_as_deconvolution(b: Builder, root: Node, x: Value) -> Value:
    """DepthToSpace(x) -> a transposed convolution in which each channel has one place in the kernel"""
    block, channels = root.attrs["blocksize"], root.output.size(1)
    if root.attrs["mode"] == "CRD":
        w = np.tile(np.eye(block**2, dtype=x.dtype), (channels, 1)).reshape(-1, 1, block, block)
        return b.ConvTranspose(x, w, group=channels, strides=(block, block))
    w = np.eye(x.size(1), dtype=x.dtype).reshape(-1, block, block, channels).transpose(0, 3, 1, 2)
    return b.ConvTranspose(x, w, strides=(block, block))


@rule(op.SpaceToDepth(var.x.where(lambda x: x.dtype.kind == "f")))
def space_to_depth_as_convolution(b: Builder, root: Node, x: Value) -> Value:
    """SpaceToDepth(x) -> a convolution in which each filter reads one place of one channel"""
    block = root.attrs["blocksize"]
    w = np.eye(root.output.size(1), dtype=x.dtype).reshape(-1, block, block, x.size(1)).transpose(0, 3, 1, 2)
    return b.Conv(x, w, strides=(block, block))
