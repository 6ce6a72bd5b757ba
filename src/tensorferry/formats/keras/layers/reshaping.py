"""Layers that move, repeat, pad or crop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorferry.errors import InvalidModelError
from tensorferry.formats.keras.layers.table import (
    FOLD_TIME,
    UNFOLD_TIME,
    is_channels_first,
    reads,
    spatial_axes,
)
from tensorferry.ir import Builder, Value


def _count(x: Value) -> int | None:
    """The elements of one sample, if that is fixed."""
    sizes = [dim for dim in x.shape[1:] if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == x.rank - 1 else None


@reads("Reshape")
def reshape(b: Builder, x: Value, *, target_shape: Sequence[int]) -> Value:
    count, known = _count(x), math.prod(size for size in target_shape if size != -1)
    if count is not None:
        target_shape = [count // known if size == -1 else size for size in target_shape]
        if math.prod(target_shape) != count:
            raise InvalidModelError(f"{count} elements do not fit the shape {target_shape}")
    return b.reshape(x, (x.shape[0], *target_shape))


@reads("Flatten")
def flatten(b: Builder, x: Value, *, data_format: str | None = None) -> Value:
    return reshape(b, b.to_channels_last(x) if is_channels_first(data_format) and x.rank > 2 else x, target_shape=[-1])


@reads("Permute")
def permute(b: Builder, x: Value, *, dims: Sequence[int]) -> Value:
    return b.transpose(x, (0, *dims))


@reads("RepeatVector")
def repeat_vector(b: Builder, x: Value, *, n: int) -> Value:
    return b.Tile(b.Unsqueeze(x, [1]), [1, n, 1])


def _both_ends(x: Value, setting: Any, data_format: str | None) -> dict[int, tuple[int, int]]:
    axes = spatial_axes(x, data_format)
    is_one = isinstance(setting, int) or (len(axes) == 1 and len(setting) == 2)
    pairs = [(item, item) if isinstance(item, int) else item for item in ([setting] * len(axes) if is_one else setting)]
    return {axis: (before, after) for axis, (before, after) in zip(axes, pairs, strict=True)}


@reads("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def zero_padding(b: Builder, x: Value, *, padding: Any = 1, data_format: str | None = None) -> Value:
    widths = _both_ends(x, padding, data_format)
    return b.pad(x, [widths.get(axis, (0, 0)) for axis in range(x.rank)])


@reads("Cropping1D", "Cropping2D", "Cropping3D")
def cropping_layer(b: Builder, x: Value, *, cropping: Any, data_format: str | None = None) -> Value:
    widths = _both_ends(x, cropping, data_format)
    return b.slice(x, {axis: slice(before or None, -after or None) for axis, (before, after) in widths.items()})


@reads(FOLD_TIME)
def fold_time(b: Builder, x: Value) -> Value:
    return b.reshape(x, (-1, *x.shape[2:]))


@reads(UNFOLD_TIME)
def unfold_time(b: Builder, x: Value, sequence: Value) -> Value:
    return b.reshape(x, (*sequence.shape[:2], *x.shape[1:]), sequence)
