"""Generated code as a bare-metal image, run and measured on a board of QEMU's."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorferry.codegen.emit.library import KERNELS
from tensorferry.codegen.run.toolchain import Executable, compiler_version, output_of
from tensorferry.errors import TensorferryError
from tensorferry.execute.runtime import Measurements, MissingRuntimeError

GCC, QEMU = "arm-none-eabi-gcc", "qemu-system-arm"
_HARNESS = KERNELS / "cortex_m" / "harness"
_REPORT = struct.Struct("<5I")
"""As `struct report` in harness.c."""
_CLOCK_SHIFT = 7
"""Each instruction moves QEMU's clock by 2 to this power of nanoseconds."""


class Board(NamedTuple):
    name: str
    processor: str
    clocks: int
    """The address of its free-running counters."""
    hertz: int
    large_memory: int
    """The address of at least 16 MiB of RAM."""
    vectors: int = 0
    """Where it looks for the vector table at reset."""

    def instructions(self, ticks: int, hundredths: int = 0) -> int:
        """The fast counter wraps, and the slow one tells how often."""
        wraps = round((hundredths * self.hertz / 100 - ticks) / 2**32) if hundredths else 0
        return round((ticks + wraps * 2**32) * 1e9 / self.hertz / (1 << _CLOCK_SHIFT))


def cross_compiler(flags: Sequence[str]) -> list[str]:
    """The command in CC if that is clang or gcc for Arm, and else gcc. Options in CC have the last word."""
    program, *options = shlex.split(os.environ.get("CC", "")) or [GCC]
    if not re.search(f"clang|{GCC}", Path(program).name) or not shutil.which(program):
        program, options = GCC, []
    if "clang" in Path(program).name:
        flags = ["--target=arm-none-eabi", "-fshort-enums", "-isystem", _library_headers(), *flags]
    return [program, "-O2", *flags, *options]


def _library_headers() -> str:
    """Clang has no C library of its own, so it borrows gcc's."""
    preprocessed = output_of([GCC, "-E", "-x", "c", "-"], b"#include <string.h>\n").decode()
    return str(re.findall(r'"(.+)[/\\]string\.h"', preprocessed)[0])


def _known_to(compiler: Sequence[str], flags: Sequence[str], board: Board) -> list[str]:
    """The flags, with the board's own processor in place of one that is newer than the compiler."""
    own = [f"-mcpu={board.processor}" if flag.startswith("-mcpu=") else flag for flag in flags]
    if own != list(flags):
        with contextlib.suppress(TensorferryError):
            output_of([*compiler, "-fsyntax-only", "-x", "c", "-"], b"int x;")
            return list(flags)
    return own


def _require_tools() -> None:
    if missing := [program for program in (GCC, QEMU) if not shutil.which(program)]:
        raise MissingRuntimeError(f"install {' and '.join(missing)} to run code for a Cortex-M")
    if not Path(output_of([GCC, "-print-file-name=libc.a"]).decode().strip()).is_absolute():
        raise MissingRuntimeError(f"{GCC} has no C library; install newlib")


class Image(Executable):
    def __init__(self, source: Path, folder: Path, flags: Sequence[str], board: Board) -> None:
        _require_tools()
        known = _known_to(cross_compiler(flags), flags, board)
        compiler = cross_compiler(known)
        built_for = "" if known == list(flags) else f" with -mcpu={board.processor}"
        run_on = "" if f"-mcpu={board.processor}" in flags else f" on a {board.processor}"
        self.name = f"{compiler_version(compiler[:1])}{built_for} and run in QEMU{run_on}"
        self._board, self._path = board, folder / "image.elf"
        model, harness, gcc = folder / "model.o", folder / "harness.o", [GCC, *_known_to([GCC, *flags], flags, board)]
        output_of([*compiler, "-c", source.absolute(), "-o", model])
        options = ["-O2", "-ffreestanding", f"-DBOARD_CLOCKS={board.clocks}u", "-I", str(folder)]
        output_of([*gcc, *options, "-c", _HARNESS.with_suffix(".c"), "-o", harness])
        addresses = f"--defsym=LARGE_MEMORY={board.large_memory},--defsym=VECTORS={board.vectors}"
        options = ["-nostartfiles", f"-Wl,--gc-sections,{addresses}"]
        try:
            output_of([*gcc, *options, "-T", _HARNESS.with_suffix(".ld"), harness, model, "-lm", "-o", self._path])
        except TensorferryError as error:
            if any("too large for the board" in problem for problem in error.problems):
                raise MissingRuntimeError(f"the model does not fit in the memory of QEMU's {board.name}") from None
            raise

    def run(self, calls: int, inputs: bytes) -> bytes:
        command = [
            *(QEMU, "-M", self._board.name, "-nic", "none", "-display", "none", "-monitor", "none", "-serial", "none"),
            *("-semihosting-config", "enable=on,target=native", "-icount", f"shift={_CLOCK_SHIFT},align=off,sleep=off"),
        ]
        printed = output_of([*command, "-kernel", self._path], struct.pack("<I", calls) + inputs)
        if len(printed) < _REPORT.size:
            raise TensorferryError(f"{QEMU} stopped before the model had run")
        ticks, hundredths, code, constants, stack = _REPORT.unpack(printed[-_REPORT.size :])
        self.measured = Measurements(self._board.instructions(ticks, hundredths), code, code + constants, stack)
        return printed[: -_REPORT.size]
