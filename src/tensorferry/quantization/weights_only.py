"""The schemes that need no calibration, since only weights are rounded."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tensorferry.ir import Array, Graph, Node
from tensorferry.ir.float16 import as_half
from tensorferry.ir.semantics.arguments import output_channel_axis
from tensorferry.ir.semantics.families import RECURRENT, WEIGHTED
from tensorferry.quantization.fit.weights import weight_quantization
from tensorferry.quantization.plan.placement import signal_nodes
from tensorferry.quantization.schemes import Grid

Changes = list[tuple[Array, Array]]
"""Each rounded constant, before and after."""

_SHORTEST_FILTER = 16
"""A shorter one is no smaller with its scale and zero point than as floats."""


def to_halves(graph: Graph, kept: Collection[Node]) -> Changes:
    graph.half_weights, changes = True, []
    for value in dict.fromkeys(value for node in signal_nodes(graph) for value in node.inputs):
        if value.is_constant and value.stored_dtype == "float32" and not any(node in kept for node in value.uses):
            exact = value.stored
            with np.errstate(over="ignore"):
                value.data = exact.astype(np.float16).astype(np.float32)
            if as_half(value) is None or (np.isfinite(exact) != np.isfinite(value.data)).any():
                value.data = exact
            else:
                changes.append((exact, value.data))
    return changes


def to_integers(graph: Graph, grid: Grid, kept: Collection[Node]) -> Changes:
    changes = []
    for node in signal_nodes(graph):
        if node.op not in WEIGHTED | RECURRENT | {"Gather"}:
            continue
        for role, w in node.weights.items():
            if role == "bias" or w.stored_dtype != "float32" or w.rank < 2 or any(user in kept for user in w.uses):
                continue
            # A recurrent layer's first axis is its directions.
            exact, axis = w.stored, 1 if node.op in RECURRENT else output_channel_axis(node)
            if w.elements >= _SHORTEST_FILTER * w.size(axis) > 0 and np.isfinite(exact).all():
                w.quant = weight_quantization(grid, exact, axis).changed(is_hybrid=True)
                w.data = w.quant.quantize(exact)
                changes.append((exact, w.array))
    return changes
