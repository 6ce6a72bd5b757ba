"""The timetable of some fused layers, and the memory that follows from it.

Time goes in ticks. Each stage computes its rows at a steady pace, from the earliest tick on at which its inputs can
keep up. Within a tick, the stages that are due run in their order. A ring is as large as this timetable needs.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.fusion.stage import Read, Stage
from tensorferry.codegen.plan.layers import Layers, gaps_of, scratch_of
from tensorferry.codegen.select.steps import Step, size_of
from tensorferry.ir import Array, Value

_MOST_TICKS, _FINEST_FRACTION = 2**20, 1000
"""Their product fits in an int."""


class Timing(NamedTuple):
    delay: int
    period: Fraction
    """The ticks from one row to the next, at least 1."""
    rows: int

    def ticks(self) -> Array:
        return self.delay - np.arange(self.rows) * -self.period.numerator // self.period.denominator


class Member(NamedTuple):
    stage: Stage
    timing: Timing
    ticks: Array
    position: int
    """Of its last layer, in the order of execution."""

    def bytes_written(self, value: Value, ticks: Array) -> Array:
        """How much of a result is there when this stage has had its turn in each of `ticks`."""
        rows = np.searchsorted(self.ticks, ticks, "right")
        if self.stage.totals:
            return np.asarray(size_of(value) * (rows == self.stage.rows))
        return np.asarray(size_of(value) // self.stage.rows * rows)


class _Use(NamedTuple):
    """A read, in bytes of its buffer, without the rows that read nothing."""

    member: Member
    read: Read
    ticks: Array
    starts: Array


class Group:
    """It grows by one stage at a time, at a cost that does not depend on how many it has."""

    def __init__(self, layers: Layers, start: int, first_period: int = 1) -> None:
        self.layers, self.start, self.end, self._first_period = layers, start, start, first_period
        self.members: list[Member] = []
        self.rings: dict[Value, int] = {}
        """The bytes of each buffer that only this group uses."""
        self.fleeting: set[Value] = set()
        """The rings whose one row is used up in the tick that writes it. Between ticks their memory is free."""
        self.results: dict[Value, None] = {}
        """The buffers that it starts, and that stay whole."""
        self.used_up: dict[Value, None] = {}
        """The whole buffers that it is the last to read."""
        self._writers: defaultdict[Value, list[tuple[Member, Value]]] = defaultdict(list)
        self._uses: defaultdict[Value, list[_Use]] = defaultdict(list)
        self._lasting = self._fleeting_peak = 0
        self._fleeting_at: Counter[int] = Counter()
        self._gaps: dict[tuple[Value, Value, int], int] = {}

    def extended(self, stage: Stage) -> Group | None:
        """This group with one more stage, or a copy with finer ticks; None if the stage needs a result of it whole."""
        timing = self._timing(stage)
        if timing is None or abs(timing.delay) + timing.rows * timing.period > _MOST_TICKS:
            return None
        if timing.period >= 1:
            self._add(Member(stage, timing, timing.ticks(), self.end + len(stage.nodes) - 1))
            return self
        finer: Group | None = Group(self.layers, self.start, self._first_period * math.ceil(1 / timing.period))
        for each in (*(member.stage for member in self.members), stage):
            finer = finer and finer.extended(each)
        return finer

    @property
    def ticks(self) -> range:
        return range(min(m.timing.delay for m in self.members), max(int(m.ticks[-1]) for m in self.members) + 1)

    def step_of(self, stage: Stage) -> Step:
        x = stage.reads[0].value if stage.reads else None
        ring = x and self.rings.get(self.layers.views.place(x).buffer)
        return stage.plan(ring // x.stored_dtype.itemsize) if x and ring else stage.step

    @property
    def least_bytes(self) -> int:
        """No extension takes less."""
        return self.layers.bytes_before[self.start] + self._lasting + self._fleeting_peak

    @property
    def bytes(self) -> int:
        """Of all that is in use while it runs, if each result overlaps the input that suits it best."""
        savings = [(min(size_of(x), size_of(y) - max(gap, 0)), x, y) for (x, y), gap in self.gaps().items()]
        total, paired = self.least_bytes + sum(map(size_of, self.results)), set[Value]()
        for saving, x, y in sorted(savings, key=lambda entry: -entry[0]):
            if saving > 0 and paired.isdisjoint((x, y)):
                total, paired = total - saving, {*paired, x, y}
        return total

    def gaps(self) -> dict[tuple[Value, Value], int]:
        """How many bytes before an input a result must start, to grow into the rows that have been read."""
        results = [y for y in self.results if y is not self.layers.image]
        return {(x, y): self._gap(x, y) for x in self.used_up for y in results}

    def _gap(self, x: Value, y: Value) -> int:
        key = x, y, len(self._writers[y])
        if key not in self._gaps:
            ahead = [-size_of(x)]
            for writer, value in self._writers[y]:
                offset = self.layers.views.place(value).offset
                for use in self._uses[x]:
                    written = writer.bytes_written(value, use.ticks - (writer.position > use.member.position))
                    ahead.append((offset + written - use.starts)[written > 0].max(initial=ahead[0]))
            self._gaps[key] = int(max(ahead))
        return self._gaps[key]

    def _timing(self, stage: Stage) -> Timing | None:
        if not self.members:
            return Timing(0, Fraction(self._first_period), stage.rows)
        if not stage.reads:  # The image sets the pace, so it comes first.
            return None
        needs, periods = [], []
        for read in stage.reads:
            buffer = self.layers.views.place(read.value).buffer
            for writer, _ in self._writers.get(buffer, ()):
                if writer.stage.totals or read.unit == buffer.elements or not self.layers.is_plain(buffer):
                    return None
                row, is_read = buffer.elements // writer.stage.rows, read.ends > read.starts
                needs.append((is_read, writer.ticks[(read.ends[is_read] - 1) // row]))
                periods.append(writer.timing.period * read.pace / row)
        before = self.members[-1].timing
        if not needs:  # A branch that starts from whole tensors keeps up with the stage before it.
            period = before.period * before.rows / stage.rows
            return Timing(before.delay, period.limit_denominator(_FINEST_FRACTION) or period, stage.rows)
        period = periods[0].limit_denominator(_FINEST_FRACTION) or periods[0]
        offsets = Timing(0, period, stage.rows).ticks()
        delays = [int((ready - offsets[is_read]).max()) for is_read, ready in needs if ready.size]
        return Timing(max(delays, default=0), period, stage.rows)

    def _add(self, member: Member) -> None:
        stage, layers = member.stage, self.layers
        self.members.append(member)
        self.end = member.position + 1
        self._lasting += size_of(stage.totals) if stage.totals else 0
        self._hold(member.position, member.position, scratch_of(stage.step) + sum(map(size_of, stage.temporaries)))
        for read in stage.reads:
            (buffer, offset), is_read = layers.views.place(read.value), read.ends > read.starts
            starts = offset + read.starts[is_read] * read.value.stored_dtype.itemsize
            self._uses[buffer].append(_Use(member, read, member.ticks[is_read], starts))
        for value in stage.results:
            buffer = layers.views.place(value).buffer
            self._writers[buffer].append((member, value))
            if layers.spans[buffer].start >= self.start:
                self.results[buffer] = None
        for buffer in dict.fromkeys(layers.views.place(read.value).buffer for read in stage.reads):
            if layers.spans[buffer].stop > self.end:
                continue
            if buffer in self.results:
                self._close(buffer)
            elif buffer not in self._writers:
                self.used_up[buffer] = None

    def _close(self, buffer: Value) -> None:
        """Its last reader has joined, so it becomes a ring."""
        ((writer, _),), uses, itemsize = self._writers[buffer], self._uses[buffer], buffer.stored_dtype.itemsize
        row = size_of(buffer) // writer.stage.rows
        needed = max(int((writer.bytes_written(buffer, use.ticks) - use.starts).max(initial=1)) for use in uses)
        unit = math.lcm(row, *(use.read.unit * itemsize for use in uses))
        del self.results[buffer]
        size = self.rings[buffer] = min(needed + -needed % unit, size_of(buffer))
        is_in_step = all(use.member.timing == writer.timing and len(use.member.stage.nodes) == 1 for use in uses)
        if size > row or not is_in_step or buffer is self.layers.image or not _reads_own_rows(uses, row):
            self._lasting += size
            return
        self.fleeting.add(buffer)
        gaps = gaps_of(writer.stage.nodes[-1], writer.stage.step, self.layers.views)
        dead = [x for x, _ in gaps if x in self.fleeting and self.layers.spans[x].stop == writer.position + 1]
        shared = max((min(self.rings[x], size - gaps[x, buffer]) for x in dead), default=0)
        self._hold(writer.position, writer.position, size - min(max(shared, 0), size))
        self._hold(writer.position + 1, self.end - 1, size)

    def _hold(self, first: int, last: int, size: int) -> None:
        for position in range(first, last + 1):
            self._fleeting_at[position] += size
            self._fleeting_peak = max(self._fleeting_peak, self._fleeting_at[position])


def _reads_own_rows(uses: list[_Use], row: int) -> bool:
    return all(np.array_equal(use.starts // row, np.searchsorted(use.member.ticks, use.ticks)) for use in uses)
