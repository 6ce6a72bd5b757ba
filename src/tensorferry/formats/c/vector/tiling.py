"""Chooses how a convolution is cut into tiles, by a rough count of cycles."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorferry.formats.c.layers import Window
from tensorferry.formats.c.vector.instructions import InstructionSet

MOST_VECTORS, MOST_PIXELS = 8, 28
"""The size of the arrays in tiles.h."""
_LATENCY = 4
_NEAR_CACHE, _FAR_CACHE = 24 * 1024, 256 * 1024
"""What a layer can count on, of the first and of the second level."""
_FAR_BYTES_A_CYCLE = 32


class Work(NamedTuple):
    """What a tiling depends on."""

    window: Window
    instructions: InstructionSet
    is_depthwise: bool
    is_quantized: bool
    extra_vectors: int

    @property
    def dot(self) -> int:
        return self.instructions.dot if self.is_quantized and not self.is_depthwise else 1


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Shape:
    """A convolution with `joined` neighbouring pixels taken as the channels of one, which fills narrow vectors."""

    work: Work
    joined: int

    @functools.cached_property
    def window(self) -> Window:
        old, joined = self.work.window, self.joined
        new = replace(old, out_width=old.out_width // joined, out_channels=old.out_channels * joined)
        if not self.work.is_depthwise:
            new = replace(new, kernel_width=old.kernel_width + (joined - 1) * old.stride_across)
        if old.is_pointwise:  # As a column, since bands are made of rows.
            return replace(new, in_height=new.out_width, in_width=joined, out_height=new.out_width, out_width=1)
        return replace(new, stride_across=old.stride_across * joined)

    @property
    def runs(self) -> int:
        return self.window.kernel_width if self.work.is_depthwise or self.window.dilation_across > 1 else 1

    @property
    def run_length(self) -> int:
        elements = 1 if self.work.is_depthwise else self.window.kernel_width * self.window.in_channels // self.runs
        return elements + -elements % self.work.dot

    @property
    def steps(self) -> int:
        return self.window.kernel_height * self.runs * self.run_length // self.work.dot

    @property
    def vectors(self) -> int:
        return _ceiling(self.window.out_channels, self.work.instructions.lanes)


class Tiling(NamedTuple):
    shape: Shape
    rows: int
    columns: int
    vectors: int

    def cycles(self) -> float:
        """Of a core that starts two multiplications and two loads in each."""
        window, (blocks, rest) = self.shape.window, divmod(self.shape.vectors, self.vectors)
        tiles = _ceiling(window.out_height, self.rows) * _ceiling(window.out_width, self.columns)
        return tiles * (blocks * self._tile_cycles(self.vectors) + bool(rest) * self._tile_cycles(rest))

    def _tile_cycles(self, results: int) -> float:
        work, pixels, steps = self.shape.work, self.rows * self.columns, self.shape.steps
        vectors, weight_bytes = (
            results + work.extra_vectors,
            work.instructions.lanes * (work.dot if work.is_quantized else 4),
        )
        products = pixels * vectors * (work.instructions.dot_instructions if work.is_quantized else 1)
        loads = vectors + (self.rows * (self.columns + 2) / 2 if work.is_depthwise else pixels)
        fetching = vectors * weight_bytes / _FAR_BYTES_A_CYCLE * (steps * vectors * weight_bytes > _NEAR_CACHE)
        step = max(products / 2, loads / 2, _LATENCY, fetching) + (loads + 2) / 8
        return steps * step + results * (4 + pixels * (3 if work.is_quantized else 1)) + 10

    def band_rows(self, itemsize: int) -> int:
        """A band stays in the nearest cache, unless the weights do not: they are read again for each band."""
        window, work = self.shape.window, self.shape.work
        weight_bytes = self.shape.steps * work.dot * window.out_channels * itemsize
        row_bytes = window.stride_down * window.in_width * window.in_channels + window.out_width * window.out_channels
        room = _NEAR_CACHE if weight_bytes <= _FAR_CACHE else _FAR_CACHE
        halo = 2 * (window.kernel_height - 1) * window.dilation_down // window.stride_down
        rows = min(max(room // (row_bytes * itemsize), halo, 1), window.out_height)
        return _ceiling(_ceiling(window.out_height, _ceiling(window.out_height, rows)), self.rows) * self.rows


def _shapes(work: Work) -> Iterator[Shape]:
    window = work.window
    can_join = (
        window.stride_across == 1 if work.is_depthwise else window.dilation_across == 1 and not work.extra_vectors
    )
    most = work.instructions.lanes if can_join and window.out_channels % work.instructions.lanes else 1
    return (Shape(work, joined) for joined in range(1, most + 1) if window.out_width % joined == 0)


def _tilings(shape: Shape) -> Iterator[Tiling]:
    work, window = shape.work, shape.window
    spare = work.instructions.registers - 1 - (work.is_quantized and work.instructions.dot_instructions > 1)
    for vectors in range(1, 2 if work.is_depthwise else min(shape.vectors, MOST_VECTORS - work.extra_vectors) + 1):
        held = vectors + work.extra_vectors
        most = min((spare - held) // held, MOST_PIXELS) if not work.is_depthwise else spare // 2
        for columns in range(1, min(most, window.out_width) + 1):
            yield from (
                Tiling(shape, rows, columns, vectors) for rows in range(1, min(most // columns, window.out_height) + 1)
            )


@functools.lru_cache(256)
def best_tiling(work: Work) -> Tiling:
    return min((tiling for shape in _shapes(work) for tiling in _tilings(shape)), key=Tiling.cycles)
