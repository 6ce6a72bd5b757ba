"""Whether one side computes what another does: at the outputs where that settles it, and else layer by layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorferry.check.layers import (
    LayerCheck,
    Mismatch,
    check_layers,
    differences,
    element_sizes,
    is_float_array,
    largest,
    relative_error,
)
from tensorferry.check.near_ties import FLOAT_NOISE, INTEGER_NOISE, settled_outputs
from tensorferry.check.sides import Side, from_source
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.samples import Sample
from tensorferry.execute.sizes import bytes_of_results, sizes_in
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.heads import find_head
from tensorferry.ir.walks import source_of
from tensorferry.rewrite.pixels.interface import PIXELS

Outputs = list[list[Array]]
"""For each sample, each output."""

CLOSE = 1e-4
"""Outputs that agree this well, relative to their largest number, need no look at the layers."""
CLOSE_ENOUGH = 2e-3
"""What rounding may add up to over a whole float model, where the layers cannot be seen."""
INTEGER_DRIFT = 0.3
"""The same for right integer kernels, which differ by up to 72 of 255 steps at the output of a small CNN."""
_DRIFTS_APART = 3
"""A model that magnifies rounding may go further: by this many times what two right runs are apart."""
_BIT_FOR_BIT, _NUDGE = 1e-6, 2**-22
_OUTPUT_SPREAD = 30
_MOST_TRACED_BYTES = 2**28
_SMALLEST_PROBABILITY = 1e-30
_NEAR_TIES = "some detections differ where scores or overlaps are all but equal; the others agree"
_NO_DETECTIONS = "warning: the check's inputs gave no detections that differ; test the head with --check-data"


@dataclass
class Verdict:
    mismatch: Mismatch | None = None
    method: str = "end to end"
    error: float = 0.0
    layers: int | None = None
    steps: int | None = None
    note: str | None = None
    is_blind: bool = False
    """Whether an output never had a number to compare."""
    outputs: Outputs = field(default_factory=list)
    """Of the side that was judged."""


def judge(expected: Side, got: Side, samples: Sequence[Sample]) -> Verdict:
    wanted, found = expected.outputs(samples), got.outputs(samples)
    verdict = _judge(expected, got, samples, wanted, found)
    verdict.outputs = found
    verdict.is_blind = any(all(map(_is_all_nan, column)) for column in zip(*wanted, strict=True))
    return verdict


def _is_all_nan(array: Array) -> bool:
    return is_float_array(array) and bool(array.size and np.isnan(array).all())


def _judge(expected: Side, got: Side, samples: Sequence[Sample], wanted: Outputs, found: Outputs) -> Verdict:
    graph = expected.graph
    error, worst = max((relative_error(a, z), name) for name, a, z in _pairs(graph, wanted, found))
    # A target without dynamic quantization computes those layers in float.
    is_integer = (
        rounds(graph) or rounds(got.graph) or _quantizes_dynamically(graph) != _quantizes_dynamically(got.graph)
    )
    note = "the outputs were the same for different inputs" if graph.inputs and _is_constant(wanted) else None
    note = note and (_NO_DETECTIONS if find_head(graph) else note)
    is_close = error <= CLOSE and _are_close_in_every_element(graph, wanted, found)
    if is_close and not (is_integer or note or _is_saturated(graph, wanted)):
        return Verdict(error=error)
    if not error and (layers := _equal_layers(expected, got, samples)):
        return Verdict(method="layer by layer", layers=layers, steps=0 if is_integer else None, note=note)
    bound = (INTEGER_DRIFT if is_integer else CLOSE_ENOUGH) + got.runtime.tolerance + expected.runtime.tolerance
    if error > bound and find_head(graph):
        settled = _settled(graph, samples, wanted, found, is_integer)
        error, worst = max((relative_error(a, z), name) for name, a, z in _pairs(graph, wanted, settled))
        note = note or (_NEAR_TIES if error <= bound and not is_integer else None)
    # An index that is picked among quantized scores may well flip.
    is_far = error > bound and not (is_integer and error == np.inf and _have_one_shape(wanted, found))
    at_outputs = (
        Mismatch(f"the output '{worst}'", f"it is off by {error:.3g} of its largest number") if is_far else None
    )
    try:
        traced = _worst_that_fit(graph, samples, wanted, found)
        verdict, is_conclusive = _by_layers(
            expected, got, [samples[i] for i in traced], [found[i] for i in traced], checks_source=not is_close
        )
    except ExecutionError:
        return Verdict(at_outputs, error=error, note=note)
    if at_outputs and not (verdict.mismatch or is_conclusive or is_integer or graph.state):
        steady = [sample for sample, y in zip(samples, wanted, strict=True) if _is_steady(expected, sample, y)]
        if 0 < len(steady) < len(samples):
            verdict = judge(expected, got, steady)
            verdict.note = f"the model magnifies rounding on {len(samples) - len(steady)} of the inputs, left out here"
            return verdict
    verdict.mismatch = verdict.mismatch or (None if is_conclusive else at_outputs)
    verdict.error = verdict.error if is_conclusive or is_integer else max(verdict.error, error)
    verdict.steps, verdict.note = verdict.steps if is_integer else None, note
    if is_far and not is_integer:
        verdict.note = f"every layer agrees, but the model magnifies rounding: '{worst}' is off by {error:.2g}"
    return verdict


def _settled(graph: Graph, samples: Sequence[Sample], wanted: Outputs, found: Outputs, is_coarse: bool) -> Outputs:
    noise = INTEGER_NOISE if is_coarse else FLOAT_NOISE
    return [
        settled_outputs(graph, list(map(from_source, graph.inputs, x)), a, z, noise)
        for x, a, z in zip(samples, wanted, found, strict=True)
    ]


def _worst_that_fit(graph: Graph, samples: Sequence[Sample], wanted: Outputs, found: Outputs) -> list[int]:
    """The places of the samples whose layers are compared. All their tensors are held in memory at once."""
    each = max(
        bytes_of_results(graph, sizes_in(graph, map(np.shape, map(from_source, graph.inputs, x)))) for x in samples
    )
    count, places = max(_MOST_TRACED_BYTES // max(each, 1), 1), list(range(len(samples)))
    if count < len(samples) and not graph.state:
        places.sort(key=lambda place: -max(map(relative_error, wanted[place], found[place])))
    return places[:count]


def errors_beyond_rounding(expected: Side, wanted: Outputs, got: Side, samples: Sequence[Sample]) -> list[float]:
    """For one graph in two runtimes: the error of each sample whose outputs differ by more than rounding explains."""
    graph, errors = expected.graph, []
    is_coarse = is_rounded_coarsely(graph)
    # One sample's outputs may all be near zero.
    sizes = [
        max(largest(y) if isinstance(y, np.ndarray) else 0 for y in column) for column in zip(*wanted, strict=True)
    ]
    found = _settled(graph, samples, wanted, got.outputs(samples), is_coarse)
    for sample, ours, theirs in zip(samples, wanted, found, strict=True):
        # An index that is picked among rounded scores may well flip.
        compared = [place for place, value in enumerate(graph.outputs) if value.dtype.kind == "f" or not is_coarse]
        error = max((relative_error(ours[i], theirs[i], sizes[i]) for i in compared), default=0.0)
        if is_coarse:
            is_beyond = error > INTEGER_DRIFT and error > _DRIFTS_APART * _drift(expected, sample, ours, compared)
        else:
            is_beyond = error > CLOSE_ENOUGH and bool(graph.state or _is_steady(expected, sample, ours))
        errors += [error] * is_beyond
    return errors


def _drift(side: Side, sample: Sample, outputs: list[Array], compared: Sequence[int]) -> float:
    """How far other right kernels, those of our simulation, end up from this side's."""
    try:
        (simulated,) = [outputs] if side.graph.state else Side.simulated(side.graph).outputs([sample])
    except ExecutionError:
        return 0.0
    return max((relative_error(outputs[i], simulated[i]) for i in compared), default=0.0)


def is_rounded_coarsely(graph: Graph) -> bool:
    return any((value.quant and not _holds_pixels(value)) or _has_few_bits(value) for value in graph.values)


def _holds_pixels(value: Value) -> bool:
    """Whether it is an input of whole numbers, which nothing has rounded."""
    return value.quant == PIXELS and not (source_of(value).producer or value.is_constant)


def _has_few_bits(value: Value) -> bool:
    """Whether it is computed in a short float, or quantized by a node of its own."""
    is_short = value.dtype.kind in "fV" and value.dtype.itemsize < 4 and value.producer is not None
    return is_short or bool(value.produced_by("DynamicQuantizeLinear", "QuantizeLinear"))


def _is_steady(side: Side, sample: Sample, outputs: list[Array]) -> bool:
    """Whether the outputs stay close when the last bits of the inputs change."""
    nudged = [x * x.dtype.type(1 + _NUDGE) if x.dtype.kind == "f" else x for x in sample]
    return all(relative_error(a, z) <= CLOSE for _, a, z in _pairs(side.graph, [outputs], side.outputs([nudged])))


def _equal_layers(expected: Side, got: Side, samples: Sequence[Sample]) -> int:
    """How many layers there are, if one runtime runs both files and every layer gives the same numbers in both."""
    if not (expected.is_independent and expected.runtime.name == got.runtime.name):
        return 0
    theirs, ours = expected.traces(samples) or [], got.traces(samples) or []
    pairs = [(a.get(name), z[name]) for a, z in zip(theirs, ours, strict=False) for name in z]
    return len(ours[0]) if pairs and all(a is not None and np.array_equal(a, z) for a, z in pairs) else 0


def _by_layers(
    expected: Side, got: Side, samples: Sequence[Sample], found: Outputs, checks_source: bool
) -> tuple[Verdict, bool]:
    """The verdict is conclusive if the layers that were seen are those of both runtimes themselves."""
    traces, twin, method = got.traces(samples), got.runtime.exact_twin(), "layer by layer"
    is_conclusive, inexact = traces is not None, None
    if twin:
        exact, method, is_conclusive = Side(got.graph, twin), "bit for bit, and layer by layer", True
        own, traces = traces or [], exact.traces(samples) or []
        layers = [(name, a[name], z[name]) for a, z in zip(traces, own, strict=False) for name in z]
        pairs = [*layers, *_pairs(got.graph, exact.outputs(samples), found)]
        inexact = next((name for name, a, z in pairs if relative_error(a, z) > _BIT_FOR_BIT), None)
    elif traces is None:
        traces = Side.simulated(got.graph).traces(samples) or []
    as_read = LayerCheck()
    if checks_source and expected.is_independent:
        theirs = expected.traces(samples)
        if theirs:
            as_read = check_layers(
                expected.graph, samples, theirs, expected.runtime.tolerance, expected.runtime.orders_ties
            )
        is_conclusive &= bool(theirs)
    check = check_layers(expected.graph, samples, traces, got.runtime.tolerance)
    mismatch = as_read.mismatch or check.mismatch
    if inexact and not mismatch:
        mismatch = Mismatch(f"'{inexact}'", "it is not what the integer executor gives")
    return Verdict(mismatch, method, check.error, check.layers, check.steps), is_conclusive


def rounds(graph: Graph) -> bool:
    """Whether anything is rounded to integers as the model runs."""
    values = (value for value in graph.values if not _holds_pixels(value))
    return any(value.quant and (value.quant.is_hybrid or not value.is_constant) for value in values)


def _quantizes_dynamically(graph: Graph) -> bool:
    return any(node.op == "DynamicQuantizeLinear" for node in graph.nodes)


def is_probability(output: Value) -> bool:
    scores = source_of(output)
    return bool(scores.produced_by("Softmax", "Sigmoid")) and scores.stored_dtype == "float32"


def _pairs(graph: Graph, expected: Outputs, got: Outputs) -> Iterator[tuple[str, Array, Array]]:
    """Each output; and after a softmax the logarithms too, since a confident one hides its logits."""
    for place, value in enumerate(graph.outputs):
        has_logits = bool(value.produced_by("Softmax")) and is_probability(value) and not rounds(graph)
        for wanted, found in ((a[place], z[place]) for a, z in zip(expected, got, strict=True)):
            yield value.label, wanted, found
            if has_logits:
                first, second = (np.log(np.maximum(p, _SMALLEST_PROBABILITY)) - 1 for p in (wanted, found))
                yield value.label, first, second


def _are_close_in_every_element(graph: Graph, expected: Outputs, got: Outputs) -> bool:
    """Large numbers must not excuse the small ones beside them. A softmax is held by its logarithms instead."""
    pairs = [
        (wanted[place], found[place])
        for place, value in enumerate(graph.outputs)
        if value.container is None and value.dtype.kind == "f" and not value.produced_by("Softmax")
        for wanted, found in zip(expected, got, strict=True)
    ]
    return all(not a.size or (differences(a, z) <= CLOSE * element_sizes(a, _OUTPUT_SPREAD)).all() for a, z in pairs)


def _have_one_shape(expected: Outputs, got: Outputs) -> bool:
    pairs = [pair for a, z in zip(expected, got, strict=True) for pair in zip(a, z, strict=True)]
    return all(np.shape(a) == np.shape(z) and np.isfinite(z).all() for a, z in pairs)


def _is_constant(outputs: Outputs) -> bool:
    comparable = [other for other in outputs[1:] if list(map(np.shape, other)) == list(map(np.shape, outputs[0]))]
    return bool(comparable) and all(all(map(np.array_equal, outputs[0], other)) for other in comparable)


def _is_saturated(graph: Graph, outputs: Outputs) -> bool:
    """Whether some probabilities are exactly 0 or 1 for every sample, and so say nothing of their logits."""
    places = [place for place, value in enumerate(graph.outputs) if is_probability(value)]
    return any(all(np.isin(results[place], (0, 1)).any() for results in outputs) for place in places)
