"""The check on inputs that are unlike a model's usual ones: zeros, large and negative numbers, and unequal sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tensorferry.check.layers import Mismatch, is_float_array, relative_error
from tensorferry.check.outputs import CLOSE, CLOSE_ENOUGH, INTEGER_DRIFT, is_probability, is_rounded_coarsely, judge
from tensorferry.check.sides import Side
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph
from tensorferry.ir.dims import dim_label

_NUDGE, _ERROR_PER_NUDGE = 1e-5, 10
_MOST_NAMES, _MOST_HOLDERS = 4, 3


def is_valid(source: Side, sample: Sample) -> bool:
    """Whether the source runs on a sample, and gives only finite numbers."""
    try:
        (outputs,) = source.outputs([sample])
    except Exception:
        return False
    source.remember(sample, outputs)
    return _are_finite(outputs)


def _are_finite(outputs: Sequence[Array]) -> bool:
    return all(np.isfinite(y).all() for y in outputs if is_float_array(y))


def mismatch_at_edge(expected: Side, got: Side, sample: Sample) -> Mismatch | None:
    """Such inputs bring about ties and cancellation, so only a difference that those do not explain is pursued."""
    (wanted,), (found,) = expected.outputs([sample]), got.outputs([sample])
    error = _error(wanted, found)
    is_coarse = is_rounded_coarsely(expected.graph) or is_rounded_coarsely(got.graph)
    bound = (INTEGER_DRIFT if is_coarse else CLOSE_ENOUGH) + got.runtime.tolerance + expected.runtime.tolerance
    if error <= bound:
        # Units that usual inputs leave dead may come to life here, and saturated probabilities would hide them.
        is_suspect = error > CLOSE or any(map(is_probability, expected.graph.outputs))
        mismatch = judge(expected, got, [sample]).mismatch if is_suspect else None
        return mismatch if mismatch and mismatch.is_linear else None
    if not _are_finite(found):
        is_explained = False
    elif is_coarse:
        # An index may flip among rounded scores, and only the layers can tell what else is rounding.
        is_explained = error == np.inf or got.traces([sample]) is None
    else:
        is_explained = error <= _ERROR_PER_NUDGE * _unsteadiness(expected, sample, wanted)
    return None if is_explained else judge(expected, got, [sample]).mismatch


def _error(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    return max(map(relative_error, wanted, found))


def _unsteadiness(side: Side, sample: Sample, outputs: Sequence[Array]) -> float:
    """How far the outputs move when the inputs, zeros included, change in their fifth digit."""
    random = np.random.default_rng(0)
    nudged = [
        np.asarray(x + _NUDGE * (1 + np.abs(x)) * random.standard_normal(x.shape), x.dtype) if is_float_array(x) else x
        for x in sample
    ]
    return _error(outputs, side.outputs([nudged])[0])


def notes_on_shared_sizes(source: Side, result: Graph, sample: Sample) -> Iterator[str]:
    """Sizes with one name are taken for equal. This tells where the source runs without that, and `result` does not."""
    holders: dict[str, list[tuple[int, int]]] = {}
    for place, value in enumerate(source.graph.inputs):
        for axis, dim in enumerate(value.dims or ()):
            if isinstance(dim, str) and dim_label(dim) == dim:
                holders.setdefault(dim, []).append((place, axis))
    shared = {name: own for name, own in holders.items() if len({place for place, _ in own}) > 1}
    rewritten = functools.cache(lambda: Side.simulated(result))
    for name, own in list(shared.items())[:_MOST_NAMES]:
        trials = (trial for holder in own[:_MOST_HOLDERS] for trial in _with_other_sizes(sample, *holder))
        if any(is_valid(source, trial) and _differs(source, rewritten, trial) for trial in trials):
            inputs = ", ".join(dict.fromkeys(source.graph.inputs[place].label for place, _ in own))
            yield (
                f"warning: the sizes called '{name}' in {inputs} are taken for equal, since they share that name; "
                "the source also runs where they differ, and the result is wrong there"
            )


def _with_other_sizes(sample: Sample, place: int, axis: int) -> Iterator[Sample]:
    x = sample[place]
    for size in {1, 2 * x.shape[axis]} - {0, x.shape[axis]} if x.size else ():
        yield [*sample[:place], x.take(range(size), axis, mode="wrap"), *sample[place + 1 :]]


def _differs(source: Side, rewritten: Callable[[], Side], sample: Sample) -> bool:
    try:
        side = rewritten()
    except ExecutionError:
        return False
    try:
        error = _error(source.outputs([sample])[0], side.outputs([sample])[0])
    except ExecutionError:
        return True
    return error > (INTEGER_DRIFT if is_rounded_coarsely(side.graph) else CLOSE_ENOUGH)
