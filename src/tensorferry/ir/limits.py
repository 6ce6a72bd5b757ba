"""Bounds on what a model may ask for, set well above real models, so that a hostile file is refused quickly."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tensorferry.errors import InvalidModelError
from tensorferry.ir.types import format_shape

MOST_NODES = 1_000_000
DEEPEST_NESTING = 64
"""Of models in models, functions in functions, and messages in messages."""
MOST_UNROLLED_STEPS = 4096
MOST_COPIED_BYTES = 64 * 2**30
"""By a loop, which copies all its outputs at each step."""
LARGEST_TENSOR_BYTES = 8 * 2**30
LARGEST_JOINED_CONSTANT_BYTES = 256 * 2**20
"""What folding may make of several constants, which could otherwise double at every node."""
LARGEST_UNPACKED_BYTES = 16 * 2**30
"""What an archive may hold once it is decompressed."""
MOST_ARCHIVED_FILES, DEEPEST_ARCHIVES = 20_000, 3
LARGEST_C_SOURCE_BYTES = 256 * 2**20
"""Of a file that holds a model as an array."""


def check_tensor_size(shape: Sequence[int], dtype: npt.DTypeLike) -> None:
    """Call this before making a tensor whose shape a file declares."""
    if min(shape, default=0) < 0 or math.prod(map(int, shape)) * np.dtype(dtype).itemsize > LARGEST_TENSOR_BYTES:
        limit = f"{LARGEST_TENSOR_BYTES >> 30} GiB"
        raise InvalidModelError(
            f"a tensor of {format_shape(list(map(int, shape)))} is negative in size or above {limit}"
        )
