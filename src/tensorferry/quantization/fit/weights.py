"""The scales of a layer's weights and bias."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorferry.ir import Array, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import output_channel_axis
from tensorferry.ir.semantics.families import RECURRENT, WEIGHTED
from tensorferry.quantization.schemes import Grid, Scheme
from tensorferry.rewrite.lower.integers import bias_quantization

_LARGEST_BIAS = {"int32": 2.0**30, "int64": 2.0**45}
"""What leaves the accumulator room for the products. Kernels keep 48 bits of a 64-bit one."""
_SMALLEST_MULTIPLIER_BITS = 14
"""A step of a weight that moves the result by under 2 ** -14 of a step is not worth a shift that kernels lack."""


_SHORTEST_FILTER = 16
"""A shorter one is no smaller with its scale and zero point than as floats."""


def filters(weights: Array, axis: int) -> Array:
    """One row for each output channel."""
    return np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)


def weight_quantization(grid: Grid, weights: Array, axis: int, least_scale: Array | float = 0.0) -> Quantization:
    rows = filters(weights, axis)
    if grid.is_per_channel:
        return grid.spanning(rows.min(1, initial=0), rows.max(1, initial=0), axis, least_scale)
    return grid.spanning(rows.min(initial=0), rows.max(initial=0), least_scale=np.max(least_scale))


def real_bias(node: Node) -> Array:
    channels, bias = node.inputs[1].size(output_channel_axis(node)), node.argument(2)
    return np.broadcast_to(bias.array if bias else np.float32(0), channels)


def scale_for_bias(scheme: Scheme, x: Quantization, bias: Array) -> Array:
    """A filter of zeros, or nearly, would have a scale at which its bias overflows."""
    return np.asarray(np.abs(bias.astype(np.float64)) / _LARGEST_BIAS[scheme.bias] / x.scale)


def least_weight_scale(scheme: Scheme, node: Node, bias: Array) -> Array:
    """For each filter of a node whose input and result have their scales."""
    x, y = node.inputs[0].quant, node.output.quant or node.output.consumers[0].output.quant
    assert x and y
    for_multiplier = float(y.scale) / float(x.scale) * 2.0 ** -(x.bits + _SMALLEST_MULTIPLIER_BITS)
    return np.asarray(np.maximum(scale_for_bias(scheme, x, bias), for_multiplier))


def quantized_constant(real: Array, quant: Quantization, like: Value | None = None) -> Value:
    value = Value.constant(quant.quantize(real), like.name if like else "", quant=quant)
    value.origin = like.origin if like else None
    return value


def set_bias(node: Node, scheme: Scheme, bias: Array) -> None:
    x, w = node.inputs[0].quant, node.inputs[1].quant
    assert x and w
    node.set_argument(2, quantized_constant(bias, bias_quantization(x, w, scheme.bias), node.argument(2)))


def worth_rounding(node: Node) -> Iterator[tuple[int, Value, int]]:
    """The weights that a float layer can have as integers, each with its position and its axis of filters."""
    if node.op not in WEIGHTED | RECURRENT | {"FusedLSTM", "Gather"}:
        return
    for role, w in node.weights.items():
        if role != "bias" and w.stored_dtype == "float32" and w.rank >= 2:
            # A recurrent layer's first axis is its directions.
            axis = 1 if node.op in RECURRENT else output_channel_axis(node)
            if w.elements >= _SHORTEST_FILTER * w.size(axis) > 0 and np.isfinite(w.stored).all():
                yield node.arguments.index(w), w, axis
