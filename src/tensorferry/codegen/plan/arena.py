"""A place for every buffer in one block of memory."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_EFFORT = 300_000
"""How many pairs of buffers the search for a better packing may look at."""
_MOST_ROUNDS = 40


@dataclass(eq=False)
class Buffer:
    owner: Hashable
    size: int
    first: int
    last: int
    """The steps between which it is in use."""
    gaps: dict[Buffer, int] = field(default_factory=dict)
    """It may overlap these, if it starts at least so many bytes before them."""


class Arena(NamedTuple):
    size: int
    offsets: dict[Hashable, int]


_Conflicts = dict[Buffer, list[tuple[Buffer, int, int]]]
"""For a buffer: another one, and the open interval in which the first's offset less the other's must not lie."""


def pack(buffers: Sequence[Buffer], alignment: int) -> Arena:
    """Places the buffers greedily in a few orders, and then again with one that did not fit well taken earlier."""
    conflicts = _conflicts(buffers, alignment)
    rounds = min(_EFFORT // (1 + sum(map(len, conflicts.values()))), _MOST_ROUNDS)
    orders = [
        sorted(buffers, key=lambda buffer: (-buffer.size, buffer.first)),
        sorted(buffers, key=lambda buffer: -buffer.size * (buffer.last - buffer.first + 1)),
        sorted(buffers, key=lambda buffer: (-buffer.last, -buffer.size)),
    ]
    found = []
    for order in orders:
        for _ in range(1 + rounds // len(orders)):
            arena, culprit = _place(order, conflicts, alignment)
            found.append(arena)
            if not culprit:
                break
            order.insert(culprit // 2, order.pop(culprit))
    return min(found, key=lambda arena: arena.size)


def _aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


def _conflicts(buffers: Sequence[Buffer], alignment: int) -> _Conflicts:
    conflicts: _Conflicts = {buffer: [] for buffer in buffers}
    live: list[Buffer] = []
    for new in sorted(buffers, key=lambda buffer: buffer.first):
        live = [old for old in live if old.last >= new.first]
        for old in live:
            below = _aligned(min(new.size, new.gaps.get(old, new.size)), alignment)
            above = _aligned(old.size, alignment)
            conflicts[new].append((old, -below, above))
            conflicts[old].append((new, -above, below))
        live.append(new)
    return conflicts


def _place(order: Sequence[Buffer], conflicts: _Conflicts, alignment: int) -> tuple[Arena, int]:
    """Also gives the position in `order` of the last buffer that made the arena grow, which it may at either end."""
    offsets: dict[Buffer, int] = {}
    bottom = top = culprit = 0
    for position, buffer in enumerate(order):
        size = _aligned(buffer.size, alignment)
        taken = sorted(
            (offsets[other] + low, offsets[other] + high) for other, low, high in conflicts[buffer] if other in offsets
        )
        choices, start = [], -(2**62)
        for low, high in [*taken, (2**62, 2**62)]:
            if start <= low:
                choices.append(min(max(bottom, start), low))
            start = max(start, high)
        growth, offset = min((max(bottom - at, 0) + max(at + size - top, 0), at) for at in choices)
        offsets[buffer], bottom, top = offset, min(bottom, offset), max(top, offset + size)
        culprit = position if growth else culprit
    return Arena(top - bottom, {buffer.owner: offset - bottom for buffer, offset in offsets.items()}), culprit
