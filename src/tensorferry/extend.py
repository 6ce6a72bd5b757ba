"""What a plugin needs to add a rule, an operator or a format. docs/extending.md has a worked example of each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensorferry.errors import Declined, UsageError, require
from tensorferry.execute.runtime import Runtime
from tensorferry.formats.base import Format, Probe
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.formats.registry import add_format, format_named
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Builder, Graph, Node
from tensorferry.ir.semantics.registry import operator
from tensorferry.options import StrPath
from tensorferry.pipeline import load
from tensorferry.rewrite import Pattern, const, op, optional, rule, var, weight
from tensorferry.rewrite.engine.patterns import find
from tensorferry.rewrite.engine.rules import REGISTRY
from tensorferry.rewrite.examples import pattern_of
from tensorferry.rewrite.lower.legalize import lower
from tensorferry.rewrite.simplify import add_rule

__all__ = [
    "Builder",
    "Declined",
    "Emit",
    "Format",
    "Layer",
    "Pattern",
    "Probe",
    "Runtime",
    "Source",
    "WriterTable",
    "add_format",
    "add_rule",
    "const",
    "find",
    "lower",
    "op",
    "operator",
    "optional",
    "pattern_from",
    "reads",
    "require",
    "rule",
    "var",
    "weight",
    "writes",
]

_F = TypeVar("_F", bound=Callable[..., Any])


def pattern_from(example: StrPath | Graph) -> Pattern:
    """The pattern of a small model with one output. Its inputs match any value, and its weights any constant."""
    return pattern_of(example if isinstance(example, Graph) else load(example))


def reads(format_name: str, *ops: str) -> Callable[[_F], _F]:
    """Register how a format's operator is read: `function(b, *inputs, **attributes)` builds its results."""
    table = format_named(format_name).reader_table()
    if table is None:
        raise UsageError(f"the {format_name} reader takes no more operators")
    return table(*ops)


def writes(format_name: str, name: str) -> Callable[[Callable[[Node], Emit]], Callable[[Node], Emit]]:
    """Register how one of the graph's operators is written. The function may refuse a node through `require`."""

    def register(function: Callable[[Node], Emit]) -> Callable[[Node], Emit]:
        format_named(format_name).add_writer(name, function)
        REGISTRY.written_operators.add(name)
        return function

    return register
