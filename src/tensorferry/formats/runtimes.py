"""How a summary tells which runtimes take a file whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

Problems = Mapping[str, Sequence[str]]
"""For each runtime, what it does not take."""


def runtimes_json(problems: Problems) -> dict[str, dict[str, Any]]:
    return {name: {"ok": not own, "problems": list(own)} for name, own in problems.items()}


def runtimes_row(problems: Problems) -> str:
    whole, others = (", ".join(name for name, own in problems.items() if bool(own) == has) for has in (False, True))
    return "; ".join([f"whole in {whole}"] * bool(whole) + [f"not whole in {others} (see --runtime)"] * bool(others))
