"""The writer's table, and what its entries share."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.nnef.tensors import MOST_AXES
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Node, Value

TYPE_NAMES = {"float32": "scalar", "int32": "integer", "int64": "integer", "bool": "logical"}

Operand: TypeAlias = "Value | Shaped | Emit | float | list[Value]"


class Shaped(NamedTuple):
    """A constant that is stored in another shape."""

    value: Value
    shape: tuple[int, ...]


def invocation(name: str, /, *operands: Operand, **attrs: Any) -> Emit:
    """Attributes of None are left out."""
    return Emit(name, operands, {key: value for key, value in attrs.items() if value is not None})


def without_omissions(emit: Emit) -> Emit:
    """A plugin's operation, which may leave out inputs and attributes as None."""
    return invocation(emit.op, *filter(None, emit.inputs), **emit.attrs)


class Table(WriterTable):
    def translate(self, node: Node) -> Emit:
        call = super().translate(node)
        require(
            not any(value.uses or value.is_output for value in node.outputs[1:]), "only its first result is written"
        )
        for value in (node.inputs[0], node.output):
            require(value.dtype.name in TYPE_NAMES, f"NNEF has no {value.dtype}")
            require(value.is_static and value.elements, "NNEF needs fixed sizes above 0")
            require(value.rank <= MOST_AXES, f"NNEF has at most {MOST_AXES} axes")
        return call


writes = Table("NNEF")


def require_floats(*values: Value) -> None:
    for value in values:
        require(value.dtype == "float32", f"NNEF does not compute with {value.dtype}")


def is_literal(number: float | None) -> bool:
    return number is not None and math.isfinite(number) and not 0 < abs(number) < np.finfo(np.float32).tiny


def shaped(x: Value, shape: tuple[int, ...]) -> Operand:
    if x.shape == shape:
        return x
    return Shaped(x, shape) if x.is_constant else invocation("reshape", x, shape=shape)


def with_axes(x: Value, rank: int) -> Operand:
    """NNEF broadcasts from the first axis, so every operand gets as many as the result has."""
    return shaped(x, (1,) * (rank - x.rank) + x.static_shape)


def broadcast(x: Value, rank: int) -> Operand:
    number = x.scalar if x.dtype == "float32" and not x.quant else None
    return number if number is not None and is_literal(number) else with_axes(x, rank)


def row(vector: Value | None) -> list[Operand]:
    """A bias, if there is one."""
    return [shaped(vector, (1, vector.elements))] if vector else []
