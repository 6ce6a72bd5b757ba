"""Operators spelled in those that C has fast kernels for."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.codegen.select.portable.signals import has_fast_transform
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite import const, op, optional, rule, var, weight


def _repeated(value: Value, stored: Array, times: int) -> Value:
    """A constant that has the output channels of `value`, on its first axis, several times over."""
    quant = value.quant and value.quant.along(0, np.tile(np.arange(value.size(0)), times))
    return Value.constant(stored, quant=quant)


@rule(op.ConvTranspose2D(var.x, weight.w, optional(weight.bias)))
def transposed_convolution_by_phases(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """ConvTranspose2D(x) -> a Conv2D with channels for each position within a stride, which are then interleaved"""
    if w.quant and (w.quant.axis not in (None, 0) or np.ptp(w.quant.zero_point)):
        return None
    (down, across), (top, left) = root.attrs["strides"], root.attrs["pads"][:2]
    (batch, height, width, outputs), inputs = root.output.static_shape, x.size(3)
    tall, wide = -(-w.size(1) // down), -(-w.size(2) // across)
    widths = [(0, 0), (0, tall * down - w.size(1)), (0, wide * across - w.size(2)), (0, 0)]
    whole = np.pad(w.stored, widths, constant_values=w.quant.zero_point.flat[0] if w.quant else 0)
    phases = whole.reshape(outputs, tall, down, wide, across, inputs)[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    filters = _repeated(w, phases.reshape(-1, tall, wide, inputs), down * across)
    bias = bias and _repeated(bias, np.tile(bias.stored, down * across), down * across)
    rows, columns = max(-(-(top + height) // down), x.size(1)), max(-(-(left + width) // across), x.size(2))
    pads = (tall - 1, wide - 1, rows - x.size(1), columns - x.size(2))
    y = b.stored_as(b.Conv2D(x, filters, bias, pads=pads, clamp=root.attrs["clamp"]), root.output.quant)
    y = b.transpose(b.reshape(y, (batch * rows, columns, down, across * outputs)), (0, 2, 1, 3))
    y = b.reshape(y, (batch, rows * down, columns * across, outputs))
    return b.slice(y, {1: slice(top, top + height), 2: slice(left, left + width)})


@rule(op.Conv3D(var.x, weight.w, optional(var.bias)))
def depth_taps_as_channels(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """Conv3D(x) -> Conv2D(the slices of x that each tap in depth reads, joined along the channels)"""
    attrs, (batch, depth, *rest) = root.attrs, root.output.static_shape
    stride, dilation, pads = attrs["strides"][0], attrs["dilations"][0], attrs["pads"]
    x = b.pad(x, [(0, 0), pads[::3], (0, 0), (0, 0), (0, 0)])
    starts = range(0, w.size(0) * dilation, dilation)
    taps = b.Concat(*(b.slice(x, {1: slice(at, at + (depth - 1) * stride + 1, stride)}) for at in starts), axis=4)
    filters = b.reshape(b.transpose(w, (4, 1, 2, 0, 3)), (w.size(4), w.size(1), w.size(2), taps.size(4)))
    window = {"strides": attrs["strides"][1:], "dilations": attrs["dilations"][1:], "pads": (*pads[1:3], *pads[4:])}
    y = b.Conv2D(b.reshape(taps, (batch * depth, *taps.shape[2:])), filters, bias, clamp=attrs["clamp"], **window)
    return b.reshape(y, (batch, depth, *rest))


@rule(op.DepthwiseConv2D(var.x, var.w, optional(var.bias)))
def repeat_channels(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """DepthwiseConv2D with several filters for a channel -> one on repeated channels, or a Conv2D if there is one"""
    times = w.size(3) // x.size(3)
    if times == 1:
        return None
    if x.size(3) == 1:
        return b.Conv2D(x, b.transpose(w, (3, 1, 2, 0)), bias, **root.attrs)
    repeated = b.Expand(b.reshape(x, (x.elements, 1)), [x.elements, times])
    return b.rebuild(root, [b.reshape(repeated, (*x.shape[:3], w.size(3))), w, bias])[0]


@rule(op["Conv2D", "DepthwiseConv2D"](var.x, var.w, optional(var.bias)))
def computed_convolution(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """A convolution whose weights or bias are not constant -> products with the gathered cells of each window"""
    attrs, (batch, height, width, outputs) = root.attrs, root.output.static_shape
    if all(value.is_constant for value in root.inputs[1:]) or attrs.get("group", 1) > 1:
        return None
    x = b.pad(x, [(0, 0), attrs["pads"][::2], attrs["pads"][1::2], (0, 0)])
    rows, columns = (
        np.add.outer(np.arange(count) * attrs["strides"][i], np.arange(w.size(1 + i)) * attrs["dilations"][i])
        for i, count in enumerate((height, width))
    )
    places = (rows[:, None, :, None] * x.size(2) + columns[:, None]).reshape(height, width, -1)
    cells = b.Gather(b.reshape(x, (batch, -1, x.size(3))), places, axis=1)
    if root.op == "Conv2D":
        y = b.Dense(b.reshape(cells, (batch, height, width, -1)), b.reshape(w, (outputs, -1)))
    else:
        y = b.ReduceSum(b.Mul(cells, b.reshape(w, (-1, outputs))), [3], keepdims=0)
    return b.clamp(b.Add(y, bias) if bias else y, attrs["clamp"])


@rule(op.Dense(var.x, var.w, optional(var.bias)))
def computed_dense(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value:
    """Dense(x, w, bias) -> MatMul(x, Transpose(w)) + bias, for weights or a bias that are not constant"""
    y = b.Dense(x, w) if w.is_constant else b.MatMul(x, b.Transpose(w))
    return b.clamp(b.Add(y, bias) if bias else y, root.attrs["clamp"])


@rule(op["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"](var.x, ...))
def gather_reduced_axes(b: Builder, root: Node, x: Value) -> Value | None:
    """A reduction over axes that are apart -> one over the last axis of a transposed tensor"""
    axes = arguments.reduced_axes(root)
    if not axes or axes[-1] - axes[0] < len(axes):
        return None
    moved = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    rows = b.reshape(moved, (root.output.elements, math.prod(map(x.size, axes))))
    return b.reshape(b.rebuild(root, [rows, [1]])[0], root.output.shape)


_FRAMES = op.Frames(var.x).named("frames")


@rule(op.Spectrum(_FRAMES | op.Mul(_FRAMES, const.window)), shared=True)
def fuse_frames_into_spectrum(b: Builder, root: Node, frames: Node, x: Value, window: Value | None) -> Value | None:
    """Spectrum(Frames(x) * window) -> FramedSpectrum(x, window), which holds one frame at a time"""
    taps = frames.attrs["length"]
    if not _is_fast(root) or frames.attrs["axis"] != x.rank - 1 or x.quant:
        return None
    if window and (window.shape[-1:] != (window.elements,) or root.inputs[0].shape != frames.output.shape):
        return None
    weights = np.broadcast_to(window.stored.reshape(-1) if window else np.float32(1), taps)
    return b.FramedSpectrum(x, weights, hop=frames.attrs["hop"], **root.attrs)


@rule(op.Spectrum(var.x))
def spectrum_of_one_frame(b: Builder, root: Node, x: Value) -> Value | None:
    """Spectrum(x) -> Reshape(FramedSpectrum(x, ones)), where each signal is one frame"""
    if not _is_fast(root) or not x.size(-1):
        return None
    y = b.FramedSpectrum(x, np.ones(x.size(-1), np.float32), hop=x.size(-1), **root.attrs)
    return b.reshape(y, root.output.shape)


def _is_fast(spectrum: Node) -> bool:
    return spectrum.output.dtype == "float32" and has_fast_transform(spectrum.attrs["length"])
