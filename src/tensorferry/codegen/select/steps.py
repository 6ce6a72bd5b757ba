"""How a node is computed: the kernels that are called, and what they ask of memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tensorferry.ir import Array, DType, Value


class Scratch(NamedTuple):
    """Memory that a step has to itself while it runs. The kernel gets a void pointer."""

    size: int


class Part(NamedTuple):
    """A tensor from one of its elements on."""

    value: Value
    start: int


Operand: TypeAlias = Value | Part | Array | Scratch | int | float
"""An array becomes a constant, and equal ones are stored once. A number is passed at run time."""


@dataclass
class Call:
    """`function(&constants, *operands)`. Calls that differ only in their operands share their code."""

    file: str
    """Its path in kernels/."""
    function: str
    constants: Mapping[str, Any]
    """The function's first parameter points to a struct, which takes its fields from here and ignores the rest."""
    operands: Mapping[str, Operand]
    generics: Mapping[str, DType | str] = field(default_factory=dict)
    """What the file's capital letters stand for: with T a float32, `T` reads `float` and `copy_T` reads `copy_f32`."""


@dataclass
class Step:
    calls: Sequence[Call]
    leads: Mapping[Value, int] = field(default_factory=dict)
    """The output may overlap these inputs, if it starts at least so many bytes before them. 0 allows in place."""


def size_of(value: Value) -> int:
    return value.elements * value.stored_dtype.itemsize
