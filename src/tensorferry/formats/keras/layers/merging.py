"""Layers that join several tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorferry.formats.keras.layers.ops.arithmetic import normalize as normalized
from tensorferry.formats.keras.layers.ops.operands import promoted
from tensorferry.formats.keras.layers.table import Keras, as_float, each_axis, reads
from tensorferry.ir import Builder, Dim, Value
from tensorferry.ir.types import fixed_product

MERGES = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")


def _merge(b: Builder, op: str, inputs: Sequence[Value]) -> Value:
    """Unlike NumPy, Keras gives a tensor of lower rank its new axes after the batch."""
    rank = max(x.rank for x in inputs)
    aligned = [
        b.Unsqueeze(x, list(range(1, 1 + rank - x.rank))) if 0 < x.rank < rank else x for x in promoted(b, *inputs)
    ]
    return functools.reduce(lambda x, y: b.add(op, [x, y])[0], aligned)


def _define_merge(name: str, op: str) -> None:
    @reads(name)
    def merge(b: Builder, *inputs: Value) -> Value:
        return _merge(b, op, inputs)


for _name, _op in {"Add": "Add", "Subtract": "Sub"}.items():
    _define_merge(_name, _op)


def _for_each_feature(b: Builder, masks: Sequence[Value | None], count: int) -> list[Value | None]:
    return [mask and b.Unsqueeze(b.cast(mask, "bool"), [-1]) for mask in masks] or [None] * count


def _define_extreme(name: str, op: str) -> None:
    @reads(name)
    def extreme(b: Builder, *inputs: Value, mask: Sequence[Value | None] = ()) -> Value:
        """Keras 3 leaves out an operand that is masked, and gives the first where all are."""
        kept = _for_each_feature(b, mask, len(inputs))
        if not any(kept):
            return _merge(b, op, inputs)
        (y, y_kept), *others = zip(promoted(b, *inputs), kept, strict=True)
        for x, x_kept in others:
            x = b.Where(x_kept, x, y) if x_kept else x
            y = _merge(b, op, [b.Where(y_kept, y, x) if y_kept else y, x])
            y_kept = x_kept and y_kept and b.Or(x_kept, y_kept)
        return y


_define_extreme("Maximum", "Max")
_define_extreme("Minimum", "Min")


@reads("Multiply")
def multiply(b: Builder, *inputs: Value, mask: Sequence[Value | None] = ()) -> Value:
    """Keras 3 leaves out a factor that is masked, and gives zero where all are."""
    kept = _for_each_feature(b, mask, len(inputs))
    y = _merge(b, "Mul", [b.Where(own, x, 1) if own else x for x, own in zip(inputs, kept, strict=True)])
    return b.Where(functools.reduce(b.Or, kept), y, 0) if all(kept) else y


@reads("Average")
def average(b: Builder, *inputs: Value) -> Value:
    return b.Mul(as_float(b, _merge(b, "Add", inputs)), 1 / len(inputs))


@reads("Concatenate")
def concatenate(b: Builder, *inputs: Value, axis: int = -1) -> Value:
    return b.Concat(*promoted(b, *inputs), axis=axis)


@reads("Dot")
def dot(b: Builder, x: Value, y: Value, *, keras: Keras, axes: int | Sequence[int], normalize: bool = False) -> Value:
    """For each sample, the product over one axis of each."""
    left, right = (axis % z.rank for axis, z in zip(each_axis(axes, 2), (x, y), strict=True))
    if normalize:
        floor = 1e-7 if keras.is_3 else 1e-6
        x, y = (normalized(b, z, axis=axis, epsilon=floor) for z, axis in ((x, left), (y, right)))
    x_rest, y_rest = ([axis for axis in range(1, z.rank) if axis != own] for z, own in ((x, left), (y, right)))
    rows, columns = b.transpose(x, (0, *x_rest, left)), b.transpose(y, (0, right, *y_rest))
    if x.rank == y.rank == 3:
        return b.MatMul(rows, columns)
    x_sizes, y_sizes = [x.shape[axis] for axis in x_rest], [y.shape[axis] for axis in y_rest]
    rows = b.reshape(rows, (x.shape[0], _product(x_sizes), x.shape[left]))
    columns = b.reshape(columns, (y.shape[0], y.shape[right], _product(y_sizes)))
    product = b.MatMul(rows, columns)
    return b.reshape(product, (product.shape[0], *(x_sizes + y_sizes or [1])), x, y)


def _product(sizes: Sequence[Dim]) -> Dim:
    if len(sizes) == 1:
        return sizes[0]
    return fixed_product(sizes) if all(isinstance(size, int) for size in sizes) else -1
