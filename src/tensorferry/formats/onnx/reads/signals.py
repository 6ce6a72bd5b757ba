"""Fourier transforms, windows and the mel scale. One whose sizes are computed stays ONNX's own operator."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.onnx.reads.table import reads
from tensorferry.formats.reading.operators import spectra
from tensorferry.formats.reading.operators.complex_numbers import Complex, as_pairs, from_pairs
from tensorferry.ir import Builder, Value, limits
from tensorferry.ir.onnx import protos

_HAMMING = (25 / 46, 21 / 46)
_TRANSFORMS: dict[tuple[bool, bool], spectra.Transform] = {
    (False, False): spectra.two_sided,
    (False, True): spectra.two_sided_inverse,
    (True, False): spectra.one_sided,
    (True, True): spectra.one_sided_inverse,
}
"""By whether it is one-sided, and whether it is the inverse."""


def _number(value: Value) -> int:
    (only,) = value.ints()
    return only


@reads("DFT")
def transform(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    along, gives_reals = _number(axis) if axis else -2, inverse and onesided
    if not -x.rank <= along < x.rank or along % x.rank == x.rank - 1:
        raise InvalidModelError(f"a tensor of {x.rank} axes has no signal on axis {along}")
    points = _number(length) if length else 2 * (x.size(along) - 1) if gives_reals else x.size(along)
    is_ambiguous = gives_reals and x.size(along) != points // 2 + 1
    require(not is_ambiguous, "runtimes disagree on an inverse whose bins do not fit its length")
    z = spectra.along(b, _TRANSFORMS[bool(onesided), bool(inverse)], from_pairs(b, x), along % x.rank, points)
    return b.Unsqueeze(z.real, [-1]) if gives_reals else as_pairs(b, z)


@reads("STFT")
def short_time_transform(
    b: Builder, x: Value, hop: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    """PyTorch's TorchScript exporter leaves out the last axis of a real signal."""
    points = _number(length) if length else window.size(0) if window else x.size(1)
    if x.rank not in (2, 3) or (window and window.shape != (points,)):
        raise InvalidModelError(f"it takes a batch of signals, and a window of {points} samples")
    signal = Complex(x) if x.rank == 2 else from_pairs(b, x)
    frames = signal.map(lambda part: spectra.windowed_frames(b, part, points, _number(hop), window))
    return as_pairs(b, _TRANSFORMS[bool(onesided), False](b, frames, points))


def _define_window(op: str, terms: Sequence[float]) -> None:
    @reads(op)
    def window(b: Builder, size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
        length, dtype = _number(size), protos.dtype_of(output_datatype)
        require(dtype.kind == "f" and length > 1, "only windows of several floats are computed")
        return Value.constant(spectra.cosine_window(terms, length, length if periodic else length - 1).astype(dtype))


_define_window("BlackmanWindow", spectra.BLACKMAN)
_define_window("HammingWindow", _HAMMING)
_define_window("HannWindow", spectra.HANN)


@reads("MelWeightMatrix")
def mel_weights(
    b: Builder, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    """Unlike other frameworks' triangles, these have their corners on whole bins, and end a step below `highest`."""
    count, points = _number(bands), _number(length)
    limits.check_tensor_size((points // 2 + 1, count), np.float64)
    low, high = (2595 * np.log10(1 + float(edge.stored.item()) / 700) for edge in (lowest, highest))
    hertz = 700 * (10 ** ((low + (high - low) / (count + 2) * np.arange(count + 2)) / 2595) - 1)
    corners, bins = np.floor((points + 1) * hertz / _number(rate)), np.arange(points // 2 + 1)[:, None]
    if not 0 <= corners[0] <= corners[-1] <= points // 2:
        raise InvalidModelError("its bands do not lie between 0 and half the sampling rate")
    starts, peaks, ends = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - starts) / np.maximum(peaks - starts, 1), (ends - bins) / np.maximum(ends - peaks, 1)
    triangles = np.where(bins == peaks, 1, np.maximum(np.where(bins < peaks, rising, falling), 0))
    return Value.constant(triangles.astype(protos.dtype_of(output_datatype)))
