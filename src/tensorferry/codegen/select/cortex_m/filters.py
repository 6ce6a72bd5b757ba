"""Convolutions and dense layers in the terms that the kernels of every Cortex-M share."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, replace

import numpy as np

from tensorferry.codegen.select.convolution import Convolution, padded
from tensorferry.codegen.select.footprints import Bursts
from tensorferry.codegen.select.structs import Storage
from tensorferry.codegen.select.window import Window
from tensorferry.ir import Array, Node

_STRIP_BYTES = 2048
"""A row of the output is served by several strips if one would be larger than this."""
_PRODUCTS_A_COPIED_BYTE, _BYTES_WORTH_A_STRIP = 36, 64
"""At this rate the copying takes about 2 % of a layer's instructions. Starting a strip counts as so many bytes."""
_LARGEST_SIZE = 2**16 - 1
"""The assembly has sizes as immediates of 16 bits."""


class Rounding(enum.IntEnum):
    """As in groups.h."""

    UNSIGNED = 0
    SIGNED = 1
    ONCE = 2

    @classmethod
    def twice(cls, storage: Storage) -> Rounding:
        return cls.SIGNED if storage.keeps_negatives else cls.UNSIGNED


@dataclass(frozen=True)
class Strips:
    window: Window
    """With the bytes of a pixel of the input for its channels."""
    is_direct: bool
    """Each window is one run in the input, and is read where it is."""
    is_separate: bool
    """Windows share no columns: each has its own."""
    span: int
    """The most pixels that one strip serves."""
    step: int
    """The bytes from one window to the next."""
    x_zero: int


class Filters(Convolution):
    """A quantized layer that reads its windows from strips; see strips.h."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.size = self.x.stored_dtype.itemsize
        window = replace(self.window, in_channels=self.window.in_channels * self.size)
        mantissas, exponents = self.multiplier.shortened() if self.rounds_once else self.multiplier
        is_dead = mantissas == 0
        self.rows = np.where(is_dead[:, None], 0, self.weights.transpose(0, 2, 1, 3).reshape(len(is_dead), -1))
        """[outputs, depth], in the order of a strip."""
        self.biases = np.where(is_dead, 0, self.folded_bias())
        self.mantissas, self.exponents = np.where(is_dead, 2**30, mantissas), np.where(is_dead, -1, exponents)
        self.per_channel = bool(np.ptp(self.mantissas) or np.ptp(self.exponents))
        self.rounding = Rounding.ONCE if self.rounds_once else Rounding.twice(self.storage)

        is_separate = window.dilation_across > 1 or window.stride_across > window.kernel_width
        column = window.kernel_height * window.in_channels
        self.step = column * (window.kernel_width if is_separate else window.stride_across)
        self._window_bytes = column * window.kernel_width
        strips = math.ceil(window.out_width / (2 * max((_STRIP_BYTES - self._window_bytes) // self.step // 2, 1)))
        span = window.out_width if strips == 1 else 2 * math.ceil(window.out_width / strips / 2)
        is_direct = window.is_pointwise or window.covers_one_line
        self.strips = Strips(window, is_direct, is_separate, span, self.step, self.x_zero)

    @property
    def is_supported(self) -> bool:
        """The kernels sum in 32 bits, only shift to the right, and know no zero point of the weights."""
        fits = max(self.window.out_channels * self.size, self.step, self.rows.shape[1] * self.size) <= _LARGEST_SIZE
        has_room = not self.is_wide or self.largest_sums().max() < 2**31
        return fits and has_room and self.weight_zero == 0 and self.exponents.max() < 0

    def strip_bytes(self, lanes: int) -> int:
        """With room for the last vector that is copied."""
        return 0 if self.strips.is_direct else self._window_bytes + (self.strips.span - 1) * self.step + lanes

    def shorten_strips(self) -> None:
        """As far as it costs little beside the products, to copy anew the columns that two strips share."""
        shared = self._window_bytes - self.step + _BYTES_WORTH_A_STRIP
        span = math.ceil(_PRODUCTS_A_COPIED_BYTE * shared / self.rows.size)
        self.strips = replace(self.strips, span=min(span, self.strips.span))

    def footprint(self, together: int = 1) -> Bursts:
        """For a kernel that reads its input directly while it writes so many pixels `together`."""
        return self.window.footprint(together) if self.strips.is_direct else self.window.footprint(is_buffered=True)

    def groups(self, size: int) -> Array:
        """[groups, size] channels, as by `group_start`. With too few channels the last is repeated."""
        count = self.window.out_channels
        starts = np.minimum(np.arange(0, count, size), max(count - size, 0))
        return np.asarray(np.minimum(starts[:, None] + np.arange(size), count - 1))

    def steps(self, size: int) -> Array:
        """The weights as [outputs, steps, size]."""
        return padded(self.rows, 1, size).reshape(len(self.rows), -1, size)


def records(*fields: tuple[Array, str]) -> Array:
    """One row of int32 words for each group, from the fields' rows, each stored as the given type."""
    parts = [np.ascontiguousarray(part.reshape(len(part), -1).astype(f"<{kind}")).view("<i4") for part, kind in fields]
    return np.concatenate(parts, axis=1)
