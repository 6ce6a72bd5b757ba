"""The reader's table, and what its entries share. An entry may ask for the `dtype` in an operation's angle brackets."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, DType, Value
from tensorferry.ir.types import FLOAT32, INT32

Ints = Sequence[int]
Padding = Sequence[Sequence[int]]

DTYPES: dict[str | None, DType] = {"scalar": FLOAT32, "integer": INT32, "logical": np.dtype(bool)}

COMPOUND = (
    *("area_downsample", "copy_n", "gelu", "l1_normalization", "l2_normalization", "linear_quantize"),
    *("local_contrast_normalization", "local_mean_normalization", "local_variance_normalization", "log2"),
    *("logarithmic_quantize", "min_max_linear_quantize", "moments", "nearest_downsample", "rms_pool"),
    *("separable_conv", "separable_deconv", "softabs", "zero_point_linear_quantize"),
)
"""Standard operations that are read through their definitions in Khronos's parser."""

PAD_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "reflect-even": "symmetric"}

reads = ReaderTable()


def aligned(b: Builder, *values: Value) -> list[Value]:
    """NNEF broadcasts from the first axis, and the graph from the last."""
    rank = max(value.rank for value in values)
    return [with_rank(b, value, rank) if value.rank else value for value in values]


def with_rank(b: Builder, x: Value, rank: int) -> Value:
    return b.reshape(x, (*x.shape, *[1] * (rank - x.rank)))


def bordered(b: Builder, x: Value, padding: Padding, border: str, fill: float = 0) -> Value:
    """Negative padding crops."""
    if border not in PAD_MODES or len(padding) != x.rank:
        raise InvalidModelError(f"the border '{border}' or the padding {padding} does not suit it")
    widths = [(max(before, 0), max(after, 0)) for before, after in padding]
    y = b.pad(x, widths, fill if fill and border == "constant" else None, PAD_MODES[border])
    return b.slice(y, {axis: slice(max(-a, 0) or None, min(z, 0) or None) for axis, (a, z) in enumerate(padding)})
