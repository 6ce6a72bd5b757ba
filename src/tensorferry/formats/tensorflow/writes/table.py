"""The writer's table, and what its entries share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tensorflow.io.tensors import type_number
from tensorferry.formats.tensorflow.operators import DOMAIN, STORED
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Array, DType, Node, Value
from tensorferry.ir.types import INT32, INT64

Operand: TypeAlias = "Value | Emit | Array"

FLOATS = ("float16", "float32", "float64")
NUMBERS = (*FLOATS, "int32", "int64")


def tf_node(
    name: str,
    inputs: Sequence[Operand],
    attrs: Mapping[str, Any] = {},
    *,
    data: int | None = 0,
    dtype: DType | None = None,
) -> Emit:
    """Its attribute T is the type of input number `data`, unless that is None. Types are given as dtypes."""
    typed = attrs if data is None else {"T": inputs[data].dtype, **attrs}
    return Emit(name, inputs, typed, [Value(dtype=dtype or inputs[data or 0].dtype)])


def later_result(emit: Emit, port: int, dtype: DType | None = None) -> Emit:
    """An Identity of another result than the first, whose number is `Emit.native`."""
    result = tf_node("Identity", [emit], {"T": dtype or emit.dtype}, dtype=dtype)
    result.native = port
    return result


def followed_by(first: Emit, others: Iterable[Emit]) -> Emit:
    """For a node with several results: what gives each."""
    first.then = list(others)
    return first


def _with_all_results(
    node: Node, name: str, inputs: Sequence[Value], attrs: Mapping[str, Any], data: int | None
) -> Emit:
    written = tf_node(name, inputs, attrs, data=data, dtype=node.output.dtype)
    return followed_by(written, (later_result(written, port, y.dtype) for port, y in enumerate(node.outputs[1:], 1)))


def _as_it_was(node: Node) -> Emit:
    return _with_all_results(node, node.op.removeprefix(DOMAIN), node.inputs, node.attrs[STORED], None)


class _Table(WriterTable):
    def translate(self, node: Node) -> Emit:
        written = _as_it_was(node) if node.op.startswith(DOMAIN) else super().translate(node)
        for value in (*node.inputs, *node.outputs):
            type_number(value.dtype)
        for quant in (value.quant for value in node.outputs if value.quant):
            require(quant.axis is None and quant.bits <= 16, f"FakeQuant cannot round to {quant}")
        count = 1 + len(written.then)
        require(not any(y.uses or y.is_output for y in node.outputs[count:]), "it has more outputs than TensorFlow's")
        return written


writes = _Table("TensorFlow")


def add_writer(op: str, function: Callable[[Node], Emit]) -> None:
    """A plugin's operator. It is given the attribute T, the type of its first input, unless it sets that to None."""

    @writes(op)
    def write(node: Node) -> Emit:
        name, inputs, attrs = function(node)
        return _with_all_results(node, name, [value for value in inputs if value], attrs, 0)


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
    return x if x.dtype == dtype else tf_node("Cast", [x], {"SrcT": x.dtype, "DstT": dtype}, data=None, dtype=dtype)


def as_int32(value: Value) -> Operand:
    """For sizes, which fit."""
    return ints(value.stored) if value.is_constant else cast(value, INT32)


def shape_of(x: Operand, dtype: DType = INT64) -> Emit:
    return tf_node("Shape", [x], {"out_type": dtype}, dtype=dtype)


def reshaped(x: Operand, shape: Sequence[int]) -> Emit:
    return tf_node("Reshape", [x, ints(shape)])


def transposed(x: Operand, perm: Sequence[int]) -> Emit:
    return tf_node("Transpose", [x, ints(perm)])


def joined(parts: Sequence[Operand], axis: int) -> Emit:
    return (
        tf_node("ConcatV2", [*parts, ints(axis)], {"N": len(parts)}) if len(parts) > 1 else tf_node("Identity", parts)
    )


def gathered(x: Operand, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Emit:
    attrs = {"Tparams": x.dtype, "Tindices": indices.dtype, "Taxis": INT32, "batch_dims": batch_dims}
    return tf_node("GatherV2", [x, indices, ints(axis)], attrs, data=None)
