"""Pooling over one to three axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.formats.pytorch.reads.convolution import batched
from tensorferry.formats.pytorch.reads.creation import filled
from tensorferry.formats.pytorch.reads.shapes import flatten
from tensorferry.formats.pytorch.reads.table import (
    Ints,
    along_axis,
    arithmetic_on_sizes,
    aten,
    fixed,
    for_each_axis,
)
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.reading.operators.sizes import Size, as_vector, reshaped, sizes_of
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.types import INT64


def _window(rank: int, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": for_each_axis(kernel, rank),
        "strides": for_each_axis(stride or kernel, rank),
        "pads": for_each_axis(padding, rank) * 2,
        "ceil_mode": int(ceil_mode),
    }


def _bins(old: int, new: int) -> tuple[Array, Array]:
    """Where each bin of an adaptive pool starts and ends, as columns."""
    limits.check_tensor_size([old, new], INT64)
    places = np.arange(new)[:, None]
    return places * old // new, -(-(places + 1) * old // new)


def _cells_of_bins(old: int, new: int) -> Array:
    """A row for each bin, in which a shorter one repeats its last cell."""
    starts, ends = _bins(old, new)
    return np.asarray(np.minimum(starts + np.arange((ends - starts).max()), ends - 1))


def _places_of_maxima(b: Builder, x: Value, sizes: Ints) -> Value:
    """Within each plane, for an adaptive pool."""
    cells = np.zeros((1, 1), INT64)
    for axis, new in enumerate(sizes, -len(sizes)):
        own = _cells_of_bins(x.size(axis), new)
        cells = (cells[:, None, :, None] * x.size(axis) + own[None, :, None, :]).reshape(len(cells) * new, -1)
    within = b.ArgMax(b.Gather(flatten(b, x, -len(sizes)), cells, axis=-1), axis=-1, keepdims=0)
    places = b.take(Value.constant(cells.reshape(-1)), b.Add(within, np.arange(len(cells)) * cells.shape[1]))
    return reshaped(b, places, [*sizes_of(b, x, slice(-len(sizes))), *sizes])


def _adaptive(b: Builder, op: str, x: Value, sizes: Sequence[Size], rank: int) -> Value:
    """`op` is "Max" or "Average"."""
    wanted = dict(zip(range(x.rank - rank, x.rank), [*sizes] * (rank // len(sizes)), strict=True))
    changed = {axis: size for axis, size in wanted.items() if not _is_size_of(x, axis, size)}
    if all(size == 1 for size in changed.values()):
        return arithmetic.reduce(b, "ReduceMax" if op == "Max" else "ReduceMean", x, as_vector(b, list(changed)), True)
    new = dict(zip(changed, fixed(list(changed.values())), strict=True))
    if all(x.size(axis) % size == 0 for axis, size in new.items()):
        kernel = [x.size(axis) // new[axis] if axis in new else 1 for axis in wanted]
        return batched(b, x, rank, lambda x: b.add(f"{op}Pool", [x], {"kernel_shape": kernel, "strides": kernel})[0])
    for axis, size in new.items():
        if op == "Max":
            x = b.ReduceMax(b.Gather(x, _cells_of_bins(x.size(axis), size), axis=axis), [axis + 1], keepdims=0)
        else:
            (starts, ends), cells = _bins(x.size(axis), size), np.arange(x.size(axis))
            x = along_axis(b, x, axis, ((starts <= cells) & (cells < ends)) / (ends - starts))
    return x


def _is_size_of(x: Value, axis: int, size: Size) -> bool:
    return bool(
        x.shape[axis] == (size.symbolic.item() if isinstance(size, Value) and size.symbolic is not None else size)
    )


def _define(rank: int) -> None:
    @aten(f"max_pool{rank}d max_pool{rank}d_with_indices")
    def max_pool(
        b: Builder,
        x: Value,
        kernel: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
        *,
        needed: int,
    ) -> list[Value]:
        attrs = {**_window(rank, kernel, stride, padding, ceil_mode), "dilations": for_each_axis(dilation, rank)}
        y, *places = b.add("MaxPool", [b.with_rank(x, rank + 2)], attrs, needed)
        # ONNX counts through the whole tensor, and PyTorch through each plane.
        results = [
            y,
            *(b.Mod(place, arithmetic_on_sizes(b, "Mul", *sizes_of(b, x, slice(-rank, None)))) for place in places),
        ]
        return [result if result.rank == x.rank else b.Squeeze(result, [0]) for result in results]

    @aten(f"avg_pool{rank}d")
    def average_pool(
        b: Builder,
        x: Value,
        kernel: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Value:
        attrs = _window(rank, kernel, stride, padding, ceil_mode)
        counts_pads = int(count_include_pad and any(attrs["pads"]))
        y = batched(b, x, rank, lambda x: b.AveragePool(x, count_include_pad=counts_pads, **attrs))
        if not divisor:
            return y
        counts = []
        for i, (length, step, border) in enumerate(
            zip(attrs["kernel_shape"], attrs["strides"], attrs["pads"], strict=False)
        ):
            starts, reach = np.arange(y.size(i - rank)) * step - border, border * counts_pads
            counts.append(np.minimum(starts + length, x.size(i - rank) + reach) - np.maximum(starts, -reach))
        return b.Mul(y, (functools.reduce(np.multiply.outer, counts) / divisor).astype(x.dtype))

    aten(f"adaptive_avg_pool{rank}d")(lambda b, x, sizes: _adaptive(b, "Average", x, sizes, rank))

    @aten(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(b: Builder, x: Value, sizes: Sequence[Size], *, needed: int) -> list[Value]:
        y = _adaptive(b, "Max", x, sizes, rank)
        return [y, _places_of_maxima(b, x, y.static_shape[-rank:])] if needed > 1 else [y]


for _rank in (1, 2, 3):
    _define(_rank)

aten("_adaptive_avg_pool2d")(lambda b, x, sizes: _adaptive(b, "Average", x, sizes, 2))
aten("_adaptive_avg_pool3d")(lambda b, x, sizes: _adaptive(b, "Average", x, sizes, 3))


@aten("max_unpool2d max_unpool3d")
def max_unpool(b: Builder, x: Value, places: Value, sizes: Sequence[Size], *window: Ints) -> Value:
    planes = sizes_of(b, x, slice(-len(sizes)))
    zeros = filled(b, [*planes, arithmetic_on_sizes(b, "Mul", *sizes)], 0, x.dtype)
    y = b.ScatterElements(zeros, *(flatten(b, value, len(planes)) for value in (places, x)), axis=-1)
    return reshaped(b, y, [*planes, *sizes])
