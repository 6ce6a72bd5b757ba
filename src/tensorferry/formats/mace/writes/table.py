"""The writer's table, and what its entries share."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp


class Takes(enum.Enum):
    """The layout that a float kernel needs its images in. It is `Emit.native`, and by default either."""

    NCHW = enum.auto()
    EITHER = enum.auto()
    """With `has_data_format` it translates its NHWC axes to NCHW."""
    NHWC = enum.auto()


class _Table(WriterTable):
    def translate(self, node: Node) -> Emit:
        if node.op in self.entries:
            values = [node.output, *(value for value in node.inputs if not value.is_constant)]
            require(all(value.dtype == "float32" for value in values), "only operators on real numbers are written")
            require(
                all(value.rank and min(value.static_shape) for value in values), "it takes no scalar or empty tensor"
            )
        return super().translate(node)


writes = _Table("MACE")


def ints(numbers: Sequence[int]) -> Value:
    return Value.constant(np.array(numbers, np.int32))


def kernel_type(value: Value) -> str:
    return value.stored_dtype.name


def is_implied(bounds: Clamp, result: Value) -> bool:
    """Whether the range of a quantized result keeps it within `bounds` by itself."""
    quant = result.quant
    return bool(quant and quant.axis is None and tuple(quant.quantize(np.array(bounds))) == quant.limits)


def activation(bounds: Clamp) -> dict[str, Any]:
    require(bounds[0] == 0 < bounds[1], f"MACE has no activation that clips to {list(bounds)}")
    return {"activation": "RELU"} if bounds[1] == math.inf else {"activation": "RELUX", "max_limit": bounds[1]}


def fused_activation(node: Node) -> dict[str, Any]:
    bounds = node.attrs["clamp"]
    if bounds == NO_CLAMP or is_implied(bounds, node.output):
        return {}
    require(node.output.stored_dtype.itemsize > 1, "its 8-bit kernel ignores an activation")
    return activation(bounds)
