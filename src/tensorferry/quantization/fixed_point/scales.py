"""The steps of activations, one for each channel."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Quantization
from tensorferry.quantization.calibrate.statistics import Extremes, Histogram
from tensorferry.quantization.fixed_point.arithmetic import LARGEST
from tensorferry.quantization.schemes import Grid

_UNSIGNED = Grid("uint8", 8, is_symmetric=False)
_FINEST_POWER = -7
_NARROWEST = 1 / 32
"""A channel that the samples hardly woke is given this share of the tensor's range."""
_SHARES = np.geomspace(1, 1 / 4, 17)[:, None]
_POWERS = np.array([[1], [0.5], [0.25]])


def input_quantization(seen: Extremes, is_unsigned: bool) -> Quantization:
    if is_unsigned:
        return _UNSIGNED.spanning(seen.low, seen.high, 1)
    return activation_quantization(seen, None, is_power_of_two=False)


def activation_quantization(seen: Extremes, histogram: Histogram | None, *, is_power_of_two: bool) -> Quantization:
    """With a histogram, the steps of the least squared error; else those that span the extremes."""
    reach = seen.magnitudes.astype(np.float64)
    floor = (reach.max() or 1) * _NARROWEST
    # The fewer numbers a channel has shown, the further other samples reach beyond them.
    margin = 1 + 3 / np.sqrt(histogram.counts[0].sum() + 1) if histogram else 1
    steps = np.maximum(reach * margin, floor) / LARGEST
    steps = np.exp2(np.ceil(np.log2(steps))) * _POWERS if is_power_of_two else steps * _SHARES
    steps = np.maximum(steps, 2.0**_FINEST_POWER if is_power_of_two else floor / LARGEST)
    best = np.argmin([_error(histogram, own, margin) for own in steps], 0) if histogram else 0
    return Quantization(steps[best, np.arange(reach.size)], 0, np.int8, 1)


def _error(histogram: Histogram, steps: Array, margin: float) -> Array:
    sizes, step = np.abs(histogram.centres) * margin, steps[:, None]
    errors = np.maximum(sizes - LARGEST * step, 0) ** 2 + np.minimum(sizes**2, step**2 / 12)
    return np.asarray((errors * histogram.counts).sum(1))
