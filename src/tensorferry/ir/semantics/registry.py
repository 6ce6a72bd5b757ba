"""What defines an operator: an ONNX schema, or a function of ours that expands it into others.

The files in `ir/ops/` fill the tables here, each for one family.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx

from tensorferry.errors import UnknownOperatorError
from tensorferry.ir.dims import Shape
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.onnx.protos import attribute_value, schema_of
from tensorferry.ir.semantics.axes import Axis
from tensorferry.ir.types import OPSET

Expansion = Callable[..., Value | Sequence[Value]]
_E = TypeVar("_E", bound=Expansion)
_F = TypeVar("_F")


@dataclass(frozen=True)
class Operator:
    """An operator of our own. Its expansion is its meaning, and also gives its type."""

    expand: Expansion
    attributes: frozenset[str]
    defaults: dict[str, Any]
    channels_last: bool


OPERATORS: dict[str, Operator] = {}


def operator(name: str, *, channels_last: bool = False) -> Callable[[_E], _E]:
    """Add an operator to the vocabulary: `expand(b, *inputs, **attributes)` builds it from others."""

    def register(expand: _E) -> _E:
        parameters = inspect.signature(expand).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is not p.empty}
        attributes = frozenset(p.name for p in parameters if p.kind is not p.VAR_POSITIONAL)
        OPERATORS[name] = Operator(expand, attributes, defaults, channels_last)
        return expand

    return register


class Table(dict[str, _F]):
    """One fact about operators, as a function of a node. `@table.of("Conv")` enters one."""

    def of(self, *ops: str) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            self.update(dict.fromkeys(ops, function))
            return function

        return register


SHAPES = Table[Callable[[Node], Shape | None]]()
"""The result's shape, where ONNX's inference loses track of open sizes. None leaves it to ONNX."""
AXES = Table[Callable[[Node, int], Sequence[Axis] | None]]()
"""What it does to each axis of the input at a position. None if that cannot be told."""
MACS = Table[Callable[[Node], int]]()
"""Its multiply-accumulates, padding included, with open sizes taken as 1."""


def is_known(op: str) -> bool:
    """Whether a node can have this operator. One with a domain is opaque, and may have any name."""
    return op in OPERATORS or "::" in op or schema_of(op) is not None


def standard_schema(op: str) -> onnx.defs.OpSchema:
    schema = schema_of(op)
    if schema is None:
        raise UnknownOperatorError(f"there is no operator {op}")
    return schema


@functools.cache
def schema_defaults(op: str, opset: int = OPSET) -> dict[str, Any]:
    schema = schema_of(op, opset)
    attributes = schema.attributes.items() if schema else ()
    return {name: attribute_value(spec.default_value) for name, spec in attributes if spec.default_value.type}


def attribute_names(op: str) -> frozenset[str]:
    return OPERATORS[op].attributes if op in OPERATORS else _schema_attributes(op)


@functools.cache
def _schema_attributes(op: str) -> frozenset[str]:
    return frozenset(standard_schema(op).attributes)


def defaults_of(op: str) -> dict[str, Any]:
    return OPERATORS[op].defaults if op in OPERATORS else schema_defaults(op)


@functools.cache
def type_variables(op: str) -> tuple[str, ...]:
    """For each input, a name that it shares with the inputs that must have its type. The last one repeats."""
    return ("T",) if op in OPERATORS else tuple(formal.type_str for formal in standard_schema(op).inputs)
