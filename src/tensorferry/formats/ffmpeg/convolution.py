"""FFmpeg's convolution as an operator, and how to place any taps in its square kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.semantics.registry import operator

LEAK = 0.2
"""The one slope that its leaky ReLU has."""


def activate(b: Builder, x: Value, activation: str) -> Value:
    return x if activation == "none" else b.add(activation, [x], {"alpha": LEAK} if "Leaky" in activation else {})[0]


@operator("FFmpegConv", channels_last=True)
def ffmpeg_conv(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    dilation: int = 1,
    padding: str = "valid",
    activation: str = "none",
) -> Value:
    """Weights are [outputs, size, size, inputs]. An even kernel reaches further back, even when it is "valid"."""
    size = w.size(1)
    trimmed = (size - 1) // 2 if padding == "valid" else 0
    before, after = ((reach - trimmed) * dilation for reach in (size // 2, (size - 1) // 2))
    x = b.to_channels_first(x)
    if padding == "edge":
        x, before, after = b.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], mode="edge"), 0, 0
    y = b.Conv(x, b.to_channels_first(w), bias, dilations=(dilation, dilation), pads=(before, before, after, after))
    return activate(b, b.to_channels_last(y), activation)


def place_taps(
    b: Builder, x: Value, w: Array, bias: Array | None, offsets: Sequence[Sequence[int]], padding: str, radius: int = 0
) -> Value:
    """A convolution whose rows and columns of taps lie at `offsets` from the centre, with zeros between them."""
    every = [offset for axis in offsets for offset in axis]
    radius = max(radius, *map(abs, every))
    dilation = math.gcd(radius, *every) or 1
    size = 2 * radius // dilation + 1
    shape = (w.shape[0], size, size, w.shape[3])
    limits.check_tensor_size(shape, np.float32)
    rows, columns = ((np.array(axis) + radius) // dilation for axis in offsets)
    kernel = np.zeros(shape, np.float32)
    kernel[:, rows[:, None], columns] = w
    return b.FFmpegConv(x, kernel, bias, dilation=dilation, padding=padding if radius else "valid")


def mix(b: Builder, x: Value, matrix: Array, bias: npt.ArrayLike | None = None, activation: str = "none") -> Value:
    """`matrix`, [outputs, inputs], applied to each pixel."""
    shift = None if bias is None else np.broadcast_to(bias, len(matrix)).astype(np.float32)
    return b.FFmpegConv(x, matrix.astype(np.float32)[:, None, None], shift, activation=activation)


def identity(channels: int) -> Array:
    limits.check_tensor_size((channels, channels), np.float32)
    return np.eye(channels, dtype=np.float32)
