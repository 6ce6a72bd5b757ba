"""Blocks and functions as C spells them."""

from __future__ import annotations

from collections.abc import Iterable

MEMORY = "uint8_t *const memory = (uint8_t *)arena;"


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def function(head: str, lines: Iterable[str]) -> str:
    return "\n".join(block(head, lines))


def function_on_arena(head: str, lines: list[str]) -> str:
    return function(head, [MEMORY, *lines] if lines else ["(void)arena;"])
