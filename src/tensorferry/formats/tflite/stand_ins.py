"""Complex tensors and tensor lists, which the graph does not have.

Each is the result of an opaque node, so that it can still be written back to TFLite. It also holds the real tensors
that it consists of. An operator that takes those leaves the opaque node unread.
"""

from __future__ import annotations

from typing import Any

from tensorferry.formats.reading.operators.complex_numbers import Complex
from tensorferry.formats.reading.operators.lists import TensorList
from tensorferry.ir import Value

WHY_OPAQUE = "its result is a complex tensor or a list, which is read by something that is not supported"


class StandIn(Value):
    __slots__ = ("held",)

    def __init__(self, declared: Value, held: Complex | TensorList) -> None:
        super().__init__(declared.name, declared.dtype, held.real.dims if isinstance(held, Complex) else None)
        self.held = held


def held_by(value: Value | None) -> Any:
    return value.held if isinstance(value, StandIn) else value
