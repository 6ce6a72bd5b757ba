"""Keras 3's spectrograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.table import Keras, as_float, is_channels_first, reads, to_channels_first
from tensorferry.formats.reading.operators import arithmetic, spectra
from tensorferry.formats.reading.operators.sizes import reshaped, size_of
from tensorferry.ir import Array, Builder, Value, limits

_WINDOWS = {"hann": spectra.HANN, "hamming": spectra.HAMMING}
_EPSILON = 1e-7


def _window(window: Any, length: int, keras: Keras) -> Array:
    if not isinstance(window, str):
        if np.shape(window) != (length,):
            raise InvalidModelError(f"its window must have {length} samples")
        return np.asarray(window)
    require(window in _WINDOWS, f"the window '{window}' is not supported")
    # TensorFlow's periodic window of an odd length is symmetric. A .keras file does not name its backend.
    period = length - length % 2 if keras.backend in (None, "tensorflow") else length
    return spectra.cosine_window(_WINDOWS[window], length, period) if length > 1 else np.ones(1)


def _mel_weights(bands: int, bins: int, rate: float, lowest: float, highest: float) -> Array:
    """Triangles on the mel scale, as [bands, bins]. The first bin belongs to none."""
    limits.check_tensor_size((bands, bins), np.float64)
    mels, (low, high) = (
        np.log1p(np.divide(hertz, 700)) for hertz in (np.linspace(0, rate / 2, bins), (lowest, highest))
    )
    places = (mels - low) / (high - low) * (bands + 1)
    triangles: Array = np.maximum(1 - np.abs(places - np.arange(1, bands + 1)[:, None]), 0) * (np.arange(bins) > 0)
    return triangles.astype(np.float32)


@reads("MelSpectrogram")
def mel_spectrogram(
    b: Builder,
    x: Value,
    *,
    keras: Keras,
    fft_length: int = 2048,
    sequence_stride: int = 512,
    sequence_length: int | None = None,
    window: Any = "hann",
    sampling_rate: float = 16000,
    num_mel_bins: int = 128,
    min_freq: float = 20.0,
    max_freq: float | None = None,
    power_to_db: bool = True,
    top_db: float = 80.0,
    mag_exp: float = 2.0,
    min_power: float = 1e-10,
    ref_power: float = 1.0,
) -> Value:
    """Without a window, `sequence_length` does nothing. `top_db` counts from the loudest band of the whole batch."""
    padded = b.pad(as_float(b, x), [*[(0, 0)] * (x.rank - 1), (fft_length // 2,) * 2], mode="reflect")
    taper = None
    if window is not None:
        numbers = _window(window, sequence_length or fft_length, keras).astype(np.float32)
        taper = spectra.centred(b, Value.constant(numbers), fft_length)
    frames = spectra.windowed_frames(b, padded, fft_length, sequence_stride, taper)
    energies = b.Pow(b.Spectrum(frames, length=fft_length, part="magnitude"), np.float32(mag_exp))
    highest = max_freq or int(sampling_rate / 2)
    y = b.Dense(energies, _mel_weights(num_mel_bins, fft_length // 2 + 1, sampling_rate, min_freq, highest))
    if power_to_db:
        decibels = b.Mul(b.Log(b.Max(y, min_power)), 10 / math.log(10))
        y = b.Sub(decibels, 10 * math.log10(max(abs(ref_power), min_power)))
        y = b.Max(y, b.Sub(b.ReduceMax(y, list(range(y.rank))), top_db))
    return arithmetic.swap_last_axes(b, y)


def _in_mode(b: Builder, mode: str, parts: list[Value]) -> Value:
    """From the real and the imaginary part, each [signals, bins, frames]."""
    if mode in ("real", "imag", "stft"):
        return b.Concat(*parts, axis=1)
    real, imaginary = parts
    if mode == "angle":
        return arithmetic.atan2(b, imaginary, real)
    power = b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary))
    if mode == "psd":
        return b.Mul(power, np.pad(np.full((power.size(1) - 2, 1), 2, np.float32), [(1, 1), (0, 0)], constant_values=1))
    require(mode in ("magnitude", "log"), f"the mode '{mode}' is not supported")
    magnitude = b.Sqrt(b.Max(power, _EPSILON))
    return magnitude if mode == "magnitude" else b.Log(magnitude)


@reads("STFTSpectrogram", inert=("fft_length", "periodic", "scaling", "window"))
def convolved_spectrogram(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    mode: str = "log",
    frame_length: int = 256,
    frame_step: int | None = None,
    padding: str = "valid",
    expand_dims: bool = False,
    data_format: str | None = None,
) -> Value:
    """Its kernels hold the window, and can be trained.

    Even untrained they stay convolutions: Keras rounds their angles, so they agree with a transform to 4 digits only.
    """
    require(padding in ("valid", "same"), f"the padding '{padding}' is not supported")
    x = to_channels_first(b, x, data_format)
    batch, channels = size_of(b, x, 0), x.size(1)
    signals = x if channels == 1 else reshaped(b, x, [-1, 1, size_of(b, x, 2)])
    window = {"strides": [frame_step or frame_length // 2], "auto_pad": "SAME_UPPER" if padding == "same" else "VALID"}
    y = _in_mode(b, mode, [b.Conv(signals, b.transpose(kernel, (2, 1, 0)), **window) for kernel in weights])
    bins, frames = y.size(1), size_of(b, y, 2)
    if expand_dims:
        y = reshaped(b, y, [batch, channels, bins, frames])
        return b.transpose(y, (0, 1, 3, 2) if is_channels_first(data_format) else (0, 3, 2, 1))
    y = y if channels == 1 else reshaped(b, y, [batch, channels * bins, frames])
    return y if is_channels_first(data_format) else b.to_channels_last(y)
