"""Models that compute in float32, with weights that are stored as float16."""

from __future__ import annotations

import numpy as np

from tensorferry.ir.graph import Graph
from tensorferry.ir.nodes import Value
from tensorferry.ir.onnx.protos import element_type_of
from tensorferry.ir.types import FLOAT32, Array

_FEWEST_ELEMENTS = 16


def as_half(value: Value) -> Array | None:
    """A constant as float16, if it is a weight worth storing so, and that changes none of its numbers."""
    if not value.is_constant or value.stored_dtype != "float32" or value.elements < _FEWEST_ELEMENTS:
        return None
    with np.errstate(over="ignore"):
        half = value.stored.astype(np.float16)
    return half if np.array_equal(half, value.stored) else None


def widen_halves(graph: Graph) -> None:
    """Compute in float32 what is computed in float16, inputs and outputs included. The weights can stay halves."""
    halves = [value for value in graph.values if value.dtype == "float16"]
    if not any(not value.is_constant for value in halves) or any(node.is_opaque for node in graph.nodes):
        return
    for value in halves:
        value.dtype, value.data = FLOAT32, value.stored.astype(FLOAT32) if value.is_constant else None
        if node := value.produced_by("Cast"):
            node.attrs["to"] = element_type_of(FLOAT32)
        elif node := value.produced_by("ConstantOfShape"):
            node.attrs["value"] = node.attrs["value"].astype(FLOAT32)
    for entry in graph.state:
        entry.initial = entry.initial.astype(entry.value.stored_dtype)
    graph.half_weights = True
    graph.notes.append("float16 is computed in float32, and inputs and outputs are float32 too")
