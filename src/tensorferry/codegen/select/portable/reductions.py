"""Operators that go along an axis: reductions, searches and normalizations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.footprints import row_by_row
from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Step
from tensorferry.codegen.select.structs import (
    Axis,
    Multiplier,
    Storage,
    rows_before,
    sum_constants,
)
from tensorferry.codegen.select.table import Kernel, reals
from tensorferry.errors import require
from tensorferry.execute.integer import parameters, wide_functions
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments

SUMS = ("ReduceMean", "ReduceSum")


@dataclass(frozen=True)
class Ranking:
    axis: Axis
    kept: int


@dataclass(frozen=True)
class SoftmaxS8:
    axis: Axis
    reach: int
    """The length of the table of exponentials. Beyond it they are 0."""
    multiplier: Multiplier
    """From probabilities to steps. A mantissa of 0 leaves only the shift."""
    storage: Storage


@dataclass(frozen=True)
class SoftmaxS16:
    axis: Axis
    multiplier: Multiplier
    """From the input's steps to those of the table of exponentials."""


@dataclass(frozen=True)
class Lrn:
    channels: int
    size: int
    alpha: float
    beta: float
    bias: float


def neighbouring_axes(node: Node) -> None:
    axes = arguments.reduced_axes(node)
    require(axes and axes[-1] - axes[0] < len(axes), "its axes must be constants, and neighbours")
    require(node.inputs[0].elements, "its input is empty")


def reduced_rows(node: Node) -> range:
    return rows_before(node.inputs[0], min(arguments.reduced_axes(node) or ()))


def _sum(node: Node) -> Step:
    function, operands = "sum_steps" if node.output.quant else "sum_f32", {"x": node.inputs[0], "y": node.output}
    types = {"TYPE": node.output.stored_dtype}
    return Step([Call("portable/reductions.c", function, sum_constants(node), operands, reduced_rows(node), types)])


def _reduce(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    kind = "reals" if x.dtype.kind == "f" else "integers"
    name = {"ReduceMax": "max", "ReduceMin": "min", "ReduceProd": f"mul_{kind}", "ReduceSum": f"add_{kind}"}[node.op]
    axis = Axis.of(x, arguments.reduced_axes(node) or ())
    placeholders: Placeholders = {"OP": name, "TYPE": x.stored_dtype}
    return Step([Call("portable/reductions.c", "reduce", axis, {"x": x, "y": y}, reduced_rows(node), placeholders)])


def _find(node: Node) -> Step:
    x, axis, name = node.inputs[0], node.attrs["axis"], "greater" if node.op == "ArgMax" else "less"
    placeholders: Placeholders = {"OP": name + "_or_equal" * node.attrs["select_last_index"], "TYPE": x.stored_dtype}
    operands, rows = {"x": x, "y": node.output}, rows_before(x, axis)
    return Step([Call("portable/reductions.c", "find", Axis.of(x, [axis]), operands, rows, placeholders)])


def _top_k(node: Node) -> Step:
    x, (values, indices), axis = node.inputs[0], node.outputs, node.attrs["axis"]
    placeholders: Placeholders = {"OP": "greater" if node.attrs["largest"] else "less", "TYPE": x.stored_dtype}
    constants, operands = Ranking(Axis.of(x, [axis]), values.size(axis)), {"x": x, "y": values, "places": indices}
    return Step([Call("portable/reductions.c", "top_k", constants, operands, rows_before(x, axis), placeholders)])


def _softmax(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    axis, rows = Axis.of(x, [node.attrs["axis"]]), rows_before(x, node.attrs["axis"])
    footprints = {x: row_by_row(len(rows), axis.count * axis.inner, is_buffered=axis.inner == 1)}
    if not y.quant:
        return Step([Call("portable/softmax_f32.c", "softmax_f32", axis, {"x": x, "y": y}, rows)], footprints)
    if parameters.is_wide(node):
        exponentials, reciprocals = wide_functions.softmax_tables()
        operands: dict[str, Operand] = {"x": x, "exponentials": exponentials, "reciprocals": reciprocals, "y": y}
        wide = SoftmaxS16(axis, Multiplier.of(wide_functions.distance_multiplier(node)))
        return Step([Call("int16/softmax.c", "softmax_s16", wide, operands, rows)], footprints)
    table = np.trim_zeros(parameters.softmax_exponentials(node), "b").astype(np.int32)
    constants = SoftmaxS8(axis, len(table), Multiplier.of(parameters.softmax_multiplier(node)), Storage.of(node))
    call = Call("portable/softmax_s8.c", "softmax_s8", constants, {"x": x, "exponentials": table, "y": y}, rows)
    return Step([call], footprints)


def _local_response_normalization(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    return Step([Call("portable/lrn.c", "lrn_f32", Lrn(x.size(3), **node.attrs), {"x": x, "y": y}, rows_before(x, 3))])


KERNELS = [
    Kernel(SUMS, _sum, [neighbouring_axes, reals]),
    Kernel(["ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"], _reduce, [neighbouring_axes]),
    Kernel(["ArgMax", "ArgMin"], _find),
    Kernel(["TopK"], _top_k),
    Kernel(["Softmax"], _softmax, [reals]),
    Kernel(["LRN2D"], _local_response_normalization, [reals]),
]
