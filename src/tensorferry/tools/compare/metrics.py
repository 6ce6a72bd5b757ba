"""How close two tensors are, over any number of samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorferry.check.layers import differences, largest
from tensorferry.ir import Array


@dataclass
class Closeness:
    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0
    difference: float = 0.0
    """The largest one; infinite if the shapes differ."""
    rows: int = 0
    same_class: int = 0

    @classmethod
    def of(cls, expected: Sequence[Array], got: Sequence[Array]) -> Closeness:
        closeness = cls()
        for pair in zip(expected, got, strict=True):
            closeness.add(*pair)
        return closeness

    def add(self, expected: Array, got: Array) -> None:
        if expected.shape != got.shape:
            self.noise = self.difference = math.inf
            return
        gaps = differences(expected, got)
        self.noise += float(np.square(gaps).sum())
        self.difference = max(self.difference, float(gaps.max(initial=0)))
        if expected.dtype.kind in "OSU":
            return
        self.signal += float(np.square(np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0)).sum())
        self.largest = max(self.largest, largest(expected))
        if sum(size > 1 for size in expected.shape) == 1 and expected.dtype.kind == "f" and expected.size:
            self.rows += 1
            self.same_class += int(expected.argmax() == got.argmax())

    @property
    def sqnr(self) -> float:
        """In decibels; infinite for equal tensors."""
        if not self.noise:
            return math.inf
        return 10 * math.log10(self.signal / self.noise) if self.signal / self.noise else -math.inf

    @property
    def error(self) -> float:
        """The largest difference over the largest number."""
        return self.difference / (self.largest or 1)


def format_sqnr(decibels: float | None) -> str:
    return "?" if decibels is None else "equal" if decibels == math.inf else f"{decibels:.1f} dB"
