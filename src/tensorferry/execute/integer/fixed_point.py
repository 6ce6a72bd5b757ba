"""Fixed-point arithmetic that rounds where TFLite Micro does. Numbers of 32 bits are held in int64 arrays."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensorferry.ir import Array

ONE = 2**31 - 1
"""The nearest to 1 with 31 bits of fraction."""


def round_away(real: npt.ArrayLike) -> Array:
    """To the nearest integer, ties away from zero."""
    wide = np.clip(np.nan_to_num(np.asarray(real, np.float64)), -(2.0**40), 2.0**40)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)), np.int64)


def high_product(a: Any, b: Any, bits: Any = 31) -> Any:
    """a * b / 2**bits, ties up."""
    return (a * b + (1 << (bits - 1))) >> bits


def shift_rounding(a: Any, shift: Any) -> Any:
    """a / 2**shift, ties away from zero."""
    return (a + ((np.int64(1) << shift) >> 1) - ((a < 0) & (shift > 0))) >> shift


def saturate(a: Any, bits: int = 32) -> Any:
    return np.clip(a, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


class Multiplier(NamedTuple):
    """Real factors as mantissa * 2**(exponent - 31)."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: npt.ArrayLike) -> Multiplier:
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = round_away(fraction * 2.0**31)
        carries = mantissa == 2**31
        mantissa, exponent = np.where(carries, 2**30, mantissa), exponent.astype(np.int64) + carries
        return cls(np.where(exponent < -31, 0, mantissa), np.where(exponent < -31, 0, np.minimum(exponent, 31)))

    def times(self, a: Any) -> Any:
        """Rounds twice: the product with the mantissa, and then the shift."""
        shifted = (np.asarray(a, np.int64) << np.maximum(self.exponent, 0)).astype(np.int32).astype(np.int64)
        return shift_rounding(high_product(shifted, self.mantissa), np.maximum(-self.exponent, 0))

    def shortened(self) -> Multiplier:
        """With only the upper 16 bits of the mantissa, which leave room for a sum of 48."""
        return Multiplier(np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1) << 16, self.exponent)

    def times_wide(self, a: Any) -> Any:
        """For a sum of up to 48 bits and an exponent below 15. It rounds once, ties up."""
        return high_product(a, self.shortened().mantissa >> 16, 15 - self.exponent)


def exp_of_negative(a: Array, integer_bits: int) -> Any:
    """A polynomial serves the last quarter of the argument, and each higher bit contributes a factor."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    last = a % quarter - quarter
    t = (last << integer_bits) + 2**28
    square = high_product(t, t)
    higher = shift_rounding(high_product(square, square), 2) + high_product(square, t)
    series = t + shift_rounding(high_product(higher, round(2**31 / 3)) + square, 1)
    centre = round(math.exp(-1 / 8) * 2**31)
    result = centre + high_product(centre, series)
    for power in range(-2, integer_bits):
        factor = round(math.exp(-(2.0**power)) * 2**31)
        result = np.where((last - a) >> (fraction_bits + power) & 1, high_product(result, factor), result)
    return np.where(a == 0, ONE, result)


def reciprocal(half: Any) -> Any:
    """1 / half with 29 bits of fraction, by Newton's method, for half in [0.5, 1] with 31."""
    estimate = round(48 / 17 * 2**29) + high_product(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate = estimate + saturate(4 * high_product(estimate, 2**29 - high_product(half, estimate)))
    return estimate
