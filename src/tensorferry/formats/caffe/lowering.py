"""From the simplified graph to one whose every node is a Caffe layer."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError
from tensorferry.formats.caffe import choices, spelling, windows
from tensorferry.formats.caffe.writes import writes
from tensorferry.ir import Builder, Graph
from tensorferry.ir.types import inverse, is_identity
from tensorferry.rewrite import rules_in
from tensorferry.rewrite.layout.images import image_layouts, transpose_boundary
from tensorferry.rewrite.lower.legalize import lower
from tensorferry.rewrite.rules import matrices
from tensorferry.rewrite.simplify import simplify


def lower_for_caffe(graph: Graph) -> None:
    if graph.state:
        raise UnsupportedError("Caffe cannot keep state between calls")
    if any(value.quant and not value.is_constant for value in graph.values):
        raise UnsupportedError("Caffe cannot hold a quantized model", hint="convert the float model that it came from")
    if others := [f"'{value.label}' is {value.dtype}" for value in graph.inputs if value.dtype != "float32"]:
        raise UnsupportedError("Caffe takes only float32 inputs", problems=others)
    if _dequantize_weights(graph) | _put_channels_first(graph):
        simplify(graph)
    _compute_constant_outputs(graph)
    lower(graph, writes.is_legal, rules_in(windows, choices, spelling, matrices))
    writes.require_legal(graph)


def _dequantize_weights(graph: Graph) -> bool:
    quantized = [value for value in graph.values if value.quant]
    for value in quantized:
        value.data, value.quant = value.array, None
    if quantized:
        graph.notes.append("Caffe has only float32, so the quantized weights are stored as that")
    graph.is_hybrid = False
    return bool(quantized)


def _put_channels_first(graph: Graph) -> bool:
    moved = {value: layout for value, layout in image_layouts(graph).items() if not is_identity(layout)}
    if moved:
        graph.notes.append(f"Caffe's images are NCHW, so these are too: {', '.join(value.label for value in moved)}")
    for value, layout in moved.items():
        transpose_boundary(graph, value, inverse(layout))
    return bool(moved)


def _compute_constant_outputs(graph: Graph) -> None:
    for value in graph.outputs if graph.inputs else ():
        alias = value.produced_by("Identity")
        if alias and alias.inputs[0].is_constant and value.dtype == "float32":
            graph.replace(value, spelling.computed_constant(Builder(alias.name), alias.inputs[0], graph.inputs[0]))
