"""Data for a model with state. Each part of such a dataset is one stream, whose samples are calls in their order."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from tensorferry.data.arrays import Spool, StoredArray
from tensorferry.data.dataset import Batch, Dataset, Part
from tensorferry.errors import TensorferryError
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import StreamSample
from tensorferry.ir import Graph
from tensorferry.progress import progress


class _Frames(Part):
    """Some samples with a time axis, one after the other, as the calls that take them a few frames at a time."""

    def __init__(self, samples: Dataset, axes: Mapping[int, int], frames: int, spool: Spool) -> None:
        columns = list(zip(*samples, strict=True))
        signals = {place: np.concatenate(columns[place], axis) for place, axis in axes.items()}
        self.count, self.has_labels = min(signals[place].shape[axis] for place, axis in axes.items()) // frames, False
        steps = np.arange(self.count * frames).reshape(-1, frames)
        self._calls = {
            place: spool.add(np.moveaxis(signals[place].take(steps, axis), axis, 0)) for place, axis in axes.items()
        }
        self._others = {place: own[0] for place, own in enumerate(columns) if place not in axes}

    def read(self, start: int, stop: int) -> list[Batch]:
        found = {place: stored[start:stop] for place, stored in self._calls.items()}
        places = range(len(found) + len(self._others))
        return [
            Batch([found[place][call] if place in found else self._others[place] for place in places], None)
            for call in range(stop - start)
        ]

    def name(self, index: int) -> str:
        return f"call {index} of a stream"


def as_frames(dataset: Dataset, axes: Mapping[int, int], frames: int, together: int) -> Dataset:
    """So many samples `together` become a stream. `axes` has the time axis of some inputs, by their places."""
    spool = Spool()
    parts = [part for samples in dataset.shards(together) if (part := _Frames(samples, axes, frames, spool)).count]
    if not parts:
        raise TensorferryError(f"no recording has the {frames} frames of one call")
    return dataclasses.replace(Dataset.of(parts, False), notes=dataset.notes, temporary=spool)


class _WithState(Part):
    def __init__(self, part: Part, first: int, state: Sequence[StoredArray], offset: int) -> None:
        self._part, self._first, self._state, self._offset = part, first, state, offset
        self.count, self.has_labels = part.count, part.has_labels

    def read(self, start: int, stop: int) -> list[Batch]:
        found = [stored[self._offset + start : self._offset + stop] for stored in self._state]
        return [
            batch._replace(inputs=StreamSample(batch.inputs, self._first + start + i, [own[i, ...] for own in found]))
            for i, batch in enumerate(self._part.read(start, stop))
        ]

    def name(self, index: int) -> str:
        return self._part.name(index)


def with_true_state(dataset: Dataset, graph: Graph) -> Dataset:
    """Runs each stream once, so that any of its samples can be taken up with the state that its call finds."""
    executor, spools = FloatExecutor(graph, [entry.value for entry in graph.state]), [Spool() for _ in graph.state]
    stored: list[StoredArray] = []
    for stream in progress(dataset.streams(), "following the streams", len(dataset.parts)):
        executor.reset()
        for shard in stream.shards():
            columns = map(np.stack, zip(*map(executor.evaluate, shard), strict=True))
            stored = [
                spool.add(own, stored[i] if stored else None)
                for i, (spool, own) in enumerate(zip(spools, columns, strict=True))
            ]
    # A gap in the places keeps one stream from being taken for the sequel of another.
    starts = zip(dataset.parts, dataset.starts, strict=False)
    parts = [_WithState(part, start + number, stored, start) for number, (part, start) in enumerate(starts)]
    return dataclasses.replace(dataset, parts=parts, has_open_batch=False, temporary=(dataset.temporary, spools))
