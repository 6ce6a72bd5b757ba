"""What defines an operator: an ONNX schema, or a function of ours that expands it into others."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx

from tensorferry.errors import UnsupportedError
from tensorferry.ir.nodes import Value
from tensorferry.ir.onnx.protos import attribute_value, schema_of
from tensorferry.ir.types import OPSET

Expansion = Callable[..., Value | Sequence[Value]]
_E = TypeVar("_E", bound=Expansion)


@dataclass(frozen=True)
class Operator:
    """An operator of our own. Its expansion is its meaning, and also gives its type."""

    expand: Expansion
    defaults: dict[str, Any]
    channels_last: bool


OPERATORS: dict[str, Operator] = {}


def operator(name: str, *, channels_last: bool = False) -> Callable[[_E], _E]:
    """Add an operator to the vocabulary: `expand(b, *inputs, **attributes)` builds it from others."""

    def register(expand: _E) -> _E:
        parameters = inspect.signature(expand).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is not p.empty}
        OPERATORS[name] = Operator(expand, defaults, channels_last)
        return expand

    return register


def standard_schema(op: str) -> onnx.defs.OpSchema:
    schema = schema_of(op)
    if schema is None:
        raise UnsupportedError(f"there is no operator {op}")
    return schema


@functools.cache
def schema_defaults(op: str, opset: int = OPSET) -> dict[str, Any]:
    schema = schema_of(op, opset)
    attributes = schema.attributes.items() if schema else ()
    return {name: attribute_value(spec.default_value) for name, spec in attributes if spec.default_value.type}


@functools.cache
def attribute_names(op: str) -> frozenset[str]:
    return frozenset(standard_schema(op).attributes)


def defaults_of(op: str) -> dict[str, Any]:
    return OPERATORS[op].defaults if op in OPERATORS else schema_defaults(op)


@functools.cache
def type_variables(op: str) -> tuple[str, ...]:
    """For each input, a name that it shares with the inputs that must have its type. The last one repeats."""
    return ("T",) if op in OPERATORS else tuple(formal.type_str for formal in standard_schema(op).inputs)
