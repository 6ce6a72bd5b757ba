"""TensorFlow's own operators for the features of speech."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import spectra
from tensorferry.formats.tensorflow.reads.table import number, reads
from tensorferry.ir import Builder, Value

_LONGEST_TRANSFORM = 8192


@reads("AudioSpectrogram")
def spectrogram(b: Builder, x: Value, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Value:
    """From [samples, channels] to [channels, frames, frequencies], with a periodic Hann window."""
    require(1 < window_size <= _LONGEST_TRANSFORM and stride > 0, "its window is too long or too short")
    hann = Value.constant(spectra.cosine_window(spectra.HANN, window_size, window_size))
    frames = spectra.windowed_frames(b, b.Transpose(x), window_size, stride, hann)
    return b.Spectrum(
        frames, length=1 << (window_size - 1).bit_length(), part="power" if magnitude_squared else "magnitude"
    )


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
