"""The writer's table, and what its entries share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.tflite.builtins import builtin, data_of, tensors_of
from tensorferry.formats.tflite.schema import CUSTOM, DOMAIN
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.arguments import CLAMPS, Clamp
from tensorferry.ir.types import INT32

Operand: TypeAlias = "Value | Emit | None"
_INT32_LIMIT = 2**31 - 1


class Callee(NamedTuple):
    """In place of the index of a subgraph among an operator's options. It is built only as the file is written."""

    role: str
    build: Callable[[], Graph]


class Variable(Value):
    """A tensor that only the file has, and that its operator updates in place."""


class OperatorTable(WriterTable):
    """`Emit.native` is the `Verbatim` of an operator that is written back as it was read."""

    has_fallback = True
    """Whether LiteRT's own kernels run what the runtime does not take."""
    has_int64 = True
    """If not, every such tensor is int32 in the file."""

    def takes(self, operator: Emit) -> bool:
        """Whether the runtime that the file is for has a kernel for the operator as it is. LiteRT has."""
        return True

    def takes_node(self, node: Node) -> bool:
        return self.is_legal(node) and self.takes(self.translate(node))

    def widens(self, widening: Emit) -> bool:
        """Whether these operators should make floats of small weights. If not, the file has the floats."""
        return True

    def translate(self, node: Node) -> Emit:
        if node.op.startswith(DOMAIN):
            verbatim = node.attrs["verbatim"]
            return Emit(
                node.op,
                node.arguments,
                outputs=node.outputs[: len(node.outputs) - verbatim.variables],
                native=verbatim,
            )
        return completed(super().translate(node), node)


def completed(operator: Emit, node: Node) -> Emit:
    """What an entry gave, with its results, if LiteRT has kernels for it."""
    operator.outputs = operator.outputs or node.outputs
    for each in operator.flattened():
        _check(each)
    return operator


def _check(operator: Emit) -> None:
    if operator.native or operator.op.startswith(CUSTOM):
        return
    facts, values, data = builtin(operator.op), tensors_of(operator), data_of(operator)
    assert data is not None
    require(operator.op == "DEQUANTIZE" or data.dtype.name in facts.versions, f"its kernel does not take {data.dtype}")
    ranks = [len(value.dims or ()) for value in (*values, *operator.outputs) if value]
    require(max(ranks) <= facts.most_axes, f"its kernel takes at most {facts.most_axes} axes")


writes = OperatorTable("TFLite")


def ints(numbers: Any) -> Value:
    """A constant of int32. Numbers beyond its range, which stand for "to the end", are clipped."""
    return Value.constant(np.clip(np.asarray(numbers, np.int64), -_INT32_LIMIT, _INT32_LIMIT).astype(INT32))


def like(value: Value, dtype: Any = None, shape: Any = None) -> Value:
    """A new tensor that only the file has."""
    return Value("", dtype or value.dtype, value.dims if shape is None else shape, quant=None if dtype else value.quant)


def as_int32(value: Value) -> Operand:
    """For sizes, which fit."""
    if value.is_constant:
        return ints(value.stored)
    if value.dtype == INT32:
        return value
    widening = value.produced_by("Cast")
    if widening and widening.inputs[0].dtype == INT32:
        return widening.inputs[0]
    return Emit("CAST", [value], outputs=[like(value, INT32)])


def named_clamp(bounds: Clamp, result: Value, choices: dict[str, Clamp] = CLAMPS) -> str:
    """The activation that keeps a result within `bounds`. Quantization may do part of that by itself."""

    def effect(clamp: Clamp) -> object:
        return result.quant.quantize(np.array(clamp)).tolist() if result.quant and result.quant.axis is None else clamp

    for name, clamp in sorted(choices.items(), key=lambda choice: choice[1] != bounds):
        if effect(clamp) == effect(bounds):
            return name
    raise UnsupportedError(f"TFLite has no activation that clips to {list(bounds)}")
