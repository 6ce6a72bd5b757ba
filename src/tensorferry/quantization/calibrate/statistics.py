"""What calibration keeps of a tensor, for each channel. Its size is fixed, and it merges exactly in any order."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorferry.ir import Array
from tensorferry.quantization.schemes import Range

_BINS_IN_ALL, _FEWEST_BINS, _MOST_BINS = 2**16, 32, 2048
_LARGEST_USABLE = 1e30
"""Masks stand for infinity with numbers beyond this."""


def by_channel(array: Array, axis: int | None) -> Array:
    """As [before, channels, after], which is how the statistics take it."""
    if axis is None:
        return array.reshape(1, 1, -1)
    return array.reshape(-1, array.shape[axis], math.prod(array.shape[axis + 1 :]))


@dataclass
class Extremes:
    """Zero is always within them."""

    low: Array
    high: Array
    count: int = 0
    """Of the numbers in all channels."""

    @classmethod
    def of(cls, channels: Array) -> Extremes:
        return cls(channels.min((0, 2), initial=0), channels.max((0, 2), initial=0), channels.size)

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high), self.count + other.count)

    def __and__(self, other: Extremes) -> Extremes:
        """What both reach."""
        return Extremes(np.maximum(self.low, other.low), np.minimum(self.high, other.high), self.count + other.count)

    def within(self, bounds: Range) -> Extremes:
        return Extremes(np.maximum(self.low, bounds[0]), np.minimum(self.high, bounds[1]), self.count)

    def times(self, factors: Array | float) -> Extremes:
        return Extremes(self.low * factors, self.high * factors, self.count)

    def range(self) -> Range:
        """Of the whole tensor."""
        return float(self.low.min()), float(self.high.max())

    @property
    def magnitudes(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def is_bounded(self) -> bool:
        return bool((self.magnitudes < _LARGEST_USABLE).all())


@dataclass
class Histogram:
    """Equal bins between each channel's extremes."""

    extremes: Extremes
    counts: Array
    zeros: int = 0
    """How many of the numbers were exactly zero, which no range rounds."""

    @classmethod
    def between(cls, extremes: Extremes) -> Histogram:
        bins = min(max(_BINS_IN_ALL // extremes.low.size, _FEWEST_BINS), _MOST_BINS)
        return cls(extremes, np.zeros((extremes.low.size, bins), np.int64))

    def count(self, array: Array) -> None:
        (channels, bins), low = self.counts.shape, self.extremes.low[:, None]
        places = array - low
        places *= (bins - 0.5) / np.maximum(self.extremes.high[:, None] - low, 1e-30)
        cells = np.clip(places, 0, bins - 1, out=places).astype(np.int32)
        cells += np.arange(0, channels * bins, bins, dtype=np.int32)[:, None]
        np.add.at(self.counts.reshape(-1), cells.reshape(-1), 1)
        self.zeros += int(np.count_nonzero(array == 0))

    def __add__(self, other: Histogram) -> Histogram:
        return Histogram(self.extremes, self.counts + other.counts, self.zeros + other.zeros)

    @property
    def centres(self) -> Array:
        bins, low = self.counts.shape[1], self.extremes.low[:, None].astype(np.float64)
        return np.asarray(low + (np.arange(bins) + 0.5) / (bins - 0.5) * (self.extremes.high[:, None] - low))

    def pooled(self, factors: Array | float = 1.0) -> tuple[Array, Array]:
        """The centres and the counts of one histogram for the tensor, with each channel times its factor."""
        bounds = self.extremes.times(factors).range()
        points = np.clip(self.centres * np.reshape(factors, (-1, 1)), *bounds)
        counts, edges = np.histogram(points, _MOST_BINS, bounds, weights=self.counts.astype(np.float64))
        return (edges[:-1] + edges[1:]) / 2, counts
