"""Chains of scales, shifts and powers."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.rewrite import const, op, rule, var
from tensorferry.rewrite.affine import AFFINE, Affine, affine_of


def _spell(b: Builder, affine: Affine) -> Value | None:
    x = affine.x
    with np.errstate(all="ignore"):
        scale, shift = np.asarray(affine.scale, x.dtype), np.asarray(affine.shift, x.dtype)
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()) or np.count_nonzero(scale) < np.count_nonzero(
        affine.scale
    ):
        return None
    x = b.Mul(x, scale) if (scale != 1).any() else x
    return b.Add(x, shift) if shift.any() else x


def _batch_norm(b: Builder, x: Value, scale: Array, shift: Array) -> Value:
    zeros = np.zeros(len(scale), x.dtype)
    # With this variance and epsilon, both exact in float16, the divisor is 1.
    return b.BatchNormalization(
        x, scale.astype(x.dtype), shift.astype(x.dtype), zeros, zeros + 1 - _EPSILON, epsilon=_EPSILON
    )


_EPSILON = 2.0**-10


@rule(op[AFFINE](...))
def merge_affine(b: Builder, root: Node) -> Value | None:
    """(x * a + b) * c + d -> x * (a * c) + (b * c + d); one that varies by channel -> BatchNormalization"""
    total, count = affine_of(root), 1
    largest = max(total.scale.size, total.shift.size) if total else 0
    while total and total.x.sole_consumer and total.x.producer and not total.x.quant:
        if not (inner := affine_of(total.x.producer)):
            break
        largest = max(largest, inner.scale.size, inner.shift.size)
        total, count = total.after(inner), count + 1
    if not total or count == 1 or max(total.scale.size, total.shift.size) > largest:
        return None
    needed = int((total.scale != 1).any()) + int(total.shift.any())
    varies = total.x.rank >= 4 and total.scale.size > 1
    if needed == 2 and varies and (factors := total.per_channel(1)):
        return _batch_norm(b, total.x, *factors)
    return _spell(b, total) if needed < count else None


@rule(op.Pow(op.Pow(var.x, const.inner), const.outer))
def merge_powers(b: Builder, x: Value, inner: Value, outer: Value) -> Value | None:
    """(x ** a) ** c -> x ** (a * c), unless an even a hides the sign of x from c"""
    first, second = inner.scalar, outer.scalar
    if first is None or second is None or x.dtype.kind != "f" or (first % 2 == 0 and second % 1):
        return None
    return b.Pow(x, np.asarray(first * second, x.dtype))


@rule(op.Pow(var.x, const.exponent))
def power_as_root(b: Builder, x: Value, exponent: Value) -> Value | None:
    """x ** 0.5 -> Sqrt(x)"""
    return b.Sqrt(x) if exponent.scalar == 0.5 and x.dtype.kind == "f" else None


@rule(op.Mul(var.x, op.Reciprocal(var.y) | op.Div(const.one.where(lambda one: one.scalar == 1), var.y)))
def reciprocal_as_division(b: Builder, x: Value, y: Value) -> Value | None:
    """x * (1 / y) -> x / y, unless that divides more often"""
    return (
        b.Div(x, y)
        if x.dtype.kind == "f" and (x.is_constant or x.dims == y.dims) and x.elements <= y.elements
        else None
    )


@rule(op.Add(var.x, op.Neg(var.y)))
def negation_as_subtraction(b: Builder, x: Value, y: Value) -> Value:
    """x + -y -> x - y"""
    return b.Sub(x, y)
