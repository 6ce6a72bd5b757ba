"""The integers of one weighted layer. A step is the real number that one integer stands for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Array, Quantization
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.quantization.fit import weights
from tensorferry.quantization.fit.least_squares import Inputs
from tensorferry.quantization.fixed_point.layers import FusedLayer

LARGEST = 127
_MANTISSA_BITS = 8
_LEAST_SHIFT, _MOST_SHIFT = -7, 32
_LARGEST_ACCUMULATOR = 2.0**30


def split(multiplier: Array) -> tuple[Array, Array]:
    """The 8-bit mantissas and the shifts with the least mantissa / 2 ** shift that reaches `multiplier`."""
    fraction, exponent = np.frexp(np.maximum(multiplier, 2.0 ** (_MANTISSA_BITS - 1 - _MOST_SHIFT)))
    mantissa = np.ceil(fraction * 2**_MANTISSA_BITS)
    is_full = mantissa == 2**_MANTISSA_BITS
    return np.where(is_full, mantissa / 2, mantissa), _MANTISSA_BITS - exponent - is_full


def shortened(numbers: Array, bits: int) -> Array:
    """The nearest int32 that is a mantissa of `bits` bits beside its sign, shifted left."""
    limited = np.clip(numbers, -_LARGEST_ACCUMULATOR, _LARGEST_ACCUMULATOR)
    unit = 2.0 ** np.maximum(np.frexp(np.rint(limited))[1] - bits, 0)
    return np.asarray(np.rint(limited / unit) * unit, np.int32)


@dataclass
class Parameters:
    constants: dict[str, Array]
    """W, B, and what the layer has of max_value, M and S_out."""
    steps: Array
    """Of the accumulator, for each output channel."""


def input_steps(layer: FusedLayer, x: Quantization) -> tuple[Array, Array]:
    """The step and the zero point that each weight of a filter meets, as [groups, 1, weights of a filter]."""
    w, groups = layer.head.inputs[1], layer.head.attrs.get("group", 1)
    each = groups * w.elements // w.size(0) // x.scale.size
    steps, zero_points = (np.repeat(item, each).reshape(groups, 1, -1) for item in (x.scale, x.zero_point))
    return steps.astype(np.float64), zero_points


def parameters(layer: FusedLayer, x: Quantization, y: Quantization | None, inputs: Inputs | None = None) -> Parameters:
    """`y` is None for a layer that gives its accumulator. `inputs` are in steps, without their zero points."""
    source, bias = layer.head.inputs[1], weights.real_bias(layer.head).astype(np.float64)
    folded, zero_points = input_steps(layer, x)
    w = source.array.reshape(len(folded), -1, folded.shape[2]) * folded
    steps = np.maximum(np.abs(w).max(2).ravel() / LARGEST, np.maximum(2 * np.abs(bias) / _LARGEST_ACCUMULATOR, 1e-30))
    shape, rescale = (1, -1, 1, 1)[: source.rank], {}
    if y:
        # The weights' step gives way to the mantissa, so that its rounding is no error.
        output_steps = y.scale.astype(np.float64) * (layer.cells or 1)
        mantissa, shift = split(steps / output_steps)
        if shift.min() < _LEAST_SHIFT:
            raise UnsupportedError(f"{layer.head} needs a left shift of {-shift.min()}, and fixed-point has up to 7")
        steps = mantissa / 2.0**shift * output_steps
        rescale = {"M": mantissa.astype(np.uint8).reshape(shape), "S_out": np.exp2(shift, dtype="f").reshape(shape)}
    scale = steps.reshape(*w.shape[:2], 1)
    integers = inputs.integers(w, scale, (-LARGEST, LARGEST)) if inputs else np.rint(w / scale)
    clamp = NO_CLAMP if layer.bound is None else (0.0, layer.bound)
    bias = inputs.corrected(bias, w, integers * scale, clamp) if inputs else bias
    constants = {
        "W": integers.astype(np.int8).reshape(source.static_shape),
        "B": shortened(bias / steps - (integers * zero_points).sum(2).ravel(), _MANTISSA_BITS - 1),
    }
    if layer.bound is not None and np.isfinite(layer.bound):
        constants["max_value"] = shortened(layer.bound / steps, _MANTISSA_BITS).reshape(shape)
    return Parameters({**constants, **rescale}, steps)
