"""Fourier transforms and windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.pytorch.reads.shapes import pad, swap_axes
from tensorferry.formats.pytorch.reads.signals.complex_numbers import Signal, always, operand
from tensorferry.formats.pytorch.reads.table import Ints, aten, axis_of, fixed
from tensorferry.formats.reading.operators import complex_numbers, spectra
from tensorferry.formats.reading.operators.complex_numbers import as_complex, is_complex
from tensorferry.formats.reading.operators.sizes import Size
from tensorferry.ir import Builder, DType, Value

_NORMS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}
"""How many times a forward transform is divided by the root of its length. The inverse gets the rest of 2."""


def _transformed(
    b: Builder, transform: spectra.Transform, x: Signal, length: int, dim: int, roots: int, result_type: DType
) -> Signal:
    """It is divided by the root of its length so many times in all."""
    z = operand(b, x, result_type)
    z = spectra.along(b, transform, z, axis_of(z.real, dim), length)
    roots -= 2 * (transform in (spectra.one_sided_inverse, spectra.two_sided_inverse))
    z = z.map(lambda part: b.Mul(part, length ** (-roots / 2))) if roots else z
    return z if result_type.kind == "c" else z.real


def _define_transform(name: str, transform: spectra.Transform, *, is_inverse: bool) -> None:
    @always(name)
    def translate(
        b: Builder, x: Signal, n: Size | None = None, dim: int = -1, norm: str | None = None, *, result_type: DType
    ) -> Signal:
        require(norm in _NORMS, f"the norm '{norm}' is not known")
        if n is None:
            cells = as_complex(x).real.size(dim)
            n = 2 * (cells - 1) if transform is spectra.one_sided_inverse else cells
        roots = 2 - _NORMS[norm] if is_inverse else _NORMS[norm]
        return _transformed(b, transform, x, fixed([n])[0], dim, roots, result_type)


_define_transform("fft_fft", spectra.two_sided, is_inverse=False)
_define_transform("fft_rfft", spectra.one_sided, is_inverse=False)
_define_transform("fft_ifft", spectra.two_sided_inverse, is_inverse=True)
_define_transform("fft_irfft", spectra.one_sided_inverse, is_inverse=True)


@always("_fft_c2c")
def complex_to_complex(b: Builder, x: Signal, dims: Ints, roots: int, forward: bool, *, result_type: DType) -> Signal:
    transform = spectra.two_sided if forward else spectra.two_sided_inverse
    for dim in dims:
        x = _transformed(b, transform, x, as_complex(x).real.size(dim), dim, roots, result_type)
    return x


@always("_fft_r2c")
def real_to_complex(b: Builder, x: Value, dims: Ints, roots: int, onesided: bool, *, result_type: DType) -> Signal:
    transform = spectra.one_sided if onesided else spectra.two_sided
    z = _transformed(b, transform, x, x.size(dims[-1]), dims[-1], roots, result_type)
    return complex_to_complex(b, z, dims[:-1], roots, True, result_type=result_type)


@always("_fft_c2r")
def complex_to_real(b: Builder, x: Signal, dims: Ints, roots: int, length: Size, *, result_type: DType) -> Signal:
    z = complex_to_complex(b, x, dims[:-1], roots, False, result_type=as_complex(x).dtype)
    return _transformed(b, spectra.one_sided_inverse, z, fixed([length])[0], dims[-1], roots, result_type)


@always("stft")
def short_time_transform(
    b: Builder,
    x: Signal,
    n_fft: int,
    hop: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
    *,
    result_type: DType,
) -> Signal:
    require(not is_complex(window), "a complex window is not supported")
    z, taps = as_complex(x), win_length or n_fft
    if not window and taps != n_fft:
        window = Value.constant(np.ones(taps, z.real.dtype))
    if window and window.shape != (taps,):
        raise InvalidModelError(f"its window must have {taps} samples")
    if align_to_window:
        z = z.map(lambda part: pad(b, part, [(n_fft - taps) // 2] * 2))
    taper = window and spectra.centred(b, window, n_fft)
    z = z.map(lambda part: spectra.windowed_frames(b, part, n_fft, hop or n_fft // 4, taper))
    is_one_sided = not is_complex(x) if onesided is None else onesided
    z = (spectra.one_sided if is_one_sided else spectra.two_sided)(b, z, n_fft)
    z = z.map(lambda part: swap_axes(b, b.Mul(part, n_fft**-0.5) if normalized else part, -2, -1))
    return z if result_type.kind == "c" else complex_numbers.as_pairs(b, z)


@always("stft.center")
def centred_transform(
    b: Builder,
    x: Signal,
    n_fft: int,
    hop: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    *rest: Any,
    result_type: DType,
) -> Signal:
    if center:
        padded = as_complex(x).map(lambda part: pad(b, part, [n_fft // 2] * 2, pad_mode))
        x = padded if is_complex(x) else padded.real
    return short_time_transform(b, x, n_fft, hop, win_length, window, *rest, result_type=result_type)


def _window(terms: Sequence[float], size: Size, periodic: bool, dtype: DType) -> Value:
    (length,) = fixed([size])
    numbers = spectra.cosine_window(terms, length, length - (not periodic)) if length > 1 else np.ones(length)
    return Value.constant(numbers.astype(dtype))


aten("hann_window hann_window.periodic")(
    lambda b, size, periodic=True, *, result_type: _window(spectra.HANN, size, periodic, result_type)
)
aten("blackman_window blackman_window.periodic")(
    lambda b, size, periodic=True, *, result_type: _window(spectra.BLACKMAN, size, periodic, result_type)
)


@aten("hamming_window hamming_window.periodic hamming_window.periodic_alpha hamming_window.periodic_alpha_beta")
def hamming_window(
    b: Builder, size: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, result_type: DType
) -> Value:
    return _window((alpha, beta), size, periodic, result_type)
