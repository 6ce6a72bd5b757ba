"""Ways to choose the range of an activation."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.quantization.calibrate.statistics import Histogram
from tensorferry.quantization.plan.channels import is_gate
from tensorferry.quantization.schemes import Grid, Range

_TAIL = 1e-5
"""The share of the numbers that a percentile range leaves out at each end."""
_SHARES = np.geomspace(1 / 64, 1, 97)
"""The parts of an extreme that are tried as a bound."""
_LOGIT_SHARES = np.linspace(1, 0, 21)[:-1]
_ENOUGH_NUMBERS, _MOST_HEADROOM = 20_000, 1.5
FLAT_SIGMOID = 9 * math.log(2)
"""Beyond this a sigmoid of 8 bits gives its least or its greatest integer."""
_EVERYTHING: Range = (-np.inf, np.inf)


def percentile_range(histogram: Histogram, factors: Array | float, grid: Grid) -> Range:
    centres, counts = histogram.pooled(factors)
    running, (low, high) = np.cumsum(counts), histogram.extremes.times(factors).range()
    first, last = np.searchsorted(running, running[-1] * np.array([_TAIL, 1 - _TAIL]))
    half = (centres[1] - centres[0]) / 2
    return max(float(centres[first] - half), low), min(float(centres[last] + half), high)


def mse_range(histogram: Histogram, factors: Array | float, grid: Grid) -> Range:
    """The least squared error: that of clipping, plus step ** 2 / 12 for each number that is rounded."""
    centres, counts = histogram.pooled(factors)
    low, high = histogram.extremes.times(factors).range()
    lows, highs = low * _SHARES[:, None], high * _SHARES[:, None]
    below, above = np.maximum(lows - centres, 0) ** 2 @ counts, np.maximum(centres - highs, 0) ** 2 @ counts
    errors = below[:, None] + above + grid.steps(lows, highs.T) ** 2 / 12 * (counts.sum() - histogram.zeros)
    best_low, best_high = np.unravel_index(errors.size - 1 - errors.ravel()[::-1].argmin(), errors.shape)
    return lows.item(best_low), highs.item(best_high)


def headroom(count: int, grid: Grid) -> float:
    """What to widen a range by that rests on `count` numbers, since other data reaches further.

    It balances the coarser step against the expected clipping of a tail that falls off exponentially.
    """
    if grid.bits > 8:
        return _MOST_HEADROOM**2
    tail = math.log(max(count, 3))
    return min(1 + max(math.log(_ENOUGH_NUMBERS / max(count, 1)), 0) / (2 * tail), _MOST_HEADROOM)


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def logit_range(rows: Array, bounds: Range, grid: Grid) -> Range:
    """The least error after a softmax, to which logits far below the largest are all alike."""
    wanted = _softmax(rows)
    spread = wanted**2 * (1 - 2 * wanted + (wanted**2).sum(-1, keepdims=True))

    def error(candidate: Range) -> float:
        # The expected effect of rounding; its actual effect on a few rows would be mostly luck.
        rounding = float(grid.steps(*candidate)) ** 2 / 12 * spread.sum()
        return float(((_softmax(np.clip(rows, *candidate)) - wanted) ** 2).sum() + rounding)

    low = min((bounds[0] * share for share in _LOGIT_SHARES), key=lambda low: error((low, bounds[1])))
    high = min((bounds[1] * share for share in _LOGIT_SHARES), key=lambda high: error((low, high)))
    # Other samples reach further, and a step too coarse costs less than a logit that is cut.
    return max(bounds[0], 1.15 * low), min(bounds[1], 1.15 * high)


def useful_ranges(graph: Graph, bits: int) -> dict[Value, Range]:
    """For each tensor, the interval beyond which all that read it give the same result, to within half a step."""
    flat = FLAT_SIGMOID + (bits - 8) * np.log(2)
    saturating = {"Sigmoid": (-flat, flat), "Tanh": (-flat / 2, flat / 2), "HardSwish": (-3.0, np.inf)}
    found: dict[Value, Range] = {}
    for node in reversed(graph.nodes):
        for value in node.outputs:
            needs = [_EVERYTHING] * value.is_output
            for reader in value.uses:
                if keeps_quantization(reader):
                    needs += [found.get(result, _EVERYTHING) for result in reader.outputs]
                elif reader.op == "Mul" and any(
                    is_gate(other) for other in value.uses if other.output in reader.inputs
                ):
                    needs.append((-flat, np.inf))
                else:
                    needs.append(saturating.get(reader.op, _EVERYTHING))
            found[value] = min((low for low, _ in needs), default=0), max((high for _, high in needs), default=0)
    return {value: bounds for value, bounds in found.items() if bounds != _EVERYTHING}
