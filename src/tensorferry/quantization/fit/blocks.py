"""Weights of 4 bits with a scale for each block of a filter, in layers that compute on floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Node, Quantization, Value
from tensorferry.progress import progress
from tensorferry.quantization.fit.im2col import patches
from tensorferry.quantization.fit.least_squares import Inputs
from tensorferry.quantization.fit.rounding import is_fittable
from tensorferry.quantization.fit.stepping import Stepper, with_state
from tensorferry.quantization.fit.weights import real_bias
from tensorferry.quantization.schemes import Grid

_SHRINKS = np.linspace(1.05, 0.7, 15, dtype=np.float32)
_LEAST_SCALE = float(np.finfo(np.float16).tiny)


def has_blocks(node: Node, grid: Grid) -> bool:
    w = node.inputs[1] if node.op == "Dense" else None
    return bool(grid.block_size and w and w.is_constant and w.rank == 2 and w.size(1) % grid.block_size == 0)


def block_quantization(grid: Grid, w: Array) -> Quantization:
    """Each block gets the scale with the least squared error, among positive float16 numbers as LiteRT needs them."""
    assert grid.block_size
    low, high = -(2 ** (grid.bits - 1)), 2 ** (grid.bits - 1) - 1
    blocks = w.reshape(len(w), -1, grid.block_size)
    widest = np.maximum(blocks.max(2) / high, blocks.min(2) / low)
    best, least = widest, np.full(widest.shape, np.inf, np.float32)
    for shrink in _SHRINKS:
        scales = np.maximum(widest * shrink, _LEAST_SCALE).astype(np.float16).astype(np.float32)[..., None]
        errors = np.square(blocks - np.clip(np.rint(blocks / scales), low, high) * scales).sum(2)
        best, least = np.where(errors < least, scales[..., 0], best), np.minimum(errors, least)
    return Quantization(best, 0, grid.dtype, 1, grid.bits, block_size=grid.block_size, is_hybrid=True)


def fit_blocks(reference: Graph, graph: Graph, samples: Sequence[Sample]) -> None:
    """Rounds them again, layer by layer, so that each weight makes up for those before it on real inputs."""
    calls, twins = with_state(reference, samples), {node.output.name: node for node in graph.nodes}
    exact, rounded = Stepper(reference, calls), Stepper(graph, calls)
    layers = [node for node in reference.nodes if node.op == "Dense" and is_fittable(node)]
    for node in progress(layers, "rounding"):
        twin = twins[node.output.name]
        quant, w = twin.inputs[1].quant, node.inputs[1].array
        if not quant or not quant.block_size:
            continue
        if rows := patches(node, exact.advance(node.inputs[0]), rounded.advance(twin.inputs[0])):
            inputs, scales = Inputs(*rows, bits=quant.bits), quant.scale.repeat(quant.block_size, 1)
            integers = inputs.integers(w[None], scales[None], quant.limits)
            twin.inputs[1].data = integers[0].astype(quant.dtype)
            bias = inputs.corrected(real_bias(node), w[None], integers * scales)
            twin.set_argument(2, Value.constant(bias.astype(np.float32)))
