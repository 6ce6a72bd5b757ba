"""Running a job over the shards of a dataset, in this process or on a Dask cluster.

    with open_workers(options.cluster) as workers:
        for statistics in workers.map(Observe(graph), dataset, "calibrating"):
            total.merge(statistics)

A job is a callable that takes a shard, which is a `Dataset`, and returns something small. Both must pickle: use a
class or a function at the top of a module. A job may hold graphs of any depth. Each thread of each worker has a copy
of its own for the whole `map`, so a job opens its runtime in a `functools.cached_property`, and needs no locks.
It must keep nothing else from one shard to the next, since a shard may be run anywhere, and twice.

The shards depend only on the data, and the results come in their order, so merging them gives the same bits on any
number of workers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from tensorferry.data import Dataset
from tensorferry.progress import progress

Result = TypeVar("Result")


class Workers:
    """This process alone."""

    def map(
        self, job: Callable[[Dataset], Result], dataset: Dataset, description: str = "running", size: int | None = None
    ) -> Iterator[Result]:
        """The result of each shard of `size` samples, in order. Only a few are held at a time."""
        size = size or dataset.block
        return progress(self._results(job, dataset, size), description, -(-len(dataset) // size))

    def _results(self, job: Callable[[Dataset], Result], dataset: Dataset, size: int) -> Iterator[Result]:
        return map(job, dataset.shards(size))
