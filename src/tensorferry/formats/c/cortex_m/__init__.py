"""Arm's Cortex-M4 and M7, which have DSP instructions, and the Cortex-M55, which has Helium."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorferry.formats.c.cortex_m.emulation import Board, Image
from tensorferry.formats.c.processor import Processor
from tensorferry.formats.c.toolchain import Executable


class CortexM(Processor):
    def __init__(self, name: str, board: Board) -> None:
        self.name, self.board = name, board
        self.flags = (f"-mcpu={name}", "-mthumb", "-mfloat-abi=hard")

    def build(self, source: Path, folder: Path) -> Executable:
        return Image(source, folder, self.flags, self.board)

    def describe(self, facts: Mapping[str, Any]) -> Mapping[str, str]:
        if "instructions" not in facts:
            return {}
        code, stack = facts["code_bytes"], facts["stack_bytes"]
        return {
            "RAM": f"{facts['arena_bytes']:,} bytes of arena, with the inputs and outputs, and {stack:,} of stack",
            "flash": f"{facts['flash_bytes'] - code:,} bytes of constants and {code:,} of code",
            "work": f"{facts['instructions']:,} instructions an inference, counted in QEMU",
        }


PROCESSORS = {
    processor.name: processor
    for processor in (
        CortexM("cortex-m4", Board("mps2-an386", 0x40028000, 25_000_000, 0x21000000)),
        CortexM("cortex-m7", Board("mps2-an500", 0x40028000, 25_000_000, 0x60000000)),
        CortexM("cortex-m55", Board("mps3-an547", 0x49302000, 20_000_000, 0x60000000)),
    )
}
