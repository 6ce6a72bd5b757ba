"""Constant folding. It never turns a small constant into a large one."""

from __future__ import annotations

from tensorferry.execute.floating import evaluate_constants
from tensorferry.ir import Builder, Node, Value, folding
from tensorferry.ir.semantics.families import RANDOM

_NEVER = RANDOM | {"DequantizeLinear"}
"""A DequantizeLinear that is still a node holds weights in a form that values cannot, such as 8-bit floats."""


def folded(node: Node) -> list[Value] | None:
    """The node's results as constants, if its inputs are."""
    if not all(value.is_constant for value in node.inputs) or node.op in _NEVER or node.is_opaque:
        return None
    if node.op == "Cast" and node.inputs[0].quant and node.output.dtype == "float16":
        return None  # The weights of a float16 model stay integers.
    if node.op == "Identity" and node.output.is_output:
        return None
    if node.op == "Requantize":
        return [Builder().requantize(node.inputs[0], node.output.quant)]
    if all(value.is_static for value in node.outputs):
        if folding.would_grow(node):
            return None
        return folding.fold(node) or evaluate_constants(node)
    is_small = all(value.elements <= folding.SMALL for value in node.inputs)
    return evaluate_constants(node) if is_small and node.op in ("Compress", "NonZero", "Unique") else None


def fold_built(b: Builder, results: list[Value]) -> list[Value]:
    """Fold what a reader has just built from constants, since the next layer may need it as a shape or an axis."""
    for node in list(b.created):
        for old, new in zip(node.outputs, folded(node) or (), strict=False):
            for consumer in old.consumers:
                consumer.replace_input(old, new)
            results = [new if value is old else value for value in results]
    return results
