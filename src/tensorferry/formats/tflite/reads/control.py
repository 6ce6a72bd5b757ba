"""The operators that call other graphs of the file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorferry.formats.tflite.reads.table import reads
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
        quants = [value.quant for value in (*inputs, *declared)]
        return b.add(op, inputs, {"graphs": graphs, "verbatim": verbatim, "quants": quants}, len(declared))


_define("WHILE", control.LOOP, ("cond", "body"))
_define("IF", control.BRANCH, ("then", "else"))
