"""Indices for targets whose gathers stop at a negative one, where ONNX's count from the end."""

from __future__ import annotations

from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.semantics.families import MOVEMENT

_COUNTING = ("ArgMax", "ArgMin", "NonZero", "Shape", "TopK")


def wrap_indices(graph: Graph) -> None:
    for node in graph.nodes if graph.wraps_indices else ():
        if node.op in ("Gather", "GatherND") and not _is_never_negative(indices := node.inputs[1]):
            b, x = Builder(node.name), node.inputs[0]
            first = node.attrs["axis" if node.op == "Gather" else "batch_dims"]
            axes = first if node.op == "Gather" else list(range(first, first + indices.size(-1)))
            node.set_argument(1, b.Mod(indices, b.cast(b.Gather(b.Shape(x), axes), indices.dtype)))
    graph.wraps_indices = False


def _is_never_negative(indices: Value) -> bool:
    while indices.producer and (indices.producer.op in MOVEMENT or indices.producer.op == "Cast"):
        indices = indices.producer.inputs[0]
    if indices.is_constant:
        return bool((indices.stored >= 0).all())
    is_counted = indices.producer and indices.producer.op in _COUNTING and indices is indices.producer.outputs[-1]
    return bool(is_counted) or indices.dtype.kind in "bu"
