"""Finding a clang that builds WebAssembly, and building with it."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorferry.codegen.run.toolchain import compiler_version, output_of
from tensorferry.errors import TensorferryError

_TARGET = "--target=wasm32-wasi"
"""WASI's C library has libm and memcpy, and these call no system. So the module imports nothing."""
_FEATURES = ("-mbulk-memory", "-mnontrapping-fptoint", "-msign-ext")
"""Every engine with SIMD had these before it."""
_LINKING = "-Wl,--no-entry,--strip-all,-z,stack-size=262144"
_PROBE = """#include <math.h>
#include <wasm_simd128.h>
__attribute__((export_name("probe"))) float probe(float x) { return erff(x); }
"""
_HOW_TO_INSTALL = (
    "pip install 'tensorferry[wasm]'; or install clang with wasm-ld and WASI's C library "
    "(on Debian: clang lld wasi-libc libclang-rt-dev-wasm32); or name one in WASM_CC"
)


class Compiler(NamedTuple):
    command: tuple[str, ...]

    @property
    def is_zig(self) -> bool:
        return any(Path(word).stem in ("zig", "ziglang") for word in self.command)

    @property
    def name(self) -> str:
        if self.command[1:3] == ("-m", "ziglang"):
            return f"zig {importlib.metadata.version('ziglang')}"
        return compiler_version(self.command)

    def build(self, source: Path, flags: Sequence[str] = ()) -> bytes:
        """The module. Files are left beside `source`."""
        compiled, module = source.with_suffix(".o"), source.with_suffix(".wasm")
        output_of([*self.command, _TARGET, "-O2", "-g0", *_FEATURES, *flags, "-c", source, "-o", compiled])
        # The stack comes first, as zig has it anyway, so that an overflow traps. Zig builds its C library at the
        # level that it links with, where clang would start any wasm-opt that it finds.
        own = ["-O2", "-mexec-model=reactor"] if self.is_zig else ["-nostartfiles", "-Wl,--stack-first"]
        output_of([*self.command, _TARGET, *own, _LINKING, compiled, "-o", module])
        return module.read_bytes()


def find_compiler() -> Compiler:
    """The first that works. Many a clang lacks the target, its linker or its C library."""
    problems = []
    for compiler in _candidates():
        if not (problem := _problem_of(compiler)):
            return compiler
        problems.append(f"{shlex.join(compiler.command)}: {problem}")
    raise TensorferryError("no compiler for WebAssembly was found", problems=problems, hint=_HOW_TO_INSTALL)


def _candidates() -> Iterator[Compiler]:
    if named := shlex.split(os.environ.get("WASM_CC", "")):
        yield Compiler(tuple(named))
        return
    names = {path.stem for folder in os.get_exec_path() for path in Path(folder).glob("clang-[0-9]*")}
    versions = sorted((int(found[1]) for name in names if (found := re.fullmatch(r"clang-(\d+)", name))), reverse=True)
    for name in [*(f"clang-{version}" for version in versions), "clang"]:
        if program := shutil.which(name):
            yield Compiler((program,))
    if importlib.util.find_spec("ziglang"):
        yield Compiler((sys.executable, "-m", "ziglang", "cc"))


@functools.cache
def _problem_of(compiler: Compiler) -> str | None:
    with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
        (source := Path(folder, "probe.c")).write_text(_PROBE)
        try:
            compiler.build(source, ["-msimd128"])
        except TensorferryError as error:
            reasons = [line.partition("error: ")[2] for line in error.problems if "error: " in line]
            return reasons[0] if reasons else error.message
    return None
