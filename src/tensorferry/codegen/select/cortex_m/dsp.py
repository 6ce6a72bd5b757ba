"""Weights laid out for the DSP instructions."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.convolution import nibbles, padded
from tensorferry.codegen.select.cortex_m.filters import Filters, Strips, records
from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Scratch, Step
from tensorferry.ir import Array

LANES = 4
_TILE_PIXELS = 4
_MOST_SUMS = 8
_FEWEST_MIXED_STEPS = 9
"""Mixing two channels in one weight saves a convolution one instruction a step, and costs it eight at the end."""


@dataclass(frozen=True)
class DspConv:
    strips: Strips
    y_zero: int
    has_full_tiles: bool


@dataclass(frozen=True)
class DspDense:
    in_channels: int
    out_channels: int
    per_channel: bool
    rounding: int


def convolution(layer: Filters) -> Step:
    is_few = layer.strips.is_direct and layer.window.pixels < _TILE_PIXELS - 1
    return _dense(layer) if is_few and _weight_bits(layer) == 8 else _tiled(layer)


def _weight_bits(layer: Filters) -> int:
    """With 4 bits, the sums are 16 times as large."""
    return 4 if layer.weight_bits == 4 and layer.largest_sums().max() < 2**27 else 8


def _tiled(layer: Filters) -> Step:
    window, pairs, steps, bits = layer.window, layer.groups(2)[::-1], _steps(layer), _weight_bits(layer)
    if layer.rows.shape[1] % 4 == 1 and bits == 8 and not layer.is_wide:  # The last step has only zeros.
        steps = steps[:, :-1]
    is_mixed = bits == 8 and steps.shape[1] >= _FEWEST_MIXED_STEPS and _can_mix(layer)
    biases, weights = _paired(layer, steps, pairs, is_mixed) if bits == 8 else _paired_nibbles(layer, steps, pairs)
    shifts_and_place = -layer.exponents[pairs] @ [1, 2**8] + pairs[:, 0] * layer.size * 2**16
    w = records((biases, "i4"), (weights, "i2"), (_fractions(layer)[pairs], "i4"), (shifts_and_place, "i4"))
    if window.ring_rows:  # Whoever fuses layers is short of RAM.
        layer.shorten_strips()
    slots = window.pixels if window.pixels <= 2 else _TILE_PIXELS
    scratch = Scratch(4 * slots * (steps.shape[1] + steps.shape[1] % 2) + layer.strip_bytes(LANES))
    placeholders: Placeholders = {
        "TYPE": layer.x.stored_dtype,
        "SIZE": layer.size,
        "STEPS": steps.shape[1],
        "CHANNELS": window.out_channels,
        "BITS": bits,
        "IS_MIXED": is_mixed,
        "ROUNDING": layer.rounding,
        "REST": window.pixels % _TILE_PIXELS,
        "REST_UNROLLED": 8 if window.pixels % _TILE_PIXELS == 1 else 4,
        "SLOTS": slots,
    }
    operands: dict[str, Operand] = {"x": layer.x, "w": w, "scratch": scratch, "y": layer.y}
    constants = DspConv(layer.strips, layer.storage.y_zero, has_full_tiles=window.pixels >= _TILE_PIXELS)
    grain = _TILE_PIXELS // math.gcd(_TILE_PIXELS, window.out_width)  # Only the last tile may be less than full.
    call = Call("cortex_m/dsp_conv.c", "dsp_conv", constants, operands, window.rows, placeholders, grain=grain)
    return Step([call], {layer.x: window.footprint(is_buffered=True)})


def _dense(layer: Filters) -> Step:
    channels, steps, is_mixed = layer.window.out_channels, _steps(layer), _can_mix(layer)
    size = 2 * math.ceil(channels / math.ceil(channels / _MOST_SUMS) / 2)  # Even groups store the fewest weights twice.
    groups = layer.groups(size)
    biases, weights = _paired(layer, steps, groups.reshape(-1, 2), is_mixed)
    weights = weights.reshape(len(groups), size // 2, -1, 2).transpose(0, 2, 1, 3)
    operands: dict[str, Operand] = {
        "x": layer.x,
        "w": records((padded(biases.reshape(groups.shape), 1, _MOST_SUMS), "i4"), (weights, "i2")),
        "scales": _scales(layer)[: None if layer.per_channel else 1].astype(np.int32),
        "zero": layer.storage.y_zero,
        "y": layer.y,
    }
    placeholders: Placeholders = {
        "TYPE": layer.x.stored_dtype,
        "SIZE": layer.size,
        "WORDS": steps.shape[1] * layer.size // 2,
        "GROUP": size,
        "IS_MIXED": is_mixed,
    }
    constants = DspDense(layer.window.in_channels, channels, layer.per_channel, layer.rounding)
    call = Call("cortex_m/dsp_dense.c", "dsp_dense", constants, operands, layer.window.rows, placeholders)
    return Step([call], {layer.x: layer.footprint()})


def depthwise_weights(layer: Filters) -> Array:
    groups = layer.groups(4)
    taps = layer.rows[groups[:, [0, 2, 1, 3]]].transpose(0, 2, 1)
    return records((layer.biases[groups], "i4"), (taps, "i2"), (_scales(layer)[groups], "i4"))


def _steps(layer: Filters) -> Array:
    """[outputs, steps, 2]. For int8 the even ones of four weights make one step, and the odd ones the next."""
    if layer.is_wide:
        return layer.steps(2)
    return layer.steps(4)[..., [0, 2, 1, 3]].reshape(len(layer.rows), -1, 2)


def _can_mix(layer: Filters) -> bool:
    """Whether 256 * high + low fits in an int16, and 256 times a sum in an int32; see dsp_products.h."""
    return bool(layer.rows.min() > -128 and layer.largest_sums().max() < 2**23)


def _paired(layer: Filters, steps: Array, pairs: Array, is_mixed: bool) -> tuple[Array, Array]:
    """For each pair of channels its two biases, and [steps, 2] halves of words."""
    low, high = steps.astype(np.int32)[pairs.T]
    biases = layer.biases.astype(np.int64)[pairs]
    if is_mixed:
        return biases @ [[1, 1], [0, 256]], 256 * high + low
    return biases, 256 * high + low % 256


def _paired_nibbles(layer: Filters, steps: Array, pairs: Array) -> tuple[Array, Array]:
    """As `_paired`, with two steps in each word."""
    low, high = nibbles(steps[:, ::2], steps[:, 1::2]).astype(np.int32)[pairs.T]
    return 16 * layer.biases.astype(np.int64)[pairs], 256 * high + low % 256


def _fractions(layer: Filters) -> Array:
    return 2 * layer.mantissas.astype(np.int64) - 2**32


def _scales(layer: Filters) -> Array:
    return np.column_stack([_fractions(layer), -layer.exponents])
