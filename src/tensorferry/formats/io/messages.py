"""Protocol buffer classes made at run time from a table, in a private pool that cannot clash with a framework's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.ir import limits
from tensorferry.text import decode

_Field = descriptor_pb2.FieldDescriptorProto
_DECLARATION = re.compile(r"(?:(repeated|packed) )?(?:map<(\w+)>|(\w+)) (\w+)(?: = (.+))?")


class Messages:
    """`Messages("pkg", {"Shape": {1: "packed int64 dim"}}, enums={"Pool": {"MAX": 0}}).Shape` is a message class.

    A field is "[repeated|packed] TYPE name [= default]", or "map<TYPE> name" with string keys. The syntax is proto2.
    """

    def __init__(
        self, package: str, messages: Mapping[str, Mapping[int, str]], enums: Mapping[str, Mapping[str, int]] = {}
    ) -> None:
        self._package, self._enums = package, enums
        file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
        for name, members in enums.items():
            # Members share the scope around their enum, so each enum gets a message of its own.
            enum = file.message_type.add(name=name).enum_type.add(name="Value")
            for member, number in members.items():
                enum.value.add(name=member, number=number)
        for name, declarations in messages.items():
            owner = file.message_type.add(name=name)
            for number, declaration in declarations.items():
                self._declare(owner, number, declaration)
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.Add(file)

    def _declare(self, owner: Any, number: int, declaration: str) -> None:
        match = _DECLARATION.fullmatch(declaration)
        if not match:
            raise ValueError(f"'{declaration}' declares no field")
        repetition, mapped, kind, name, default = match.groups()
        if mapped:
            entry = owner.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
            entry.options.map_entry = True
            self._declare(entry, 1, "string key")
            self._declare(entry, 2, f"{mapped} value")
            repetition, kind = "repeated", f"{owner.name}.{entry.name}"
        label = _Field.LABEL_REPEATED if repetition else _Field.LABEL_OPTIONAL
        field = owner.field.add(name=name, number=number, label=label, default_value=default)
        if repetition == "packed":
            field.options.packed = True
        if kind.islower():
            field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        elif kind in self._enums:
            field.type, field.type_name = _Field.TYPE_ENUM, f".{self._package}.{kind}.Value"
        else:
            field.type, field.type_name = _Field.TYPE_MESSAGE, f".{self._package}.{kind}"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"{self._package}.{name}"))
        setattr(self, name, found)
        return found


def parse_binary(kind: Any, data: bytes | memoryview) -> Any:
    try:
        return kind.FromString(data)
    except message.DecodeError:
        raise InvalidModelError("the file is cut short or damaged", hint="download or save it again") from None


def parse_text(kind: Any, data: bytes | memoryview, *, allow_unknown_field: bool = False) -> Any:
    """Allow unknown fields only where none can change a result: they are dropped without a word."""
    try:
        return text_format.Parse(
            decode(data), kind(), allow_unknown_field=allow_unknown_field, max_recursion_depth=limits.DEEPEST_NESTING
        )
    except (text_format.ParseError, RecursionError, ValueError) as error:
        raise InvalidModelError(f"the text cannot be parsed: {first_line(error)}") from None
