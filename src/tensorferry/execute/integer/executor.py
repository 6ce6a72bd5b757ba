"""Runs a lowered graph node by node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer import kernels
from tensorferry.execute.runtime import Runtime
from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.semantics.kernels import KERNELS, apply_kernel

Compute = Callable[[Sequence[Any]], list[Array]]


class IntegerExecutor(Runtime):
    """For a lowered graph of fixed shapes. A node without an integer kernel runs in the float executor."""

    name = "the integer executor"

    def __init__(self, graph: Graph, preparing: Callable[[Node], Compute] | None = None) -> None:
        self.graph = graph
        self._steps = [(node, (preparing or prepare)(node)) for node in graph.nodes]
        self.reset()

    def reset(self) -> None:
        self.state = [entry.initial for entry in self.graph.state]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = self._evaluate(inputs)
        return [arrays[value] for value in self.graph.outputs]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return {value.name: array for value, array in self._evaluate(inputs).items() if value.name and value.producer}

    def _evaluate(self, inputs: Sequence[Array]) -> dict[Value, Array]:
        given = zip(self.graph.sources, (*inputs, *self.state), strict=True)
        arrays = {value: np.asarray(array, value.stored_dtype) for value, array in given}
        for node, compute in self._steps:
            results = compute([value and arrays.get(value, value.data) for value in node.arguments])
            arrays.update(zip(node.outputs, map(np.asarray, results), strict=True))
        self.state = [arrays[entry.updated] for entry in self.graph.state]
        return arrays


def prepare(node: Node) -> Compute:
    if kernels.has_arithmetic(node):
        return functools.partial(kernels.compute, node)
    if node.op in KERNELS and kernels.only_chooses(node):
        return functools.partial(apply_kernel, node)
    twins = [value and value.detached() for value in node.arguments]
    fed = {place: twin for place, twin in enumerate(twins) if twin and not twin.is_constant}
    alone = Node(node.op, twins, node.attrs, [value.detached() for value in node.outputs], node.name)
    executor = FloatExecutor(Graph(fed.values(), alone.outputs))
    return lambda arrays: executor.run([arrays[place] for place in fed])
