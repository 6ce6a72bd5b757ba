"""The check of a conversion: the source in its own runtime beside the written file in the target's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.analyze.agreement import Mismatch, check_layers, relative_error
from tensorferry.analyze.sides import Side, to_source
from tensorferry.errors import TensorferryError, VerificationError, first_line
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.runtime import MissingRuntimeError
from tensorferry.execute.samples import Sample, sample_rounds
from tensorferry.formats.base import Format
from tensorferry.formats.options import FormatOptions
from tensorferry.formats.reading import read_graph
from tensorferry.ir import Array, Graph
from tensorferry.ir.families import MOVEMENT, RANDOM
from tensorferry.ir.naming import assign_names
from tensorferry.rewrite.journal import Stopped, current_journal, journal

_CLOSE = 1e-4
"""Outputs that agree this well, relative to their largest number, need no look at the layers."""
_CLOSE_ENOUGH = 2e-3
"""What rounding may add up to over a whole float model, where the runtime does not show its layers."""
_INTEGER_DRIFT = 0.3
"""The same for right integer kernels."""
_SMALLEST_PROBABILITY = 1e-30


@dataclass
class Verification:
    """What was checked. A runtime of None means that side's file went unchecked."""

    status: str = "passed"
    """"passed", or "unchecked" if nothing could be run, or "skipped"."""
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


@dataclass
class File:
    form: Format
    path: Path
    graph: Graph
    """What was read from it, or written to it."""


@dataclass
class Leg:
    """Rewriting that must not change what a graph computes. `redo` does it again, on a copy of `before`."""

    stage: str
    before: Graph
    after: Graph
    redo: Callable[[Graph], object]


def verify(
    source: File | None, legs: Sequence[Leg], target: File, options: FormatOptions, given: Sequence[Sample] = ()
) -> tuple[Verification, dict[str, Any]]:
    """Raises `VerificationError`. There are two `legs` if quantizing lies between them. Gives the runtime's facts too."""
    report = Verification(inputs="calibration samples" if given else "random inputs")
    if any(node.op in RANDOM for node in legs[0].before.nodes):
        return Verification("unchecked", notes=["the model draws random numbers, so two runs cannot agree"]), {}
    reference, samples = _reference(source, legs[0].before, options, given, report)
    try:
        written = _written(target, options, report, bool(reference) or not source or source.form is not target.form)
    except ExecutionError as error:
        written, _ = None, report.notes.append(error.message)
    if not reference or not written:
        report.status = "unchecked"
        return report, {}
    report.samples = len(samples)
    for leg in legs:
        expected = reference if leg is legs[0] else Side.simulated(leg.before)
        got = written if leg is legs[-1] else Side.simulated(leg.after)
        try:
            mismatch = _compare(expected, got, samples, report)
        except MissingRuntimeError as error:
            return Verification("unchecked", notes=[*report.notes, error.message]), {}
        except Exception as error:
            mismatch = Mismatch("the model", f"it does not run in {got.runtime.name}: {first_line(error)}")
        if mismatch:
            raise _blame(mismatch, leg, expected, samples, source, target)
    return report, dict(written.runtime.facts)


def _reference(
    source: File | None, graph: Graph, options: FormatOptions, given: Sequence[Sample], report: Verification
) -> tuple[Side | None, list[Sample]]:
    """The best judge that runs, and the samples that it runs on."""
    if source:
        try:
            side = Side(source.graph, source.form.runtime(source.path, source.graph, options))
            samples = _usable_samples(side, graph, given)
            report.source_runtime = side.runtime.name
            return side, samples
        except Exception as error:
            reason = (
                error.message if isinstance(error, MissingRuntimeError) else f"its runtime fails: {first_line(error)}"
            )
            if options.get("verify_with") and "verify_with" in source.form.options:
                raise TensorferryError(f"cannot check the source as asked: {reason}") from None
            report.notes.append(f"the {source.form.title} reader went unchecked: {reason}")
    try:
        side = Side.simulated(graph)
        return side, _usable_samples(side, graph, given)
    except Exception as error:
        report.notes.append(f"the source could not be run: {first_line(error)}")
        return None, []


def _usable_samples(side: Side, graph: Graph, given: Sequence[Sample]) -> list[Sample]:
    """Those on which the model runs, and among them those with finite outputs, if there are any."""
    failure: Exception = ExecutionError("no input was found that it takes")
    for drawn in [given] if given else sample_rounds(graph):
        running, finite = [], []
        for sample in ([to_source(*pair) for pair in zip(graph.inputs, arrays, strict=True)] for arrays in drawn):
            try:
                (outputs,) = side.outputs([sample])
            except Exception as error:
                failure = error
                continue
            running.append(sample)
            if all(np.isfinite(y).all() for y in outputs if isinstance(y, np.ndarray) and y.dtype.kind == "f"):
                finite.append(sample)
        if running:
            return finite or running
    raise failure


def _written(target: File, options: FormatOptions, report: Verification, must_load: bool) -> Side | None:
    try:
        runtime = target.form.runtime(target.path, target.graph, options)
        runtime.load_as_users_do()
    except MissingRuntimeError as error:
        if not target.form.can_read:
            report.notes.append(f"the {target.form.title} writer went unchecked: {error.message}")
            return Side.simulated(target.graph)
        report.notes.append(f"the written file was only read back, not run in its own runtime: {error.message}")
        return _read_back(target)
    except Exception as error:
        if must_load:
            problems = error.problems if isinstance(error, TensorferryError) else []
            raise VerificationError(
                f"the written file does not load: {first_line(error)}", problems=problems, hint=_REPORT
            ) from error
        report.notes.append("the runtime loads neither the source nor the written file")
        return None
    report.target_runtime = runtime.name
    return Side(target.graph, runtime)


def _read_back(target: File) -> Side:
    try:
        _, graph = read_graph(target.form, target.path, {})
    except TensorferryError as error:
        raise VerificationError(
            f"the written file cannot be read back: {error.message}", problems=error.problems
        ) from None
    origins = {value.name: value.origin for value in target.graph.values}
    for value in graph.values:
        is_same = value.origin and value.origin.name in origins and (origin := origins[value.origin.name])
        value.origin = (
            origin.transposed(value.origin.perm)
            if is_same and origin and value.origin and value.origin.perm
            else origin
            if is_same
            else None
        )
    for theirs, ours in zip(
        (*graph.inputs, *graph.outputs), (*target.graph.inputs, *target.graph.outputs), strict=True
    ):
        theirs.origin = ours.origin
    assign_names(graph)
    return Side.simulated(graph)


def _rounds(graph: Graph) -> bool:
    return graph.is_hybrid or any(value.quant and not value.is_constant for value in graph.values)


def _pairs(graph: Graph, expected: list[list[Array]], got: list[list[Array]]) -> Iterable[tuple[str, Array, Array]]:
    """Each output; and for probabilities their logarithms too, since a confident softmax hides its logits."""
    for place, value in enumerate(graph.outputs):
        head = value
        while head.producer and head.producer.op in MOVEMENT:
            head = head.producer.inputs[0]
        for wanted, found in ((a[place], z[place]) for a, z in zip(expected, got, strict=True)):
            yield value.label, wanted, found
            if (
                head.produced_by("Softmax")
                and wanted.shape == found.shape
                and wanted.dtype == "float32"
                and not _rounds(graph)
            ):
                logs = [np.log(np.maximum(p, _SMALLEST_PROBABILITY)) - 1 for p in (wanted, found)]
                yield value.label, logs[0], logs[1]


def _compare(expected: Side, got: Side, samples: list[Sample], report: Verification) -> Mismatch | None:
    wanted, found, graph = expected.outputs(samples), got.outputs(samples), expected.graph
    error, worst = max((relative_error(a, z), name) for name, a, z in _pairs(graph, wanted, found))
    is_blind = _is_blind(graph, wanted, report)
    is_integer = _rounds(graph) or _rounds(got.graph)
    if error <= _CLOSE and not is_integer and not is_blind:
        report.error = max(report.error or 0, error)
        return None
    at_outputs = Mismatch(f"the output '{worst}'", f"it is off by {error:.3g} of its largest number")
    bound = (_INTEGER_DRIFT if is_integer else _CLOSE_ENOUGH) + got.runtime.tolerance + expected.runtime.tolerance
    traces = got.traces(samples)
    is_own_trace, twin = traces is not None, got.runtime.exact_twin()
    try:
        if traces is None:
            stand_in = Side(got.graph, twin) if twin else Side.simulated(got.graph)
            traces = stand_in.traces(samples) or []
            if twin:
                bound = np.inf if _all_equal(stand_in.outputs(samples), found) else -1
                at_outputs.reason = "it is not what the integer executor gives" if bound < 0 else at_outputs.reason
        checks = [check_layers(graph, samples, traces, got.runtime.tolerance)]
        if error > _CLOSE and expected.is_independent and (theirs := expected.traces(samples)):
            checks.insert(0, check_layers(graph, samples, theirs, expected.runtime.tolerance))
    except ExecutionError:
        report.error = max(report.error or 0, error)
        return at_outputs if error > bound else None
    if mismatch := next((check.mismatch for check in checks if check.mismatch), None):
        return mismatch
    is_judged = is_own_trace and (len(checks) > 1 or not expected.is_independent)
    if error > bound and not is_judged and not (is_integer and error == np.inf and bound >= 0):
        return at_outputs
    if error > bound and not is_integer:
        report.notes.append(f"every layer agrees, but the model magnifies rounding: '{worst}' is off by {error:.2g}")
    report.method = "bit for bit, and layer by layer" if twin else "layer by layer"
    report.layers, report.error = checks[-1].layers, max(report.error or 0, checks[-1].error)
    report.steps = checks[-1].steps if is_integer else None
    return None


def _all_equal(expected: list[list[Array]], got: list[list[Array]]) -> bool:
    pairs = [pair for a, z in zip(expected, got, strict=True) for pair in zip(a, z, strict=True)]
    return all(relative_error(a, z) <= _NEAR_EXACT for a, z in pairs)


_NEAR_EXACT = 1e-6


def _is_blind(graph: Graph, outputs: list[list[Array]], report: Verification) -> bool:
    """Whether the outputs say too little about what came before them."""
    arrays = [[y for y in results if isinstance(y, np.ndarray)] for results in outputs]
    is_flat = len(arrays) > 1 and all(
        a.shape == z.shape and (a == z).all() for a, z in zip(arrays[0], arrays[-1], strict=True)
    )
    note = "the outputs were the same for different inputs"
    if is_flat and graph.inputs and note not in report.notes:
        report.notes.append(note)
    saturated = (
        all(((y == 0) | (y == 1)).any() and y.min() >= 0 and y.max() <= 1 for y in ys)
        for ys in zip(*arrays, strict=True)
        if ys[0].dtype.kind == "f" and ys[0].size
    )
    return is_flat or any(saturated)


_REPORT = "this is a fault in tensorferry or in a plugin; --no-verify writes the file anyway"


def _blame(
    mismatch: Mismatch, leg: Leg, expected: Side, samples: list[Sample], source: File | None, target: File
) -> VerificationError:
    def differs(graph: Graph) -> Mismatch | None:
        assign_names(graph)
        return _compare(Side.simulated(leg.before), Side.simulated(graph), samples, Verification())

    culprit, hint = f"the {target.form.title} writer", _REPORT
    with contextlib.suppress(Exception):
        if (
            source
            and expected.is_independent
            and _compare(expected, Side.simulated(leg.before.copy()), samples, Verification())
        ):
            culprit = f"the {source.form.title} reader"
        elif differs(leg.after.copy()) and (stop := _first_wrong_rewrite(leg, differs)):
            culprit = f"the rule {stop.rule} at '{stop.layer}', while {leg.stage}"
            hint = f"--skip-rule {stop.rule} turns it off; {_REPORT}"
    problems = [f"first at {mismatch.layer}: {mismatch.reason}", f"caused by {culprit}"]
    return VerificationError("the converted model does not compute what its source does", problems=problems, hint=hint)


def _first_wrong_rewrite(leg: Leg, differs: Callable[[Graph], object]) -> Stopped | None:
    """Bisects over the number of rewrites."""
    skip, found = current_journal().skip, None
    with journal(skip) as whole:
        leg.redo(leg.before.copy())
    right, wrong = 0, whole.steps + 1
    while wrong - right > 1:
        middle = (right + wrong) // 2
        try:
            with journal(skip, stop_at=middle):
                leg.redo(leg.before.copy())
            return found
        except Stopped as stop:
            right, wrong, found = (right, middle, stop) if differs(stop.graph) else (middle, wrong, found)
    return found
