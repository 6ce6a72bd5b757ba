"""A dataclass of a kernel's constants as a C struct and its initializer."""

from __future__ import annotations

import dataclasses
import functools
import re
import typing
from typing import NamedTuple

from tensorferry.codegen.emit import literals


class _Field(NamedTuple):
    name: str
    kind: type
    """int, bool, float or another dataclass."""
    length: int | None
    """For an array, which is annotated as `Annotated[Sequence[int], length]`."""


@functools.cache
def _fields(struct: type) -> list[_Field]:
    return [
        _Field(name, int, hint.__metadata__[0]) if hasattr(hint, "__metadata__") else _Field(name, hint, None)
        for name, hint in typing.get_type_hints(struct, include_extras=True).items()
    ]


def type_name(kind: type) -> str:
    if dataclasses.is_dataclass(kind):
        return "struct " + re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()
    return {int: "int", bool: "int", float: "float"}[kind]


def definitions(struct: type) -> dict[type, str]:
    """Of it and of the structs in it, each before its use."""
    found: dict[type, str] = {}
    members = ""
    for name, kind, length in _fields(struct):
        if dataclasses.is_dataclass(kind):
            found |= definitions(kind)
        members += f"    {type_name(kind)} {name}{f'[{length}]' if length else ''};\n"
    return {**found, struct: f"{type_name(struct)} {{\n{members}}};"}


def initializer(constants: object) -> str:
    """In the order of the fields, since C++ has no designators."""
    struct: type = type(constants)
    items = []
    for name, kind, length in _fields(struct):
        given = getattr(constants, name)
        if dataclasses.is_dataclass(kind):
            items.append(initializer(given))
        elif length:
            items.append(f"/*{name}*/{{{', '.join(map(literals.number, given))}}}")
        else:
            items.append(f"/*{name}*/{literals.number(kind(given))}")
    return f"{{{', '.join(items)}}}"
