"""Two streaming passes over the user's samples, and the few of them that are kept for fitting and for judging."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tensorferry.data import Dataset, open_dataset
from tensorferry.data.streams import with_true_state
from tensorferry.data.workers import open_workers
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample, StreamSample
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.facts import work_of
from tensorferry.ir.types import Perm, inverse
from tensorferry.options import QuantizeOptions
from tensorferry.quantization.calibrate.statistics import Extremes, Histogram, by_channel
from tensorferry.quantization.judge.loss import executor_for
from tensorferry.rewrite.layout.images import image_layouts

_Statistic = TypeVar("_Statistic", Extremes, Histogram)
_MOST_FITTED, _FEWEST_FITTED = 200, 4
_FITTING_BYTES = 2**27
"""For the largest tensor of all the fitted samples. Rounding holds about four such."""
_FITTING_WORK, _FEWEST_FOR_WORK = 2**35, 16
"""In multiply-accumulates. A large model needs few samples for histograms and fitting, as each has many rows."""
_FOLD_WORK = 2**29
"""The same for a model that is only cross-validated. Its loss errs on the safe side."""
_MOST_HELD_OUT, _FEWEST_HELD_OUT = 100, 16
_MOST_HELD_OUT_CALLS, _EXCERPTS, _LONGEST_LEAD_IN = 2000, 8, 128
_JOINED_ELEMENTS = 2**14
FOLDS = 5
"""One sample in so many is held out."""
_FEW_SAMPLES = 16
_SMALLEST_IMAGE, _NOISE_CORRELATION = 16, 0.05


@dataclass
class _Pass:
    graph: Graph
    axes: Mapping[str, int | None]
    """The tensors to look at by name, each with its axis of channels."""
    calls: int

    @functools.cached_property
    def executor(self) -> FloatExecutor:
        by_name = {value.name: value for value in self.graph.values}
        return executor_for(self.graph, [by_name[name] for name in self.axes], self.calls)

    def tensors(self, shard: Dataset) -> Iterator[tuple[str, Array]]:
        """As [before, channels, after]. Small tensors of several samples are joined, which spares many calls."""
        self.executor.reset()
        waiting: dict[tuple[str, tuple[int, ...]], list[Array]] = {}
        for number, sample in enumerate(shard, 1):
            for name, array in zip(self.axes, self.executor.evaluate(sample), strict=True):
                own = waiting.setdefault((name, array.shape), [])
                own += [by_channel(array, self.axes[name])] if array.size else []
            for key, own in list(waiting.items()):
                if own and (number == len(shard) or len(own) * own[0].size >= _JOINED_ELEMENTS):
                    yield key[0], np.concatenate(waiting.pop(key)) if len(own) > 1 else waiting.pop(key)[0]


class _FindExtremes(_Pass):
    def __call__(self, shard: Dataset) -> dict[str, Extremes]:
        return _merged({name: Extremes.of(array)} for name, array in self.tensors(shard))


@dataclass
class _Count(_Pass):
    extremes: Mapping[str, Extremes]

    def __call__(self, shard: Dataset) -> dict[str, Histogram]:
        histograms = {name: Histogram.between(self.extremes[name]) for name in self.axes}
        for name, array in self.tensors(shard):
            histograms[name].count(array)
        return histograms


def _merged(parts: Iterable[dict[str, _Statistic]]) -> dict[str, _Statistic]:
    total: dict[str, _Statistic] = {}
    for part in parts:
        for name, statistic in part.items():
            total[name] = total[name] + statistic if name in total else statistic
    return total


@dataclass
class Calibration:
    count: int = 0
    extremes: dict[str, Extremes] = field(default_factory=dict)
    """Of all the samples, by the tensor's name."""
    fitted_extremes: dict[str, Extremes] = field(default_factory=dict)
    """Of all but those held out, like the histograms."""
    steady_extremes: dict[str, Extremes] = field(default_factory=dict)
    """What both halves of those reach. A channel that one sample alone drives may go further on others."""
    histograms: dict[str, Histogram] = field(default_factory=dict)
    fitted: list[Sample] = field(default_factory=list)
    held_out: list[Sample] = field(default_factory=list)
    """Empty if there is only one sample."""
    notes: list[str] = field(default_factory=list)

    @property
    def judged(self) -> list[Sample]:
        return self.held_out or self.fitted


def open_samples(graph: Graph, options: QuantizeOptions) -> Dataset:
    assert options.calibration is not None
    dataset = open_dataset(options.calibration, graph, options, image_layouts(graph))
    return with_true_state(dataset, graph) if graph.state else dataset


def calibrate(
    graph: Graph,
    dataset: Dataset,
    axes: Mapping[Value, int | None] = {},
    counted: Collection[Value] = (),
    *,
    cluster: str | None = None,
    fold: int = 0,
) -> Calibration:
    """The extremes of the tensors in `axes`, and the histograms of those that are `counted` too.

    Each `fold` holds out other samples.
    """
    layouts, watched = image_layouts(graph), {value.name: axis for value, axis in axes.items()}
    probe = _Pass(graph, watched or {value.name: None for value in graph.inputs}, 1)
    largest = max((array.nbytes for _, array in probe.tensors(dataset[:1])), default=1)
    in_memory = max(_FITTING_BYTES // largest, _FEWEST_FITTED)
    affordable = max((_FOLD_WORK if fold else _FITTING_WORK) // max(work_of(graph), 1), _FEWEST_FOR_WORK)
    most = max(in_memory // 2, _FEWEST_HELD_OUT)
    if graph.state:
        held_out, others = split_streams(
            dataset, min(most, max(affordable, _MOST_HELD_OUT), _MOST_HELD_OUT_CALLS), fold
        )
    else:
        held_out, others = split_samples(dataset, min(most, _MOST_HELD_OUT), fold)
    fitted = others.spread(min(in_memory, affordable, _MOST_FITTED))
    judged = _with_lead_ins(held_out, others) if graph.state else list(held_out)
    result = Calibration(len(dataset), fitted=list(fitted), held_out=judged)
    result.notes = [*dataset.notes, *_doubts(result, [layouts.get(value) for value in graph.inputs])]
    if watched:
        with open_workers(cluster) as workers:
            find, middle = _FindExtremes(graph, watched, len(dataset)), len(others) // 2
            halves = [_merged(workers.map(find, half, "calibrating")) for half in (others[:middle], others[middle:])]
            seen = result.fitted_extremes = _merged(halves)
            result.steady_extremes = {name: own & halves[1].get(name, own) for name, own in halves[0].items()}
            result.extremes = _merged([seen, *map(find, held_out.shards())])
            if names := [value.name for value in counted if value.name in seen and seen[value.name].is_bounded]:
                few = others.spread(affordable)
                job = _Count(graph, {name: watched[name] for name in names}, len(few), seen)
                result.histograms = _merged(workers.map(job, few, "choosing ranges"))
    return result


def split_samples(dataset: Dataset, most: int = _MOST_HELD_OUT, fold: int = 0) -> tuple[Dataset, Dataset]:
    """Those held out and the others. By a seeded draw, since the data may be sorted, or repeat with any period."""
    count, random = min(max(len(dataset) // FOLDS, 1), most, len(dataset) - 1), np.random.default_rng(0)
    left = np.arange(len(dataset))
    for _ in range(fold + 1):
        chosen = random.choice(len(left), count, replace=False)
        drawn, left = set(left[chosen].tolist()), np.delete(left, chosen)
    return _split(dataset, drawn)


def split_streams(dataset: Dataset, most: int, fold: int = 0) -> tuple[Dataset, Dataset]:
    """As `split_samples`, with unbroken excerpts from all over the data, in which errors of the state add up."""
    count = min(max(len(dataset) // FOLDS, 1), most, len(dataset) - 1)
    excerpts = max(min(_EXCERPTS, count // _FEWEST_HELD_OUT), 1)
    starts = [len(dataset) * (FOLDS * (number + 1) - 1 - fold) // (FOLDS * excerpts) for number in range(excerpts)]
    drawn = {place for start in starts for place in range(start, start + count // excerpts)}
    return _split(dataset, drawn)


def _with_lead_ins(held_out: Dataset, others: Dataset) -> list[Sample]:
    """An excerpt that started from the float model's state would hide how far a quantized one drifts."""
    samples, free = list(held_out), set(others.indices)
    for sample, index in zip(samples, held_out.indices, strict=True):
        if isinstance(sample, StreamSample):
            earlier = list(itertools.takewhile(free.__contains__, range(index - 1, index - 1 - _LONGEST_LEAD_IN, -1)))
            sample.lead_in = list(dataclasses.replace(others, indices=earlier[::-1]))
    return samples


def _split(dataset: Dataset, drawn: set[int]) -> tuple[Dataset, Dataset]:
    held_out = [dataset.indices[place] for place in sorted(drawn)]
    others = [index for place, index in enumerate(dataset.indices) if place not in drawn]
    return dataclasses.replace(dataset, indices=held_out), dataclasses.replace(dataset, indices=others)


def _doubts(calibration: Calibration, layouts: Sequence[Perm | None]) -> Iterator[str]:
    count, (first, *others) = calibration.count, (*calibration.fitted, *calibration.held_out)
    if count < _FEW_SAMPLES:
        yield f"ranges from {count} sample{'s' * (count > 1)} may not fit other data; give 100 or more"
    if others and all(all(map(np.array_equal, first, other)) for other in others):
        yield "the calibration samples are all the same"
    for place, layout in enumerate(layouts):
        if layout and _is_noise([sample[place].transpose(inverse(layout)) for sample in (first, *others[:8])]):
            yield "the calibration samples look like random noise, whose ranges are not those of real images"


def _is_noise(images: Sequence[Array]) -> bool:
    """Whether neighbouring pixels have nothing to do with each other."""
    centred = [image - image.mean((2, 3), keepdims=True, dtype=np.float64) for image in images]
    alike = sum((image[..., 1:] * image[..., :-1]).sum() for image in centred)
    is_large = min(images[0].shape[2:]) >= _SMALLEST_IMAGE
    return bool(is_large and abs(alike) < _NOISE_CORRELATION * sum((image**2).sum() for image in centred))
