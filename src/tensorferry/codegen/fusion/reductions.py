"""Global pools and reductions over the rows, as running totals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorferry.codegen.fusion.stage import Read, Stage, row_axis
from tensorferry.codegen.select.portable.layers import POOLS
from tensorferry.codegen.select.portable.reductions import SUMS
from tensorferry.codegen.select.steps import Call, Operand, Part, Placeholders, Step, size_of
from tensorferry.codegen.select.structs import Axis, Interval, pool_constants, sum_constants
from tensorferry.codegen.select.window import Window
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics import arguments

_FILE = "portable/totals.c"
_OPERATIONS = {
    **dict.fromkeys(("AveragePool2D", *SUMS), "add"),
    **dict.fromkeys(("MaxPool2D", "ReduceMax"), "max"),
    "ReduceMin": "min",
}


@dataclass(frozen=True)
class Dividing:
    divisor: float
    interval: Interval


def running_stage(node: Node, rows: int) -> Stage | None:
    x, y = node.inputs[0], node.output
    axis = _reduced(node) if node.op in _OPERATIONS and not x.is_constant else None
    if axis is None or rows == 1 or axis.count % rows:
        return None
    operation = _OPERATIONS[node.op]
    is_widened = x.quant and node.op in (*SUMS, *POOLS)
    totals = Value(f"the totals of {y.label}", np.int32 if is_widened else x.stored_dtype, (axis.inner,))
    if operation == "add":
        operation += "_reals" if totals.dtype.kind == "f" else "_integers"
    types: Placeholders = {"OP": operation, "INPUT_TYPE": x.stored_dtype, "TYPE": totals.dtype}
    operands: dict[str, Operand] = {"x": Part(x, 0, x.elements // rows), "totals": totals}
    row = Axis(axis.count // rows, axis.inner)
    finish = replace(_finishing(node, totals, axis.count), only_in=range(rows - 1, rows))
    step = Step([Call(_FILE, "accumulate", row, operands, range(1), types, follows_row=True), finish])
    return Stage([node], rows, [Read.in_step(x, rows)], [y], lambda _: step, totals)


def _reduced(node: Node) -> Axis | None:
    """The input as the cells that are reduced and the numbers of each, if those cells begin with its rows."""
    x = node.inputs[0]
    if node.op in POOLS:
        window = Window.of(node)
        reach = (window.kernel_height - window.pad_top, window.kernel_width - window.pad_left)
        is_global = window.pixels == 1 and reach[0] >= window.in_height and reach[1] >= window.in_width
        return Axis.of(x, [1, 2]) if is_global else None
    reduced = arguments.reduced_axes(node) or ()
    return Axis.of(x, reduced) if row_axis(x) in reduced else None


def _finishing(node: Node, totals: Value, count: int) -> Call:
    y = node.output
    operands, elements = {"x": totals, "y": y}, range(y.elements)
    if y.quant and node.op in SUMS:
        return Call(_FILE, "finish_sum", sum_constants(node), operands, elements, {"TYPE": y.stored_dtype})
    if y.quant and node.op in POOLS:
        return Call(_FILE, "finish_pool", pool_constants(node), operands, elements, {"TYPE": y.stored_dtype})
    if y.stored_dtype == "float32":
        constants = Dividing(count if node.op in ("AveragePool2D", "ReduceMean") else 1, Interval.of(node))
        return Call(_FILE, "finish_reals", constants, operands, elements)
    return Call("portable/bytes.c", "copy_bytes", None, operands, range(size_of(y)))
