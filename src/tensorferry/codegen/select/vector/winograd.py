"""Winograd's method for 3x3 convolutions in float, where it promises a clear gain: it needs more weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.select.convolution import Convolution
from tensorferry.codegen.select.steps import Call, Step, tile_grain
from tensorferry.codegen.select.structs import Interval
from tensorferry.codegen.select.vector import packing
from tensorferry.codegen.select.vector.epilogue import UNBOUNDED, Ending, Epilogue
from tensorferry.codegen.select.vector.packing import Tiling, TilingF32
from tensorferry.codegen.select.vector.tiling import FAR_CACHE, NEAR_CACHE, Shape, TilePlan, Work, best_tiling
from tensorferry.codegen.select.window import Window

_FILTER_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
"""By the side of a square of results."""
_LEAST_GAIN = 1.25
_MEMORY_BYTES_A_CYCLE = 12


@dataclass(frozen=True)
class Winograd:
    squares: TilingF32
    """The squares as the pixels of a convolution with a stride of their side."""
    products: TilingF32
    """One of the pointwise convolutions that transformed squares go through."""
    height: int
    width: int
    """Both of the output."""
    input_plane: int
    output_plane: int
    band_floats: int


class _Plan(NamedTuple):
    squares: Window
    band_rows: int
    products: TilePlan

    def cycles(self) -> float:
        squares, product = self.squares, self.products.shape.work.window
        bands = squares.batch * squares.out_height // self.band_rows
        moved = 4 * squares.taps * product.pixels * (product.in_channels + product.out_channels)
        transforms = moved / self.products.shape.work.instructions.vector_bytes * (2 if moved <= 2 * NEAR_CACHE else 4)
        return bands * (squares.taps * self.products.cycles() + transforms + _fetching(squares))


def _fetching(window: Window) -> float:
    size = 4 * window.taps * window.in_channels * window.out_channels
    return size / _MEMORY_BYTES_A_CYCLE * (size > FAR_CACHE)


def _plans(work: Work, side: int) -> list[_Plan]:
    old, span = work.window, side + 2
    sizes = {"out_height": math.ceil(old.out_height / side), "out_width": math.ceil(old.out_width / side)}
    squares = replace(old, kernel_height=span, kernel_width=span, stride_down=side, stride_across=side, **sizes)

    def products(count: int) -> TilePlan:
        return best_tiling(work._replace(window=Window.column(count, old.in_channels, old.out_channels)), as_it_is=True)

    heights = [rows for rows in range(1, squares.out_height + 1) if squares.out_height % rows == 0]
    fitting = [rows for rows in heights if rows == 1 or rows * squares.out_width <= 64]
    return [_Plan(squares, rows, products(rows * squares.out_width)) for rows in fitting]


def winograd(layer: Convolution, ending: Ending, direct: TilePlan) -> Step | None:
    window, work = layer.window, direct.shape.work
    lanes, steps = (
        work.instructions.lanes,
        (*layer.node.attrs.get("strides", ()), *layer.node.attrs.get("dilations", ())),
    )
    if (
        layer.weights.shape[1:3] != (3, 3)
        or set(steps) != {1}
        or window.ring_rows
        or window.in_channels % lanes
        or window.out_channels % lanes
    ):
        return None
    plan = min((plan for side in _FILTER_TRANSFORMS for plan in _plans(work, side)), key=_Plan.cycles)
    if plan.cycles() * _LEAST_GAIN > window.batch * direct.cycles() + _fetching(window):
        return None
    squares, band_rows, products = plan
    transform = _FILTER_TRANSFORMS[squares.stride_down]
    filters = np.einsum("ai,bj,oijc->aboc", transform, transform, layer.weights, optimize=True).astype(np.float32)
    planes = filters.reshape(squares.taps, window.out_channels, 1, 1, window.in_channels)
    count, line = band_rows * squares.out_width, squares.columns_read(squares.out_width) * window.in_channels
    # A vector between planes keeps them from falling on the same sets of the cache.
    input_plane, output_plane = (count * channels + lanes for channels in (window.in_channels, window.out_channels))
    band_floats = squares.rows_read(band_rows) * line + lanes
    staging = TilePlan(Shape(work._replace(window=squares), 1), 1, 1, 1)
    constants = Winograd(
        squares=TilingF32(
            Tiling.of(staging, band_rows, line, is_staged=True), Interval.of(layer.node), ending.epilogue
        ),
        products=TilingF32(Tiling.of(products, count, window.in_channels, is_staged=False), UNBOUNDED, Epilogue()),
        height=window.out_height,
        width=window.out_width,
        input_plane=input_plane,
        output_plane=output_plane,
        band_floats=band_floats,
    )
    operands = ending.operands(
        np.concatenate([packing.full_weights(plane, 0, products) for plane in planes]),
        np.concatenate([layer.bias, np.zeros_like(layer.bias)]),
        4 * (band_floats + squares.taps * (input_plane + output_plane)),
    )
    types = dict.fromkeys(("TYPE", "STAGED_TYPE", "WEIGHT_TYPE", "BIAS_TYPE"), layer.bias.dtype)
    band_height = band_rows * squares.stride_down
    grain = tile_grain(window.out_height, window.batch, band_height)
    placeholders = {"KIND": "full", **ending.placeholders, **types}
    call = Call("vector/winograd.c", "winograd", constants, operands, window.rows, placeholders, grain=grain)
    if window.batch > 1:  # The last band of an image may be short, so bands are not equal runs of pixels.
        return Step([call])
    return Step([call], {layer.x: window.footprint(band_height * window.out_width, is_buffered=True)})
