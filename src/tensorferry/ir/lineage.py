"""How a rewritten graph can name the model and the layers that it came from."""

from __future__ import annotations

import hashlib

import numpy as np

from tensorferry.ir.graph import Graph, Lineage
from tensorferry.ir.semantics.families import MOVEMENT, UNARY, WEIGHTED
from tensorferry.ir.semantics.registry import MACS

_LETTERS = 16


def lineage(model: str, as_read: Graph, rewritten: Graph) -> Lineage:
    """`model` is the digest of the source."""
    nodes = sorted(as_read.nodes, key=lambda n: (n.op in MACS or n.op in WEIGHTED, n.op not in UNARY | MOVEMENT))
    return Lineage(model, {rewritten.heir_of(node.name): node.name for node in nodes if node.name})


def digest(graph: Graph) -> str:
    """Tells one model from another: by the operators with their names, the shapes, the wiring and the constants."""
    state, places = hashlib.sha256(), {value: place for place, value in enumerate(graph.values)}
    for node in graph.nodes:
        state.update(ascii((node.op, node.name, [places[value] for value in node.inputs])).encode())
    for value in places:
        sizes = [int(size) if isinstance(size, int) else None for size in value.dims or ()]
        state.update(ascii((value.stored_dtype.name, sizes)).encode())
        if value.is_constant and value.stored_dtype.kind != "O":
            state.update(np.ascontiguousarray(value.stored).reshape(-1).view(np.uint8).data)
    return state.hexdigest()[:_LETTERS]
