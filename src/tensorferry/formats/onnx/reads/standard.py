"""ONNX's operators in the forms that the graph does not have: older, newer, or with the batch first."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.onnx.reads.table import reads
from tensorferry.formats.reading.operators import indexing
from tensorferry.ir import Builder, Value
from tensorferry.ir.semantics.families import RECURRENT


@reads("Resize")
def old_resize(b: Builder, x: Value, *operands: Value | None, source_opset: int, **attrs: Any) -> Value | None:
    """Before opset 11, the nearest cell is found by rounding down where an axis grows, and up where it shrinks."""
    scales = operands[1] if source_opset < 11 and attrs.get("mode", "nearest") == "nearest" else None
    if not scales or not scales.is_constant or scales.stored.min() >= 1:
        return None
    smaller = b.Resize(x, None, np.minimum(scales.stored, 1), **{**attrs, "nearest_mode": "ceil"})
    return b.Resize(smaller, None, np.maximum(scales.stored, 1), **attrs)


@reads("GroupNormalization")
def old_group_norm(
    b: Builder, x: Value, gain: Value, offset: Value, *, source_opset: int, **attrs: Any
) -> Value | None:
    """Before opset 21, it has one gain and one offset for each group."""
    if source_opset >= 21 or gain.size(0) == x.size(1):
        return None
    groups = np.arange(x.size(1)) * gain.size(0) // x.size(1)
    return b.GroupNormalization(x, b.Gather(gain, groups), b.Gather(offset, groups), **attrs)


def _define_recurrent(op: str) -> None:
    @reads(op)
    def batch_first(
        b: Builder, *operands: Value | None, count: int, layout: int = 0, **attrs: Any
    ) -> list[Value] | None:
        """ONNX Runtime has only the layout with time first, so that is the one the graph has."""
        if not layout:
            return None
        moved = [
            value and (b.transpose(value, (1, 0, 2)) if i in (0, 5, 6) else value) for i, value in enumerate(operands)
        ]
        y, *states = b.add(op, moved, attrs, count)
        return [b.transpose(y, (2, 0, 1, 3)), *(b.transpose(state, (1, 0, 2)) for state in states)]


for _op in sorted(RECURRENT):
    _define_recurrent(_op)


@reads("TensorScatter")
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    require(mode in ("linear", "circular"), f"there is no mode '{mode}'")
    starts = starts or Value.constant(np.zeros(1, np.int64))
    return indexing.write_from(b, cache, update, starts, axis % cache.rank, is_circular=mode == "circular")
