"""Operators whose every result depends on the same element of each input, after broadcasting."""

from __future__ import annotations

import itertools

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
