"""int32 in place of int64, for the runtimes that have next to none. Only the file differs, not the graph."""

from __future__ import annotations

import functools

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.builtins import tensors_of
from tensorferry.formats.tflite.schema import type_of
from tensorferry.formats.tflite.writes.table import ints
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.types import INT32, INT64
from tensorferry.rewrite.boundary import wrap_input, wrap_output

_TYPE_OPTIONS = ("in_data_type", "out_data_type", "out_type", "output_type")
_BOUNDS = ("MAXIMUM", "MINIMUM")


def is_wide(value: Value) -> bool:
    return value.dtype == INT64


def fits_int32(value: Value) -> bool:
    """As far as is known."""
    return not (is_wide(value) and value.is_constant) or np.array_equal(value.stored, value.stored.astype(INT32))


def narrow_value(value: Value) -> Value:
    if not is_wide(value):
        return value
    twin = ints(value.stored) if value.is_constant else Value("", INT32, value.dims)
    twin.name = value.name
    return twin


def narrow_operator(operator: Emit) -> Emit:
    """One operator as the file will have it, without what is nested in it."""
    inputs = tensors_of(operator)
    if operator.native or not any(value and is_wide(value) for value in (*inputs, *operator.outputs)):
        return operator
    twins = {value: narrow_value(value) for value in inputs if value}
    require(all(map(fits_int32, twins)) or operator.op in _BOUNDS, "it has a constant that does not fit int32")
    wide, narrow = type_of(INT64), type_of(INT32)
    attrs = {key: narrow if key in _TYPE_OPTIONS and item == wide else item for key, item in operator.attrs.items()}
    outputs = list(map(narrow_value, operator.outputs))
    return Emit(operator.op, [value and twins[value] for value in inputs], attrs, outputs, version=operator.version)


def is_idle_cast(operator: Emit) -> bool:
    """Whether narrowing leaves it nothing to do."""
    return operator.op == "CAST" and all(
        x and x.dtype in (INT32, INT64) for x in (*tensors_of(operator), *operator.outputs)
    )


def narrow_boundary(graph: Graph) -> None:
    inputs, outputs = ([value for value in side if is_wide(value)] for side in (graph.inputs, graph.outputs))
    if changed := [value.label for value in (*inputs, *outputs)]:
        graph.notes.append(f"these are int32, not int64, and all arithmetic on them is too: {', '.join(changed)}")
    for value in inputs:
        wrap_input(graph, value, Value("", INT32, value.dims), functools.partial(Builder.cast, dtype=INT64))
    for value in outputs:
        wrap_output(graph, value, functools.partial(Builder.cast, dtype=INT32))
