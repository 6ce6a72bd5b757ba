"""How a node is computed: the kernels that are called, and what they ask of memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tensorferry.codegen.select.footprints import Footprint
from tensorferry.codegen.select.window import Window
from tensorferry.ir import Array, DType, Value

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

CACHE_LINE = 64
"""In bytes: what one prefetch brings, and what threads must not share."""


class Scratch(NamedTuple):
    """Memory that a call has to itself while it runs. The kernel gets a void pointer."""

    size: int


class Part(NamedTuple):
    """A tensor from one of its elements on."""

    value: Value
    start: int
    pace: int = 0
    """In a fused layer, how many elements further on it starts for each row. In a ring it wraps around."""


class Division(NamedTuple):
    """A call's rows among threads."""

    threads: int
    workers: int
    """The threads that have work. Each has an equal share of the ranges, and of the scratch memory."""
    cuts: tuple[int, ...]
    """Where each range starts, and where the last ends. Some may be empty."""


Operand: TypeAlias = Value | Part | Array | Scratch | int | float
"""An array becomes a constant, and equal ones are stored once. A number is passed at run time."""
Placeholders: TypeAlias = Mapping[str, DType | str | int]
"""What `${NAME}` stands for in a kernel. With a float32, `${NAME}` reads `float` and `${NAME_SUFFIX}` reads `f32`."""


@dataclass
class Call:
    """`function(&constants, *operands, first_row, end_row)`. Calls that differ only in operands share their code."""

    file: str
    """Its path in kernels/."""
    function: str
    constants: DataclassInstance | None
    """See structs.py. A kernel that needs none lacks the parameter."""
    operands: Mapping[str, Operand]
    rows: range
    """What it computes. Rows are equal shares of the result, and each kernel says what its own are."""
    placeholders: Placeholders = field(default_factory=dict)
    _: KW_ONLY
    grain: int = 1
    """The rows may be divided among several calls, if each starts at a multiple of this and has at least so many."""
    has_halo: bool = False
    """Each range computes some of what its neighbours do, so there should be few."""
    division: Division | None = None
    is_plain_copy: bool = False
    """It copies one run of bytes, so it is idle if its two operands turn out to be at one address."""
    follows_row: bool = False
    """In a fused layer: it is given the row that is due, in place of `rows`."""
    only_in: range | None = None
    """In a fused layer: the rows for which it is made, if not for all."""
    under: Window | None = None
    """In a fused layer: it is made for each row that this window covers, in place of the row that is due."""


def tile_grain(height: int, images: int, tile_rows: int) -> int:
    """`Call.grain` for tiles that cannot cross from one image into the next."""
    return min(tile_rows, height) if images == 1 or height % tile_rows == 0 else height


@dataclass
class Step:
    calls: Sequence[Call]
    footprints: Mapping[Value, Footprint] = field(default_factory=dict)
    """Any row may read all of an input that has none, so the output cannot overlap that."""

    @property
    def tensors(self) -> list[Value]:
        """Those in the arena that it reads or writes."""
        operands = (operand for call in self.calls for operand in call.operands.values())
        values = (operand.value if isinstance(operand, Part) else operand for operand in operands)
        return [value for value in values if isinstance(value, Value) and not value.is_constant]


def size_of(value: Value) -> int:
    return value.elements * value.stored_dtype.itemsize


def repeated_byte(array: Array) -> int | None:
    """The one that `memset` would make the array of, if there is one."""
    found = set(array.tobytes()) or {0}
    return found.pop() if len(found) == 1 else None
