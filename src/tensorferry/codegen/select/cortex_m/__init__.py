"""Arm's Cortex-M4, M7 and M33, which have DSP instructions, and the M55 and M85, which have Helium."""

from __future__ import annotations

from pathlib import Path

from tensorferry.codegen.run.emulation import Board, Image
from tensorferry.codegen.run.toolchain import Executable
from tensorferry.codegen.select.cortex_m.kernels import DSP, HELIUM, Extension, kernels
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.table import Kernel


class CortexM(Processor):
    has_operating_system = False
    is_slow_on_weight_zero = True

    def __init__(self, name: str, extension: Extension, board: Board) -> None:
        self.name, self.extension, self.board = name, extension, board
        self.guard = f"{extension.guard} && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)"
        self.headers, self.overread = extension.headers, extension.lanes
        self.flags = (f"-mcpu={name}", "-mthumb", "-mfloat-abi=hard")

    def own_kernels(self) -> list[Kernel]:
        return kernels(self.extension)

    def build(self, source: Path, folder: Path) -> Executable:
        return Image(source, folder, self.flags, self.board)


_M55_BOARD = Board("mps3-an547", "cortex-m55", 0x49302000, 20_000_000, 0x60000000)
PROCESSORS = {
    processor.name: processor
    for processor in (
        CortexM("cortex-m4", DSP, Board("mps2-an386", "cortex-m4", 0x40028000, 25_000_000, 0x21000000)),
        CortexM("cortex-m7", DSP, Board("mps2-an500", "cortex-m7", 0x40028000, 25_000_000, 0x60000000)),
        CortexM("cortex-m33", DSP, Board("mps2-an505", "cortex-m33", 0x50302000, 20_000_000, 0x80000000, 0x10000000)),
        CortexM("cortex-m55", HELIUM, _M55_BOARD),
        CortexM("cortex-m85", HELIUM, _M55_BOARD),  # QEMU has no M85, and the kernels' instructions are the same.
    )
}
