"""Convolution and pooling on channels-last tensors, with SAME and VALID padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.ir import Builder, Value
from tensorferry.ir.folding import known_elements
from tensorferry.ir.semantics.windows import auto_pad, transposed_window

Ints = Sequence[int]


def channels_last(b: Builder, op: str, x: Value, *operands: Value | None, **attrs: Any) -> Value:
    """A channels-first operator on a channels-last tensor."""
    return b.to_channels_last(b.add(op, [b.to_channels_first(x), *operands], attrs)[0])


def convolution(
    b: Builder, x: Value, w: Value, bias: Value | None, padding: str, strides: Ints, dilations: Ints
) -> Value:
    """`w` is [outputs, inputs / groups, *kernel]; the number of groups follows from the input's channels."""
    groups = x.size(-1) // w.size(1) if isinstance(x.shape[-1], int) else 1
    return channels_last(
        b, "Conv", x, w, bias, group=groups, auto_pad=auto_pad(padding), strides=strides, dilations=dilations
    )


def transposed_convolution(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    output_shape: Value,
    padding: str,
    strides: Ints,
    dilations: Ints,
) -> Value:
    """`w` is [inputs, outputs, *kernel], and `output_shape` is channels-last like `x`."""
    known = known_elements(output_shape)
    wanted = [None] * (x.rank - 2) if known is None else list(known[1:-1])
    is_told = all(
        isinstance(size, str) or isinstance(out, int) for size, out in zip(x.shape[1:-1], wanted, strict=True)
    )
    require(is_told, "its output size must not depend on the data")
    window = transposed_window(x.shape[1:-1], wanted, w.static_shape[2:], padding, strides, dilations)
    return channels_last(b, "ConvTranspose", x, w, bias, **window)


def pool(b: Builder, op: str, x: Value, kernel: Ints, padding: str, strides: Ints) -> Value:
    return channels_last(b, op, x, kernel_shape=kernel, strides=strides, auto_pad=auto_pad(padding))
