"""`evaluate`: the accuracy of classifiers on labelled data, and how well other models agree with the first."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Unpack

import numpy as np

from tensorferry.data import Dataset
from tensorferry.data.columns import ArrayPart
from tensorferry.data.workers import open_workers
from tensorferry.errors import TensorferryError, UsageError
from tensorferry.ir import Array, Value
from tensorferry.ir.types import format_shape
from tensorferry.ir.walks import moves, source_of
from tensorferry.keywords import RunKeywords, accept
from tensorferry.options import Data, DataOptions, FormatOptions, StrPath
from tensorferry.progress import progress
from tensorferry.quantization.judge.purposes import purposes_of
from tensorferry.summary import format_rows
from tensorferry.tools.compare.comparison import compare, describe_agreement
from tensorferry.tools.compare.metrics import format_sqnr
from tensorferry.tools.models import Model
from tensorferry.tools.opening import open_model
from tensorferry.tools.pixels import share_pixels

_TOP = 5


@dataclass
class Score:
    """Accuracies are fractions."""

    model: str
    runtime: str
    samples: int
    correct: int
    top1: float
    top5: float
    standard_error: float
    """Of `top1`."""
    difference: float | None = None
    """`top1` less that of the first model."""
    difference_error: float | None = None
    """Its standard error. Both models saw the same samples, so only those on which they disagree count."""


@dataclass
class Evaluation:
    scores: list[Score]
    classes: list[str]
    notes: list[str]
    agreement: list[dict[str, Any]] = field(default_factory=list)
    """In place of `scores`, without labels or classes: for each later model, its outputs as `compare` gives them."""

    @property
    def top1(self) -> float:
        """Of the first model."""
        return self.scores[0].top1 if self.scores else math.nan

    def to_json(self) -> dict[str, Any]:
        models = [dataclasses.asdict(score) for score in self.scores]
        first = {key: models[0][key] if models else None for key in ("top1", "top5", "standard_error", "samples")}
        return {**first, "models": models, "classes": self.classes, "agreement": self.agreement, "notes": self.notes}

    def __str__(self) -> str:
        rows = [("model", f"{'top-1':18}{'top-5':10}{'correct':16}{'to the first':16}runtime")] * bool(self.scores)
        for entry in self.agreement:
            for output in entry["outputs"]:
                figures = ", ".join([format_sqnr(output["sqnr"]), *describe_agreement(output)])
                rows.append((entry["model"], f"{output['a']} ({output['kind']}) against the first model: {figures}"))
        for score in self.scores:
            top1 = f"{100 * score.top1:.2f} ± {100 * score.standard_error:.2f} %"
            has_rival = score.difference is not None and score.difference_error is not None
            gap = f"{100 * (score.difference or 0):+.2f} ± {100 * (score.difference_error or 0):.2f}" * has_rival
            top5, correct = f"{100 * score.top5:.2f} %", f"{score.correct} of {score.samples}"
            rows.append((score.model, f"{top1:18}{top5:10}{correct:16}{gap:16}{score.runtime}"))
        return "\n".join(filter(None, (format_rows(rows), format_rows(("note", note) for note in self.notes))))


def evaluate(models: StrPath | Sequence[StrPath], data: Data, **options: Unpack[RunKeywords]) -> Evaluation:
    """Top-1 and top-5 of one model or several. State is reset for each sample, or for each stream as in `run`."""
    keywords = accept(options, RunKeywords)
    reading, preparing = FormatOptions.among(keywords), DataOptions.among(keywords)
    paths = [models] if isinstance(models, str | PathLike) else list(models)
    if not paths:
        raise UsageError("there is no model to evaluate")
    if len(paths) > 1 and isinstance(data, Iterator):
        raise UsageError("an iterator can feed only one model", hint="give the function that makes it")
    opened = [open_model(path, reading, is_one_of_many=len(paths) > 1) for path in paths]
    preparing = share_pixels(opened, preparing)
    if len(paths) > 1 and not _is_labelled_classifier(opened[0], data, preparing):
        return _agreement_with_the_first(paths, data, keywords)
    datasets = [_labelled(model, data, preparing) for model in opened]
    scores: list[Score] = []
    firsts = bytearray()
    with open_workers(preparing.cluster) as workers:
        for path, model, dataset in zip(paths, opened, datasets, strict=True):
            runtime, count, correct, near, unlike = model.side.runtime.name, 0, 0, 0, 0
            is_streams = model.follows_streams(dataset)
            shards = _stream_ranks(model, dataset) if is_streams else workers.map(_Ranks(model), dataset, "evaluating")
            for ranks in shards:
                hits = ranks == 0
                if scores:
                    unlike += int(np.count_nonzero(hits != np.frombuffer(firsts, bool, len(hits), count)))
                elif len(paths) > 1:
                    firsts += hits.tobytes()
                count, correct, near = count + len(hits), correct + int(hits.sum()), near + int((ranks < _TOP).sum())
            top1 = correct / count
            score = Score(str(path), runtime, count, correct, top1, near / count, math.sqrt(top1 * (1 - top1) / count))
            if scores:
                score.difference = (correct - scores[0].correct) / count
                score.difference_error = math.sqrt(max(unlike / count - score.difference**2, 0) / count)
            scores.append(score)
    classes = list(datasets[0].classes)
    notes = [note for model, dataset in zip(opened, datasets, strict=True) for note in (*model.notes, *dataset.notes)]
    width = opened[0].graph.outputs[0].elements
    if classes and width > 2 and width != len(classes):
        notes.append(f"the data names {len(classes)} classes, counted in sorted order, and the model has {width}")
    return Evaluation(scores, classes, list(dict.fromkeys(notes)))


def _is_labelled_classifier(model: Model, data: Data, options: DataOptions) -> bool:
    dataset, outputs = model.dataset(data, options), model.graph.outputs
    if len(outputs) > 1 or not dataset.has_labels:
        return False
    (purpose,) = purposes_of(outputs, list(zip(*model.calls(list(dataset[:1])), strict=True)))
    return (
        purpose.kind in ("classes", "values")
        or (purpose.kind == "scores" and outputs[0].rank < 3)
        or not purpose.is_sure
    )


def _agreement_with_the_first(paths: Sequence[StrPath], data: Data, keywords: dict[str, Any]) -> Evaluation:
    found = [compare(paths[0], other, data, **keywords) for other in paths[1:]]
    entries = [{"model": own.models[1]["path"], "samples": own.samples, "outputs": own.outputs} for own in found]
    return Evaluation([], [], list(dict.fromkeys(note for own in found for note in own.notes)), entries)


def _labelled(model: Model, data: Data, options: DataOptions) -> Dataset:
    if len(outputs := model.graph.outputs) > 1:
        hint = f"choose the scores with --outputs: {', '.join(value.name for value in outputs)}"
        raise TensorferryError(f"{model.name} has {len(outputs)} outputs", hint=hint)
    dataset = model.dataset(data, options)
    if not dataset.has_labels:
        hint = "give an .npz file with one class for each sample in y, a folder for each class, or a column 'label'"
        raise TensorferryError("the data has no labels", hint=hint)
    return dataset


@dataclass
class _Ranks:
    """For each sample, how many classes the model puts before the right one, up to `_TOP`."""

    model: Model

    def __call__(self, shard: Dataset) -> Array:
        found = []
        for inputs, labels, padding in shard.batches(1):
            assert labels is not None
            ((scores,),) = self.model.calls([inputs])
            found.append(_ranks(self.model.graph.outputs[0], scores, labels)[: len(labels) - padding])
        return np.asarray(np.minimum(np.concatenate(found), _TOP), np.uint8)


def _stream_ranks(model: Model, dataset: Dataset) -> Iterator[Array]:
    """A recording with one label is judged by its last call, and one with a label for each call by all of them."""
    for part, stream in zip(dataset.parts, progress(dataset.streams(), "evaluating", len(dataset.parts)), strict=True):
        model.side.runtime.reset()
        found = [
            _ranks(model.graph.outputs[0], model.call(inputs)[0], labels)
            for inputs, labels, _ in stream.batches(1)
            if labels is not None
        ]
        has_one_label = isinstance(part, ArrayPart) and isinstance(part.labels, int)
        yield found[-1] if has_one_label else np.concatenate(found)


def _ranks(output: Value, scores: Array, labels: Array) -> Array:
    sizes = [size for size in scores.shape if size > 1][len(labels) > 1 :]
    if len(sizes) > 1 or not scores.size or scores.size % len(labels) or scores.dtype.kind not in "biuf":
        raise TensorferryError(f"'{output.name}' is {format_shape(scores.shape)}, not one score for each class")
    rows = scores.reshape(len(labels), -1)
    if rows.shape[1] == 1 and rows.dtype.kind != "f":
        return np.where(rows[:, 0] == labels, 0, _TOP)
    if rows.shape[1] == 1:
        rows = np.hstack([np.full_like(rows, _threshold(output)), rows])
    classes = np.arange(rows.shape[1])
    if not (is_class := np.isin(labels, classes)).all():
        raise TensorferryError(
            f"the data has the label {labels[~is_class][0]}, and the model has the classes 0 to {classes[-1]}"
        )
    right = labels.astype(np.int64)[:, np.newaxis]
    own = np.take_along_axis(rows, right, 1)
    # Of equal scores the first wins, as with argmax.
    before = np.count_nonzero((rows > own) | ((rows == own) & (classes < right)), axis=1)
    return np.where(np.isnan(rows).any(1), _TOP, before)


def _threshold(output: Value) -> float:
    """A single score is the logit of class 1 if a layer with weights gives it, and else its probability."""
    score = source_of(output, lambda node: moves(node) or node.op == "Requantize")
    return 0.0 if score.produced_by("Add", "Conv", "Dense", "Gemm", "MatMul") else 0.5
