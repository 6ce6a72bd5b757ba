"""A short text that tells one model from another."""

from __future__ import annotations

import hashlib

import numpy as np

from tensorferry.ir.graph import Graph

_LETTERS = 16


def digest(graph: Graph) -> str:
    """Of the operators with their names, the shapes, the wiring and the constants."""
    state, places = hashlib.sha256(), {value: place for place, value in enumerate(graph.values)}
    for node in graph.nodes:
        state.update(ascii((node.op, node.name, [places[value] for value in node.inputs])).encode())
    for value in places:
        sizes = [int(size) if isinstance(size, int) else None for size in value.dims or ()]
        state.update(ascii((value.stored_dtype.name, sizes)).encode())
        if value.is_constant and value.stored_dtype.kind != "O":
            state.update(np.ascontiguousarray(value.stored).reshape(-1).view(np.uint8).data)
    return state.hexdigest()[:_LETTERS]
