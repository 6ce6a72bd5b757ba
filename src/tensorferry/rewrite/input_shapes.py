"""Fixing the open dimensions of a graph's inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Builder, Graph, Shape, State, Value
from tensorferry.ir.replay import replay
from tensorferry.ir.types import format_shape
from tensorferry.rewrite.folding import fold_built


def with_input_shapes(graph: Graph, shapes: Mapping[Value, Shape]) -> Graph:
    """A new graph in which these inputs have these shapes, and everything that follows from that is known."""
    twins = {value: value.detached() for value in graph.values if value.producer is None}
    for value, shape in shapes.items():
        twins[value].dims = shape
    for node in graph.nodes:
        b = Builder(node.name)
        results = fold_built(b, replay(b, node, [value and twins[value] for value in node.arguments]))
        for old, new in zip(node.outputs, results, strict=True):
            if new.producer in b.created:
                new.name, new.origin = old.name, old.origin
            twins[old] = new
    state = [State(twins[entry.value], twins[entry.updated], entry.initial) for entry in graph.state]
    fixed = Graph([twins[value] for value in graph.inputs], [twins[value] for value in graph.outputs], state)
    for old, new in zip(graph.sinks, fixed.sinks, strict=True):
        new.name, new.origin = old.name, old.origin
    fixed.take_settings(graph)
    fixed.prune()
    return fixed


def has_open_batch(graph: Graph) -> bool:
    return any(value.dims and isinstance(value.dims[0], str) for value in graph.inputs)


def with_batch_of_one(graph: Graph) -> Graph:
    """The graph with an open first axis fixed as 1, and a note that says so."""
    batches = {value.dims[0] for value in graph.inputs if value.dims and isinstance(value.dims[0], str)}
    return with_batch_axes_of_one(graph, lambda value, axis: value.shape[axis] in batches)


def with_batch_axes_of_one(graph: Graph, is_batch: Callable[[Value, int], bool]) -> Graph:
    """The same for any axes of the inputs that are open and pass the test."""
    shapes = {
        value: tuple(
            1 if isinstance(dim, str) and is_batch(value, axis) else dim for axis, dim in enumerate(value.dims)
        )
        for value in graph.inputs
        if value.dims is not None
    }
    if all(shape == value.dims for value, shape in shapes.items()):
        return graph
    fixed = with_input_shapes(graph, shapes)
    fixed.notes.append("the open batch size was fixed as 1")
    return fixed


def require_fixed_inputs(graph: Graph, who: str) -> None:
    if unfixed := [value for value in graph.inputs if not value.is_static]:
        example = ",".join(f"{value.label}={format_shape(value.dims)}" for value in unfixed)
        raise UnsupportedError(
            f"{who} needs fixed shapes",
            problems=[f"the input '{value.label}' is {format_shape(value.dims)}" for value in unfixed],
            hint=f"fill in the sizes: --inputs {example}",
        )
