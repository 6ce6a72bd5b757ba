"""The type of a quantized model's inputs and outputs."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import TensorferryError
from tensorferry.ir import Graph, Node, Quantization, Value
from tensorferry.ir.heads import find_head
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.walks import readers_of, source_of
from tensorferry.options import IoType
from tensorferry.rewrite import rules_in
from tensorferry.rewrite.boundary import store_as
from tensorferry.rewrite.rules import quantized
from tensorferry.rewrite.simplify import CLEAN_UP, settle


def set_io_type(graph: Graph, io_type: IoType) -> None:
    """Store each real input and output as `io_type`, with the range that it has inside the model."""
    inner = _inner_quantizations(graph)
    if io_type != "float32" and (floats := [value.label for value, quant in inner.items() if quant is None]):
        hint = "it is in a part of the model that runs in float" if graph.is_quantized else "add --quantize"
        raise TensorferryError(f"'{floats[0]}' is not quantized, so it cannot be {io_type}", hint=hint)
    for value, quant in inner.items():
        store_as(graph, value, None if io_type == "float32" or quant is None else _as_type(quant, np.dtype(io_type)))
    settle(graph, [*CLEAN_UP, *rules_in(quantized)])


def store_boundary_as_inside(graph: Graph) -> list[str]:
    """Give float inputs and outputs the integers that they have inside the model. Returns their names."""
    inner = {value: quant for value, quant in _inner_quantizations(graph).items() if quant and not value.quant}
    names = [value.label for value in inner]
    for value, quant in inner.items():
        store_as(graph, value, quant)
    settle(graph, [*CLEAN_UP, *rules_in(quantized)])
    return names


def _inner_quantizations(graph: Graph) -> dict[Value, Quantization | None]:
    head = find_head(graph)  # Coordinates and classes have no scale to share, so detections stay floats.
    outputs = [value for value in graph.outputs if value.quant or not head or value.producer not in head.nodes]
    real = [value for value in (*graph.inputs, *outputs) if value.dtype == "float32"]
    return {value: value.quant or (_after(value) if value in graph.inputs else _before(value)) for value in real}


def _converts(node: Node) -> bool:
    return node.op == "Requantize" or keeps_quantization(node)


def _after(value: Value) -> Quantization | None:
    """The widest quantization that the model gives an input."""
    readers = readers_of(value, lambda node: keeps_quantization(node) and not node.output.quant)
    found = [node.output.quant for node in readers if node and _converts(node)]
    return max(filter(None, found), key=lambda quant: float(quant.scale.max()), default=None)


def _before(value: Value) -> Quantization | None:
    return source_of(value, lambda node: _converts(node) and not node.output.quant).quant


def _as_type(quant: Quantization, dtype: np.dtype[np.generic]) -> Quantization:
    if quant.dtype == dtype:
        return quant
    if dtype.itemsize > quant.dtype.itemsize:
        return Quantization(quant.scale, 0, dtype)
    scale, low = quant.scale * 2 ** (quant.bits - 8), np.iinfo(dtype.name).min
    return Quantization(scale, (quant.zero_point - quant.limits[0]) // 2 ** max(quant.bits - 8, 0) + low, dtype)
