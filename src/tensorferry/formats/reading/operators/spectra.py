"""Fourier transforms of the last axis, all made of the graph's one transform of real numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.formats.reading.operators.complex_numbers import Complex, conjugate
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.types import inverse

HANN, HAMMING, BLACKMAN = (0.5, 0.5), (0.54, 0.46), (0.42, 0.5, 0.08)
"""The terms of `cosine_window`."""

Transform = Callable[[Builder, Complex, int], Complex]
"""Its input is cut or padded with zeros to fit the given number of points."""


def cosine_window(terms: Sequence[float], length: int, period: int) -> Array:
    """A periodic window has its length for a period, and a symmetric one has one less."""
    limits.check_tensor_size((length,), np.float64)
    angles = 2 * np.pi * np.arange(length) / period
    return np.asarray(sum((-1) ** order * term * np.cos(order * angles) for order, term in enumerate(terms)))


def centred(b: Builder, window: Value, length: int) -> Value:
    """With zeros on both sides."""
    room = length - window.size(0)
    if room < 0:
        raise InvalidModelError(f"its window is longer than its {length} points")
    return b.pad(window, [(room // 2, room - room // 2)])


def windowed_frames(b: Builder, x: Value, length: int, hop: int, window: Value | None) -> Value:
    frames = b.Frames(x, axis=x.rank - 1, length=length, hop=hop)
    return b.Mul(frames, b.cast(window, x.dtype)) if window else frames


def along(b: Builder, transform: Transform, z: Complex, axis: int, length: int) -> Complex:
    perm = (*range(axis), *range(axis + 1, z.real.rank), axis)
    result = transform(b, z.map(lambda part: b.transpose(part, perm)), length)
    return result.map(lambda part: b.transpose(part, inverse(perm)))


def one_sided(b: Builder, z: Complex, length: int) -> Complex:
    """`rfft`: the bins up to half the sampling rate."""
    if z.imaginary:
        raise InvalidModelError("a one-sided transform takes real numbers")
    return Complex(*(b.Spectrum(z.real, length=length, part=part) for part in ("real", "imaginary")))


def _mirrored(b: Builder, lower: Value, upper: Value, length: int) -> Value:
    """`lower`, and then the inner cells of `upper` backward, `length` in all."""
    last = lower.rank - 1
    if length <= 2:
        return lower
    return b.Concat(lower, b.slice(upper, {last: slice((length - 1) // 2, 0, -1)}), axis=last)


def _two_sided_of_real(b: Builder, x: Value, length: int) -> tuple[Value, Value]:
    real, imaginary = one_sided(b, Complex(x), length).parts(b)
    return _mirrored(b, real, real, length), _mirrored(b, imaginary, b.Neg(imaginary), length)


def two_sided(b: Builder, z: Complex, length: int) -> Complex:
    """`fft`: the transform of the real part, plus i times that of the imaginary part."""
    real, imaginary = _two_sided_of_real(b, z.real, length)
    if not z.imaginary:
        return Complex(real, imaginary)
    other_real, other_imaginary = _two_sided_of_real(b, z.imaginary, length)
    return Complex(b.Sub(real, other_imaginary), b.Add(imaginary, other_real))


def two_sided_inverse(b: Builder, z: Complex, length: int) -> Complex:
    """`ifft`"""
    return conjugate(b, two_sided(b, conjugate(b, z), length)).map(lambda part: b.Div(part, length))


def one_sided_inverse(b: Builder, z: Complex, length: int) -> Complex:
    """`irfft`: the real parts give the even part of the signal, and the imaginary ones the odd part."""
    limits.check_tensor_size((length,), np.float64)
    bins = np.arange(min(z.real.size(-1), length // 2 + 1))
    # A bin also stands for its mirror image, unless it is that itself.
    weights = (np.where(2 * bins % length, 2, 1) / length).astype(z.real.dtype)
    z = z.map(lambda part: b.Mul(b.slice(part, {part.rank - 1: slice(len(bins))}), weights))
    even = b.Spectrum(z.real, length=length, part="real")
    if not z.imaginary:
        return Complex(_mirrored(b, even, even, length))
    odd = b.Spectrum(z.imaginary, length=length, part="imaginary")
    return Complex(_mirrored(b, b.Add(even, odd), b.Sub(even, odd), length))
