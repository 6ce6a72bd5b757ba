"""The inputs of a self-test and its answer, which comes from the executors and owes nothing to the C kernels.

The inputs are noise that the board can make itself. An output is condensed to a checksum, or to a few sums if it is
not exact, so that neither takes room in flash.
"""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.board.rounding import Perturbed, noise_at
from tensorferry.errors import UnsupportedError
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.samples import random_samples
from tensorferry.ir import Array, Graph, Quantization, Value
from tensorferry.ir.walks import readers_of

_MOST_LEVELS, _MOST_SUMS, _MOST_CALLS = 2**16, 32, 256
_TRIALS, _MARGIN = 4, 6
"""A tolerance has so many times the largest deviation in so many runs that round in other ways."""
_LEAST_TOLERANCE = 2e-4
"""For each float, relative to the largest of its tensor."""
_CHOICES = [
    (1, (0, 1)),
    (1 / 4, (-1, 1)),
    (1 / 16, (0, 256)),
    (1 / 2, (-4, 4)),
    (1 / 8, (-1 / 8, 1 / 8)),
    (1 / 64, (0, 16)),
]
"""In the order in which they are tried: the share of a quantized input's range, and the range of a float input."""
_OTHER_PLACE = 2**31


class Noise(NamedTuple):
    """Whole numbers from `low` on, times `step` if the input is a float."""

    low: int
    levels: int
    step: float = 1.0

    def drawn(self, value: Value, place: int) -> Array:
        whole = self.low + (noise_at(place + np.arange(value.elements)).astype(np.int64) * self.levels >> 16)
        numbers = whole.astype(np.float32) * np.float32(self.step) if value.stored_dtype.kind == "f" else whole
        return np.asarray(numbers.astype(value.stored_dtype).reshape(value.static_shape))


class Checksum(NamedTuple):
    crc: int
    step: float | None
    """If the output is dequantized, its scale. The checksum is then that of the integers."""

    @classmethod
    def of(cls, y: Array, step: float | None) -> Checksum:
        return cls(crc_of(y if step is None else np.round(y / step).astype(np.int32)), step)

    def admits(self, y: Array) -> bool:
        return Checksum.of(y, self.step) == self


class Sums(NamedTuple):
    sums: Array
    tolerance: float

    def admits(self, y: Array) -> bool:
        return bool(np.abs(_signed_sums(y) - self.sums).max() <= self.tolerance)


@dataclass
class KnownAnswer:
    inputs: list[Noise]
    """Their places in the noise run on from input to input, and from call to call."""
    calls: int
    outputs: list[Checksum | Sums | None]
    """Each of all the calls. None for one that rounding may change beyond recognition."""
    telling: int
    """How many of the outputs would fail with other inputs. A saturated one does not, and proves little."""

    def notes(self, graph: Graph) -> list[str]:
        unsteady = [y.label for y, answer in zip(graph.outputs, self.outputs, strict=True) if y.elements and not answer]
        notes = [f"the self-test leaves out '{name}', which rounding may change entirely" for name in unsteady]
        weak = "warning: the self-test proves the constants and little else, as other inputs would pass it too"
        return notes if self.telling else [*notes, weak]


def crc_of(array: Array, crc: int = 0) -> int:
    return zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data, crc)


def known_answer(graph: Graph) -> KnownAnswer:
    """On the first inputs that make every output telling, or else on the best."""
    executor, found = Perturbed(graph), list[KnownAnswer]()
    for inputs in _choices_of_inputs(graph):
        with contextlib.suppress(ExecutionError), np.errstate(all="ignore"):
            found += filter(None, [_answer_to(inputs, executor)])
        if found and found[-1].telling == len(graph.outputs):
            break
    if not found:
        message = "there can be no self-test: the model gives no finite outputs for any noise that was tried"
        raise UnsupportedError(message, hint="leave out --self-test")
    return max(found, key=lambda answer: (answer.telling, sum(map(bool, answer.outputs))))


def _choices_of_inputs(graph: Graph) -> Iterator[list[Noise]]:
    usual = list(zip(*random_samples(graph), strict=True))
    for share, bounds in _CHOICES:
        yield [_noise_for(x, np.stack(drawn), share, bounds) for x, drawn in zip(graph.inputs, usual, strict=True)]


def _noise_for(x: Value, usual: Array, share: float, bounds: tuple[float, float]) -> Noise:
    """`usual` is what the check would draw, which knows the bounds of indices."""
    if x.quant:
        return _part_of_range(x.quant, share)
    quantizers = [node.output.quant for node in readers_of(x) if node and node.op == "Requantize"]
    if x.dtype.kind == "f" and (quant := next(filter(None, quantizers), None)) and quant.axis is None:
        low, levels, _ = _part_of_range(quant, share)  # Whole steps are far from any tie in rounding.
        return Noise(low - int(quant.zero_point), levels, float(quant.scale))
    if x.dtype.kind != "f" or np.array_equal(usual, np.round(usual)):
        low, high = (int(usual.min()), int(usual.max())) if usual.size else (0, 0)
        return Noise(low, min(high + 1 - low, _MOST_LEVELS))
    step = (bounds[1] - bounds[0]) / _MOST_LEVELS
    return Noise(round(bounds[0] / step), _MOST_LEVELS, step)


def _part_of_range(quant: Quantization, share: float) -> Noise:
    low, high = quant.limits
    levels = min(max(round((high + 1 - low) * share), 2), _MOST_LEVELS)
    return Noise((low + high + 1 - levels) // 2, levels)


def _answer_to(inputs: list[Noise], executor: Perturbed) -> KnownAnswer | None:
    calls = _calls_needed(inputs, executor)
    right = _outputs(inputs, executor, calls)
    if not all(np.isfinite(y).all() for y in right):
        return None
    trials = [] if executor.is_exact else [_outputs(inputs, executor, calls, trial=1 + n) for n in range(_TRIALS)]
    answers = [
        _condensed(value, right[place], [trial[place] for trial in trials])
        for place, value in enumerate(executor.graph.outputs)
    ]
    others = _outputs(inputs, executor, calls, start=_OTHER_PLACE)
    telling = sum(bool(answer and not answer.admits(y)) for answer, y in zip(answers, others, strict=True))
    return KnownAnswer(inputs, calls, answers, telling)


def _calls(inputs: list[Noise], executor: Perturbed, trial: int = 0, place: int = 0) -> Iterator[list[Array]]:
    executor.trial = trial
    executor.reset()
    while True:
        arrays = []
        for noise, value in zip(inputs, executor.graph.inputs, strict=True):
            arrays.append(noise.drawn(value, place))
            place += value.elements
        yield executor.run(arrays)


def _outputs(inputs: list[Noise], executor: Perturbed, calls: int, trial: int = 0, start: int = 0) -> list[Array]:
    """Each as a matrix, with a row for each call."""
    running = _calls(inputs, executor, trial, start)
    columns = zip(*(next(running) for _ in range(calls)), strict=True)
    return [np.stack([y.reshape(-1) for y in column]) for column in columns]


def _calls_needed(inputs: list[Noise], executor: Perturbed) -> int:
    """Until the signal has filled the state: two calls in a row reach no part of it that was still untouched."""
    state = executor.graph.state
    if not state:
        return 1
    touched, counts = [np.zeros(entry.initial.shape, bool) for entry in state], list[int]()
    for _ in _calls(inputs, executor):
        for mask, entry, now in zip(touched, state, executor.state, strict=True):
            mask |= now != entry.initial
        counts.append(sum(int(mask.sum()) for mask in touched))
        if len(counts) == _MOST_CALLS or counts[-3:] == counts[-1:] * 3:
            break
    return len(counts)


def _condensed(value: Value, right: Array, trials: Sequence[Array]) -> Checksum | Sums | None:
    """There are no `trials` if all the arithmetic is on integers."""
    if not value.elements:
        return None
    dequantizer = value.produced_by("Requantize")
    quant = dequantizer.inputs[0].quant if dequantizer and value.stored_dtype == "float32" else None
    step = float(quant.scale) if quant and quant.axis is None and quant.bits <= 16 else None
    if value.dtype.kind != "f" or (not trials and (value.quant or step)):
        return Checksum.of(right, step) if all(np.array_equal(right, y) for y in trials) else None
    sums, largest = _signed_sums(right), float(np.abs(right.astype(np.float64)).max())
    deviation = float(np.max([0, *(np.abs(_signed_sums(y) - sums).max() for y in trials)]))
    each = 1 if value.quant else 1.01 * (step or 0) + _LEAST_TOLERANCE * largest
    growth = math.sqrt(math.ceil(value.elements / len(sums)) * len(right))  # Of errors with random signs.
    if not _MARGIN * deviation <= growth * max(largest, each):
        return None
    return Sums(sums.astype(np.float32), max(growth * each + _MARGIN * deviation, 1e-30))


def _signed_sums(y: Array) -> Array:
    """As `add_to_sums` in kernels/board/self_test.c."""
    signs = 1 - 2 * (noise_at(np.arange(y.size)).reshape(y.shape) & 1).astype(np.float64)
    return np.bincount(np.arange(y.shape[1]) % _MOST_SUMS, (signs * y).sum(0))
