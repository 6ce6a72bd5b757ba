"""The schemes that need no calibration, since only weights are rounded."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tensorferry.ir import Array, Graph, Node
from tensorferry.ir.float16 import as_half
from tensorferry.quantization.fit.blocks import block_quantization, has_blocks
from tensorferry.quantization.fit.weights import weight_quantization, worth_rounding
from tensorferry.quantization.plan.placement import signal_nodes
from tensorferry.quantization.schemes import FILTERS, Grid

Changes = list[tuple[Array, Array]]
"""Each rounded constant, before and after."""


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
    """Where the grid has blocks, the weights that cannot have them get 8 bits and a scale for each filter."""
    changes, plain = [], FILTERS if grid.block_size else grid
    for node in signal_nodes(graph):
        for _, w, axis in worth_rounding(node):
            if not any(user in kept for user in w.uses):
                exact, is_in_blocks = w.stored, all(has_blocks(user, grid) and user.inputs[1] is w for user in w.uses)
                w.quant = (
                    block_quantization(grid, exact)
                    if is_in_blocks
                    else weight_quantization(plain, exact, axis).changed(is_hybrid=True)
                )
                w.data = w.quant.quantize(exact)
                changes.append((exact, w.array))
    return changes
