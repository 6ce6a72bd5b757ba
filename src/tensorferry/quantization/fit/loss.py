"""What quantizing loses against the float model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.walks import moves_or_casts, source_of

_POOR_SQNR, _POOR_AGREEMENT = 15.0, 0.9
_MOST_DECIBELS = 200


class Loss(NamedTuple):
    sqnr: float
    """In decibels, of the worst output."""
    output: str
    mean_sqnr: float
    agreement: float | None = None
    """The share of equal top classes, if an output looks like scores for classes."""
    is_classifier: bool = False

    @property
    def is_poor(self) -> bool:
        return self.sqnr < _POOR_SQNR or (self.is_classifier and (self.agreement or 0) < _POOR_AGREEMENT)

    def __str__(self) -> str:
        agreement = "" if self.agreement is None else f", top-1 agreement {self.agreement:.1%}"
        return f"SQNR {self.sqnr:.1f} dB{agreement}"


def sqnr(pairs: Iterable[tuple[Array, Array]]) -> float:
    """Of pairs of exact and approximate numbers. Where the exact one is not finite, nothing can be expected."""
    signal = noise = 0.0
    for exact, approximate in pairs:
        if exact.shape != approximate.shape:
            signal, noise = (total + float(np.sum(exact.astype(np.float64) ** 2)) for total in (signal, noise))
            continue
        usable = np.isfinite(exact)
        wanted = exact[usable].astype(np.float64)
        signal += float(wanted @ wanted)
        noise += float(np.sum((wanted - approximate[usable]) ** 2))
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and math.isfinite(noise) else -math.inf


def mean_decibels(figures: Sequence[float]) -> float:
    """Over several outputs. One that is exact, or always zero, does not hide the others."""
    return float(np.mean(np.clip(figures or [0], -_MOST_DECIBELS, _MOST_DECIBELS)))


def results(graph: Graph, samples: Sequence[Sample], fetch: Sequence[Value] | None = None) -> list[list[Array]]:
    """For each of `fetch`, by default the outputs, its array for each sample."""
    return [list(arrays) for arrays in zip(*map(FloatExecutor(graph, fetch).evaluate, samples), strict=True)]


class Judge:
    """Compares the outputs of other graphs with those of `reference`."""

    def __init__(self, reference: Graph, samples: Sequence[Sample]) -> None:
        self._outputs, self._samples = reference.outputs, samples
        self._expected = results(reference, samples)

    def loss(self, graph: Graph) -> Loss:
        found = [
            (value, list(zip(wanted, got, strict=True)))
            for value, wanted, got in zip(self._outputs, self._expected, results(graph, self._samples), strict=True)
            if value.container is None and value.dtype.kind in "biuf"
        ]
        real = [(value, pairs) for value, pairs in found if value.dtype.kind == "f"] or found
        figures = [(sqnr(pairs), value.label) for value, pairs in real] or [(math.inf, "")]
        worst = *min(figures), mean_decibels([figure for figure, _ in figures])
        for value, pairs in found:
            head = source_of(value, moves_or_casts).produced_by("ArgMax", "LogSoftmax", "Softmax")
            if (agreement := _agreement(pairs, head.op if head else None)) is not None:
                return Loss(*worst, agreement, bool(head))
        return Loss(*worst)


def _agreement(pairs: Sequence[tuple[Array, Array]], head: str | None) -> float | None:
    if any(exact.shape != approximate.shape or not exact.size for exact, approximate in pairs):
        return None
    if head == "ArgMax":
        return float(np.mean([np.mean(exact == approximate) for exact, approximate in pairs]))
    shape = pairs[0][0].shape
    axes = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
    if len(axes) != 1 or (not head and len(shape) == 3) or pairs[0][0].dtype.kind != "f":
        return None
    return float(np.mean([np.mean(a.argmax(axes[0]) == z.argmax(axes[0])) for a, z in pairs]))
