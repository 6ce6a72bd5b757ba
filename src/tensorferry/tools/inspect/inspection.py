"""`inspect`: what is in a model, what it costs, and whether a target takes it."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from tensorferry import pipeline
from tensorferry.errors import InvalidModelError, TensorferryError, UsageError
from tensorferry.formats.base import Format
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.formats.reading.translation import parse_source, read_graph, survey
from tensorferry.formats.reading.wrappers import Found, opened
from tensorferry.formats.registry import check_pairing, target_format
from tensorferry.formats.runtimes import runtimes_json, runtimes_row
from tensorferry.ir import Graph, Value
from tensorferry.ir.facts import macs
from tensorferry.ir.graph import nodes_between
from tensorferry.ir.lineage import digest
from tensorferry.ir.types import format_shape
from tensorferry.keywords import InspectKeywords, accept
from tensorferry.options import FormatOptions, StrPath, WriteOptions
from tensorferry.rewrite.input_shapes import with_batch_of_one
from tensorferry.rewrite.simplify import simplify
from tensorferry.staging import staged
from tensorferry.summary import format_bytes, format_rows, format_tensor, size_on_disk
from tensorferry.text import printable
from tensorferry.tools.inspect import costs, listing
from tensorferry.tools.inspect.listing import Entry
from tensorferry.tools.inspect.memory import peak_bytes
from tensorferry.tools.inspect.timings import Timings, read_timings
from tensorferry.tools.split import manifest

_WIDEST_DETAIL = 200


@dataclass
class Inspection:
    """Costs are for a batch of one, and None where open sizes or unreadable operators hide them."""

    path: str
    format: str
    bytes: int
    details: dict[str, Any]
    """What the file says of itself, such as its producer and its signatures."""
    inputs: list[Entry]
    outputs: list[Entry]
    state: list[Entry]
    operators: list[Entry]
    """The source's own."""
    parameters: int
    parameter_bytes: int
    macs: int | None = None
    peak_activation_bytes: int | None = None
    problems: list[str] = field(default_factory=list)
    """Why the model cannot be read into a graph."""
    target: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    graph: Graph | None = field(default=None, repr=False)
    """Simplified, or as the target takes it."""
    runtimes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a TFLite file: whether each runtime takes it whole, and if not, why."""
    _timings: Timings | None = field(default=None, repr=False)

    @property
    def timings(self) -> dict[str, Any] | None:
        """What a board measured, for each layer of the C code."""
        return self._timings.to_json() if self._timings else None

    def to_json(self) -> dict[str, Any]:
        always = {key: item for key, item in vars(self).items() if key not in ("graph", "runtimes", "_timings")}
        return always | {key: item for key in ("runtimes", "timings") if (item := getattr(self, key))}

    def rows(self) -> list[tuple[str, str]]:
        kinds = Counter(operator["op"] for operator in self.operators).most_common()
        rows = [("model", f"{self.path} ({self.format}), {format_bytes(self.bytes)}")]
        for key, item in self.details.items():
            text = ", ".join(map(str, item)) if isinstance(item, list) else str(item)
            rows += [(key.replace("_", " "), text[:_WIDEST_DETAIL])] if text and item is not None else []
        for label, entries in (("input", self.inputs), ("output", self.outputs), ("state", self.state)):
            rows += [(label, _tensor(entry)) for entry in entries]
        rows.append(("operators", f"{len(self.operators)}: {', '.join(f'{count} {op}' for op, count in kinds)}"))
        rows.append(("parameters", f"{self.parameters:,} ({format_bytes(self.parameter_bytes)})"))
        rows += [] if self.macs is None else [("MACs", f"{self.macs:,}")]
        if self.peak_activation_bytes is not None:
            rows.append(("activations", f"{format_bytes(self.peak_activation_bytes)} at the peak"))
        rows += [self._timings.row()] if self._timings else []
        rows += _runtime_rows(self.runtimes)
        rows += [("" if place else "problem", problem) for place, problem in enumerate(self.problems)]
        if target := self.target:
            sizes = f"converts: {target.get('operators')} operators, {format_bytes(target.get('bytes', 0))}"
            arena = f", {target['arena_bytes']:,} bytes of arena" if "arena_bytes" in target else ""
            rows.append((f"to {target['format']}", sizes + arena if target["converts"] else target["error"]))
            rows += [("", problem) for problem in target["problems"] if problem not in self.problems]
            rows += [("hint", target["hint"])] if target.get("hint") else []
        return [*rows, *(("note", note) for note in self.notes)]

    def text(self, verbose: bool = False) -> str:
        lines = [*_table(self.operators, verbose), *(["", *self._timings.table()] if self._timings else [])]
        return "\n".join([*map(printable, lines), "", format_rows(self.rows())])

    def __str__(self) -> str:
        return self.text()


def _runtime_rows(runtimes: dict[str, dict[str, Any]]) -> list[tuple[str, str]]:
    problems = {name: entry["problems"] for name, entry in runtimes.items()}
    rows = [("runtimes", runtimes_row(problems))] if problems else []
    for name, own in problems.items():
        rows += [(f"  {name}", own[0] + f"; and {len(own) - 1} more" * (len(own) > 1))] if own else []
    return rows


def _tensor(entry: Entry) -> str:
    text = format_tensor({**entry, "dtype": entry["dtype"] or "?"})
    if "axis" in entry:
        text += f", {np.size(entry['scale'])} scales on axis {entry['axis']}"
    if "values" in entry:
        return f"{text} = {entry['values']}"
    return text + (f", constant from {entry['min']:.4g} to {entry['max']:.4g}" if "min" in entry else "")


def _table(operators: list[Entry], verbose: bool) -> Iterator[str]:
    rows = [("operator", "result", "parameters", "MACs", "name")]
    for entry in operators:
        results = ", ".join(f"{each['dtype'] or '?'} {_shape(each)}" for each in entry["outputs"][:2])
        counts = [f"{entry[key]:,}" if entry[key] else "" for key in ("parameters", "macs")]
        rows.append((entry["op"], results + ", ..." * (len(entry["outputs"]) > 2), counts[0], counts[1], entry["name"]))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for (op, results, weights, cost, name), entry in zip(rows, [{}, *operators], strict=True):
        yield f"{op:{widths[0]}}  {results:{widths[1]}}  {weights:>{widths[2]}}  {cost:>{widths[3]}}  {name}"
        if "problem" in entry:
            yield f"    ! {entry['problem']}"
        if verbose and entry:
            yield from (f"    {side[:-4]:4}{_tensor(each)}" for side in ("inputs", "outputs") for each in entry[side])
            yield from (f"    {key} = {item!s:.{_WIDEST_DETAIL}}" for key, item in entry["attributes"].items())


def _shape(entry: Entry) -> str:
    return format_shape(entry["shape"] and ["?" if dim is None else dim for dim in entry["shape"]])


def inspect(
    model: StrPath,
    *,
    target: str | None = None,
    tensorboard: StrPath | None = None,
    timings: StrPath | None = None,
    **options: Unpack[InspectKeywords],
) -> Inspection:
    """Describe a model, even one that cannot be converted. With a `target` format, try the conversion too.

    `timings` is a log with the profile that the model's C code printed.
    """
    parsed, path = FormatOptions.among(accept(options, InspectKeywords)), Path(model)
    if found := manifest.find(path):
        parts = ", ".join(part.get("model", part["file"]) for part in manifest.read(found)["parts"])
        raise TensorferryError(f"{path} is the manifest of a split model", hint=f"inspect its parts: {parts}")
    with opened(path, parsed.source_format) as file:
        result = _inspect(file, parsed, target, tensorboard, timings)
    result.path = file.name
    return result


def _inspect(
    file: Found, parsed: FormatOptions, target: str | None, tensorboard: StrPath | None, timings: StrPath | None
) -> Inspection:
    reader, path, writer = file.form, file.path, target_format(file.path, target) if target else None
    check_pairing(parsed, reader, writer)
    try:
        source, graph = read_graph(reader, path, parsed)
    except TensorferryError as error:
        is_damage_or_a_slip = isinstance(error, InvalidModelError) or _is_cut(parsed)
        if timings or (is_damage_or_a_slip and not error.problems):
            raise
        result = _unreadable(path, reader, source := parse_source(reader, path, parsed), parsed, error)
        result.target = _refusal(writer, error) if writer else None
    else:
        measured = read_timings(timings, digest(graph)) if timings else None
        result = _readable(path, reader, source, graph, parsed)
        result._timings = measured
        result.notes += measured.notes if measured else []
        if writer:
            _try_target(result, graph, writer, parsed)
    result.runtimes = runtimes_json(source.runtime_problems())
    if tensorboard:
        from tensorferry.tools.inspect.tensorboard import FILE_NAME, write_events

        with staged(Path(tensorboard, FILE_NAME), [path, *source.files]) as staging:
            write_events(staging, result.operators)
        result.notes.append(f"see the graph with: tensorboard --logdir {tensorboard}")
    return result


def _is_cut(options: FormatOptions) -> bool:
    return options.inputs is not None or options.outputs is not None


def _described(path: Path, form: Format, source: Source, weights: list[Value], **found: Any) -> Inspection:
    return Inspection(
        str(path),
        form.name,
        size_on_disk([path, *source.files]),
        listing.plain(source.details),
        parameters=sum(value.elements for value in weights),
        parameter_bytes=sum(map(costs.stored_bytes, weights)),
        **found,
    )


def _readable(path: Path, form: Format, source: Source, graph: Graph, options: FormatOptions) -> Inspection:
    known = {value.origin.name: value for value in graph.values if value.origin and not value.origin.perm}
    known |= {value.name: value for value in (*graph.sources, *graph.outputs)}
    sized = graph
    with contextlib.suppress(TensorferryError):
        sized = with_batch_of_one(graph)
    layers = _between(source, graph) if _is_cut(options) else source.layers
    inputs, outputs, state = (
        [listing.describe(value.name, value) for value in values]
        for values in (graph.inputs, graph.outputs, [entry.value for entry in graph.state])
    )
    if any(not layer.inputs and not known.keys() >= set(layer.outputs) for layer in layers):
        # Where constants are operators, reading has folded them into others, which are not the file's.
        known |= {name: value for name, value in survey(source, options)[0].items() if value.is_constant}
    operators = listing.list_layers(source, layers, known, sized.nodes)
    found = {"inputs": inputs, "outputs": outputs, "state": state, "operators": operators}
    result = _described(path, form, source, costs.parameters(graph.nodes), **found, notes=list(graph.notes))
    if not all(value.is_static for value in sized.inputs):
        for operator in operators:
            operator["macs"] = None
        result.notes.append("MACs and memory depend on the open sizes: fix them with --inputs")
        return result
    result.macs, result.graph = sum(map(macs, sized.nodes)), sized.copy()
    simplify(result.graph)
    result.peak_activation_bytes = peak_bytes(result.graph)
    if opaque := sum(node.is_opaque for node in sized.nodes):
        result.notes.append(f"the MACs leave out {opaque} operator{'s' * (opaque > 1)} that we cannot see into")
    return result


def _between(source: Source, graph: Graph) -> list[Layer]:
    names = {node.name for node in graph.nodes}
    return [layer for layer in source.layers if layer.name in names]


def _unreadable(
    path: Path, form: Format, source: Source, options: FormatOptions, error: TensorferryError
) -> Inspection:
    try:
        known, failures = survey(source, options)
    except TensorferryError:  # It cannot be told which tensors are the outputs.
        everything = [name for layer in source.layers for name in layer.outputs[:1] if name]
        known, failures = survey(source, dataclasses.replace(options, outputs=everything))
    nodes = nodes_between((), known.values())
    operators = listing.list_layers(source, source.layers, known, nodes)
    for layer, operator in zip(source.layers, operators, strict=True):
        if layer in failures:
            operator["problem"] = failures[layer].message
    tensors = {**source.tensors, **known}
    inputs, outputs, state = (
        [listing.describe(name, tensors.get(name)) for name in names]
        for names in (source.inputs, source.outputs, source.state)
    )
    stated = [
        value for value in source.tensors.values() if value.is_constant and value.dtype.kind == "f" and value.dims
    ]
    weights = max(stated, costs.parameters(nodes), key=lambda values: sum(value.elements for value in values))
    found = {"inputs": inputs, "outputs": outputs, "state": state, "operators": operators}
    return _described(
        path,
        form,
        source,
        weights,
        **found,
        problems=[error.message.removeprefix(f"cannot read {path}: "), *error.problems],
        notes=[*filter(None, [error.hint])],
    )


def _refusal(writer: Format, error: TensorferryError) -> dict[str, Any]:
    reasons = {"error": error.message, "problems": error.problems, "hint": error.hint}
    return {"format": writer.name, "converts": False, **reasons}


def _try_target(result: Inspection, graph: Graph, writer: Format, options: FormatOptions) -> None:
    """A whole conversion, into a folder that is thrown away, since some limits show only while writing."""
    given = {**WriteOptions.among(options).given(), "target_format": writer.name}
    with tempfile.TemporaryDirectory(prefix="tensorferry-") as scratch:
        path = Path(scratch, f"model{writer.suffixes[0]}")
        try:
            trial = pipeline.save(graph, path, verify=False, **given)
        except UsageError:
            raise
        except TensorferryError as error:
            result.target = _refusal(writer, error)
            return
    sizes = {"operators": trial.target.operators, "bytes": trial.target.bytes}
    result.target = {"format": writer.name, "converts": True, "problems": [], **sizes, **trial.facts}
    result.notes += [note for note in trial.notes if note not in result.notes]
    result.graph = trial.graph
