"""A layer as a series of rows, each of which reads a known part of its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.select.steps import Call, Operand, Part, Step
from tensorferry.ir import Array, Node, Value


class Read(NamedTuple):
    """What the rows of a stage read of a tensor, in elements. The arrays have an entry for each row."""

    value: Value
    starts: Array
    ends: Array
    unit: int
    """A ring must hold a multiple of so many elements, so that nothing is read across its end."""
    pace: Fraction
    """How far the reading moves on with each row."""

    @classmethod
    def in_step(cls, value: Value, rows: int) -> Read:
        size = value.elements // rows
        return cls(value, np.arange(rows) * size, np.arange(1, rows + 1) * size, size, Fraction(size))

    @classmethod
    def whole(cls, value: Value, rows: int) -> Read:
        size = value.elements
        return cls(value, np.zeros(rows, np.int64), np.full(rows, size), size, Fraction(size, rows))

    @classmethod
    def of_rows(cls, value: Value, height: int, tops: Array, bottoms: Array, pace: Fraction) -> Read:
        """From each top up to each bottom, which may lie in the padding."""
        size = value.elements // height
        starts, ends = (np.clip(rows, 0, height).astype(np.int64) * size for rows in (tops, bottoms))
        return cls(value, starts, ends, size, pace * size)


@dataclass(eq=False)
class Stage:
    nodes: Sequence[Node]
    rows: int
    reads: Sequence[Read]
    results: Sequence[Value]
    """Each row writes an equal share of them, in order."""
    plan: Callable[[int], Step]
    """The calls for one row, given how many elements of the first input are held."""
    totals: Value | None = None
    """What a reduction keeps from row to row. Its result is written with the last row."""
    temporaries: Sequence[Value] = ()
    """What it needs only while it computes a row."""
    extra_work: int = 0
    """What it computes again, in multiply-accumulates."""

    @functools.cached_property
    def step(self) -> Step:
        """With a whole input. Rings change neither its scratch memory nor its footprints."""
        return self.plan(self.reads[0].value.elements if self.reads else 0)


def row_axis(value: Value) -> int | None:
    """The outermost axis that has more than one cell."""
    return next((axis for axis, size in enumerate(value.static_shape) if size > 1), None)


def one_row(value: Value, rows: int) -> Value:
    """A stand-in for one of so many equal parts of a tensor."""
    shape = list(value.static_shape)
    shape[row_axis(value) or 0] //= rows
    return Value(value.name, value.dtype, shape, quant=value.quant)


def stand_in(node: Node, arguments: Sequence[Value | None], result: Value, **attrs: object) -> Node:
    """A node like `node` that is no part of its graph, for a kernel to be chosen for."""
    return Node(node.op, arguments, {**node.attrs, **attrs}, [result], node.name)


def placed(step: Step, places: Mapping[Value, Part]) -> Step:
    """A stand-in's step, on the parts of the tensors that its operands stand for."""

    def moved(operand: Operand) -> Operand:
        part = Part(operand, 0) if isinstance(operand, Value) else operand
        if isinstance(part, Part) and part.value in places:
            return places[part.value]._replace(start=places[part.value].start + part.start)
        return operand

    def moved_call(call: Call) -> Call:
        return replace(call, operands={name: moved(operand) for name, operand in call.operands.items()})

    footprints = {places[x].value: footprint for x, footprint in step.footprints.items() if x in places}
    return Step(list(map(moved_call, step.calls)), footprints)
