"""Audio front ends: the fast Fourier transform, and filter banks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.footprints import Bursts
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.codegen.select.structs import Axis, Interval, rows_before
from tensorferry.codegen.select.table import Kernel, reals
from tensorferry.errors import require
from tensorferry.ir import Array, Node, Value

_RADICES = (2, 3, 5)
_WORK_OF_A_RUN = 4
"""What it takes to start one, in multiply-accumulates."""
_LEAST_SAVING = 4
"""How many times less work than the whole matrix the runs must be."""


@dataclass(frozen=True)
class Spectrum:
    samples: int
    """Of one signal."""
    frames: int
    hop: int
    taps: int
    """The samples of a frame that the transform takes."""
    length: int
    has_radix_2: bool


@dataclass(frozen=True)
class FilterBank:
    inputs: Axis
    outputs: int
    interval: Interval


def has_fast_transform(length: int) -> bool:
    """It must be even, and a product of the radices."""
    rest = length
    for radix in _RADICES:
        while rest % radix == 0:
            rest //= radix
    return rest == 1 and length % 2 == 0


def _floats(node: Node) -> None:
    reals(node)
    require(not any(value.quant for value in (*node.inputs, node.output)), "its kernel is for floats")


def _fast_transform(node: Node) -> None:
    reals(node)
    require(has_fast_transform(node.attrs["length"]), "its length must be even, and have no prime factor above 5")
    require(node.inputs[1].is_constant, "its window must be a constant")


def _spectrum(node: Node) -> Step:
    (x, window), y, length, hop = node.inputs, node.output, node.attrs["length"], node.attrs["hop"]
    twos = (length & -length).bit_length() - 2  # In half the length. Those that pair up make passes of radix 4.
    constants = Spectrum(x.size(-1), y.size(-2), hop, min(window.elements, length), length, twos % 2 == 1)
    turns = np.exp(-2j * np.pi * np.arange(length) / length).astype(np.complex64).view(np.float32)
    operands: dict[str, Operand] = {
        "x": x,
        "window": window.array[:length] / 2,
        "turns": turns,
        "scratch": Scratch(2 * length * turns.itemsize),
        "y": y,
    }
    rows = rows_before(y, -1)
    signals, frames = np.divmod(rows, constants.frames)
    starts = signals * constants.samples + frames * hop
    footprint = Bursts(np.add(rows, 1) * y.size(-1), starts, starts + constants.taps, is_buffered=True)
    call = Call("portable/signals/spectrum.c", "spectrum", constants, operands, rows, {"PART": node.attrs["part"]})
    return Step([call], {x: footprint})


def _bank_operands(node: Node) -> tuple[Value, Value]:
    """The signal, and weights [outputs, inputs], which are the first factor of a MatMul."""
    first, second = node.inputs[:2]
    return (first, second) if node.op == "Dense" else (second, first)


def _runs(weights: Array) -> Array:
    """For each output, the first weight that is not zero, and how many there are up to the last."""
    is_set = weights != 0
    starts, ends = is_set.argmax(1), weights.shape[1] - is_set[:, ::-1].argmax(1)
    return np.column_stack([starts, (ends - starts) * is_set.any(1)])


def _short_runs(node: Node) -> None:
    _floats(node)
    x, w = _bank_operands(node)
    require(all(value.is_constant for value in (w, *node.inputs[2:])), "its weights and its bias must be constants")
    require(w.rank == 2 and w.elements and (node.op == "Dense" or x.rank >= 2), "its factors must be matrices")
    require(w.size(1) <= np.iinfo(np.uint16).max, "it has too many inputs")
    # Counting is quicker than finding the runs, and settles it for nearly every layer.
    require(_LEAST_SAVING * np.count_nonzero(w.stored) <= w.elements, "its weights are dense")
    work = _runs(w.stored)[:, 1].sum() + _WORK_OF_A_RUN * w.size(0)
    require(_LEAST_SAVING * work <= w.elements, "its weights do not lie in short runs")


def _filter_bank(node: Node) -> Step:
    (x, w), y, bias = _bank_operands(node), node.output, node.argument(2)
    axis, runs = x.rank - (1 if node.op == "Dense" else 2), _runs(w.stored)
    biases = np.broadcast_to(bias.stored if bias else np.float32(0), w.size(0))
    packed = [
        np.append(offset, weights[start : start + count])
        for offset, weights, (start, count) in zip(biases, w.stored, runs, strict=True)
    ]
    constants, rows = FilterBank(Axis.of(x, [axis]), w.size(0), Interval.of(node)), rows_before(x, axis)
    operands: dict[str, Operand] = {"x": x, "runs": runs.astype(np.uint16), "w": np.concatenate(packed), "y": y}
    read, written = (np.arange(len(rows) + 1) * (value.elements // len(rows)) for value in (x, y))
    footprint = Bursts(written[1:], read[:-1], read[1:], is_buffered=False)
    return Step([Call("portable/signals/filter_bank.c", "filter_bank", constants, operands, rows)], {x: footprint})


FILTER_BANK = Kernel(["Dense", "MatMul"], _filter_bank, [_short_runs])
"""It comes before a processor's own kernels, which would multiply by all the zeros."""
KERNELS = [Kernel(["FramedSpectrum"], _spectrum, [_fast_transform])]
