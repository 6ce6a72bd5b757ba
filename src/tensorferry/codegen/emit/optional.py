"""The declarations that a header has only on request, by which the check knows how to build and call the code."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from tensorferry.codegen.emit.literals import header_beside, prefix_of


def push_signature(prefix: str) -> str:
    return f"int {prefix}_push(void *arena)"


def load_signature(prefix: str) -> str:
    return f"int {prefix}_load(void *arena, const void *weights, size_t bytes)"


def self_test_signature(prefix: str) -> str:
    return f"int {prefix}_self_test(void *arena)"


def threads_macro(prefix: str) -> str:
    return f"#define {prefix.upper()}_THREADS"


class Declared(NamedTuple):
    by_rows: bool
    has_weights_file: bool
    has_self_test: bool
    has_threads: bool


def declared_for(source: Path) -> Declared:
    header, prefix = header_beside(source).read_text(), prefix_of(source)
    declarations = (push_signature, load_signature, self_test_signature, threads_macro)
    return Declared(*(f"\n{declaration(prefix)}" in header for declaration in declarations))
