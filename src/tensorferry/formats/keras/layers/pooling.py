"""Pooling over windows and over whole images."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import require
from tensorferry.formats.keras.layers.table import (
    as_float,
    each_axis,
    from_channels_first,
    reads,
    spatial_axes,
    to_channels_first,
)
from tensorferry.ir import Builder, Value, limits
from tensorferry.ir.semantics.windows import auto_pad


def _in_each_rank(name: str) -> list[str]:
    return [f"{name}{rank}D" for rank in (1, 2, 3)]


def _define_pooling(name: str, op: str) -> None:
    @reads(*_in_each_rank(name), f"ops.{op}")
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
            "auto_pad": auto_pad(padding),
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


def _define_adaptive(name: str, pool: str, reduction: str) -> None:
    @reads(*_in_each_rank(name))
    def adaptive(
        b: Builder, x: Value, *, output_size: int | Sequence[int], data_format: str | None = None
    ) -> list[Value]:
        axes = spatial_axes(x, data_format)
        counts = dict(zip(axes, each_axis(output_size, len(axes)), strict=True))
        if not any(x.size(axis) % count for axis, count in counts.items()):
            window = [x.size(axis) // count for axis, count in counts.items()]
            return reads.translate(b, f"{pool}2D", [x], {"pool_size": window, "data_format": data_format})
        for axis, count in counts.items():
            require(count <= limits.MOST_UNROLLED_STEPS, "it has too many windows")
            spans = [slice(i * x.size(axis) // count, -(-(i + 1) * x.size(axis) // count)) for i in range(count)]
            x = b.Concat(*(b.add(reduction, [b.slice(x, {axis: span}), [axis]])[0] for span in spans), axis=axis)
        return [x]


_define_adaptive("AdaptiveMaxPooling", "MaxPooling", "ReduceMax")
_define_adaptive("AdaptiveAveragePooling", "AveragePooling", "ReduceMean")
