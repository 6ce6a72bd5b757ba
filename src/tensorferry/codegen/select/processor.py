"""What the generator needs to know of a processor. The base class is the portable one."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

from tensorferry.codegen.run.toolchain import Executable, HostExecutable
from tensorferry.codegen.select import portable
from tensorferry.codegen.select.portable import tables
from tensorferry.codegen.select.table import Kernel, KernelTable
from tensorferry.codegen.select.transformer import attention, filters, normalization
from tensorferry.codegen.select.vector.instructions import InstructionSet


def transformer_kernels(instructions: InstructionSet | None) -> list[Kernel]:
    return [kernel for part in (attention, filters, normalization) for kernel in part.kernels(instructions)]


class Processor:
    name = "portable"
    flags: tuple[str, ...] = ()
    """What gcc and clang need to build the code."""
    guard = ""
    """A preprocessor condition without which the code stops with #error."""
    macros: Mapping[str, object] = {}
    """Defined before the headers."""
    headers: tuple[str, ...] = ()
    """Files in kernels/ that come before every kernel."""
    alignment = 4
    """Of the arena, of every buffer in it and of every constant. A view into a buffer is aligned to 4."""
    overread = 0
    """How far kernels may read beyond the end of a tensor in the arena. They never write there."""
    packs_4_bits = True
    """Whether its convolutions and dense layers keep two 4-bit weights in a byte."""
    is_slow_on_weight_zero = False
    """Whether it leaves layers whose weights have a zero point to the portable kernels."""
    has_fast_floats = False
    """Whether a quantized transformer is fastest with floats between its layers, and each of those rounds its input."""
    has_operating_system = True
    """Without one there are neither threads nor files."""

    def own_kernels(self) -> list[Kernel]:
        return []

    def special_kernels(self) -> list[Kernel]:
        """Those that are tried before the portable ones, in this order."""
        return [*tables.kernels(), portable.FILTER_BANK, *transformer_kernels(None), *self.own_kernels()]

    @functools.cached_property
    def table(self) -> KernelTable:
        return KernelTable([*self.special_kernels(), *portable.KERNELS])

    def build(self, source: Path, folder: Path) -> Executable:
        """Make a program of `source` in `folder`, which holds harness.h, or raise `MissingRuntimeError`."""
        return HostExecutable(source, folder, self.flags)


PROCESSORS = {"portable": Processor()}
