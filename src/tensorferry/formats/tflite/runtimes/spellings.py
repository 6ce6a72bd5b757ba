"""Other operators for a node than the writer's first choice, for a runtime that lacks that one."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.execute.floating import FloatExecutor
from tensorferry.formats.tflite.writes.table import ints, like
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import Entry
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import UNARY
from tensorferry.ir.types import INT32


def sized_slice(node: Node) -> Emit:
    """SLICE takes an axis more than STRIDED_SLICE in TFLite Micro."""
    x, parts = node.inputs[0], arguments.slices(node)
    require(parts and all(part.step in (None, 1) for part in parts), "its steps must be 1")
    starts = [range(size)[part].start for size, part in zip(x.static_shape, parts or (), strict=True)]
    return Emit("SLICE", [x, ints(starts), ints(node.output.static_shape)], version=5 if x.rank > 4 else 1)


def table_lookup(node: Node) -> Emit:
    """Any function of one int8 number is exactly a table of 256."""
    x, y = node.inputs[0], node.output
    is_of_bytes = all(value.quant and value.quant.axis is None and value.stored_dtype == "int8" for value in (x, y))
    require(is_of_bytes and all(value.is_constant for value in node.inputs[1:]), "it is no function of int8 numbers")
    every = Value.constant(x.to_real(np.arange(-128, 128).astype(np.int8)))
    argument = Value(shape=every.shape)
    others = [value and value.detached() for value in node.arguments[1:]]
    (real,) = FloatExecutor(Graph([argument], Builder().rebuild(node, [argument, *others]))).evaluate([every.stored])
    table = Value.constant(y.to_stored(real), f"{node.name}/table", quant=y.quant)
    places = Emit(
        "ADD", [Emit("CAST", [x], outputs=[like(x, INT32)], version=3), ints([128])], outputs=[like(x, INT32)]
    )
    return Emit("GATHER", [table, places], {"axis": 0})


def spellings_of(node: Node) -> list[Entry]:
    if node.op == "Slice":
        return [sized_slice]
    is_function = node.op in UNARY - {"Cast", "Identity", "Requantize"}
    return [table_lookup] if is_function and node.inputs[0].quant and node.output.quant else []
