"""The check of a conversion: the source in its own runtime beside the written file in the target's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorferry.check.blame import Leg, differs, first_wrong_rewrite
from tensorferry.check.inputs import GivenInputs
from tensorferry.check.layers import Mismatch, is_float_array
from tensorferry.check.outputs import Outputs, Verdict, errors_beyond_rounding, judge
from tensorferry.check.sides import Side, from_source, to_source
from tensorferry.errors import TensorferryError, VerificationError, first_line
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.runtime import Deployment, Measurements, MissingRuntimeError
from tensorferry.execute.samples import Sample, sample_rounds
from tensorferry.formats.base import Format
from tensorferry.formats.reading.constants import source_runtime
from tensorferry.formats.reading.translation import read_graph
from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.ir.semantics.families import POOLS, RANDOM
from tensorferry.ir.types import compatible
from tensorferry.options import FormatOptions
from tensorferry.rewrite.input_shapes import with_input_shapes

_OUR_FAULT = "this is a fault in tensorferry or in a plugin; --no-verify writes the file anyway"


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

    def record(self, verdict: Verdict) -> None:
        self.method, self.layers, self.steps = verdict.method, verdict.layers, verdict.steps
        self.error = max(self.error or 0, verdict.error)
        self.notes += filter(None, [verdict.note])


class File(NamedTuple):
    form: Format
    path: Path
    graph: Graph
    """What was read from it, or written to it."""
    files: Sequence[Path] = ()


class Checked(NamedTuple):
    report: Verification
    samples: Sequence[Sample] = ()
    measured: Measurements | None = None


def verify(
    source: File | None, legs: Sequence[Leg], target: File, options: FormatOptions, given: GivenInputs
) -> Checked:
    """Raises `VerificationError`. There are two `legs` if quantizing lies between them."""
    report = Verification(inputs=given.title)
    reference, samples = _reference(source, legs[0].before, options, given.samples, report)
    written, deployments = _written(
        target, options, report, must_load=bool(reference) or not source or source.form is not target.form
    )
    if not reference or not written:
        return _unchecked(*report.notes)
    if any(node.op in RANDOM for node in legs[0].after.nodes):
        return _unchecked(*report.notes, "the result loads, but it draws random numbers, so two runs cannot agree")
    samples = [sample for sample in samples if _takes(target.graph, sample)]
    if not samples:
        return _unchecked(*report.notes, "the source runs on no input of the shapes that the result has")
    report.samples = len(samples)
    for leg in legs:
        if leg is not legs[-1]:
            assign_names(leg.after)
        try:
            expected = reference if leg is legs[0] else Side.simulated(leg.before)
            got = written if leg is legs[-1] else Side.simulated(leg.after)
        except ExecutionError as error:
            return _unchecked(*report.notes, error.message)
        try:
            verdict = judge(expected, got, samples)
        except MissingRuntimeError as error:
            return _unchecked(*report.notes, error.message)
        except Exception as error:
            verdict = Verdict(
                Mismatch("the start", f"the model does not run in {got.runtime.name}: {first_line(error)}")
            )
        if verdict.mismatch:
            raise _failure(verdict.mismatch, leg, expected, samples, source, target)
        if verdict.is_blind:
            return _unchecked(*report.notes, "an output of the source is NaN throughout, on every input that was tried")
        report.record(verdict)
    for deployment in deployments:
        _check_deployment(deployment, written, verdict.outputs, samples, report)
    return Checked(report, samples, written.runtime.measured)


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
    if options.verify_with and "verify_with" in file.form.options:
        raise TensorferryError(f"cannot run the {file.form.title} model as --verify-with asks: {reason}")


def _reference(
    source: File | None, graph: Graph, options: FormatOptions, given: Sequence[Sample], report: Verification
) -> tuple[Side | None, list[Sample]]:
    """The best judge that runs, and the samples that it runs on."""
    if source:
        try:
            side = Side(source.graph, source_runtime(source.form, source.path, source.graph, options))
            samples = usable_samples(side, graph, given)
            report.source_runtime = side.runtime.name
            return side, samples
        except Exception as error:
            reason = (
                error.message if isinstance(error, MissingRuntimeError) else f"its runtime fails: {first_line(error)}"
            )
            _require_asked_runtime(source, options, reason)
            report.notes.append(f"the {source.form.title} reader went unchecked: {reason}")
    simulated = None
    try:
        simulated = Side.simulated(graph)
        return simulated, usable_samples(simulated, graph, given)
    except Exception as error:
        if simulated and given:
            message = f"the source does not run on the {report.inputs}: {first_line(error)}"
            raise VerificationError(message, hint="--no-verify skips the check") from error
        report.notes.append(f"the source could not be run: {first_line(error)}")
        return None, []


def usable_samples(side: Side, graph: Graph, given: Sequence[Sample]) -> list[Sample]:
    """Those on which the model runs, and among them those with finite outputs, if there are any."""
    failures: list[Exception] = []
    giving_nothing: list[Sample] = []
    for drawn in [given] if given else sample_rounds(graph):
        if not given and _is_too_small(graph, drawn[0]):
            continue
        running, finite, is_empty = [], [], True
        for arrays in drawn:
            sample = list(arrays) if given else list(map(to_source, graph.inputs, arrays))
            try:
                (outputs,) = side.outputs([sample])
            except MissingRuntimeError:
                raise
            except Exception as error:
                failures.append(error)
                continue
            running.append(sample)
            is_empty &= any(isinstance(y, np.ndarray) and not y.size for y in outputs)
            if all(np.isfinite(y).all() for y in outputs if is_float_array(y)):
                finite.append(sample)
        if not is_empty:
            return finite or running
        giving_nothing = giving_nothing or finite or running
    if not giving_nothing:
        raise next(iter(failures), ExecutionError("no input was found that it takes"))
    return giving_nothing


def _is_too_small(graph: Graph, sample: Sample) -> bool:
    """Runtimes disagree on a pooling window that is larger than its input."""
    if not any(node.op in POOLS and not node.output.is_static for node in graph.nodes):
        return False
    shapes = {value: array.shape for value, array in zip(graph.inputs, sample, strict=True)}
    if all(value.dims and value.dims[1:] == shape[1:] for value, shape in shapes.items()):
        return False
    try:
        with_input_shapes(graph, shapes)
    except TensorferryError:
        return True
    return False


def _written(
    target: File, options: FormatOptions, report: Verification, must_load: bool
) -> tuple[Side | None, list[Deployment]]:
    try:
        runtime = target.form.runtime(target.path, target.graph, options)
        deployments = runtime.deployments()
    except MissingRuntimeError as error:
        _require_asked_runtime(target, options, error.message)
        return _stand_in(target, error.message, report), []
    except Exception as error:
        if must_load:
            problems = error.problems if isinstance(error, TensorferryError) else []
            message = f"the written file does not load: {first_line(error)}"
            raise VerificationError(message, problems=problems, hint=_OUR_FAULT) from error
        report.notes.append("the runtime loads neither the source nor the written file")
        return None, []
    report.target_runtime = runtime.name
    return Side(target.graph, runtime), deployments


def _stand_in(target: File, reason: str, report: Verification) -> Side | None:
    """Without the target's runtime: the file read back, or failing that the graph that it was written from."""
    graph = _read_back(target) if target.form.can_read else None
    what = "file was only read back, not run in its own runtime" if graph else "writer went unchecked"
    report.notes.append(f"the {target.form.title} {what}: {reason}")
    try:
        return Side.simulated(graph or target.graph)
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
    mismatch: Mismatch, leg: Leg, expected: Side, samples: list[Sample], source: File | None, target: File
) -> VerificationError:
    culprit, hint = f"the {target.form.title} writer", _OUR_FAULT
    if source and expected.is_independent and differs(expected, leg.before, samples):
        culprit = f"the {source.form.title} reader"
    elif stop := first_wrong_rewrite(leg, samples):
        culprit = f"the rule {stop.rule} at '{stop.layer}', while {leg.stage}"
        hint = f"--skip-rule {stop.rule} turns it off; {_OUR_FAULT}"
    problems = [f"first at {mismatch.layer}: {mismatch.reason}", f"caused by {culprit}"]
    return VerificationError("the converted model does not compute what its source does", problems=problems, hint=hint)
