"""Every spelling of `x * scale + shift` with constant factors, as one thing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Node, Value

AFFINE = frozenset({"Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub"})
_ZERO, _ONE = np.zeros(()), np.ones(())


class Affine(NamedTuple):
    """The factors are float64, and broadcast against `x` without making it larger."""

    x: Value
    scale: Array
    shift: Array

    def after(self, inner: Affine) -> Affine:
        return Affine(inner.x, inner.scale * self.scale, inner.shift * self.scale + self.shift)

    def per_channel(self, axis: int) -> tuple[Array, Array] | None:
        """The scale and the shift as vectors along `axis`, if they vary along no other."""
        scale, shift = along_axis(self.scale, self.x, axis), along_axis(self.shift, self.x, axis)
        return None if scale is None or shift is None else (scale, shift)


def along_axis(array: Array, x: Value, axis: int) -> Array | None:
    """A constant that broadcasts against `x` as a vector along `axis`, if it varies along no other."""
    channels = x.shape[axis]
    shape = (1,) * (x.rank - array.ndim) + array.shape
    if isinstance(channels, str) or array.size != shape[axis]:
        return None
    return np.broadcast_to(array.reshape(-1), channels)


def affine_of(node: Node) -> Affine | None:
    if node.op not in AFFINE or node.output.dtype.kind != "f" or len(node.outputs) > 1:
        return None
    variables = [value for value in node.inputs if not value.is_constant]
    if len(variables) != 1 or variables[0].dims is None or any(v.quant for v in node.inputs if v.is_constant):
        return None
    with np.errstate(all="ignore"):
        found = _factors(node, variables[0])
    if found is None or not all(np.isfinite(factor).all() and _fits(factor, variables[0]) for factor in found):
        return None
    return Affine(variables[0], *map(np.asarray, found))


def _factors(node: Node, x: Value) -> tuple[Array, Array] | None:
    numbers = [value.stored.astype(np.float64) for value in node.inputs if value is not x]
    comes_first = node.inputs[0] is x
    if node.op == "Neg":
        return -_ONE, _ZERO
    if node.op == "BatchNormalization":
        if not comes_first or node.attrs["training_mode"]:
            return None
        gamma, beta, mean, variance = (array.reshape(-1, *[1] * (x.rank - 2)) for array in numbers)
        scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
        return scale, beta - mean * scale
    (number,) = numbers
    if node.op == "Div":
        return (1 / number, _ZERO) if comes_first else None
    if node.op == "Sub":
        return (_ONE, -number) if comes_first else (-_ONE, number)
    return (number, _ZERO) if node.op == "Mul" else (_ONE, number)


def _fits(factor: Array, x: Value) -> bool:
    sizes = zip(factor.shape[::-1], x.shape[::-1], strict=False)
    return factor.ndim <= x.rank and all(mine in (1, theirs) for mine, theirs in sizes)
