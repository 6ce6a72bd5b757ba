"""Loops and branches over a file's other graphs. Any other format than their own gets them unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensorferry.errors import Declined, require
from tensorferry.ir import limits
from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Value
from tensorferry.ir.onnx.functions import either
from tensorferry.ir.semantics.registry import operator

LOOP, BRANCH = "SubgraphLoop", "SubgraphBranch"
Subgraph: TypeAlias = Callable[[Builder, Sequence[Value], dict[Any, Value]], list[Value]]
"""Builds one of the file's other graphs on some inputs. Calls that share the dictionary share their constants."""


@operator(LOOP)
def loop(b: Builder, *inputs: Value, graphs: Sequence[Subgraph], verbatim: Any, quants: Any) -> list[Value]:
    (condition, body), state = graphs, list(inputs)
    constants: dict[Any, Value] = {}
    advice = "" if all(value.is_static for value in inputs) else "; fixing the open sizes with --inputs may give it one"
    for _ in range(limits.MOST_UNROLLED_STEPS + 1):
        (goes_on,) = condition(b, state, constants)
        require(goes_on.is_constant, "loops are unrolled, and this one has no fixed number of steps" + advice)
        if not goes_on.scalar:
            return state
        state = body(b, state, constants)
    raise Declined("it has too many steps to unroll")


@operator(BRANCH)
def branch(
    b: Builder, condition: Value, *inputs: Value, graphs: Sequence[Subgraph], verbatim: Any, quants: Any
) -> list[Value]:
    if condition.is_constant:
        return graphs[not condition.scalar](b, inputs, {})
    pairs = zip(*(graph(b, inputs, {}) for graph in graphs), strict=True)
    return [either(b, b.reshape(condition, ()), *pair) for pair in pairs]
