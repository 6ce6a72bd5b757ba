"""The reader's table, and what its entries share.

An entry's attributes are the fields of the layer's own parameter message; any other message arrives whole, by its name.
It may also ask for `blobs`, the number of `tops`, whether the layer is set to `training`, and the user's `notes`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import InvalidModelError
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value

Ints = int | tuple[int, ...]
Floats = float | tuple[float, ...]

reads = ReaderTable(inert=["engine"])


def member(given: str | int, members: Sequence[str], first: int = 0) -> str:
    """The name of an enum's member, which may be given by its number."""
    name = dict(enumerate(members, first)).get(given) if isinstance(given, int) else given
    if name is None or name not in members:
        raise InvalidModelError(f"{given} is none of {', '.join(members)}")
    return name


def axis_of(x: Value, axis: int) -> int:
    if not -x.rank <= axis < x.rank:
        raise InvalidModelError(f"its input has no axis {axis}")
    return axis % x.rank


def from_axis(b: Builder, factor: Value, x: Value, axis: int) -> Value:
    """`factor`, shaped so that its axes meet those of `x` from `axis` on."""
    if not factor.rank:
        return factor
    after = x.rank - axis_of(x, axis) - factor.rank
    if after < 0:
        raise InvalidModelError(f"{factor} does not fit {x} from axis {axis} on")
    return b.reshape(factor, (*factor.shape, *[1] * after))


def flattened(b: Builder, x: Value, first: int, last: int = -1) -> Value:
    last = axis_of(x, last)
    return x if first == last else b.reshape(x, (*x.shape[:first], -1, *x.shape[last + 1 :]))
