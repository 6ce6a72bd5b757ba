"""Activations and softmax on int16, which has too many numbers for a table of all results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorferry.execute.integer import lstm
from tensorferry.execute.integer.fixed_point import Multiplier, high_product, round_away, saturate
from tensorferry.execute.integer.parameters import ratio_multiplier, scale
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics import arguments

RECTIFIERS, SIGMOIDS = ("Abs", "Clip", "LeakyRelu", "Relu"), ("Sigmoid", "Tanh")
_ROOT_BITS = 20
"""Of the fraction of a reciprocal root, before it is rescaled."""
_SOFTMAX_REACH = 10
"""The table of exponentials goes down to exp(-10)."""


def is_int16(value: Value) -> bool:
    """As TFLite has it: with one scale, and no zero point."""
    quant = value.quant
    is_whole = quant and quant.dtype == "int16" and quant.bits == 16
    return bool(quant and is_whole and quant.axis is None and quant.scale > 0 and quant.is_symmetric)


def takes(node: Node) -> bool:
    """Whether TFLite Micro has a kernel for the function at these scales, in which nothing overflows."""
    x, y = node.inputs[0], node.output
    if not (is_int16(x) and is_int16(y)):
        return False
    if node.op in RECTIFIERS:
        is_known = node.op != "Clip" or arguments.clamp_bounds(node) is not None
        return is_known and all(slope.exponent <= 16 for slope in slopes(node))
    if node.op == "Rsqrt":
        return bool(-31 <= root_multiplier(node).exponent <= 30 - _ROOT_BITS)
    if not math.isclose(scale(y), 2**-15, rel_tol=1e-3):
        return False
    if node.op in SIGMOIDS:
        return sigmoid_factor(node)[0] < 2**15
    return bool(distance_multiplier(node).exponent <= 15 and x.size(node.attrs["axis"]) <= 2**16)


def slopes(node: Node) -> tuple[Multiplier, Multiplier]:
    """Of a rectifier, below zero and above it."""
    below = -1 if node.op == "Abs" else float(np.float32(node.attrs.get("alpha", 1)))
    return Multiplier.of(scale(node.inputs[0]) * below / scale(node.output)), ratio_multiplier(node)


def rectifier(node: Node, x: Array, *_: Array) -> Any:
    below, above = slopes(node)
    return np.where(x < 0, below.times(x), above.times(x))


def sigmoid_factor(node: Node) -> tuple[int, int]:
    """A factor and a shift to the right, from the input's steps to those of 1 / (3 * 4096)."""
    step = float(scale(node.inputs[0]))
    for doublings in (0, 1) if node.op == "Tanh" else (0,):
        if abs(math.log2(step) + 12 - doublings) < 1e-3:
            return 3 << doublings, 0
    factor, shift = 3 * 4096 * step, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    return int(factor), shift


def sigmoid(node: Node, x: Array) -> Any:
    factor, shift = sigmoid_factor(node)
    tripled = (x * factor + (1 << shift >> 1)) >> shift
    return lstm.sigmoid_of_tripled(tripled) if node.op == "Sigmoid" else lstm.tanh_of_tripled(tripled)


def root_multiplier(node: Node) -> Multiplier:
    """From the reciprocal root of the input's steps to the result."""
    mantissa, exponent = Multiplier.of(1 / (np.sqrt(scale(node.inputs[0])) * scale(node.output)))
    return Multiplier(mantissa, exponent - _ROOT_BITS)


def reciprocal_root(node: Node, x: Array) -> Any:
    """By Newton's method, with 28 bits of fraction. Zero and less give the greatest integer."""
    positive = np.maximum(x, 1)
    pairs = (29 - np.frexp(positive)[1].astype(np.int64)) // 2
    half, root = positive << 2 * pairs >> 2, np.full_like(x, 2**28)
    for _ in range(5):
        cube = 64 * high_product(high_product(root, root), root)
        root = 8 * (high_product(3 << 27, root) - high_product(half, cube))
    fraction = high_product(1 << (_ROOT_BITS + pairs - 11), high_product(root, round(2**30.5)))
    return np.where(x > 0, root_multiplier(node).times(np.where(x > 1, fraction, 2**_ROOT_BITS)), 2**15 - 1)


def _chords(function: Callable[[Array], Array], span: float, zero: int) -> Array:
    """The ends of 512 chords, each moved by half of its error in the middle. Every step rounds to float32."""
    step, unit = np.float32(span) / np.float32(65535), np.float32(2) / np.float32(65535)
    first, last = step * np.float32(-32768 - zero), step * np.float32(32767 - zero)
    steps_in_one = np.float32(65536) / (unit * np.float32(32767) - unit * np.float32(-32768))
    width = (last - first) / np.float32(512)
    places = first + np.arange(513, dtype=np.float32) * width
    ends, middles = (function(x) * steps_in_one for x in (places, places[:-1] + width / np.float32(2)))
    starts = round_away(ends[:-1])
    errors = round_away((ends[1:] + starts.astype(np.float32)) / 2) - round_away(middles)
    final = round_away(function(np.array([last])) * steps_in_one)
    return np.asarray(saturate(np.append(starts - round_away(errors / 2), final), 16), np.int16)


@functools.cache
def softmax_tables() -> tuple[Array, Array]:
    """exp(x) up to 0, and 1 / (1 + x) from 0 to 1."""
    exponentials = _chords(lambda x: np.exp(x, dtype=np.float64).astype(np.float32), _SOFTMAX_REACH, 32767)
    return exponentials, _chords(lambda x: 1 / (1 + x), 1, -32768)


def _on_chord(table: Array, x: Any) -> Any:
    ends, x = table.astype(np.int64), saturate(x, 16)
    index = 256 + (x >> 7)
    return ends[index] + high_product(ends[index + 1] - ends[index], x % 128, 7)


def distance_multiplier(node: Node) -> Multiplier:
    """From the steps of a softmax's input to those of the table of exponentials."""
    return Multiplier.of(scale(node.inputs[0]) / (_SOFTMAX_REACH / 65535))


def softmax(node: Node, x: Array) -> Any:
    axis, (exponentials, reciprocals) = node.attrs["axis"], softmax_tables()
    shares = _on_chord(exponentials, distance_multiplier(node).times(x - x.max(axis, keepdims=True)) + 32767)
    total = shares.sum(axis, keepdims=True)
    length = np.frexp(total)[1].astype(np.int64)
    reciprocal = _on_chord(reciprocals, high_product(total, 1 << (31 - length), 14) - 3 * 2**15)
    return high_product(shares, reciprocal, length - 1)
