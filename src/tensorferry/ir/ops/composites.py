"""Operators that some runtimes have whole, and that are expanded for the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Value
from tensorferry.ir.semantics.registry import operator
from tensorferry.ir.semantics.windows import transposed_window

SUPPRESSION, UPSAMPLING = "PaddedNonMaxSuppression", "Convolution2DTransposeBias"


@operator(UPSAMPLING)
def transposed_convolution(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value,
    *,
    shape: Sequence[int],
    padding: str,
    strides: Sequence[int],
    verbatim: Any,
) -> Value:
    """MediaPipe's custom operator, which XNNPACK runs too."""
    filters = b.transpose(w, (3, 0, 1, 2))
    window = transposed_window(x.shape[1:3], shape[1:3], w.static_shape[1:3], padding, strides, (1, 1))
    return b.to_channels_last(b.ConvTranspose(b.to_channels_first(x), filters, bias, **window))


@operator(SUPPRESSION)
def padded_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least_score: Value,
    sigma: Value | None = None,
    *,
    verbatim: Any = None,
) -> list[Value]:
    """The chosen indices padded with zeros, their scores if there is a `sigma`, and how many there are."""
    require(not sigma or sigma.scalar == 0, "soft suppression is not supported")
    bounds = [b.reshape(value, (1,)) for value in (b.cast(most, "int64"), overlap, least_score)]
    chosen = b.Gather(b.NonMaxSuppression(b.Unsqueeze(boxes, [0]), b.Unsqueeze(scores, [0, 1]), *bounds), 2, axis=1)
    count = b.Shape(chosen)
    columns = [b.cast(chosen, "int32"), *([b.Gather(scores, chosen)] if sigma else [])]
    padded = [b.Reshape(b.Pad(column, b.Concat([0], b.Sub(bounds[0], count), axis=0)), bounds[0]) for column in columns]
    return [*padded, b.cast(b.reshape(count, ()), "int32")]
