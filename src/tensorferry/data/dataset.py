"""Samples that are read when they are needed, as often as they are needed."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorferry.errors import TensorferryError
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array

_BLOCK_BYTES = 8 * 2**20
_BLOCK_SAMPLES = 128


class Batch(NamedTuple):
    """The inputs of one call."""

    inputs: Sample
    labels: Array | None
    """A class for each row of the batch."""
    padding: int = 0
    """How many rows at the end only repeat the last one, to fill a batch of a fixed size."""


class Part(ABC):
    """Some of the samples: those of one file, or of one folder of images."""

    count: int
    has_labels: bool

    @abstractmethod
    def read(self, start: int, stop: int) -> list[Batch]:
        """One batch for each sample."""

    @abstractmethod
    def name(self, index: int) -> str:
        """What the user knows a sample as."""


@dataclass
class Dataset:
    """Samples for one model. Iterating gives each as a `Sample`: for every input an array of real numbers in its
    own shape and type, with an open batch as 1. Only a few megabytes are held at a time.

    A slice, such as `dataset[::2]`, is a dataset too, and so are the shards that `execute.batches` hands to a job.
    """

    parts: Sequence[Part]
    starts: Sequence[int]
    indices: Sequence[int]
    has_open_batch: bool = False
    block: int = 1
    """How many samples are read at a time, which is the size of a shard."""
    classes: Sequence[str] = ()
    """The names of the labels, if they have any."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told about how the data was read."""
    is_sound: bool = False
    temporary: object = None
    """Set if the samples are in this process's memory or its temporary files, which it keeps alive."""

    @classmethod
    def of(cls, parts: Sequence[Part], has_open_batch: bool) -> Dataset:
        starts = [0, *itertools.accumulate(part.count for part in parts)]
        dataset = cls(parts, starts, range(starts[-1]), has_open_batch)
        size = sum(array.nbytes for sample in dataset[:1] for array in sample)
        dataset.block = min(max(_BLOCK_BYTES // max(size, 1), 1), _BLOCK_SAMPLES)
        return dataset

    @property
    def has_labels(self) -> bool:
        return all(part.has_labels for part in self.parts)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: slice) -> Dataset:
        return dataclasses.replace(self, indices=self.indices[chosen])

    def spread(self, count: int) -> Dataset:
        """At most `count` samples from all over the data, which may be sorted by class."""
        count = min(count, len(self))
        return dataclasses.replace(self, indices=[self.indices[n * len(self) // count] for n in range(count)])

    def shards(self, size: int | None = None) -> Iterator[Dataset]:
        size = size or self.block
        return (self[start : start + size] for start in range(0, len(self), size))

    def streams(self) -> Iterator[Dataset]:
        """The samples of each part: a file, a recording, or an array."""
        for _, own in itertools.groupby(self.indices, lambda index: bisect.bisect_right(self.starts, index)):
            yield dataclasses.replace(self, indices=list(own))

    def __iter__(self) -> Iterator[Sample]:
        return (batch.inputs for batch in self.batches(1))

    def batches(self, size: int = 32) -> Iterator[Batch]:
        """Up to `size` samples of equal shapes as one call if the model's batch is open, and else one by one."""
        singles = self._singles()
        if size == 1 or not self.has_open_batch:
            yield from singles
            return
        for _, alike in itertools.groupby(singles, lambda batch: [array.shape for array in batch.inputs]):
            while group := list(itertools.islice(alike, min(size, self.block))):
                inputs = [np.concatenate(arrays) for arrays in zip(*(batch.inputs for batch in group), strict=True)]
                labels = [batch.labels for batch in group if batch.labels is not None]
                yield Batch(inputs, np.concatenate(labels) if len(labels) == len(group) else None)

    def loaded(self) -> Dataset:
        """The same samples in memory, for a machine that cannot read them itself."""
        return Dataset([_Loaded(list(self._singles()))], [0], range(len(self)), self.has_open_batch, self.block)

    def _singles(self) -> Iterator[Batch]:
        for part, start, stop in self._runs():
            for index, batch in enumerate(part.read(start, stop), start):
                if not all(np.isfinite(array).all() for array in batch.inputs if array.dtype.kind == "f"):
                    raise TensorferryError(f"{part.name(index)} holds NaN or infinity", hint="remove or repair it")
                yield batch

    def _runs(self) -> Iterator[tuple[Part, int, int]]:
        """Consecutive samples of one part."""

        def run_of(pair: tuple[int, int]) -> tuple[int, int, int]:
            place, index = pair
            return bisect.bisect_right(self.starts, index) - 1, index - place, place // self.block

        for (number, _, _), pairs in itertools.groupby(enumerate(self.indices), run_of):
            run = [index - self.starts[number] for _, index in pairs]
            yield self.parts[number], run[0], run[-1] + 1


class _Loaded(Part):
    def __init__(self, batches: list[Batch]) -> None:
        self._batches, self.count = batches, len(batches)
        self.has_labels = all(batch.labels is not None for batch in batches)

    def read(self, start: int, stop: int) -> list[Batch]:
        return self._batches[start:stop]

    def name(self, index: int) -> str:
        return f"sample {index}"
