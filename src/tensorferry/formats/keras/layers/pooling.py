"""Pooling over windows and over whole images."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.formats.idioms import windows
from tensorferry.formats.keras.layers.table import (
    as_float,
    each_axis,
    from_channels_first,
    reads,
    spatial_axes,
    to_channels_first,
)
from tensorferry.ir import Builder, Value


def _in_each_rank(name: str) -> list[str]:
    return [f"{name}{rank}D" for rank in (1, 2, 3)]


def _define_pooling(name: str, op: str) -> None:
    @reads(*_in_each_rank(name))
    def pooling(
        b: Builder,
        x: Value,
        *,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> Value:
        window = {
            "kernel_shape": each_axis(pool_size, x.rank - 2),
            "strides": each_axis(strides or pool_size, x.rank - 2),
            "auto_pad": windows.auto_pad(padding),
        }
        return from_channels_first(b, b.add(op, [to_channels_first(b, x, data_format)], window)[0], data_format)


_define_pooling("MaxPooling", "MaxPool")
_define_pooling("AveragePooling", "AveragePool")


@reads(*_in_each_rank("GlobalMaxPooling"))
def global_max_pooling(b: Builder, x: Value, *, data_format: str | None = None, keepdims: bool = False) -> Value:
    return b.ReduceMax(x, spatial_axes(x, data_format), keepdims=int(keepdims))


@reads(*_in_each_rank("GlobalAveragePooling"))
def global_average_pooling(
    b: Builder, x: Value, *, data_format: str | None = None, keepdims: bool = False, mask: Value | None = None
) -> Value:
    axes = spatial_axes(x, data_format)
    if mask is None:
        return b.ReduceMean(x, axes, keepdims=int(keepdims))
    kept = b.Unsqueeze(as_float(b, mask), [3 - axes[0]])
    return b.Div(*(b.ReduceSum(part, axes, keepdims=int(keepdims)) for part in (b.Mul(x, kept), kept)))
