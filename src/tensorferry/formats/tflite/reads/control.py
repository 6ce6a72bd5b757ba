"""The operators that call other graphs of the file, and the tensor lists that loops carry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.reading.operators import lists
from tensorferry.formats.tflite.flex import FLEX
from tensorferry.formats.tflite.reads.table import reads
from tensorferry.formats.tflite.stand_ins import StandIn
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops import control


def _define(name: str, op: str, roles: tuple[str, str]) -> None:
    @reads(name)
    def call(
        b: Builder,
        *inputs: Value,
        subgraph: Callable[[int], control.Subgraph],
        declared: list[Value],
        verbatim: Any,
        **indices: int,
    ) -> list[Value]:
        graphs = [subgraph(indices[f"{role}_subgraph_index"]) for role in roles]
        if any(isinstance(value, StandIn) for value in inputs):
            require(op == control.LOOP, "a branch on a complex tensor or a list is not supported")
            return control.loop(b, *inputs, graphs=graphs, verbatim=verbatim, quants=None)
        quants = [value.quant for value in (*inputs, *declared)]
        return b.add(op, inputs, {"graphs": graphs, "verbatim": verbatim, "quants": quants}, len(declared))


_define("WHILE", control.LOOP, ("cond", "body"))
_define("IF", control.BRANCH, ("then", "else"))
for _name, _function in lists.OPERATORS.items():
    reads(FLEX + _name, inert=(*lists.INERT, "element_dtype"))(_function)
