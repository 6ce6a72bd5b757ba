"""Spectra, with which audio models begin. The transform is a matrix product, and complex numbers are pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tensorflow.reads.table import number, reads
from tensorferry.ir import Array, Builder, Value

_LONGEST_TRANSFORM = 8192


@dataclass
class Complex:
    real: Value
    imaginary: Value

    def power(self, b: Builder) -> Value:
        return b.Add(b.Mul(self.real, self.real), b.Mul(self.imaginary, self.imaginary))


def _spectrum(b: Builder, x: Value, length: int, window: Array | float = 1.0) -> Complex:
    """Of the last axis, which is cut or padded with zeros to `length`."""
    require(0 < length <= _LONGEST_TRANSFORM, f"a transform may have at most {_LONGEST_TRANSFORM} points")
    x = b.slice(x, {x.rank - 1: slice(length)}) if x.size(-1) > length else x
    angles = np.outer(np.arange(x.size(-1)), np.arange(length // 2 + 1)) % length * (-2 * np.pi / length)
    return Complex(*(b.MatMul(x, (wave(angles) * window).astype(x.dtype)) for wave in (np.cos, np.sin)))


reads("RFFT")(lambda b, x, length: _spectrum(b, x, number(length)))
reads("Complex")(lambda b, real, imaginary: Complex(real, imaginary))
reads("ComplexAbs")(lambda b, z: b.Sqrt(z.power(b)))
reads("Imag")(lambda b, z: z.imaginary)
reads("Real")(lambda b, z: z.real)


@reads("AudioSpectrogram")
def spectrogram(b: Builder, x: Value, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Value:
    """From [samples, channels] to [channels, frames, frequencies], with a periodic Hann window."""
    require(1 < window_size <= _LONGEST_TRANSFORM and stride > 0, "its window is too long or too short")
    starts = b.Range(0, b.Sub(b.Gather(b.Shape(x), 0), window_size - 1), stride)
    frames = b.Gather(b.Transpose(x), b.Add(b.Unsqueeze(starts, [1]), np.arange(window_size)), axis=1)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size)[:, None] / window_size)
    power = _spectrum(b, frames, 1 << (window_size - 1).bit_length(), hann).power(b)
    return power if magnitude_squared else b.Sqrt(power)


@reads("Mfcc")
def cepstrum(
    b: Builder,
    power: Value,
    rate: Value,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Value:
    """Magnitudes are summed in triangles that are evenly spaced in mels; then a logarithm and a cosine transform."""
    bins, count = power.size(-1), filterbank_channel_count
    require(dct_coefficient_count <= count and max(count, bins) <= _LONGEST_TRANSFORM, "it has too many channels")
    step, places = number(rate) / 2 / (bins - 1), np.arange(bins)
    low, high, mels = (np.log1p(hertz / 700) for hertz in (lower_frequency_limit, upper_frequency_limit, places * step))
    triangles = np.maximum(1 - np.abs((mels[:, None] - low) / (high - low) * (count + 1) - np.arange(1, count + 1)), 0)
    is_heard = (places >= int(1.5 + lower_frequency_limit / step)) & (places <= int(upper_frequency_limit / step))
    energies = b.MatMul(b.Sqrt(power), (triangles * is_heard[:, None]).astype(np.float32))
    cosines = np.cos(np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count)
    return b.MatMul(b.Log(b.Max(energies, 1e-12)), (cosines * np.sqrt(2 / count)).astype(np.float32))
