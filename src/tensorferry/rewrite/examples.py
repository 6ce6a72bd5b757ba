"""A pattern made from a small model."""

from __future__ import annotations

import contextlib
import dataclasses
import re

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.naming import Namer
from tensorferry.rewrite.engine.journal import journal
from tensorferry.rewrite.engine.patterns import NodePattern, Pattern, Variable, op, var, weight
from tensorferry.rewrite.engine.rules import REGISTRY
from tensorferry.rewrite.simplify import simplify


def pattern_of(example: Graph) -> Pattern:
    """Inputs and layers are captured by their names, made into identifiers; a layer's weights as `<layer>_<role>`."""
    if len(example.outputs) != 1:
        raise UsageError(f"an example must have one output, not {len(example.outputs)}")
    graph = example.copy()
    with journal(skip=[item.name for item in REGISTRY.user_rules]):
        simplify(graph)
    pattern = _spelled_out(graph)
    with contextlib.suppress(UsageError):  # Simplifying may have removed what a pattern cannot hold.
        if isinstance(pattern, NodePattern):
            return dataclasses.replace(pattern, as_read=_spelled_out(example))
    return pattern


def _spelled_out(graph: Graph) -> Pattern:
    namer = Namer(lambda name: re.sub(r"\W|^(?=\d)|^$", "_", name))
    patterns: dict[Value, Pattern] = {value: getattr(var, namer(value.name)) for value in graph.inputs}
    for node in graph.nodes:
        # Transposes at the example's edges only come from its format's layout.
        if node.op == "Transpose" and (node.inputs[0] in graph.inputs or node.output.is_output):
            patterns[node.output] = patterns[node.inputs[0]]
            continue
        if any(value.uses or value.is_output for value in node.outputs[1:]):
            raise UsageError(f"{node} has several results, which a pattern cannot hold")
        name = namer(node.name or node.op)
        operands = [value and (patterns.get(value) or _constant(node, value, name, namer)) for value in node.arguments]
        attrs = {key: value for key, value in node.attrs.items() if not isinstance(value, np.ndarray)}
        patterns[node.output] = op[node.op](*operands, **attrs).named(name)
    return patterns[graph.outputs[0]]


def _constant(node: Node, value: Value, layer: str, namer: Namer) -> Variable:
    """A weight may be any constant, and so may a shape. Other numbers, such as axes and bounds, must be equal."""
    role = next((role for role, held in node.weights.items() if held is value), None)
    captured: Variable = getattr(weight, namer(f"{layer}_{role or 'constant'}"))
    if role or node.op == "Reshape" or (value.dtype.kind == "f" and value.elements > 1):
        return captured
    return captured.where(
        lambda other: other.elements == value.elements and np.allclose(other.array.ravel(), value.array.ravel())
    )
