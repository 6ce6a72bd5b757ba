"""What may explain a difference between two models' tensors: rounding, rescaled channels, or the constants."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.check.layers import largest
from tensorferry.ir import Array, Graph, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import is_hybrid

_ROUNDING = {4: 0.3, 8: 0.02, 16: 0.005}
"""For weights or activations of so many bits: the error of a channel, over the tensor's largest number, that
rounding explains."""
_FEWEST_IN_A_CHANNEL = 16
_FEWEST_FOR_A_GAIN = 3
_NOISE_LEFT_BY_GAINS = 0.4
_NO_GAIN = 0.02
_SAME_SCALE = 1e-3


def _precision(graph: Graph) -> tuple[int, int, bool]:
    """The fewest bits of any activation and of any weight, and whether the runtime quantizes as it goes."""

    def bits(value: Value) -> int:
        return min(value.quant.bits if value.quant else 8 * value.dtype.itemsize, 32)

    values = [value for value in graph.values if value.dtype.kind in "fV"]
    activations = min((bits(value) for value in values if not value.is_constant), default=32)
    weights = min((bits(value) for value in values if value.is_constant), default=32)
    return activations, min(weights, 16 if graph.half_weights else 32), any(map(is_hybrid, graph.nodes))


def rounding_between(ours: Graph, theirs: Graph) -> float | None:
    """A bound for `channel_error`; None for models of one precision, which should agree as a conversion does."""
    a, z = _precision(ours), _precision(theirs)
    fewest = min(*a[:2], *z[:2])
    return None if a == z else _ROUNDING[4 if fewest < 8 else 8 if fewest < 16 else 16]


def clipped(real: Array, quant: Quantization | None) -> Array:
    if quant is None:
        return real
    low, high = ((limit - quant.zero_point) * quant.scale for limit in quant.limits)
    return np.asarray(np.clip(real, low.min(), high.max()))


def _channel_axes(stacked: Array, fewest: int) -> list[int]:
    """Either end of a tensor may be its channels. The first axis is the sample's."""
    ends = dict.fromkeys([2, stacked.ndim - 1] if stacked.ndim > 2 else [])
    return [axis for axis in ends if stacked.size >= fewest * stacked.shape[axis] > 0]


def _per_channel(stacked: Array, axis: int) -> Array:
    return np.asarray(stacked.sum(tuple(other for other in range(stacked.ndim) if other != axis), keepdims=True))


def channel_error(expected: Array, got: Array, step: float) -> float:
    """The root mean square error of the worst channel, beyond one `step`, over the largest number."""
    squares = np.square(expected - got)
    means = [squares.sum() / max(squares.size, 1)]
    for axis in _channel_axes(squares, _FEWEST_IN_A_CHANNEL):
        means.append(_per_channel(squares, axis).max() * squares.shape[axis] / squares.size)
    return float(np.sqrt(np.max(means)) - step) / (largest(expected) or 1)


def channel_gains(expected: Array, got: Array, fewest: int) -> Array | None:
    """A factor for each channel, as after equalization, if `fewest` or more account for most of the difference."""
    is_inside = (got > got.min(initial=0)) & (got < got.max(initial=0))
    a, z = np.where(is_inside, expected, 0), np.where(is_inside, got, 0)
    best, least = None, _NOISE_LEFT_BY_GAINS * np.square(a - z).sum()
    for axis in _channel_axes(a, _FEWEST_FOR_A_GAIN):
        with np.errstate(all="ignore"):
            gains = _per_channel(a * z, axis) / _per_channel(a * a, axis)
        gains = np.where(np.isfinite(gains) & (gains > 0), gains, 1)
        if (noise := np.square(a * gains - z).sum()) < least and (abs(gains - 1) > _NO_GAIN).sum() >= fewest:
            best, least = gains[0], noise
    return best


def changed_constants(ours: Sequence[Node], theirs: Sequence[Node], results: tuple[Value, Value]) -> str | None:
    """Between two quantized layers, a changed scale or weight may move no result by more than right kernels differ."""
    a, z = (value.quant for value in results)
    if a and z and a.bits == z.bits and a.axis is z.axis is None and abs(z.scale - a.scale) > _SAME_SCALE * a.scale:
        return f"its scale is {z.scale:.6g}, not {a.scale:.6g}"
    weights = [
        [v for node in nodes for v in node.inputs if v.is_constant and v.quant and v.quant.bits <= 8 and v.rank > 1]
        for nodes in (ours, theirs)
    ]
    may_be_folded = any(node.op in ("BatchNormalization", "Div", "Mul") for node in (*ours, *theirs))
    if (
        not may_be_folded
        and len(weights[0]) == len(weights[1]) == 1
        and weights[0][0].elements == weights[1][0].elements
    ):
        # Sorted, they can be compared in any layout.
        first, second = (np.sort(found[0].array, axis=None) for found in weights)
        if not np.allclose(first, second, rtol=_SAME_SCALE, atol=0):
            return "its quantized weights differ"
    return None
