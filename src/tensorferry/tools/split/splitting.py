"""`split`: a model as parts that run one after another."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack, cast

from tensorferry import pipeline, supervision
from tensorferry.check.inputs import GivenInputs, usable_samples
from tensorferry.check.layers import check_layers, relative_error
from tensorferry.check.outputs import CLOSE_ENOUGH, INTEGER_DRIFT, rounds
from tensorferry.check.sides import Side, Trace, from_source
from tensorferry.check.verification import Verification
from tensorferry.errors import TensorferryError, UsageError, VerificationError, first_line
from tensorferry.execute.floating import ExecutionError, FloatExecutor
from tensorferry.formats.base import Format
from tensorferry.formats.reading.selection import chosen_outputs
from tensorferry.formats.reading.source import Source
from tensorferry.formats.reading.translation import read_graph
from tensorferry.formats.reading.wrappers import Found
from tensorferry.formats.registry import check_pairing, format_named, target_format
from tensorferry.ir import Graph, Origin, Value
from tensorferry.ir.naming import assign_names
from tensorferry.keywords import FormatKeywords, accept
from tensorferry.options import FormatOptions, StrPath, WriteOptions
from tensorferry.rewrite.input_shapes import has_open_batch, require_fixed_inputs, with_batch_of_one
from tensorferry.staging import check_destination, staged
from tensorferry.summary import describe_tensor, format_rows, format_tensor
from tensorferry.tools.models import Model
from tensorferry.tools.split import manifest
from tensorferry.tools.split.obstacles import obstacles
from tensorferry.tools.split.partition import Piece, partition


@dataclass
class Split:
    manifest: str
    parts: list[dict[str, Any]]
    """As the manifest has them."""
    reasons: dict[str, str]
    """Why each layer that runs elsewhere does."""
    verification: Verification
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        rows = [("wrote", self.manifest)]
        for number, part in enumerate(self.parts, 1):
            where = ", to run elsewhere" * part["remote"]
            rows.append((f"part {number}", f"{part['file']} ({part['format']}): {part['operators']} operators{where}"))
            rows += [(f"  {side[:-1]}", format_tensor(entry)) for side in ("inputs", "outputs") for entry in part[side]]
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons.items():
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            rows.append(("elsewhere", f"'{names[0]}'{f' and {len(names) - 1} more' * (len(names) > 1)}: {reason}"))
        check = self.verification
        if check.status == "passed":
            rows.append(("checked", f"the parts in {check.target_runtime} against the whole in {check.source_runtime}"))
            rows.append(("error", f"{check.error:.1e} of the largest number; {check.method} on {check.samples} inputs"))
        else:
            rows.append(("checked", "nothing, as asked" if check.status == "skipped" else "the whole is UNCHECKED"))
        return format_rows([*rows, *(("note", note) for note in (*self.notes, *check.notes))])


def split(
    source: StrPath,
    folder: StrPath,
    *,
    at: str | Sequence[str] = (),
    remote: str | Sequence[str] = (),
    target: str | None = None,
    verify: bool = True,
    **options: Unpack[FormatKeywords],
) -> Split:
    """Write the parts of a model and their manifest into `folder`.

    Each item of `at` is one cut, through tensors separated by commas. `remote` names layers, or kinds of operator,
    that get parts of their own. With a `target`, all that it supports is written in its format and the rest as ONNX.
    """
    chosen, path, destination = FormatOptions.among(accept(options, FormatKeywords)), Path(source), Path(folder)
    if not (at or remote or target):
        raise UsageError("say where to cut, with --at, --remote or --for")
    if target and chosen.target_format:
        raise UsageError("--for chooses the format of the parts, so leave out --to")
    if chosen.fused_lstm:
        raise UsageError("parts cannot have --fused-lstm, since their manifest does not say when to reset them")
    found = Found(path, chosen.source_format)
    reader, path = found.form, found.path
    local = target_format(destination, target or chosen.target_format or _default(reader))
    check_pairing(chosen, reader, format_named("onnx") if target and chosen.opset else local)
    check_destination(destination, found.protected, _is_earlier_result)
    with found.named_in_errors():
        parsed, as_read = read_graph(reader, path, chosen)
    whole = Model(reader, path, as_read, chosen.for_reading(), [*found.protected, *parsed.files], found=found)
    graph, reasons = _prepared(as_read, local, chosen, bool(target))
    reasons = {**dict.fromkeys(_layers_named(parsed, graph, _items(remote)), "named by --remote"), **reasons}
    cuts = [_tensors_named(parsed, graph, cut) for cut in ([at] if isinstance(at, str) else at)]
    pieces = partition(graph, cuts, reasons)
    notes = list(graph.notes)
    if target and all(piece.is_elsewhere for piece in pieces):
        problems = [f"'{name}': {reason}" for name, reason in reasons.items()]
        raise TensorferryError(f"{local.title} can take no part of the model", problems=problems)
    if len(pieces) == 1:
        notes.append(f"{local.title} takes the whole model" if target else "the model is in one part: nothing was cut")
    with staged(destination, whole.files, _is_earlier_result) as staging:
        staging.mkdir()
        parts, traces = [], _traces_of_sizes(graph, pieces) if verify else []
        for number, piece in enumerate(pieces, 1):
            form = _format_of(piece, reader, format_named("onnx") if target and piece.is_elsewhere else local)
            parts.append(_write_part(piece, form, staging / f"part_{number}", chosen, verify, traces, notes))
        inputs, outputs = ([describe_tensor(value) for value in side] for side in (graph.inputs, graph.outputs))
        manifest.write(staging / manifest.NAME, inputs, outputs, parts)
        check = _check(whole, graph, staging / manifest.NAME) if verify else Verification("skipped")
    return Split(str(destination / manifest.NAME), parts, reasons, check, list(dict.fromkeys(notes)))


def _default(reader: Format) -> str:
    return reader.name if reader.name == "tflite" else "onnx"


def _format_of(piece: Piece, reader: Format, usual: Format) -> Format:
    """An operator that we do not know can be written only to the format that it came from."""
    is_unknown = piece.is_elsewhere and any(node.is_opaque for node in piece.graph.nodes)
    return reader if is_unknown and reader.can_write else usual


def _is_earlier_result(folder: Path) -> bool:
    try:
        found = manifest.find(folder)
        return bool(found and set(manifest.files_of(found)).issuperset(f for f in folder.rglob("*") if f.is_file()))
    except TensorferryError:
        return False


def _items(given: str | Sequence[str]) -> list[str]:
    return [name.strip() for item in ([given] if isinstance(given, str) else given) for name in item.split(",")]


def _prepared(as_read: Graph, local: Format, options: FormatOptions, is_for: bool) -> tuple[Graph, dict[str, str]]:
    """The graph to cut, with its batch fixed if that lets the target take more, and what the target cannot take."""
    graph = with_batch_of_one(as_read) if local.needs_fixed_shapes else as_read
    if local.needs_fixed_shapes:
        require_fixed_inputs(graph, local.title)
    reasons = obstacles(graph, local, options) if is_for else {}
    if reasons and has_open_batch(graph):
        fixed = with_batch_of_one(graph)
        if len(fewer := obstacles(fixed, local, options)) < len(reasons):
            graph, reasons = fixed, fewer
    graph = graph.with_origins()
    assign_names(graph)
    return graph, reasons


def _tensors_named(source: Source, graph: Graph, names: str) -> list[Value]:
    known = {name: None for layer in source.layers for name in layer.outputs} | dict.fromkeys(source.inputs)
    values = []
    for name in chosen_outputs(source, known, names):
        try:
            values.append(graph[name])
        except KeyError:
            hint = "it is a constant, unused, or only another name; cut at the tensor before it"
            raise TensorferryError(f"the model does not compute '{name}'", hint=hint) from None
    return values


def _layers_named(source: Source, graph: Graph, names: Collection[str]) -> list[str]:
    present = {node.name for node in graph.nodes}
    layers = [layer for layer in source.layers if layer.name in present]
    found = []
    for name in names:
        matches = [layer for layer in layers if name == layer.name or {name, f"{name}:0"} & set(layer.outputs)]
        matches = matches or [layer for layer in layers if layer.op.casefold() == name.casefold()]
        if not matches:
            raise TensorferryError(f"the model has no operator '{name}'", hint="`tensorferry inspect` lists the names")
        found += [layer.name for layer in matches]
    return found


def _traces_of_sizes(graph: Graph, pieces: Sequence[Piece]) -> list[Trace]:
    """What the parts are fed as the whole runs, if integers cross a cut: random sizes would not fit their tensors."""
    fed = {value.name: value.dtype for piece in pieces for value in piece.graph.inputs}
    given = {value.name for value in graph.inputs}
    if graph.state or not any(dtype.kind in "iu" for name, dtype in fed.items() if name not in given):
        return []
    crossing = [value for value in graph.values if value.name in fed]
    try:
        executor, samples = FloatExecutor(graph, crossing), usable_samples(Side.simulated(graph), graph, ())
        results = [executor.evaluate(list(map(from_source, graph.inputs, sample))) for sample in samples]
    except ExecutionError:
        return []
    return [{value.name: array for value, array in zip(crossing, arrays, strict=True)} for arrays in results]


def _write_part(
    piece: Piece,
    form: Format,
    stem: Path,
    options: FormatOptions,
    verify: bool,
    traces: Sequence[Trace],
    notes: list[str],
) -> dict[str, Any]:
    """The part's entry in the manifest."""
    graph, path, before = piece.graph, stem.with_suffix(form.suffixes[0]), set(stem.parent.rglob("*"))
    given: dict[str, Any] = {
        key: item for key, item in WriteOptions.among(options).given().items() if key in form.options
    }
    if piece.is_elsewhere and given.get("runtime") not in form.runtimes:
        given.pop("runtime", None)
    if traces:
        samples = [[trace[value.name] for value in graph.inputs] for trace in traces]
        given["check_data"] = GivenInputs(samples, "results of the parts before it", is_complete=True)
    graph.notes, extra = [], {}
    for value in (*graph.inputs, *graph.outputs):
        value.origin = Origin(value.name)
    try:
        if form.can_read:
            conversion = pipeline.save(graph, path, target_format=form.name, verify=verify, **given)
        else:
            model = stem.parent / "models" / f"{stem.name}.{'tflite' if graph.is_quantized or graph.state else 'onnx'}"
            pipeline.save(graph, model, verify=False)
            conversion = pipeline.convert(model, path, target_format=form.name, verify=verify, **given)
            extra = {"model": model.relative_to(stem.parent).as_posix()}
    except TensorferryError as error:
        error.message = f"{path.name}: {error.message}"
        raise
    notes += [f"{path.name}: {note}" for note in conversion.graph.notes]
    files = [
        file.relative_to(stem.parent).as_posix() for file in set(stem.parent.rglob("*")) - before if file.is_file()
    ]
    return {
        "file": path.name,
        "format": form.name,
        "remote": piece.is_elsewhere,
        "operators": conversion.target.operators,
        "inputs": conversion.inputs,
        "outputs": conversion.outputs,
        **({"state": conversion.to_json()["state"]} if graph.state else {}),
        **extra,
        "files": sorted(files),
    }


def _check(whole: Model, graph: Graph, path: Path) -> Verification:
    """Writing has checked each part. This runs the manifest as a user will."""
    supervision.tell("stage", "verify")
    try:
        samples = usable_samples(whole.side, graph, ())
    except Exception as error:
        return Verification("unchecked", notes=[f"the whole model could not be run: {first_line(error)}"])
    try:
        parts = manifest.open_parts(path)
        expected, got = whole.side.outputs(samples), parts.side.outputs(samples)
    except TensorferryError as error:
        raise VerificationError(f"the parts do not run: {error.message}", problems=error.problems) from None
    chain = cast(manifest.Chain, parts.side.runtime)
    report = Verification("passed", whole.side.runtime.name, chain.name, "random inputs", len(samples))
    report.notes = [*whole.notes, *parts.notes]
    report.error = max(error for a, z in zip(expected, got, strict=True) for error in map(relative_error, a, z))
    if (
        report.error
        > (INTEGER_DRIFT if rounds(graph) else CLOSE_ENOUGH) + chain.tolerance + whole.side.runtime.tolerance
    ):
        # Rounding can change what a threshold lets through, so each part is judged on the inputs that it was given.
        chain.reset()
        traces = [chain.trace(Side(parts.graph, chain).stored(sample)) for sample in samples]
        try:
            layers = check_layers(graph, samples, traces, chain.tolerance)
            problem = layers.mismatch and f"first at {layers.mismatch.layer}: {layers.mismatch.reason}"
        except ExecutionError:
            problem = f"an output is off by {report.error:.3g} of its largest number"
        if problem:
            hint = "this is a fault in tensorferry; --no-verify writes the parts anyway"
            raise VerificationError("the parts do not compute what the whole does", problems=[problem], hint=hint)
        report.method, report.error, report.layers = "part by part", layers.error, layers.layers
    return report
