"""Operators whose every result depends on the same element of each input, after broadcasting."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir.builder import Builder
from tensorferry.ir.dims import Dim, Shape, open_dim
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.axes import Axis, broadcast_axes
from tensorferry.ir.semantics.families import ARITHMETIC, BROADCASTING, UNARY
from tensorferry.ir.semantics.registry import AXES, SHAPES, operator
from tensorferry.ir.types import format_shape


@operator("Requantize")
def requantize(b: Builder, x: Value) -> Value:
    """The same numbers, stored as the result's quantization says: to integers, between them, or back to floats."""
    return b.Identity(x)


@operator("Swish")
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """SiLU, as in ONNX from opset 24."""
    return b.Mul(x, b.Sigmoid(x if alpha == 1 else b.Mul(x, alpha)))


@operator("Rsqrt")
def rsqrt(b: Builder, x: Value) -> Value:
    """For integers, whose kernels do not round the root."""
    return b.Reciprocal(b.Sqrt(x))


@operator("SquaredDifference")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    """For integers, whose kernels do not round the difference."""
    difference = b.Sub(x, y)
    return b.Mul(difference, difference)


@SHAPES.of(*ARITHMETIC)
def _broadcast_shape(node: Node) -> Shape:
    shape: list[Dim] = []
    for sizes in itertools.zip_longest(*(value.shape[::-1] for value in node.inputs), fillvalue=1):
        others = set(sizes) - {1}
        fixed = [size for size in others if isinstance(size, int)]
        if len(fixed) > 1:
            given = " and ".join(format_shape(value.shape) for value in node.inputs)
            raise InvalidModelError(f"{given} cannot be broadcast together")
        shape.append(fixed[0] if fixed else open_dim() if len(others) > 1 else next(iter(others), 1))
    return tuple(shape[::-1])


@SHAPES.of("Clip", "HardSwish", "Identity", "Relu", "Sigmoid", "Tanh")
def same_shape(node: Node) -> Shape:
    return node.inputs[0].shape


@AXES.of(*UNARY, *BROADCASTING)
def _elementwise_axes(node: Node, position: int) -> list[Axis]:
    return broadcast_axes(node.inputs[position].shape, node.output.shape)


@operator("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    """log(1 + x), where 1 + x would round a small x away: a series takes the part of x near 0, and Log the rest."""
    reach = float(np.finfo(x.dtype if x.dtype.kind == "f" else np.float16).eps) ** 0.2
    near = b.Clip(x, -reach, reach)
    series = b.Mul(near, _polynomial(b, near, (-1 / 4, 1 / 3, -1 / 2, 1)))
    return b.Add(series, b.Log(b.Div(b.Add(x, 1), b.Add(near, 1))))


@operator("Expm1")
def expm1(b: Builder, x: Value) -> Value:
    """exp(x) - 1, in a form that does not cancel near 0."""
    return b.Mul(b.Tanh(b.Mul(x, 0.5)), b.Add(b.Exp(x), 1))


_ERFC_EXPONENT = (
    *(0.148773911, -0.701785954, 1.206099952, -0.761987739, -0.025915542),
    *(-0.02759246, 0.044401815, 0.384595794, 0.998869877, -1.265459606),
)
"""A fit to log(erfc(x) / t) + x * x in t = 1 / (1 + x / 2), within 6e-8 for as long as erfc(x) is a float32."""


@operator("Erfc")
def erfc(b: Builder, x: Value) -> Value:
    """1 - erf(x), with its small values kept: that difference is exactly 0 from x = 4."""
    t = b.Reciprocal(b.Add(b.Mul(b.Abs(x), 0.5), 1))
    tail = b.Mul(t, b.Exp(b.Sub(_polynomial(b, t, _ERFC_EXPONENT), b.Mul(x, x))))
    return b.Add(tail, b.Mul(b.Sub(1, b.Sign(x)), b.Sub(1, tail)))


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule, from the highest power down."""
    y = b.Add(b.Mul(x, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        y = b.Add(b.Mul(y, x), coefficient)
    return y
