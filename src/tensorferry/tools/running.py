"""`run`: a model's outputs for the user's data."""

from __future__ import annotations

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from tensorferry.data import Dataset
from tensorferry.data.results import SUFFIXES, Collected, write_arrays
from tensorferry.errors import TensorferryError, UnsupportedError, UsageError
from tensorferry.ir import Array, Graph, Value
from tensorferry.keywords import RunKeywords, accept
from tensorferry.options import Data, DataOptions, FormatOptions, StrPath
from tensorferry.staging import check_destination, staged
from tensorferry.summary import format_rows, format_tensor
from tensorferry.tools.models import Model
from tensorferry.tools.opening import open_model
from tensorferry.tools.pixels import share_pixels

_MOST_OUTPUTS_SHOWN = 16
_MOST_NUMBERS_SHOWN = 12


@dataclass
class Run:
    runtime: str
    samples: int
    outputs: list[dict[str, Any]]
    """The name, shape and type of each array."""
    destination: str | None
    notes: list[str]
    arrays: dict[str, Array] = field(default_factory=dict, repr=False)
    """The outputs by name, unless they went to a file."""

    def to_json(self) -> dict[str, Any]:
        outputs = [
            {**entry, "values": self.arrays[entry["name"]].tolist()} if self.arrays else entry for entry in self.outputs
        ]
        facts = {"runtime": self.runtime, "samples": self.samples, "destination": self.destination}
        return {**facts, "outputs": outputs, "notes": self.notes}

    def __str__(self) -> str:
        rows = [("ran", f"{self.samples} sample{'s' * (self.samples != 1)} in {self.runtime}")]
        for entry in self.outputs[:_MOST_OUTPUTS_SHOWN]:
            rows.append(("output", format_tensor(entry)))
            if (array := self.arrays.get(entry["name"])) is not None:
                shown = array.reshape(-1)[:_MOST_NUMBERS_SHOWN].tolist()
                numbers = " ".join(f"{item:.4g}" if isinstance(item, float) else str(item) for item in shown)
                rows.append(("", numbers + " ..." * (array.size > len(shown))))
        if len(self.outputs) > _MOST_OUTPUTS_SHOWN:
            rows.append(("output", f"and {len(self.outputs) - _MOST_OUTPUTS_SHOWN} more"))
        rows += [("wrote", self.destination)] if self.destination else []
        return format_rows([*rows, *(("note", note) for note in self.notes)])


def run(
    model: StrPath,
    data: Data,
    destination: StrPath | None = None,
    *,
    raw: bool = False,
    keep_state: bool = False,
    **options: Unpack[RunKeywords],
) -> Run:
    """Run a model, or the manifest of a split one, on each sample. `outputs` may name inner tensors.

    The results go to an .npz, .npy or .csv file as they come, or else into `arrays`. Quantized outputs are real
    numbers unless `raw` is set. With `state=`, and for sound, each recording is one stream. Other state is reset
    for each sample unless `keep_state` is set.
    """
    keywords = accept(options, RunKeywords)
    reading, preparing = FormatOptions.among(keywords), DataOptions.among(keywords)
    path = Path(destination) if destination else None
    if path and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"the output must be one of {', '.join(SUFFIXES)}, not {path.name}")
    if keep_state and preparing.cluster:
        raise UsageError("--keep-state runs the samples one after another, which a cluster cannot")
    opened = open_model(model, reading)
    preparing, values = share_pixels([opened], preparing), opened.graph.outputs
    if odd := [value.name for value in values if value.container is not None]:
        raise UnsupportedError(f"the output '{odd[0]}' is a sequence or a map", hint="choose tensors with --outputs")
    if path and path.suffix.lower() == ".npy" and len(values) > 1:
        raise TensorferryError(f"an .npy file cannot hold {len(values)} outputs", hint="use .npz, or choose --outputs")
    protected = [*opened.files, *([Path(data)] if isinstance(data, str | PathLike) else [])]
    if path:
        check_destination(path, protected)
    dataset, runtime = opened.dataset(data, preparing), opened.side.runtime.name
    collected = [Collected(value.name, _is_batched(opened.graph, value), value.is_static) for value in values]
    job = _Outputs(opened, raw, keep_state or opened.follows_streams(dataset))
    for results in opened.map(job, dataset, preparing.cluster):
        for output, arrays in zip(collected, zip(*results, strict=True), strict=True):
            output.extend(arrays)
    stored = dict(pair for output in collected for pair in output.arrays())
    notes = [*opened.notes, *dataset.notes]
    if opened.graph.state and not job.keep_state and len(dataset) > 1:
        notes.append("the state was reset for each sample; --keep-state carries it over")
    notes += [f"'{each.name}' varies in shape, so each sample has its own array" for each in collected if each.varies]
    entries = [{"name": name, "shape": list(each.shape), "dtype": each.dtype.name} for name, each in stored.items()]
    if not path:
        return Run(runtime, len(dataset), entries, None, notes, {name: np.array(a[:]) for name, a in stored.items()})
    with staged(path, protected) as staging:
        write_arrays(staging, stored)
    return Run(runtime, len(dataset), entries, str(path), notes)


def _is_batched(graph: Graph, value: Value) -> bool:
    """Whether the first axis is the batch, along which the samples are joined. If not, they get a new one."""
    batch = (graph.inputs[0].dims or (1,))[0]
    return bool(value.dims) and value.shape[0] in (1, batch)


@dataclass
class _Outputs:
    model: Model
    raw: bool
    keep_state: bool

    def __call__(self, shard: Dataset) -> list[list[Array]]:
        results = []
        for inputs, _, padding in shard.batches(1):
            if not self.keep_state:
                self.model.side.runtime.reset()
            outputs = map(np.array, self.model.call_stored(inputs) if self.raw else self.model.call(inputs))
            results.append([y[:-padding] if padding and y.shape[:1] == inputs[0].shape[:1] else y for y in outputs])
        return results
