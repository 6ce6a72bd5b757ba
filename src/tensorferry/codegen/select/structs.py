"""The constants that kernels of several processors take.

Each dataclass becomes a C struct with the same fields and its name in snake case. A bool is an int there.
A kernel for several types names its struct by the type, so those for int16 repeat those for int8.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from tensorferry.codegen.select.loops import broadcast_loops, broadcast_strides, loop_columns, merged_loops
from tensorferry.codegen.select.window import Window
from tensorferry.execute.integer import fixed_point, parameters
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP

DEEPEST_BROADCAST, DEEPEST_BATCH = 4, 3
BroadcastLoops = Annotated[Sequence[int], DEEPEST_BROADCAST]
BatchLoops = Annotated[Sequence[int], DEEPEST_BATCH]


@dataclass(frozen=True)
class Interval:
    """What a float result is clamped to."""

    low: float
    high: float

    @classmethod
    def of(cls, node: Node) -> Interval:
        return cls(*(arguments.clamp_bounds(node) or node.attrs.get("clamp", NO_CLAMP)))


@dataclass(frozen=True)
class Storage:
    """How a quantized result is stored: its zero point, and its bounds with the activation."""

    y_zero: int
    low: int
    high: int

    @classmethod
    def of(cls, node: Node) -> Storage:
        return cls(parameters.zero_point(node.output), *parameters.bounds(node))

    @property
    def keeps_negatives(self) -> bool:
        """If not, ties below the zero point may be rounded either way, which is cheaper."""
        return self.low < self.y_zero


@dataclass(frozen=True)
class Multiplier:
    """mantissa * 2^(exponent - 31)"""

    mantissa: int
    exponent: int

    @classmethod
    def of(cls, multiplier: fixed_point.Multiplier) -> Multiplier:
        return cls(int(multiplier.mantissa), int(multiplier.exponent))


@dataclass(frozen=True)
class Axis:
    """A tensor as the elements along an axis, and those of each entry. The entries before the axis are rows."""

    count: int
    inner: int

    @classmethod
    def of(cls, x: Value, axes: Sequence[int]) -> Axis:
        """Neighbouring axes count as one."""
        shape = x.static_shape
        return cls(math.prod(shape[axes[0] : axes[-1] + 1]), math.prod(shape[axes[-1] + 1 :]))


def rows_before(x: Value, axis: int) -> range:
    return range(math.prod(x.static_shape[:axis]))


@dataclass(frozen=True)
class Function:
    """The attributes of a function of one float."""

    alpha: float
    beta: float
    interval: Interval

    @classmethod
    def of(cls, node: Node) -> Function:
        return cls(node.attrs.get("alpha", 0), node.attrs.get("beta", 0), Interval.of(node))


@dataclass(frozen=True)
class Broadcast:
    """Nested loops over a result, and the strides of two operands in them."""

    sizes: BroadcastLoops
    a: BroadcastLoops
    b: BroadcastLoops

    @classmethod
    def of(cls, node: Node) -> Broadcast:
        return cls(*loop_columns(broadcast_loops(node), DEEPEST_BROADCAST, len(node.inputs))[:3])

    @property
    def rows(self) -> range:
        """As `passes_of` in broadcast.h counts them."""
        passes = math.prod(self.sizes[:-1])
        return range(passes if passes > 1 else self.sizes[-1])


@dataclass(frozen=True)
class CombinationF32:
    loops: Broadcast
    interval: Interval


@dataclass(frozen=True)
class CombinationS8:
    loops: Broadcast
    a_zero: int
    b_zero: int
    first: Multiplier
    second: Multiplier
    result: Multiplier
    storage: Storage

    @classmethod
    def of(cls, node: Node) -> CombinationS8:
        if node.op.removeprefix("Clamped") in ("Add", "Sub"):
            multipliers = list(parameters.sum_multipliers(node))
        else:
            ratio = parameters.ratio_multiplier(node)
            multipliers = [ratio, ratio, parameters.product_multiplier(node)]
        first, second, result = map(Multiplier.of, multipliers)
        a_zero, b_zero = map(parameters.zero_point, node.inputs)
        return cls(Broadcast.of(node), a_zero, b_zero, first, second, result, Storage.of(node))


@dataclass(frozen=True)
class CombinationS16(CombinationS8):
    pass


def combination_constants(node: Node) -> CombinationS8:
    return (CombinationS16 if parameters.is_wide(node) else CombinationS8).of(node)


@dataclass(frozen=True)
class PoolF32:
    window: Window
    is_average: bool
    interval: Interval


@dataclass(frozen=True)
class PoolS8:
    window: Window
    is_average: bool
    low: int
    high: int


@dataclass(frozen=True)
class PoolS16(PoolS8):
    pass


def pool_constants(node: Node) -> PoolF32 | PoolS8:
    window, is_average = Window.of(node), node.op == "AveragePool2D"
    if node.output.quant:
        return (PoolS16 if parameters.is_wide(node) else PoolS8)(window, is_average, *parameters.bounds(node))
    return PoolF32(window, is_average, Interval.of(node))


@dataclass(frozen=True)
class SumF32:
    axis: Axis
    divisor: float


@dataclass(frozen=True)
class SumS8:
    axis: Axis
    x_zero: int
    multiplier: Multiplier
    """For a mean, it divides too."""
    storage: Storage


@dataclass(frozen=True)
class SumS16(SumS8):
    pass


def sum_constants(node: Node) -> SumF32 | SumS8:
    x = node.inputs[0]
    axis = Axis.of(x, arguments.reduced_axes(node) or ())
    if node.output.quant:
        multiplier = Multiplier.of(parameters.reduction_multiplier(node))
        kind = SumS16 if parameters.is_wide(node) else SumS8
        return kind(axis, parameters.zero_point(x), multiplier, Storage.of(node))
    return SumF32(axis, axis.count if node.op == "ReduceMean" else 1)


@dataclass(frozen=True)
class Matrices:
    """A product of [rows][depth] by [depth][columns], in nested loops over the batch."""

    rows: int
    depth: int
    columns: int
    sizes: BatchLoops
    a: BatchLoops
    b: BatchLoops

    @classmethod
    def of(cls, node: Node) -> Matrices:
        a, b = node.inputs
        return cls(a.size(-2), a.size(-1), b.size(-1), *loop_columns(batch_loops(node), DEEPEST_BATCH, 2))


def batch_loops(node: Node) -> list[tuple[int, ...]]:
    """Over the matrices of a MatMul's operands."""
    shape = node.output.static_shape
    return merged_loops(shape[:-2], *(broadcast_strides(x, shape)[:-2] for x in node.inputs))
