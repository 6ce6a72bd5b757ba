"""The geometry of a convolution or a pool."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.footprints import Bursts
from tensorferry.ir import Array, Node

FUSED_WINDOW = "fused window"
"""The attribute that gives the geometry of a node which stands for one row of a layer."""


@dataclass(frozen=True)
class Window:
    """Channels are last."""

    batch: int
    in_height: int
    in_width: int
    in_channels: int
    out_height: int
    out_width: int
    out_channels: int
    kernel_height: int = 1
    kernel_width: int = 1
    stride_down: int = 1
    stride_across: int = 1
    dilation_down: int = 1
    dilation_across: int = 1
    pad_top: int = 0
    pad_left: int = 0
    ring_rows: int = 0
    """If the layer is fused, it computes one row a call, from a ring of so many rows of its input."""

    @classmethod
    def of(cls, node: Node) -> Window:
        """A Dense, and whatever else is pointwise, is one column of pixels."""
        x, y, attrs = node.inputs[0].static_shape, node.output.static_shape, node.attrs
        if isinstance(given := attrs.get(FUSED_WINDOW), Window):
            return given
        if node.op != "Dense":
            kernel = attrs.get("kernel_shape") or node.inputs[1].static_shape[1:3]
            window = cls(*x, *y[1:], *kernel, *attrs["strides"], *attrs.get("dilations", (1, 1)), *attrs["pads"][:2])
            if not window.is_pointwise:
                return window
        return cls.column(math.prod(x[:-1]), x[-1], y[-1])

    @classmethod
    def column(cls, pixels: int, in_channels: int, out_channels: int) -> Window:
        return cls(1, pixels, 1, in_channels, pixels, 1, out_channels)

    def transposed(self) -> Window:
        """With rows for columns. That moves no data if the images and the filter have one row."""
        sizes = (self.in_width, self.in_height, self.in_channels, self.out_width, self.out_height, self.out_channels)
        steps = (self.stride_across, self.stride_down, self.dilation_across, self.dilation_down)
        return Window(self.batch, *sizes, self.kernel_width, self.kernel_height, *steps, self.pad_left, self.pad_top)

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the output depends on the same pixel of the input alone."""
        keeps_size = (self.in_height, self.in_width) == (self.out_height, self.out_width)
        is_plain = self.taps == self.stride_down == self.stride_across == 1 and self.pad_top == self.pad_left == 0
        return keeps_size and is_plain

    @property
    def covers_one_line(self) -> bool:
        """Whether the input is one row or one column, and its only window is all of it, as in a streamed model."""
        is_whole = (self.kernel_height, self.kernel_width) == (self.in_height, self.in_width)
        is_plain = self.dilation_down == self.dilation_across == 1 and self.pad_top == self.pad_left == 0
        is_line = 1 in (self.in_height, self.in_width) and not self.ring_rows
        return is_whole and is_plain and is_line and self.pixels == 1

    @property
    def taps(self) -> int:
        return self.kernel_height * self.kernel_width

    @property
    def call_height(self) -> int:
        """The most rows of one image that a call computes."""
        return 1 if self.ring_rows else self.out_height

    @property
    def rows(self) -> range:
        """Of a call, through the whole batch."""
        return range(self.batch * self.call_height)

    @property
    def pixels(self) -> int:
        return len(self.rows) * self.out_width

    def rows_read(self, rows: int) -> int:
        """By so many rows of the output, padding included."""
        return (rows - 1) * self.stride_down + (self.kernel_height - 1) * self.dilation_down + 1

    def columns_read(self, columns: int) -> int:
        return (columns - 1) * self.stride_across + (self.kernel_width - 1) * self.dilation_across + 1

    def footprint(self, together: int = 1, *, is_buffered: bool = False) -> Bursts:
        """Of a kernel that writes its pixels in order, so many `together`."""
        tops = np.arange(self.out_height) * self.stride_down - self.pad_top
        lefts = np.arange(self.out_width) * self.stride_across - self.pad_left
        firsts = self._nearest_pixels(tops, lefts)
        lasts = self._nearest_pixels(tops + self.rows_read(1) - 1, lefts + self.columns_read(1) - 1)
        starts = np.arange(0, self.pixels, together)
        return Bursts(
            np.minimum(starts + together, self.pixels) * self.out_channels,
            np.minimum.accumulate(firsts[::-1])[::-1][starts] * self.in_channels,
            (np.maximum.reduceat(lasts, starts) + 1) * self.in_channels,
            is_buffered,
        )

    def _nearest_pixels(self, rows: Array, columns: Array) -> Array:
        """The numbers of the input's pixels on a grid in each image, which may reach into the padding."""
        lines = np.arange(self.batch)[:, None] * self.in_height + np.clip(rows, 0, self.in_height - 1)
        return np.ravel(np.add.outer(lines * self.in_width, np.clip(columns, 0, self.in_width - 1)))
