"""A model file with whatever runs it: its own runtime where that is installed, and else its graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tensorferry.check.sides import Side, to_source
from tensorferry.data import Dataset, open_dataset
from tensorferry.data.batches import Result
from tensorferry.data.workers import open_workers
from tensorferry.errors import TensorferryError, UsageError, first_line
from tensorferry.execute.floating import ExecutionError, FloatExecutor
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.execute.samples import Sample
from tensorferry.formats.base import Format
from tensorferry.formats.reading.constants import source_runtime
from tensorferry.formats.reading.translation import read_graph
from tensorferry.formats.reading.wrappers import Found, opened
from tensorferry.formats.registry import check_pairing
from tensorferry.ir import Array, Graph
from tensorferry.options import Data, DataOptions, FormatOptions
from tensorferry.progress import progress
from tensorferry.rewrite.layout.images import image_layouts


@dataclass
class Model:
    """It can be sent to a worker, which opens the runtime again."""

    form: Format
    path: Path
    graph: Graph
    options: FormatOptions = field(default_factory=FormatOptions)
    files: Sequence[Path] = ()
    notes: list[str] = field(default_factory=list)
    is_written: bool = False
    """Whether `graph` is the one that the file was written from, and not one that was read from it."""
    runs_in_its_own: bool | None = None
    """Settled when it is first opened, so that no worker can choose otherwise."""
    found: Found | None = None
    """It keeps a model that was unpacked on disk."""

    @property
    def name(self) -> str:
        return self.found.name if self.found else str(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {**{key: item for key, item in self.__dict__.items() if key != "side"}, "path": self.path.absolute()}

    @functools.cached_property
    def side(self) -> Side:
        if self.runs_in_its_own is not False:
            try:
                side = Side(self.graph, self._open_runtime())
                self.runs_in_its_own = True
                return side
            except Exception as error:
                reason = error.message if isinstance(error, MissingRuntimeError) else first_line(error)
                if isinstance(error, TensorferryError) and self.runs_in_its_own:
                    raise
                if self.runs_in_its_own or self.options.verify_with:
                    raise ExecutionError(f"{self.name} does not load in its runtime: {reason}") from None
                self.notes.append(f"{self.path.name} ran as we read it, not in its own runtime: {reason}")
        self.runs_in_its_own = False
        return Side(self.graph, FloatExecutor(self.graph, optimize=not self.graph.is_quantized))

    def _open_runtime(self) -> Runtime:
        if self.is_written:
            return self.form.runtime(self.path, self.graph, self.options)
        return source_runtime(self.form, self.path, self.graph, self.options)

    def call_stored(self, sample: Sample) -> list[Array]:
        """One call, after which state carries over. Quantized outputs are integers."""
        side = self.side
        try:
            return side.runtime.run(side.stored(sample))
        except TensorferryError:
            raise
        except Exception as error:
            raise ExecutionError(f"{self.name} does not run in {side.runtime.name}: {first_line(error)}") from None

    def call(self, sample: Sample) -> list[Array]:
        return list(map(to_source, self.graph.outputs, self.call_stored(sample)))

    def calls(self, samples: Sequence[Sample]) -> list[list[Array]]:
        """Consecutive ones, from the start."""
        self.side.runtime.reset()
        return list(map(self.call, samples))

    def follows_streams(self, dataset: Dataset) -> bool:
        """Whether each recording is one stream, through which the state carries over."""
        return bool(self.graph.state and (self.options.state or dataset.is_sound))

    def map(self, job: Callable[[Dataset], Result], dataset: Dataset, cluster: str | None) -> Iterator[Result]:
        """The job's result for each shard. Streams are run here, each from the start."""
        if not self.follows_streams(dataset):
            with open_workers(cluster) as workers:
                yield from workers.map(job, dataset)
            return
        if cluster:
            raise UsageError("a stream runs one call after another, which a cluster cannot")
        for stream in progress(dataset.streams(), "running", len(dataset.parts)):
            self.side.runtime.reset()
            yield from map(job, stream.shards())

    def dataset(self, data: Data, options: DataOptions) -> Dataset:
        return open_dataset(data, self.graph, options, image_layouts(self.graph))


def open_file(path: Path, options: FormatOptions, *, is_one_of_many: bool = False) -> Model:
    """A model in any format that can be read. Among many, only those that can have definitions are given them."""
    with opened(path, options.source_format) as found:
        if is_one_of_many and "define" not in found.form.options:
            options = replace(options, define=None)
        check_pairing(options, found.form, None)
        parsed, graph = read_graph(found.form, found.path, options)
    return Model(found.form, found.path, graph, options, [*found.protected, *parsed.files], found=found)
