"""What audio front ends are made of: the frames of a signal, and their Fourier transform."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.ir import limits
from tensorferry.ir.builder import Builder
from tensorferry.ir.dims import quotient, total
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.axes import Axis, kept, kept_except, mixed, windowed
from tensorferry.ir.semantics.inference import with_open_sizes
from tensorferry.ir.semantics.registry import AXES, MACS, operator
from tensorferry.ir.types import Array, fixed_product

_PARTS = ("real", "imaginary", "magnitude", "power")
_LONGEST_PRODUCT = 8192
"""The most points of a transform that is spelled as a matrix."""


def frame_count(samples: int, length: int, hop: int) -> int:
    return max((samples - length) // hop + 1, 0)


@operator("Frames")
def frames(b: Builder, x: Value, *, axis: int, length: int, hop: int) -> Value:
    """Each whole run of `length` cells that starts at a multiple of `hop`. One axis becomes [frames, length]."""
    if min(length, hop) < 1:
        raise InvalidModelError(f"there are no frames of {length} samples that lie {hop} apart")
    before, samples, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(samples, str):
        starts = b.Range(0, b.Sub(b.Gather(b.Shape(x), axis), length - 1), hop)
        y = b.take(x, b.Add(b.Unsqueeze(starts, [1]), b.Range(0, length, 1)), axis)
        room = total([samples, hop], less=[length])
        y.dims = with_open_sizes([*before, room and quotient(room, hop), length, *after])
        return y
    # Frames are gathered in the longest pieces that they share, which keeps the table of indices short.
    count, piece = frame_count(samples, length, hop), math.gcd(length, hop)
    limits.check_tensor_size((count, length // piece), np.int32)
    indices = np.add.outer(np.arange(count) * (hop // piece), np.arange(length // piece)).astype(np.int32)
    if piece == 1 or not count:
        return b.Gather(x, indices if count else np.zeros((0, length), np.int32), axis=axis)
    whole = b.slice(x, {axis: slice(-(samples % piece) or None)})
    pieces = b.reshape(whole, (*before, samples // piece, piece, *after))
    return b.reshape(b.Gather(pieces, indices, axis=axis), (*before, count, length, *after), x)


@AXES.of("Frames")
def _frames_axes(node: Node, position: int) -> list[Axis]:
    axis, later = node.attrs["axis"], range(node.attrs["axis"] + 2, node.output.rank)
    return [*map(kept, range(axis)), windowed(axis, node.attrs["length"], node.attrs["hop"]), *map(kept, later)]


@operator("Spectrum")
def spectrum(b: Builder, x: Value, *, length: int, part: str) -> Value:
    """One part of the real Fourier transform of the last axis, which is cut or padded with zeros to `length`.

    It has `length // 2 + 1` bins. The part is "real", "imaginary", "magnitude", or its square, "power".
    """
    if length < 1 or part not in _PARTS or x.dtype.kind != "f":
        raise InvalidModelError(f"there is no {part} spectrum of {length} points of {x.dtype}")
    # ONNX Runtime's transform of any other length than a power of two is far less accurate than a matrix.
    if not is_power_of_two(length) and length <= _LONGEST_PRODUCT:
        return spectrum_by_products(b, x, length=length, part=part)
    pairs = b.DFT(b.Unsqueeze(x, [x.rank]), length, x.rank - 1, onesided=1)
    pairs.dims = (*x.shape[:-1], length // 2 + 1, 2)
    if part in ("real", "imaginary"):
        return b.Gather(pairs, int(part == "imaginary"), axis=x.rank)
    return b.add("ReduceL2" if part == "magnitude" else "ReduceSumSquare", [pairs, [x.rank]], {"keepdims": 0})[0]


def is_power_of_two(length: int) -> bool:
    return length > 1 and length.bit_count() == 1


def fourier_matrix(samples: int, length: int, part: str) -> Array:
    """The weights [bins, samples] that give the "real" or the "imaginary" part."""
    require(length <= _LONGEST_PRODUCT, f"a transform that is a matrix may have at most {_LONGEST_PRODUCT} points")
    limits.check_tensor_size((length // 2 + 1, samples), np.float64)
    cells, steps = np.arange(samples), np.arange(length)
    angles = -2 * np.pi / length * steps
    # The sine of pi must be 0, or the phase of a real bin could be either pi or -pi.
    wave = np.cos(angles) if part == "real" else np.where(2 * steps == length, 0, np.sin(angles))
    matrix: Array = wave[np.outer(np.arange(length // 2 + 1), cells) % length] * (cells < length)
    return matrix


def spectrum_by_products(b: Builder, x: Value, *, length: int, part: str) -> Value:
    is_longer = not isinstance(x.shape[-1], int) or x.size(-1) > length
    if isinstance(x.shape[-1], str):
        x = b.pad(x, [*[(0, 0)] * (x.rank - 1), (0, length)])
    if is_longer:
        x = b.slice(x, {x.rank - 1: slice(length)})
        x.dims = (*x.shape[:-1], length)

    def product(part: str) -> Value:
        return b.Dense(x, fourier_matrix(x.size(-1), length, part).astype(x.dtype))

    if part in ("real", "imaginary"):
        return product(part)
    real, imaginary = product("real"), product("imaginary")
    power = b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary))
    return power if part == "power" else b.Sqrt(power)


@operator("FramedSpectrum")
def framed_spectrum(b: Builder, x: Value, window: Value, *, hop: int, length: int, part: str) -> Value:
    """The Spectrum of the Frames of the last axis, each times the window. Only lowering makes it."""
    framed = b.Frames(x, axis=x.rank - 1, length=window.size(0), hop=hop)
    return b.Spectrum(b.Mul(framed, window), length=length, part=part)


@AXES.of("Spectrum")
def _spectrum_axes(node: Node, position: int) -> list[Axis]:
    last = node.output.rank - 1
    return kept_except(last + 1, {last: mixed(last)})


@MACS.of("Spectrum")
def _spectrum_macs(node: Node) -> int:
    """The multiplications of a fast transform of real numbers."""
    length: int = node.attrs["length"]
    return fixed_product(node.output.shape[:-1]) * length * (length - 1).bit_length()
