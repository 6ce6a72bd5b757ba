"""The check of a conversion: the source in its own runtime beside the written file in the target's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorferry.check.blame import Leg, differs, first_wrong_rewrite
from tensorferry.check.edges import is_valid, mismatch_at_edge, notes_on_shared_sizes
from tensorferry.check.inputs import GivenInputs, usable_samples
from tensorferry.check.layers import Mismatch
from tensorferry.check.outputs import Outputs, Verdict, errors_beyond_rounding, judge
from tensorferry.check.padding import padded_like, unpadded
from tensorferry.check.sides import Side, from_source
from tensorferry.errors import TensorferryError, UnsupportedError, VerificationError, first_line
from tensorferry.execute.floating import ExecutionError, InvalidGraphError
from tensorferry.execute.runtime import Deployment, Figures, MissingRuntimeError
from tensorferry.execute.samples import Sample, edge_samples
from tensorferry.formats.base import Format
from tensorferry.formats.reading.constants import source_runtime
from tensorferry.formats.reading.translation import read_graph
from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.ir.semantics.families import RANDOM
from tensorferry.ir.types import compatible
from tensorferry.options import FormatOptions

if TYPE_CHECKING:
    from tensorferry.rewrite.stream.streaming import Streamed

_OUR_FAULT = "this is a fault in tensorferry or in a plugin; --no-verify writes the file anyway"
_OTHER_INPUTS = "--check-data gives the check your own inputs, and --no-verify skips it"


@dataclass
class Verification:
    """What was checked. A runtime of None means that side's file went unchecked."""

    status: str = "passed"
    """Or "unchecked" if nothing could be run, or "skipped"."""
    source_runtime: str | None = None
    target_runtime: str | None = None
    inputs: str = ""
    samples: int = 0
    method: str = "end to end"
    error: float | None = None
    """The largest difference in a float tensor, relative to its largest number."""
    layers: int | None = None
    steps: int | None = None
    """The largest difference in a quantized layer."""
    notes: list[str] = field(default_factory=list)
    edge_samples: int = 0
    """How many more inputs were tried, of zeros and of large and negative numbers."""

    def record(self, verdict: Verdict) -> None:
        self.method, self.layers, self.steps = verdict.method, verdict.layers, verdict.steps
        self.error = max(self.error or 0, verdict.error)
        self.notes += [verdict.note] if verdict.note and verdict.note not in self.notes else []


class File(NamedTuple):
    form: Format
    path: Path
    graph: Graph
    """What was read from it, or written to it."""
    files: Sequence[Path] = ()


class Checked(NamedTuple):
    report: Verification
    samples: Sequence[Sample] = ()
    measured: Figures | None = None


def verify(
    source: File | None, legs: Sequence[Leg], target: File, options: FormatOptions, given: GivenInputs
) -> Checked:
    """Raises `VerificationError`. Quantizing and streaming lie between two `legs`."""
    report = Verification(inputs=given.title, notes=list(given.notes))
    reference, samples = _reference(source, legs[0].before, options, given.samples, report)
    written, deployments = _written(
        target, options, report, must_load=bool(reference) or not source or source.form is not target.form
    )
    if not reference or not written:
        return _unchecked(*report.notes)
    if any(node.op in RANDOM for node in legs[0].after.nodes):
        return _unchecked(*report.notes, "the result loads, but it draws random numbers, so two runs cannot agree")
    taking_windows = legs[0].after if any(leg.streamed for leg in legs) else target.graph
    samples = [sample for sample in samples if _takes(taking_windows, sample)]
    if not samples:
        raise VerificationError("the result takes none of the inputs that the source runs on", hint=_OTHER_INPUTS)
    report.samples, measured, first_sample = len(samples), None, samples[0]
    edges = [] if given.is_complete else edge_samples(legs[0].before, samples[0])
    for leg in legs:
        if leg is not legs[-1]:
            assign_names(leg.after)
        try:
            if leg.streamed:
                samples, edges = _checked_stream(leg.streamed, leg.frames or samples), []
                report.samples, report.inputs = len(samples), "calls of one stream"
            expected = reference if leg is legs[0] else _simulated(leg.before)
            got = written if leg is legs[-1] else _simulated(leg.after)
        except ExecutionError as error:
            return _unchecked(*report.notes, error.message)
        try:
            verdict = _judged(expected, got, samples)
        except MissingRuntimeError as error:
            return _unchecked(*report.notes, error.message)
        if verdict.mismatch:
            raise _failure(verdict.mismatch, leg, expected, samples, source, target)
        if verdict.is_blind:
            reason = "an output of the source is NaN throughout, on every input that was tried; give --check-data"
            return _unchecked(*report.notes, reason)
        report.record(verdict)
        measured, edges = written.runtime.measured, [edge for edge in edges if is_valid(expected, edge)]
        for edge in edges:
            if mismatch := _judged(expected, got, [edge], is_edge=True).mismatch:
                raise _failure(mismatch, leg, expected, [edge], source, target, is_edge=True)
    report.edge_samples = len(edges)
    if reference.is_independent or not source:
        report.notes += notes_on_shared_sizes(reference, legs[0].after, first_sample)
    for deployment in deployments:
        _check_deployment(deployment, written, verdict.outputs, samples, report)
    return Checked(report, samples, measured)


def _checked_stream(streamed: Streamed, samples: Sequence[Sample]) -> list[Sample]:
    """Gives calls for the streamed model."""
    from tensorferry.check.streams import StreamCheck

    check = StreamCheck(streamed, samples)
    if mismatch := check.mismatch():
        problems = [f"at {mismatch.layer}: {mismatch.reason}"]
        raise VerificationError(
            "the streamed model does not compute what its source does", problems=problems, hint=_OUR_FAULT
        )
    return check.calls()


def _simulated(graph: Graph) -> Side:
    """For a graph that we made of one that runs."""
    try:
        return Side.simulated(graph)
    except InvalidGraphError as error:
        raise VerificationError(f"the check cannot run: {error.message}", hint=_OUR_FAULT) from error


def _judged(expected: Side, got: Side, samples: Sequence[Sample], *, is_edge: bool = False) -> Verdict:
    """A result that fails to run is a mismatch too."""
    try:
        return Verdict(mismatch_at_edge(expected, got, *samples)) if is_edge else judge(expected, got, samples)
    except MissingRuntimeError:
        raise
    except Exception as error:
        return Verdict(Mismatch("the start", f"the model does not run in {got.runtime.name}: {first_line(error)}"))


def _check_deployment(
    deployment: Deployment, written: Side, outputs: Outputs, samples: Sequence[Sample], report: Verification
) -> None:
    """The file is right as it is written. A runtime's default settings may still make something else of it."""
    name = deployment.runtime.name
    try:
        errors = errors_beyond_rounding(written, outputs, Side(written.graph, deployment.runtime), samples)
    except Exception as error:
        message = f"the written file does not run in {name}: {first_line(error)}"
        raise VerificationError(message, hint=_OUR_FAULT) from error
    if not errors:
        return
    problem = f"in {name}, an output is off by {max(errors):.2g} of its largest number"
    if deployment.is_asked_for:
        hint = "--no-verify writes the file anyway"
        raise VerificationError(
            "the runtime does not compute what the written file says", problems=[problem], hint=hint
        )
    if len(errors) == len(samples) and not deployment.is_warned_of:
        raise VerificationError(
            "the runtime's optimizer changes what the written file computes", problems=[problem], hint=_OUR_FAULT
        )
    report.notes.append(f"warning: {problem}, on this processor and {len(errors)} of {len(samples)} inputs")


def _takes(graph: Graph, sample: Sample) -> bool:
    """The target may have fixed a batch that the source leaves open."""
    pairs = zip(graph.inputs, sample, strict=True)
    return all(compatible(value.dims, np.shape(from_source(value, real))) for value, real in pairs)


def _unchecked(*reasons: str) -> Checked:
    return Checked(Verification("unchecked", notes=list(reasons)))


def _require_asked_runtime(file: File, options: FormatOptions, reason: str) -> None:
    if file.form.runs_in(options.verify_with):
        raise TensorferryError(f"cannot run the {file.form.title} model as --verify-with asks: {reason}")


def _reference(
    source: File | None, graph: Graph, options: FormatOptions, given: Sequence[Sample], report: Verification
) -> tuple[Side | None, list[Sample]]:
    """The best judge that runs, and the samples that it runs on."""
    is_faulty_file = False
    if source:
        try:
            runtime = source_runtime(source.form, source.path, source.graph, options)
            side = padded_like(graph, Side(source.graph, runtime))
            samples = usable_samples(side, graph, given)
            report.source_runtime = side.runtime.name
            return side, samples
        except Exception as error:
            reason = (
                error.message if isinstance(error, MissingRuntimeError) else f"its runtime fails: {first_line(error)}"
            )
            _require_asked_runtime(source, options, reason)
            report.notes.append(f"the {source.form.title} reader went unchecked: {reason}")
            is_faulty_file = not isinstance(error, MissingRuntimeError)
    simulated = None
    try:
        simulated = padded_like(graph, (Side.simulated if is_faulty_file else _simulated)(unpadded(graph)))
        return simulated, usable_samples(simulated, graph, given)
    except ExecutionError as error:
        if simulated and given:
            message = f"the source does not run on the {report.inputs}: {first_line(error)}"
            raise VerificationError(message, hint="--no-verify skips the check") from error
        advice = "; --check-data gives inputs that it takes" if simulated else ""
        report.notes.append(f"the source could not be run: {first_line(error)}{advice}")
        return None, []


def _written(
    target: File, options: FormatOptions, report: Verification, must_load: bool
) -> tuple[Side | None, list[Deployment]]:
    try:
        runtime = target.form.runtime(target.path, target.graph, options)
        deployments = runtime.deployments()
    except MissingRuntimeError as error:
        _require_asked_runtime(target, options, error.message)
        return _stand_in(target, error.message, report), []
    except UnsupportedError:
        raise
    except Exception as error:
        if must_load:
            problems = error.problems if isinstance(error, TensorferryError) else []
            message = f"the written file does not load: {first_line(error)}"
            raise VerificationError(message, problems=problems, hint=_OUR_FAULT) from error
        report.notes.append("the runtime loads neither the source nor the written file")
        return None, []
    report.target_runtime = runtime.name
    report.notes += runtime.notes
    return Side(target.graph, runtime), deployments


def _stand_in(target: File, reason: str, report: Verification) -> Side | None:
    """Without the target's runtime: the file read back, or failing that the graph that it was written from."""
    graph = _read_back(target) if target.form.can_read else None
    what = "file was only read back, not run in its own runtime" if graph else "writer went unchecked"
    report.notes.append(f"the {target.form.title} {what}: {reason}")
    try:
        return _simulated(graph or target.graph)
    except ExecutionError as error:
        report.notes.append(f"the result could not be run: {' '.join([error.message, *error.problems[:3]])}")
        return None


def _read_back(target: File) -> Graph | None:
    """The written file as a graph whose origins lead on to the source."""
    inputs, outputs = ([value.name for value in side] for side in (target.graph.inputs, target.graph.outputs))
    by_name = FormatOptions(inputs=dict.fromkeys(inputs), outputs=outputs)
    try:
        _, graph = read_graph(target.form, target.path, FormatOptions() if target.form.keeps_order else by_name)
    except MissingRuntimeError:
        return None
    except TensorferryError as error:
        message = f"the written file cannot be read back: {error.message}"
        raise VerificationError(message, problems=error.problems, hint=_OUR_FAULT) from None
    if (len(graph.inputs), len(graph.outputs)) != (len(target.graph.inputs), len(target.graph.outputs)):
        raise VerificationError("the written file reads back with other inputs or outputs", hint=_OUR_FAULT)
    origins = {value.name: value.origin for value in target.graph.values}
    for value in graph.values:
        earlier, perm = (origins.get(value.origin.name), value.origin.perm) if value.origin else (None, None)
        value.origin = earlier.transposed(perm) if earlier and perm else earlier
    for theirs, ours in zip(
        (*graph.inputs, *graph.outputs), (*target.graph.inputs, *target.graph.outputs), strict=True
    ):
        theirs.origin = ours.origin
    assign_names(graph)
    return graph


def _failure(
    mismatch: Mismatch,
    leg: Leg,
    expected: Side,
    samples: list[Sample],
    source: File | None,
    target: File,
    *,
    is_edge: bool = False,
) -> VerificationError:
    culprit, hint = f"the {target.form.title} writer", _OUR_FAULT
    if source and expected.is_independent and differs(expected, leg.before, samples):
        culprit = f"the {source.form.title} reader"
    elif stop := first_wrong_rewrite(leg, samples):
        culprit = f"the rule {stop.rule} at '{stop.layer}', while {leg.stage}"
        hint = f"--skip-rule {stop.rule} turns it off; {_OUR_FAULT}"
    problems = [f"first at {mismatch.layer}: {mismatch.reason}", f"caused by {culprit}"]
    if is_edge:
        problems.append("only on inputs of zeros, or of large or negative numbers")
        hint = f"if your inputs are never like that, give some with --check-data; {hint}"
    return VerificationError("the converted model does not compute what its source does", problems=problems, hint=hint)
