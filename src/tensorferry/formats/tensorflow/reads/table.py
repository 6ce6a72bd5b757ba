"""The reader's table, and what its entries share.

Attributes that hold types are TensorFlow's numbers for them, and reach only the entries that name them.
Defaults are TensorFlow's, since a SavedModel leaves them out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.formats.tensorflow.io.protos import DATA_TYPES
from tensorferry.ir import Builder, Value

reads = ReaderTable(inert=("N", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "validate_indices"))

DT_FLOAT, DT_INT32, DT_INT64 = (DATA_TYPES[name] for name in ("DT_FLOAT", "DT_INT32", "DT_INT64"))


def number(value: Value) -> int:
    (only,) = value.ints()
    return only


def filled_like(b: Builder, x: Value, fill: float, dtype: str | None = None) -> Value:
    return b.ConstantOfShape(b.Shape(x), value=np.full(1, fill, dtype or x.dtype))


def is_channels_first(data_format: str) -> bool:
    require(data_format in ("NHWC", "NCHW", "NDHWC", "NCDHW"), f"the layout {data_format} is not supported")
    return data_format[1] == "C"


def to_last(b: Builder, x: Value, data_format: str) -> Value:
    return b.to_channels_last(x) if is_channels_first(data_format) else x


def from_last(b: Builder, x: Value, data_format: str) -> Value:
    return b.to_channels_first(x) if is_channels_first(data_format) else x


def spatial(sizes: Sequence[int], data_format: str) -> tuple[int, ...]:
    """Strides, dilations or a window, without the entries for the batch and the channels."""
    channels = 1 if is_channels_first(data_format) else len(sizes) - 1
    require(sizes[0] == sizes[channels] == 1, "it must not step or pool over the batch or the channels")
    return tuple(size for axis, size in enumerate(sizes) if axis not in (0, channels))
