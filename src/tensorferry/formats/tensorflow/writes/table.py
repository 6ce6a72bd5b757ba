"""The writer's table, and what its entries share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tables import Emit, WriterTable
from tensorferry.formats.tensorflow.io.tensors import type_number
from tensorferry.ir import Array, DType, Node, Value
from tensorferry.ir.types import INT32, INT64

Operand: TypeAlias = "Value | Op | Array"

FLOATS = ("float16", "float32", "float64")
NUMBERS = (*FLOATS, "int32", "int64")


class Op:
    """A node. As an input of another, it stands for its first result.

    Its attribute T is the type of input number `data`, unless that is None. An attribute that is a type is a dtype.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Operand],
        attrs: Mapping[str, Any] = {},
        *,
        data: int | None = 0,
        dtype: DType | None = None,
        port: int = 0,
    ) -> None:
        self.name, self.inputs, self.port = name, inputs, port
        self.attrs = dict(attrs) if data is None else {"T": inputs[data].dtype, **attrs}
        self.dtype: DType = dtype or inputs[data or 0].dtype

    def result(self, index: int, dtype: DType | None = None) -> Op:
        return Op("Identity", [self], {"T": dtype or self.dtype}, dtype=dtype, port=index)


class _Table(WriterTable[Op | list[Op]]):
    def translate(self, node: Node) -> Op | list[Op]:
        written = super().translate(node)
        for value in (*node.inputs, *node.outputs):
            type_number(value.dtype)
        for quant in (value.quant for value in node.outputs if value.quant):
            require(quant.axis is None and quant.bits <= 16, f"FakeQuant cannot round to {quant}")
        count = len(written) if isinstance(written, list) else 1
        require(not any(y.uses or y.is_output for y in node.outputs[count:]), "it has more outputs than TensorFlow's")
        return written


writes = _Table("TensorFlow")


def add_writer(op: str, function: Callable[[Node], Emit]) -> None:
    """A plugin's operator. It is given the attribute T, the type of its first input, unless it sets that to None."""

    @writes(op)
    def write(node: Node) -> list[Op]:
        name, inputs, attrs = function(node)
        written = Op(name, [value for value in inputs if value], attrs, dtype=node.output.dtype)
        return [written, *(written.result(index, value.dtype) for index, value in enumerate(node.outputs) if index)]


def require_kernel(node: Node, types: Sequence[str] | None, most_axes: int = 8, data: int = 0) -> None:
    dtype = node.inputs[data].dtype
    require(types is None or dtype.name in types, f"its kernel does not take {dtype}")
    ranks = (value.rank for value in (*node.inputs, *node.outputs))
    require(max(ranks) <= most_axes, f"its kernel takes at most {most_axes} axes")


def ints(numbers: Any) -> Array:
    """A constant of int32. Numbers beyond its range, which stand for "to the end", are clipped."""
    most = np.iinfo(INT32).max
    return np.asarray(np.clip(np.asarray(numbers, np.int64), -most, most), INT32)


def cast(x: Operand, dtype: DType) -> Operand:
    return x if x.dtype == dtype else Op("Cast", [x], {"SrcT": x.dtype, "DstT": dtype}, data=None, dtype=dtype)


def as_int32(value: Value) -> Operand:
    """For sizes, which fit."""
    return ints(value.stored) if value.is_constant else cast(value, INT32)


def shape_of(x: Operand, dtype: DType = INT64) -> Op:
    return Op("Shape", [x], {"out_type": dtype}, dtype=dtype)


def reshaped(x: Operand, shape: Sequence[int]) -> Op:
    return Op("Reshape", [x, ints(shape)])


def transposed(x: Operand, perm: Sequence[int]) -> Op:
    return Op("Transpose", [x, ints(perm)])


def joined(parts: Sequence[Operand], axis: int) -> Op:
    return Op("ConcatV2", [*parts, ints(axis)], {"N": len(parts)}) if len(parts) > 1 else Op("Identity", parts)


def gathered(x: Operand, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Op:
    attrs = {"Tparams": x.dtype, "Tindices": indices.dtype, "Taxis": INT32, "batch_dims": batch_dims}
    return Op("GatherV2", [x, indices, ints(axis)], attrs, data=None)
