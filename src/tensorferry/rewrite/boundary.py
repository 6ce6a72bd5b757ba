"""Changing what a caller hands over and receives, while the model inside stays as it is."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.ir import Builder, Graph, Quantization, Value

Conversion = Callable[[Builder, Value], Value]


def wrap_input(graph: Graph, inner: Value, outer: Value, convert: Conversion) -> None:
    """Make `outer` the input in place of `inner`, under its name; `convert` turns one into the other."""
    graph.inputs[graph.inputs.index(inner)] = outer
    outer.name, outer.origin, inner.name, inner.origin = inner.name, inner.origin, "", None
    graph.replace(inner, convert(Builder(outer.label), outer))


def wrap_output(graph: Graph, inner: Value, convert: Conversion) -> Value:
    """Make what `convert` builds from an output the output, under its name."""
    outer = graph.swap_sink(inner, convert(Builder(inner.label), inner))
    outer.name, outer.origin, inner.name, inner.origin = inner.name, inner.origin, "", None
    return outer


def store_as(graph: Graph, value: Value, quant: Quantization | None) -> None:
    """Have an input or an output cross the boundary as `quant` says, or as floats."""
    if value.quant == quant:
        return
    if value in graph.inputs:
        wrap_input(graph, value, Value(shape=value.dims, quant=quant), lambda b, x: b.requantize(x, value.quant))
    else:
        wrap_output(graph, value, lambda b, y: b.requantize(y, quant))


def return_floats(graph: Graph) -> None:
    """For sources that only simulate quantization, and so give floats."""
    for value in list(graph.outputs):
        store_as(graph, value, None)
