"""Building generated code into a program, and running that."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from tensorferry.codegen.emit.library import KERNELS
from tensorferry.codegen.emit.optional import declared_for
from tensorferry.errors import TensorferryError
from tensorferry.execute.runtime import Measurements, MissingRuntimeError

_LONGEST_SECONDS = 1800


class Executable(ABC):
    name: str
    """What to call it in a summary."""
    measured: Measurements | None = None

    @abstractmethod
    def run(self, calls: int, inputs: bytes) -> bytes:
        """Start afresh and make `calls` inferences. The bytes are those of every tensor of every call, in order."""

    def trace(self, calls: int, inputs: bytes) -> bytes | None:
        """Like `run`, with each layer's result as harness.c writes it; None if it cannot."""
        return None


class HostExecutable(Executable):
    """A program that reads its standard input, run directly or by an `emulator`."""

    def __init__(
        self,
        source: Path,
        folder: Path,
        flags: Sequence[str],
        compiler: Sequence[str] = (),
        emulator: Sequence[str] = (),
    ) -> None:
        compiler = compiler or host_compiler()
        if not compiler:
            raise MissingRuntimeError("no C compiler was found; install one, or name it in CC")
        flags = [*flags, *_thread_flags(source, compiler, folder)]
        self.name = compiler_version(compiler) + " with OpenMP" * ("-fopenmp" in flags)
        self.name += f" and {emulator[0]}" if emulator else ""
        self._command = [*emulator, str(folder / "net")]
        sources = [source.absolute(), KERNELS / "harness.c"]
        level = [] if any(word.startswith("-O") for word in compiler) else ["-O2"]
        options = ["-std=c99", *level, "-DTF_OBSERVER=observe", *flags, "-I", str(folder)]
        output_of([*compiler, *options, *sources, "-o", folder / "net", "-lm"])

    def run(self, calls: int, inputs: bytes) -> bytes:
        return output_of([*self._command, str(calls)], inputs)

    def trace(self, calls: int, inputs: bytes) -> bytes:
        return output_of([*self._command, str(calls), "trace"], inputs)


def _thread_flags(source: Path, compiler: Sequence[str], folder: Path) -> list[str]:
    """Clang often comes without OpenMP's library. The ranges of the threads then run one after the other."""
    if not declared_for(source).has_threads:
        return []
    try:
        output_of([*compiler, "-fopenmp", "-x", "c", "-", "-o", folder / "probe"], b"int main(void) { return 0; }")
    except TensorferryError:
        return []
    return ["-fopenmp"]


def host_compiler() -> list[str]:
    """The command in CC, or else the first compiler that is installed; empty if there is none."""
    named = shlex.split(os.environ.get("CC", ""))
    choices = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in choices if shutil.which(command[0])), [])


def compiler_version(compiler: Sequence[str]) -> str:
    try:
        return f"{Path(compiler[0]).name} {output_of([*compiler, '-dumpversion']).decode().strip()}"
    except TensorferryError:
        return Path(compiler[0]).name


def output_of(command: Sequence[str | Path], given: bytes = b"") -> bytes:
    """What a program prints. It is an error if it fails."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=_LONGEST_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingRuntimeError(f"{name} cannot be run: {error}") from None
    if done.returncode:
        problems = done.stderr.decode(errors="replace").splitlines()
        raise TensorferryError(f"{name} ended with status {done.returncode}", problems=problems[:20])
    return done.stdout
