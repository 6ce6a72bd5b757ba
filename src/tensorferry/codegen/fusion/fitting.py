"""The fused form of a model that fits a limit on its arena."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorferry.codegen.fusion.group import Group
from tensorferry.codegen.fusion.search import Cuts, Search
from tensorferry.codegen.plan.layers import Layers
from tensorferry.codegen.plan.memory import Memory, lay_out
from tensorferry.codegen.select.steps import size_of
from tensorferry.errors import UnsupportedError
from tensorferry.ir import Value

_SHARES = (1, 3 / 4, 1 / 2, 3 / 8, *(2.0**-power for power in range(2, 10)), 0)
"""Of the way from the least memory to that without fusing: where the trade between memory and work is sampled."""
_MOST_TRIES = 12
_MOST_BLAMED = 4


class Fusion(NamedTuple):
    groups: Sequence[Group]
    memory: Memory
    work: float
    """An estimate, as a multiple of the work without fusing."""
    cuts: Cuts


def _rank(fusion: Fusion) -> tuple[int, float]:
    return fusion.memory.arena.size, fusion.work


class Fitter:
    """The search counts bytes as if the arena had no holes, so each of its answers is laid out to see."""

    def __init__(self, layers: Layers) -> None:
        self._search, self._found = Search(layers), dict[object, Fusion]()
        least, whole = self._search.least_bytes(recomputes=True), self._fusion(math.inf)
        assert whole is not None
        self._fusion(self._search.least_bytes(recomputes=False), recomputes=False)
        for share in _SHARES:
            self._fusion(least + share * (whole.cuts.bytes - least))

    def least_without_recomputing(self) -> Fusion:
        return min((fusion for fusion in self._found.values() if not fusion.cuts.recomputes), key=_rank)

    def trade_off(self) -> list[Fusion]:
        """By rising arena and falling work. Recomputing must save a larger share of the arena than it adds work."""
        plain, front = self.least_without_recomputing(), list[Fusion]()
        for fusion in sorted(self._found.values(), key=_rank):
            pays = 1 - fusion.memory.arena.size / plain.memory.arena.size >= fusion.work - plain.work
            if (pays or not fusion.cuts.recomputes) and (not front or fusion.work < front[-1].work):
                front.append(fusion)
        return front

    def within(self, limit: int) -> Fusion:
        least, aim = self.trade_off()[0], limit
        for _ in range(_MOST_TRIES):
            fusion = self._fusion(aim)
            if not fusion or fusion.memory.arena.size <= limit:
                break
            aim = fusion.cuts.bytes - 1
        if fitting := [fusion for fusion in self.trade_off() if fusion.memory.arena.size <= limit]:
            return fitting[-1]
        size = least.memory.arena.size
        raise UnsupportedError(
            f"the arena takes at least {size:,} bytes of RAM, and the limit is {limit:,}",
            problems=self._blamed(least),
            hint=f"--max-ram {size} fits; {self._advice()}",
        )

    def _fusion(self, most_bytes: float, *, recomputes: bool = True) -> Fusion | None:
        if (cuts := self._search.cheapest(most_bytes, recomputes=recomputes)) is None:
            return None
        if (key := tuple(cuts.segments)) not in self._found:
            groups = [self._search.group(segment) for segment in cuts.segments if segment.is_fused]
            work = 1 + cuts.extra_work / max(self._search.work, 1)
            self._found[key] = Fusion(groups, lay_out(self._search.layers, groups), work, cuts)
        return self._found[key]

    def _blamed(self, fusion: Fusion) -> list[str]:
        """The layer at which most is in use, why the next one is not fused with it, and what takes the room."""
        layers, memory = self._search.layers, fusion.memory
        if not layers.order:
            return []
        peak = max(range(len(layers.order)), key=memory.bytes_in_use)
        group = next((group for group in fusion.groups if group.start <= peak < group.end), None)
        problems = [f"{layers.order[peak]}: {memory.bytes_in_use(peak):,} bytes are in use while it runs"]
        live = [buffer for buffer in memory.buffers if buffer.first <= peak <= buffer.last]
        for buffer in sorted(live, key=lambda buffer: -buffer.size)[:_MOST_BLAMED]:
            owner, is_ring = buffer.owner, group and buffer.owner in group.rings
            if isinstance(owner, Value) and not is_ring and buffer.size == size_of(owner):
                problems.append(f"{buffer.size:,} of them are all of '{owner.label}'{self._why_whole(owner)}")
            else:
                what = f"rows of '{owner.label}'" if isinstance(owner, Value) else "its scratch memory"
                problems.append(f"{buffer.size:,} of them are {what}")
        return problems

    def _why_whole(self, buffer: Value) -> str:
        layers = self._search.layers
        span = layers.spans.get(buffer, range(0))
        for position in range(max(span.start + 1, 0), min(span.stop, len(layers.order))):
            if self._search.ends_a_group(position):
                return f", which is held until {layers.order[position]} has seen its whole input"
        return ", an input" if span.start < 0 else ", an output" if span.stop > len(layers.order) else ""

    def _advice(self) -> str:
        layers = self._search.layers
        if not layers.graph.is_quantized:
            return "--quantize int8 needs about a quarter"
        has_image = not layers.image and any(x.rank == 4 for x in layers.graph.inputs[:1])
        return "--rows, or a smaller input, needs less" if has_image else "a smaller input needs less"
