"""What the summary says of a C file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorferry.codegen.select import processors
from tensorferry.formats.writing.written import Written
from tensorferry.options import FormatOptions, MaxRam
from tensorferry.text import shortened

if TYPE_CHECKING:
    from tensorferry.codegen.plan.program import Program
    from tensorferry.execute.runtime import Measurements

_MOST_SHOWN = 6


@dataclass(frozen=True)
class FusedGroup:
    layers: Sequence[str]
    bytes: int
    """Of the arena that are in use while it runs."""

    def __str__(self) -> str:
        first, last = shortened(self.layers[0]), shortened(self.layers[-1])
        if len(self.layers) == 1:
            return f"'{first}' by rows in {self.bytes:,} bytes"
        return f"{len(self.layers)} layers fused by rows in {self.bytes:,} bytes, from '{first}' to '{last}'"


@dataclass(frozen=True)
class Choice:
    arena_bytes: int
    work: float
    """An estimate, as a multiple of the work without fusing."""


@dataclass(frozen=True)
class Fused:
    max_ram: MaxRam | None
    rows: bool
    """Both as they were given."""
    groups: Sequence[FusedGroup]
    trade_off: Sequence[Choice]

    @classmethod
    def of(cls, program: Program, options: FormatOptions) -> Fused:
        groups = []
        for group in program.groups:
            positions, order = range(group.start, group.end), program.layers.order
            names = [order[place].name or order[place].output.label for place in positions]
            groups.append(FusedGroup(list(dict.fromkeys(names)), max(map(program.memory.bytes_in_use, positions))))
        choices = [Choice(each.memory.arena.size, round(each.work, 4)) for each in program.trade_off]
        return cls(options.max_ram, options.rows, groups, choices)

    def summary(self) -> dict[str, str]:
        rows = {f"group {number}": str(group) for number, group in enumerate(self.groups[:_MOST_SHOWN], 1)}
        if len(self.groups) > _MOST_SHOWN:
            rows["groups"] = f"and {len(self.groups) - _MOST_SHOWN} more"
        last = len(self.trade_off) - 1
        shown = [self.trade_off[place] for place in sorted({last * n // (_MOST_SHOWN - 1) for n in range(_MOST_SHOWN)})]
        points = ", ".join(f"{choice.arena_bytes:,} for {choice.work - 1:+.1%}" for choice in shown)
        return {**rows, "trade-off": f"bytes of arena for estimated work: {points}"}


@dataclass(frozen=True, kw_only=True)
class WrittenC(Written):
    cpu: str
    arena_bytes: int
    constant_bytes: int
    fusion: Fused | None = None
    faster_cpus: str | None = None
    threads: int | None = None
    weights_bytes: int | None = None
    """Of the file beside the source."""

    def to_json(self) -> dict[str, Any]:
        return {key: item for key, item in super().to_json().items() if item is not None}

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        flags = processors.processor_named(self.cpu).flags + ("-fopenmp",) * ((self.threads or 1) > 1)
        built = f", built with {' '.join(flags)}" if flags else ""
        inputs = "some rows of the image" if self.fusion and self.fusion.rows else "the inputs"
        rows = {
            "code": f"{destination.name} and {destination.with_suffix('.h').name} for --cpu {self.cpu}{built}",
            "RAM": f"{self.arena_bytes:,} bytes of arena, with {inputs} and the outputs",
            "flash": f"{self.constant_bytes:,} bytes of constants, and the code",
        }
        if self.faster_cpus:
            rows["speed"] = f"another --cpu would be much faster: {self.faster_cpus}"
        if self.weights_bytes:
            rows["flash"] += f"; {self.weights_bytes:,} of them are in {destination.stem}.weights"
        if measured:
            code = measured.code_bytes
            rows["RAM"] += f", and {measured.stack_bytes:,} of stack"
            rows["flash"] = f"{measured.flash_bytes - code:,} bytes of constants and {code:,} of code"
            rows["work"] = f"{measured.instructions:,} instructions an inference, counted in QEMU"
        return rows | (self.fusion.summary() if self.fusion else {})
