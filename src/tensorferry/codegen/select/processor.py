"""What the generator needs to know of a processor. The base class is the portable one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorferry.codegen.run.toolchain import Executable, HostExecutable
from tensorferry.codegen.select.steps import Step
from tensorferry.ir import Node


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

    def step(self, node: Node) -> Step | None:
        """Its own way to compute a node. With None, the portable kernel serves."""
        return None

    def build(self, source: Path, folder: Path) -> Executable:
        """Make a program of `source` in `folder`, which holds harness.h, or raise `MissingRuntimeError`."""
        return HostExecutable(source, folder, self.flags)

    def describe(self, facts: Mapping[str, Any]) -> Mapping[str, str]:
        """More rows for the summary, from the facts of its executable if that ran."""
        return {}


PROCESSORS = {"portable": Processor()}
