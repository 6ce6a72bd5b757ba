"""Two streaming passes over the user's samples, and the few of them that are kept for fitting and for judging."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tensorferry.data import Dataset, open_dataset
from tensorferry.data.workers import open_workers
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.types import Perm, inverse
from tensorferry.options import QuantizeOptions
from tensorferry.quantization.calibrate.statistics import Extremes, Histogram, by_channel
from tensorferry.rewrite.layout.images import image_layouts

_Statistic = TypeVar("_Statistic", Extremes, Histogram)
_MOST_FITTED, _FEWEST_FITTED = 200, 4
_FITTING_BYTES = 2**27
"""For the largest tensor of all the fitted samples. Rounding holds about four such."""
_JOINED_ELEMENTS = 2**14
_ONE_HELD_OUT_IN = 5
_FEW_SAMPLES = 16
_SMALLEST_IMAGE, _NOISE_CORRELATION = 16, 0.05


@dataclass
class _Pass:
    graph: Graph
    axes: Mapping[str, int | None]
    """The tensors to look at by name, each with its axis of channels."""

    @functools.cached_property
    def executor(self) -> FloatExecutor:
        by_name = {value.name: value for value in self.graph.values}
        return FloatExecutor(self.graph, [by_name[name] for name in self.axes])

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
    histograms: dict[str, Histogram] = field(default_factory=dict)
    fitted: list[Sample] = field(default_factory=list)
    held_out: list[Sample] = field(default_factory=list)
    """Empty if there is only one sample."""
    notes: list[str] = field(default_factory=list)

    @property
    def judged(self) -> list[Sample]:
        return self.held_out or self.fitted


def calibrate(
    graph: Graph, options: QuantizeOptions, axes: Mapping[Value, int | None] = {}, counted: Collection[Value] = ()
) -> Calibration:
    """The extremes of the tensors in `axes`, and the histograms of those that are `counted` too."""
    layouts = image_layouts(graph)
    assert options.calibration is not None
    dataset = open_dataset(options.calibration, graph, options, layouts)
    watched = {value.name: axis for value, axis in axes.items()}
    probe = _Pass(graph, watched or {value.name: None for value in graph.inputs})
    largest = max((array.nbytes for _, array in probe.tensors(dataset[:1])), default=1)
    most_fitted = min(max(_FITTING_BYTES // largest, _FEWEST_FITTED), _MOST_FITTED)
    held_out, others = _split(dataset, most_fitted // 2)
    result = Calibration(len(dataset), fitted=list(others.spread(most_fitted)), held_out=list(held_out))
    result.notes = [*dataset.notes, *_doubts(result, [layouts.get(value) for value in graph.inputs])]
    if watched:
        with open_workers(options.cluster) as workers:
            find = _FindExtremes(graph, watched)
            seen = result.fitted_extremes = _merged(workers.map(find, others, "calibrating"))
            result.extremes = _merged([seen, *map(find, held_out.shards())])
            if names := [value.name for value in counted if value.name in seen and seen[value.name].is_bounded]:
                job = _Count(graph, {name: watched[name] for name in names}, seen)
                result.histograms = _merged(workers.map(job, others, "choosing ranges"))
    return result


def _split(dataset: Dataset, most: int) -> tuple[Dataset, Dataset]:
    """By a seeded draw, since the data may be sorted by class, or repeat with any period."""
    count = min(max(len(dataset) // _ONE_HELD_OUT_IN, 1), most, len(dataset) - 1)
    drawn = set(np.random.default_rng(0).choice(len(dataset), count, replace=False).tolist())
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
