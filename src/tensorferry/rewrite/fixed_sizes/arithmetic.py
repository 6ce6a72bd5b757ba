"""Follows the arithmetic on sizes further than the builder does, which knows no bounds for them."""

from __future__ import annotations

import contextlib
import functools

from tensorferry.errors import Declined
from tensorferry.ir import Node, Value
from tensorferry.ir.folding import known_elements
from tensorferry.rewrite.fixed_sizes.tensors import Counts, number

_EXTREMES = {"Max": "Max", "Min": "Min", "ReduceMax": "Max", "ReduceMin": "Min", "Relu": "Max"}
_EXACT_TYPES = ("float32", "float64", "int32", "int64")


def with_known_size(counts: Counts, y: Value) -> Value:
    """`y`, or an equal value whose bounds are known."""
    node = y.producer
    if not node or y.symbolic is not None or all(x.symbolic is None for x in node.inputs):
        return y
    if node.op == "Cast" and y.dtype.name in _EXACT_TYPES:
        y.symbolic = node.inputs[0].symbolic
    elif y.elements == 1:
        with contextlib.suppress(Declined):
            if size := _single_size(counts, node):
                return _cast(counts, counts.b.reshape(size, y.shape), y)
    return y


def _cast(counts: Counts, x: Value, like: Value) -> Value:
    y = counts.b.cast(x, like.dtype)
    y.symbolic = x.symbolic
    return y


def _single_size(counts: Counts, node: Node) -> Value | None:
    b = counts.b
    operands = node.inputs[:1] if node.op.startswith("Reduce") else node.inputs
    if node.op not in (*_EXTREMES, "Clip", "ReduceSum") or any(known_elements(x) is None for x in operands):
        return None
    sizes = [size for x in operands for size in counts.elements(_cast(counts, x, number(0)))]
    if node.op == "ReduceSum":
        return functools.reduce(b.Add, sizes)
    if node.op == "Clip":
        size = counts.extreme("Max", sizes[0], sizes[1]) if node.argument(1) else sizes[0]
        return counts.extreme("Min", size, sizes[-1]) if node.argument(2) else size
    sizes += [number(0)] * (node.op == "Relu")
    return functools.reduce(functools.partial(counts.extreme, _EXTREMES[node.op]), sizes)
