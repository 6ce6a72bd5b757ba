"""The reader's table, and what its entries share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.mace.schema import Layout
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import channels_last_perm

_T = TypeVar("_T")

# The source deals with the first two, only some kernels read the next two, and the rest are for the GPU.
reads = ReaderTable(inert=("T", "data_format", "has_data_format", "framework_type", "wino_block_size", "is_weight"))


class Kernel(NamedTuple):
    dtype: str
    layout: Layout
    outputs: int

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "int32")

    def channels_first(self, b: Builder, x: Value) -> Value:
        """Float kernels take every image for NCHW, and the others for NHWC."""
        require(x.rank == 4, "it takes only images")
        require(not self.is_float or self.layout != Layout.NHWC, "its float kernel cannot take NHWC")
        return x if self.is_float else b.to_channels_first(x)

    def restored(self, b: Builder, y: Value) -> Value:
        return y if self.is_float else b.to_channels_last(y)

    def axes(self, x: Value, has_data_format: int) -> Sequence[int]:
        """Where the kernel looks for each axis that the file names."""
        return channels_last_perm(4) if has_data_format and self.is_float and x.rank == 4 else range(x.rank)


def chosen(choices: Sequence[_T] | Mapping[_T, int], number: int, what: str) -> _T:
    numbers = choices if isinstance(choices, Mapping) else {choice: place for place, choice in enumerate(choices)}
    for choice, known in numbers.items():
        if known == number:
            return choice
    raise UnsupportedError(f"its {what} {number} is not supported")


def activate(
    b: Builder,
    x: Value,
    *,
    activation: str = "NOOP",
    max_limit: float = 0.0,
    activation_coefficient: float = 0.0,
    hardsigmoid_alpha: float = 0.0,
    hardsigmoid_beta: float = 0.0,
    **unknown: Any,
) -> Value:
    require(not unknown, f"its attribute {', '.join(sorted(unknown))} is not understood")
    if activation in ("NOOP", "RELU", "RELUX"):
        return x if activation == "NOOP" else b.Relu(x) if activation == "RELU" else b.clamp(x, (0, max(max_limit, 0)))
    slope, gate = {"alpha": activation_coefficient}, {"alpha": hardsigmoid_alpha, "beta": hardsigmoid_beta}
    known = {"Tanh": {}, "Sigmoid": {}, "LeakyRelu": slope, "Elu": slope, "HardSigmoid": gate}
    for op, attrs in known.items():
        if op.upper() == activation:
            return b.add(op, [x], attrs)[0]
    raise UnsupportedError(f"the activation {activation} is not supported here")


def finish(b: Builder, y: Value, kernel: Kernel, fused: Mapping[str, Any]) -> Value:
    """The 8-bit kernels ignore a fused activation: only the range of their result clips."""
    ignored = {"activation": "NOOP"} if kernel.dtype in ("int8", "uint8") else {}
    return kernel.restored(b, activate(b, y, **{**fused, **ignored}))
