"""Layers that join several tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorferry.formats.keras.layers.table import reads
from tensorferry.ir import Builder, Value


def _merge(b: Builder, op: str, inputs: Sequence[Value]) -> Value:
    """Unlike NumPy, Keras gives a tensor of lower rank its new axes after the batch."""
    rank, dtype = max(x.rank for x in inputs), next((x.dtype for x in inputs if x.dtype.kind == "f"), inputs[0].dtype)
    aligned = [
        b.cast(b.Unsqueeze(x, list(range(1, 1 + rank - x.rank))) if 0 < x.rank < rank else x, dtype) for x in inputs
    ]
    return functools.reduce(lambda x, y: b.add(op, [x, y])[0], aligned)


def _define_merge(name: str, op: str) -> None:
    @reads(name)
    def merge(b: Builder, *inputs: Value) -> Value:
        return _merge(b, op, inputs)


for _name, _op in {"Add": "Add", "Subtract": "Sub", "Multiply": "Mul", "Maximum": "Max", "Minimum": "Min"}.items():
    _define_merge(_name, _op)


@reads("Average")
def average(b: Builder, *inputs: Value) -> Value:
    return b.Mul(_merge(b, "Add", inputs), 1 / len(inputs))


@reads("Concatenate")
def concatenate(b: Builder, *inputs: Value, axis: int = -1) -> Value:
    return b.Concat(*inputs, axis=axis)
