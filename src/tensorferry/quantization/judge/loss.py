"""What quantizing loses against the float model."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorferry.execute.floating import ExecutionError, FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.facts import work_of
from tensorferry.ir.semantics.arguments import is_hybrid
from tensorferry.quantization.judge.purposes import FIGURES, Purpose, describe_figures, purposes_of

_POOR_SQNR = 15.0
_POOR = {"top1_agreement": 0.9, "decision_agreement": 0.8, "cosine": 0.98}
_MOST_DECIBELS = 200
_RESAMPLINGS = 200
_WORTH_OPTIMIZING = 2**30
"""Multiply-accumulates of all the calls, from which ONNX Runtime's optimizer saves more than it takes."""


@dataclass(frozen=True)
class OutputLoss:
    """Sums for each sample, so that the losses on several sets of samples can be joined."""

    name: str
    purpose: Purpose
    signal: Array
    noise: Array
    agreeing: float
    cases: int

    def __add__(self, other: OutputLoss) -> OutputLoss:
        signal, noise = np.append(self.signal, other.signal), np.append(self.noise, other.noise)
        return OutputLoss(
            self.name, self.purpose, signal, noise, self.agreeing + other.agreeing, self.cases + other.cases
        )

    @property
    def sqnr(self) -> float:
        return _decibels(float(self.signal.sum()), float(self.noise.sum()))

    def resampled(self) -> Array:
        """`sqnr` for the bootstrap's draws, which are the same for any loss on as many samples."""
        draws = np.random.default_rng(0).integers(len(self.noise), size=(_RESAMPLINGS, len(self.noise)))
        figures = list(map(_decibels, self.signal[draws].sum(1), self.noise[draws].sum(1)))
        return np.clip(figures, -_MOST_DECIBELS, _MOST_DECIBELS)


@dataclass(frozen=True)
class Loss:
    outputs: Sequence[OutputLoss]
    """The real ones, or if there are none, those that are integers."""
    others: Sequence[OutputLoss] = ()

    def __add__(self, other: Loss) -> Loss:
        return Loss(
            *(list(map(operator.add, *pair)) for pair in ((self.outputs, other.outputs), (self.others, other.others)))
        )

    @property
    def _worst(self) -> OutputLoss | None:
        return min(self.outputs, key=lambda output: output.sqnr, default=None)

    @property
    def sqnr(self) -> float:
        """In decibels, of the worst output."""
        return self._worst.sqnr if self._worst else math.inf

    @property
    def spread(self) -> float:
        """The standard error of `sqnr`."""
        return float(np.std(self._worst.resampled())) if self._worst else 0.0

    @property
    def output(self) -> str:
        return self._worst.name if self._worst else ""

    @property
    def samples(self) -> int:
        return len(self._worst.noise) if self._worst else 0

    @property
    def mean_sqnr(self) -> float:
        return mean_decibels([output.sqnr for output in self.outputs])

    @property
    def figures(self) -> dict[str, float]:
        """Those that matter for what the outputs are for, by their key in `--json`."""
        found: dict[str, list[OutputLoss]] = {}
        for output in (*self.outputs, *self.others):
            if output.cases:
                found.setdefault(FIGURES[output.purpose.kind][0], []).append(output)
        return {key: sum(y.agreeing for y in own) / sum(y.cases for y in own) for key, own in found.items()}

    @property
    def is_poor(self) -> bool:
        """SQNR says nothing of score logits, whose background rules it, and top classes nothing of a guessed kind."""
        is_noisy = any(y.sqnr < _POOR_SQNR and not (y.purpose.is_logit_score and y.cases) for y in self.outputs)
        sure = Loss([y for y in (*self.outputs, *self.others) if y.purpose.is_sure or y.purpose.kind == "scores"])
        return is_noisy or any(figure < _POOR[key] for key, figure in sure.figures.items())

    def __str__(self) -> str:
        spread = f" ± {self.spread:.1f}" if self.samples > 1 and math.isfinite(self.sqnr) else ""
        return ", ".join([f"SQNR {self.sqnr:.1f}{spread} dB", *describe_figures(self.figures)])


def _powers(exact: Array, approximate: Array) -> tuple[float, float]:
    """Of the signal and of the noise. Where the exact number is not finite, nothing can be expected."""
    if exact.shape != approximate.shape:
        lost = float(np.sum(exact.astype(np.float64) ** 2))
        return lost, lost
    usable = np.isfinite(exact)
    wanted = exact[usable].astype(np.float64)
    return float(wanted @ wanted), float(np.sum((wanted - approximate[usable]) ** 2))


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and math.isfinite(noise) else -math.inf


def sqnr(pairs: Iterable[tuple[Array, Array]]) -> float:
    """Of pairs of exact and approximate numbers."""
    powers = [_powers(*pair) for pair in pairs]
    return _decibels(sum(signal for signal, _ in powers), sum(noise for _, noise in powers))


def output_loss(name: str, purpose: Purpose, pairs: Sequence[tuple[Array, Array]]) -> OutputLoss:
    signal, noise = np.array([_powers(*pair) for pair in pairs]).reshape(-1, 2).T
    figures = [purpose.agreement(*pair) for pair in pairs]
    return OutputLoss(
        name, purpose, signal, noise, sum(total for total, _ in figures), sum(count for _, count in figures)
    )


def mean_decibels(figures: Sequence[float]) -> float:
    """Over several outputs. One that is exact, or always zero, does not hide the others."""
    return float(np.mean(np.clip(figures or [0], -_MOST_DECIBELS, _MOST_DECIBELS)))


def executor_for(graph: Graph, fetch: Sequence[Value] | None, calls: int) -> FloatExecutor:
    """Optimized if that pays for so many calls, and if the optimizer takes the graph."""
    if calls * work_of(graph) > _WORTH_OPTIMIZING:
        with contextlib.suppress(ExecutionError):
            return FloatExecutor(graph, fetch, optimize=True)
    return FloatExecutor(graph, fetch)


def results(graph: Graph, samples: Sequence[Sample], fetch: Sequence[Value] | None = None) -> list[list[Array]]:
    """For each of `fetch`, by default the outputs, its array for each sample."""
    executor = executor_for(*_with_dynamic_rounding(graph, fetch or graph.outputs), len(samples))
    return [list(arrays) for arrays in zip(*map(executor.evaluate, samples), strict=True)]


def _with_dynamic_rounding(graph: Graph, fetch: Sequence[Value]) -> tuple[Graph, Sequence[Value]]:
    """A dynamic-range kernel rounds its input to 8 bits as it runs: each row of a dense layer's, and else all of it."""
    if not any(map(_rounds_its_input, graph.nodes)):
        return graph, fetch
    twin, twins = graph.clone()
    for node in filter(_rounds_its_input, twin.nodes):
        b, x = Builder(node.name), node.inputs[0]
        axes = [-1] if node.op == "Dense" else list(range(1, x.rank))
        span = b.Sub(b.Max(b.ReduceMax(x, axes), 0), b.Min(b.ReduceMin(x, axes), 0))
        step = b.Max(b.Mul(span, 1 / 255), np.finfo(np.float32).tiny)
        node.set_argument(0, b.Mul(b.Round(b.Div(x, step)), step))
    return twin, [twins[value] for value in fetch]


def _rounds_its_input(node: Node) -> bool:
    return (
        node.op in ("Conv", "Dense")
        and node.attrs.get("group", 1) == 1
        and is_hybrid(node)
        and bool(node.inputs[0].dims)
    )


class Judge:
    """Compares the outputs of other graphs with those of `reference`."""

    def __init__(self, reference: Graph, samples: Sequence[Sample], purposes: Sequence[Purpose] = ()) -> None:
        self._outputs, self._samples = reference.outputs, samples
        self.expected = results(reference, samples)
        self.purposes = purposes or purposes_of(self._outputs, self.expected)

    def loss(self, graph: Graph) -> Loss:
        return self.loss_of(results(graph, self._samples))

    def loss_of(self, found: Sequence[Sequence[Array]]) -> Loss:
        by_kind: dict[bool, list[OutputLoss]] = {True: [], False: []}
        for value, purpose, wanted, got in zip(self._outputs, self.purposes, self.expected, found, strict=True):
            if value.container is None and value.dtype.kind in "biuf":
                by_kind[value.dtype.kind == "f"].append(
                    output_loss(value.label, purpose, list(zip(wanted, got, strict=True)))
                )
        return Loss(by_kind[True], by_kind[False]) if by_kind[True] else Loss(by_kind[False])


def paired_spread(first: Sequence[OutputLoss], second: Sequence[OutputLoss]) -> float:
    """The standard error of the mean gain in decibels of one model over another, on the same samples."""
    gains = [ours.resampled() - theirs.resampled() for ours, theirs in zip(first, second, strict=True)]
    return float(np.std(np.mean(gains, 0))) if gains else 0.0
