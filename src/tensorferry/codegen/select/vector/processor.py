"""Processors with SIMD, which share their kernels."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path

from tensorferry.codegen.run.toolchain import Executable, HostExecutable
from tensorferry.codegen.select import processor
from tensorferry.codegen.select.portable import FILTER_BANK, tables
from tensorferry.codegen.select.table import Kernel
from tensorferry.codegen.select.vector import bottleneck, convolution, recurrent, unpacked
from tensorferry.codegen.select.vector.instructions import INSTRUCTION_SETS, InstructionSet
from tensorferry.execute.runtime import MissingRuntimeError

_CROSS_COMPILER, _EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


class VectorProcessor(processor.Processor):
    packs_4_bits, has_fast_floats = False, True

    def __init__(self, instructions: InstructionSet) -> None:
        self.instructions = instructions
        self.name, self.flags = instructions.name, instructions.flags
        self.guard = " && ".join(f"defined({macro})" for macro in ("__GNUC__", *instructions.macros))
        self.macros = {"TF_LANES": instructions.lanes, "TF_DOT": instructions.dot}
        self.headers = tuple(f"vector/primitives/{name}.h" for name in ("lanes", *instructions.headers))
        self.alignment = self.overread = instructions.vector_bytes

    @property
    def is_native(self) -> bool:
        from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found,unused-ignore]

        is_arm = platform.machine().lower() in ("aarch64", "arm64")
        return is_arm == self.instructions.is_arm and all(map(__cpu_features__.get, self.instructions.features))

    def own_kernels(self) -> list[Kernel]:
        parts = bottleneck, convolution, unpacked, recurrent
        return [kernel for part in parts for kernel in part.kernels(self.instructions)]

    def special_kernels(self) -> list[Kernel]:
        first = [*tables.kernels("vector/casts.c", "look_up_vectors"), FILTER_BANK]
        return [*first, *self.own_kernels(), *processor.transformer_kernels(self.instructions)]

    def build(self, source: Path, folder: Path) -> Executable:
        if self.is_native:
            return super().build(source, folder)
        if not self.instructions.is_arm:
            raise MissingRuntimeError(f"this machine cannot run code for --cpu {self.name}")
        if not (shutil.which(_CROSS_COMPILER) and shutil.which(_EMULATOR)):
            raise MissingRuntimeError(f"code for --cpu {self.name} needs {_CROSS_COMPILER} and {_EMULATOR} to run here")
        emulator = [_EMULATOR, "-cpu", "cortex-a76" if "ASIMDDP" in self.instructions.features else "cortex-a53"]
        return HostExecutable(source, folder, [*self.flags, "-static"], [_CROSS_COMPILER], emulator)


_BEST_FIRST = [VectorProcessor(instructions) for instructions in INSTRUCTION_SETS]
PROCESSORS = {
    **{item.name: item for item in _BEST_FIRST},
    "native": next((item for item in _BEST_FIRST if item.is_native), processor.PROCESSORS["portable"]),
}
