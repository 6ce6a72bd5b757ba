"""`compare`: two models end to end and layer by layer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from tensorferry.check.inputs import usable_samples
from tensorferry.check.sides import Side, Trace
from tensorferry.data import open_dataset
from tensorferry.errors import TensorferryError, UsageError, first_line
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Origin, Value
from tensorferry.keywords import RunKeywords, accept
from tensorferry.options import Data, DataOptions, FormatOptions, StrPath, flag
from tensorferry.progress import progress
from tensorferry.quantization.judge.purposes import FIGURES, Purpose, describe_figures, purposes_of
from tensorferry.rewrite.layout.images import image_layouts
from tensorferry.summary import format_rows
from tensorferry.text import printable
from tensorferry.tools.compare.alignment import InputAlignment
from tensorferry.tools.compare.divergence import Finding, find_divergences
from tensorferry.tools.compare.matching import Match, Seen, match_layers, match_outputs
from tensorferry.tools.compare.metrics import Closeness, format_sqnr
from tensorferry.tools.models import Model
from tensorferry.tools.opening import open_model
from tensorferry.tools.pixels import share_pixels

_MOST_TRACED = 8
_TRACED_BYTES = 2**27


@dataclass
class Comparison:
    """Errors are those of B against A. An SQNR is in decibels, and infinite (null in JSON) for equal tensors."""

    models: list[dict[str, str]]
    """The path, format and runtime of A and of B."""
    inputs: str
    samples: int
    outputs: list[dict[str, Any]]
    notes: list[str]
    findings: list[Finding] = field(repr=False)
    graphs: tuple[Graph, Graph] = field(repr=False)

    @property
    def layers(self) -> list[dict[str, Any]]:
        """`sqnr` includes the error of the layers before; `own_sqnr` is that of the layer on equal inputs."""
        return [
            {
                "layer": finding.layers[-1],
                "covers": finding.layers,
                "a": finding.match.ours.label,
                "b": finding.match.theirs.label,
                "sqnr": finding.total.sqnr,
                "error": finding.total.error,
                "own_sqnr": finding.own_sqnr,
                "own_error": finding.own and finding.own.error,
                "rescaled": finding.is_rescaled,
                "diverges": finding.reason,
            }
            for finding in self.findings
        ]

    @property
    def first_divergence(self) -> dict[str, Any] | None:
        return next((layer for layer in self.layers if layer["diverges"]), None)

    def to_json(self) -> dict[str, Any]:
        facts = {"a": self.models[0], "b": self.models[1], "inputs": self.inputs, "samples": self.samples}
        found = {"outputs": self.outputs, "first_divergence": self.first_divergence, "layers": self.layers}
        return {**facts, **found, "notes": self.notes}

    def rows(self) -> list[tuple[str, str]]:
        rows = [
            (side, f"{m['path']} ({m['format']}) in {m['runtime']}") for side, m in zip("AB", self.models, strict=True)
        ]
        rows.append(("inputs", f"{self.samples} {self.inputs}"))
        for entry in self.outputs:
            name = entry["a"] if entry["a"] == entry["b"] else f"{entry['a']} = {entry['b']}"
            agreement = "".join(f", {figure}" for figure in describe_agreement(entry))
            rows.append(
                ("output", f"{name}: {format_sqnr(entry['sqnr'])}, off by up to {entry['difference']:.3g}{agreement}")
            )
        if first := self.first_divergence:
            covered = f", or in {', '.join(map(repr, first['covers'][-6:-1]))} before it" * (len(first["covers"]) > 1)
            counterpart = f" ('{first['b']}' in B)" * (first["b"] != first["layer"])
            rows.append(("diverges", f"first at '{first['layer']}'{counterpart}{covered}: {first['diverges']}"))
        else:
            rows.append(("diverges", f"in none of the {len(self.findings)} layers that were matched"))
        return [*rows, *(("note", note) for note in self.notes)]

    def __str__(self) -> str:
        lines = [f"{'so far':>10}{'own':>10}  layer"]
        for layer in self.layers:
            name = layer["a"] if layer["a"] == layer["b"] else f"{layer['a']} = {layer['b']}"
            mark = "!" if layer["diverges"] else " "
            lines.append(
                f"{format_sqnr(layer['sqnr']):>10}{format_sqnr(layer['own_sqnr']):>10}{mark} {printable(name)}"
            )
        return "\n".join([*lines, "", format_rows(self.rows())])


def compare(a: StrPath, b: StrPath, data: Data | None = None, **options: Unpack[RunKeywords]) -> Comparison:
    """Run two models on `data`, or on random inputs, and find the first layer that diverges.

    The options for reading and for the data are about A. B receives the same inputs, in its own layout.
    """
    keywords = accept(options, RunKeywords)
    reading, preparing = FormatOptions.among(keywords), DataOptions.among(keywords)
    if preparing.cluster:
        raise UsageError("compare runs in one process")
    first, second = open_model(a, reading), open_model(b, FormatOptions())
    preparing = share_pixels([first, second], preparing)
    if data is None and (stray := sorted(preparing.given())):
        raise UsageError(f"{flag(stray[0])} needs --data")
    alignment = InputAlignment(first.graph, second.graph)
    if data is not None:
        dataset = open_dataset(data, alignment.common, preparing, image_layouts(alignment.common))
        first.notes += dataset.notes
        few = dataset[:_MOST_TRACED] if first.graph.state else dataset.spread(_MOST_TRACED)
        return compare_models(first, second, list(few), dataset, "samples")
    try:
        samples = usable_samples(first.side, alignment.with_ranges(), ())
    except Exception as error:
        raise ExecutionError(f"{a} does not run on random inputs: {first_line(error)}", hint="give --data") from None
    return compare_models(first, second, samples, samples, "random inputs")


def compare_models(a: Model, b: Model, few: Sequence[Sample], samples: Iterable[Sample], inputs: str) -> Comparison:
    """The outputs on all of `samples`, and the layers on as many of `few` as fit in memory."""
    adapt = InputAlignment(a.graph, b.graph).adapt
    _name_logits(a.graph)
    size = sum(4 * value.elements for value in a.graph.values if value.origin)
    few = few[: max(_TRACED_BYTES // max(size, 1), 1)]
    if bool(a.graph.state) != bool(b.graph.state):
        few = few[:1]
        a.notes.append("only one of the models keeps state by itself, so each call was compared from the start")
    ours, theirs = _tensors(a, few), _tensors(b, list(map(adapt, few)))
    ends = match_outputs(*({v: seen[v] for v in m.graph.outputs if v in seen} for m, seen in ((a, ours), (b, theirs))))
    matches = match_layers((a.graph, b.graph), ours, theirs, ends)
    ours = {**dict(zip(a.graph.inputs, zip(*few, strict=True), strict=True)), **ours}
    findings = find_divergences((a.side, b.side), ours, theirs, matches, inputs != "random inputs")
    if not findings:
        raise TensorferryError("the models have no tensor in common")
    purposes = purposes_of([match.ours for match in ends], [ours[match.ours] for match in ends])
    count, outputs = _end_to_end(
        a, b, ends, purposes, ((sample, adapt(sample)) for sample in progress(samples, "comparing"))
    )
    matched = {value for match in ends for value in match[:2]}
    notes = [*a.notes, *b.notes]
    if rescaled := sum(finding.is_rescaled for finding in findings):
        notes.append(
            f"{rescaled} layers of B have rescaled channels, as after equalization; their figures allow for it"
        )
    for side, model in zip("AB", (a, b), strict=True):
        notes += [f"only {side} has the output '{v.label}'" for v in model.graph.outputs if v not in matched]
    models = [{"path": m.name, "format": m.form.name, "runtime": m.side.runtime.name} for m in (a, b)]
    return Comparison(models, inputs, count, outputs, notes, findings, (a.graph, b.graph))


def _name_logits(graph: Graph) -> None:
    """A layer may include its softmax, which would hide or magnify the error of the rest."""
    for node in graph.nodes:
        if node.op == "Softmax" and (logits := node.inputs[0]).producer and not (logits.origin or logits.name):
            logits.name = f"{node.output.label} (logits)"
            logits.origin = Origin(logits.name)


def _tensors(model: Model, samples: Sequence[Sample]) -> Seen:
    """Each tensor that has a name, from the model's runtime if that shows them."""
    graph = model.graph
    try:
        outputs = model.calls(samples)
    except ExecutionError as error:
        # A file that its runtime refuses is just when the faulty layer is wanted.
        if not model.side.is_independent or any(node.is_opaque for node in graph.nodes):
            raise
        model.side = Side.simulated(graph)
        model.notes.append(f"{error.message}; so it ran as we read it")
        outputs = model.calls(samples)
    traces = _traces(model, samples)
    results = [value for node in graph.nodes for value in node.outputs if value.origin]
    named = {value.label: value for value in (*results, *graph.outputs)}
    columns: dict[Value, Sequence[Array]] = dict(zip(graph.outputs, zip(*outputs, strict=True), strict=True))
    for name, value in named.items():
        is_traced = traces and all(name in trace for trace in traces)
        if traces and is_traced and (value.is_output or value.dtype.kind in "fV"):
            columns[value] = [trace[name] for trace in traces]
    return {v: arrays for v, arrays in columns.items() if _are_numbers(arrays) and not _is_unrounded(v, columns)}


def _traces(model: Model, samples: Sequence[Sample]) -> Sequence[Trace] | None:
    side, reason = model.side, "it shows none"
    try:
        twin = side.runtime.exact_twin()
        if traces := (Side(model.graph, twin) if twin else side).traces(samples):
            return traces
    except Exception as error:
        reason = first_line(error)
    try:
        traces = Side.simulated(model.graph).traces(samples)
        model.notes.append(
            f"the layers of {model.path.name} are as we read them, not from {side.runtime.name}: {reason}"
        )
        return traces
    except ExecutionError as error:
        model.notes.append(f"the layers of {model.path.name} cannot be seen: {error.message}")
        return None


def _is_unrounded(value: Value, seen: Seen) -> bool:
    """ONNX names a result both before and after it is quantized, and only the second is the layer's."""
    reader = value.sole_consumer
    return bool(reader and reader.op == "Requantize" and not value.quant and reader.output in seen)


def _are_numbers(arrays: Sequence[Array]) -> bool:
    return all(isinstance(array, np.ndarray) and array.dtype.kind not in "OSU" for array in arrays)


def _end_to_end(
    a: Model, b: Model, matches: Sequence[Match], purposes: Sequence[Purpose], samples: Iterable[tuple[Sample, Sample]]
) -> tuple[int, list[dict[str, Any]]]:
    totals, agreements, count = [Closeness() for _ in matches], np.zeros((len(matches), 2)), 0
    for pair in samples:
        results: dict[Value, Array] = {}
        for model, sample in zip((a, b), pair, strict=True):
            results.update(zip(model.graph.outputs, model.calls([sample])[0], strict=True))
        for match, purpose, total, agreement in zip(matches, purposes, totals, agreements, strict=True):
            expected, got = results[match.ours], match.arranged(results[match.theirs], results[match.ours])
            total.add(expected, got)
            agreement += purpose.agreement(expected, got)
        count += 1
    return count, list(map(_describe, matches, purposes, totals, agreements))


def _describe(match: Match, purpose: Purpose, total: Closeness, agreement: Array) -> dict[str, Any]:
    entry = {
        "a": match.ours.label,
        "b": match.theirs.label,
        "kind": purpose.kind,
        "sqnr": total.sqnr,
        "error": total.error,
    }
    # Programs read top1_agreement for any vector, whatever it is taken for.
    figures = {"top1_agreement": total.same_class / total.rows} if total.rows else {}
    if agreement[1]:
        figures[FIGURES[purpose.kind][0]] = float(agreement[0] / agreement[1])
    return {**entry, "difference": total.difference, **figures}


def describe_agreement(output: Mapping[str, Any]) -> list[str]:
    """The figure that matters for an entry of `Comparison.outputs`, if its kind has one."""
    key, _ = FIGURES.get(output["kind"], (None, None))
    return describe_figures({key: output.get(key)}) if key else []
