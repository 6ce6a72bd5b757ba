"""Finding a node that runs a module."""

from __future__ import annotations

import re

from tensorferry.codegen.run.toolchain import output_of
from tensorferry.errors import TensorferryError
from tensorferry.execute.runtime import MissingRuntimeError

_OLDEST, _OLDEST_WITH_RELAXED_SIMD = 18, 20


def node_version() -> str | None:
    try:
        found = re.match(r"v(\d+\.\S+)", output_of(["node", "--version"]).decode(errors="replace"))
    except TensorferryError:
        return None
    return found[1] if found else None


def node_command(cpu: str) -> list[str]:
    """Raises `MissingRuntimeError`."""
    version, is_relaxed = node_version(), cpu == "relaxed-simd"
    major, oldest = int((version or "0").partition(".")[0]), _OLDEST_WITH_RELAXED_SIMD if is_relaxed else _OLDEST
    if major < oldest:
        raise MissingRuntimeError(f"install node {oldest} or later to run code for --cpu {cpu}")
    return ["node", "--experimental-wasm-relaxed-simd"] if is_relaxed and major == oldest else ["node"]
