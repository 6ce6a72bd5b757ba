"""Chooses how a convolution is cut into tiles, by a rough count of cycles."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.window import Window

MOST_VECTORS, MOST_PIXELS = 8, 28
"""The size of the arrays in tiles.h."""
LATENCY = 4
NEAR_CACHE, FAR_CACHE = 24 * 1024, 256 * 1024
"""What a layer can count on, of the first and of the second level."""
_FAR_BYTES_A_CYCLE = 32
_DEEP = 512
"""The steps of a tile whose layer is worth dividing."""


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
    slides: int = 1

    @functools.cached_property
    def window(self) -> Window:
        old, joined = self.work.window, self.joined
        if old.is_pointwise:
            rows, width = old.pixels // joined, 1 if self.work.is_depthwise else joined
            sizes = {"in_width": joined, "out_channels": old.out_channels * joined, "kernel_width": width}
            return replace(old, in_height=rows, out_height=rows, **sizes)
        new = replace(old, out_width=old.out_width // joined, out_channels=old.out_channels * joined)
        if not self.work.is_depthwise:
            new = replace(new, kernel_width=old.kernel_width + (joined - 1) * old.stride_across)
        return replace(new, stride_across=old.stride_across * joined)

    @property
    def runs(self) -> int:
        return self.window.kernel_width if self.work.is_depthwise or self.window.dilation_across > 1 else 1

    @property
    def run_length(self) -> int:
        elements = 1 if self.work.is_depthwise else self.window.kernel_width * self.window.in_channels // self.runs
        return _ceiling(elements // self.slides, self.work.dot) * self.work.dot

    @property
    def steps(self) -> int:
        return self.window.kernel_height * self.runs * self.run_length // self.work.dot

    @property
    def vectors(self) -> int:
        return _ceiling(self.window.out_channels, self.work.instructions.lanes)


class TilePlan(NamedTuple):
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
        work, pixels, steps, slides = self.shape.work, self.rows * self.columns, self.shape.steps, self.shape.slides
        vectors = (results + work.extra_vectors) * slides
        products = pixels * vectors * (work.instructions.dot_instructions if work.is_quantized else 1)
        cells = self.rows * (self.columns + slides - 1)
        if work.is_depthwise:
            cells = self.rows * (self.columns + 2) // 2
        weight_bytes = vectors * work.instructions.lanes * (work.dot if work.is_quantized else 4)
        fetching = weight_bytes / _FAR_BYTES_A_CYCLE * (steps * weight_bytes > NEAR_CACHE)
        loading = (vectors + cells * (1.5 if work.dot > 1 else 1)) / 2
        step = max(products / 2, loading, LATENCY * slides, fetching) + (vectors + cells + 2) / 8
        return steps * step + results * (4 + pixels * (3 if work.is_quantized else 1)) + 10

    def band_rows(self, itemsize: int) -> int:
        """A band stays in the nearest cache, unless the weights do not: they are read again for each band."""
        window, work = self.shape.window, self.shape.work
        weight_bytes = self.shape.steps * self.shape.slides * work.dot * window.out_channels * itemsize
        row_bytes = window.stride_down * window.in_width * window.in_channels + window.out_width * window.out_channels
        room = NEAR_CACHE if weight_bytes <= FAR_CACHE else FAR_CACHE
        halo = 2 * (window.kernel_height - 1) * window.dilation_down // window.stride_down
        rows = min(max(room // (row_bytes * itemsize), halo, 1), window.call_height)
        return _ceiling(_ceiling(window.call_height, _ceiling(window.call_height, rows)), self.rows) * self.rows


def _shapes(work: Work) -> Iterator[Shape]:
    window, is_even = work.window, work.window.stride_across == 1
    can_join = is_even if work.is_depthwise else window.dilation_across == 1 and not work.extra_vectors
    most = work.instructions.lanes if window.out_channels % work.instructions.lanes else 1 + (not work.is_depthwise)
    pixels = window.pixels if window.is_pointwise else window.out_width
    yield from (Shape(work, count) for count in range(1, 1 + (most if can_join else 1)) if pixels % count == 0)
    if not work.is_depthwise and is_even and window.dilation_across == 1 and window.kernel_width > 1:
        yield Shape(work, 1, window.kernel_width)


def _tilings(shape: Shape) -> Iterator[TilePlan]:
    work, window, slides = shape.work, shape.window, shape.slides
    spare = work.instructions.registers - slides - (work.is_quantized and work.instructions.dot_instructions > 1)
    widest = 1 if work.is_depthwise else min(shape.vectors, MOST_VECTORS // slides - work.extra_vectors)
    for vectors in range(1, widest + 1):
        held = vectors + work.extra_vectors
        most = spare // 2 if work.is_depthwise else min(spare // held - slides, MOST_PIXELS)
        if work.instructions.loads_come_first and not work.is_depthwise:  # Each pixel's cell takes a register too.
            most = min(most, (work.instructions.registers - (held + 1) * slides + 1) // (held + 1))
        for columns in range(1, min(most, window.out_width) + 1):
            for rows in range(1, min(most // columns, window.call_height) + 1):
                yield TilePlan(shape, rows, columns, vectors)


@functools.lru_cache(256)
def best_tiling(work: Work, *, as_it_is: bool = False) -> TilePlan:
    shapes = [Shape(work, 1)] if as_it_is else _shapes(work)
    return min((tiling for shape in shapes for tiling in _tilings(shape)), key=_cost)


def _cost(plan: TilePlan) -> float:
    """Threads divide an image by whole tiles, so of nearly equal ones the flattest is best."""
    return plan.cycles() * (1 + (plan.rows - 1) / (4 * plan.shape.window.out_height) * (plan.shape.steps > _DEEP))
