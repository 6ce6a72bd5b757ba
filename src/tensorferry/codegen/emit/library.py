"""The C files in kernels/, joined into one text that holds only what is called.

A file is a series of blocks with blank lines between them. A block that defines a function is kept only if something
calls it; any other block is kept as it is. `#include "path"` names another file in kernels/.

A function that has `${PLACEHOLDERS}`, or calls one that has, is written once for each set of their values, which are
appended to its name.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.emit import literals
from tensorferry.codegen.select.steps import Call, Placeholders

KERNELS = Path(__file__).parent.parent / "kernels"

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(r"(?:static|TF_INLINE|TF_NESTED|TF_APART) [^(=;]*?(\w+)\(")
_CALLED = re.compile(r"\b\w+(?=\()")
_PLACEHOLDER = re.compile(r"\$\{(\w+?)(?:_SUFFIX)?\}")


class _Instance(NamedTuple):
    name: str
    placeholders: frozenset[str]
    """Those that it depends on."""


@functools.cache
def _read(file: str) -> str:
    return (KERNELS / file).read_text()


def _spellings(placeholders: Placeholders) -> dict[str, str]:
    """Each as it reads in code, and with `_SUFFIX` as it reads in a name."""
    spellings: dict[str, str] = {}
    for name, value in placeholders.items():
        if isinstance(value, np.dtype):
            spellings |= {name: literals.TYPES[value.name], f"{name}_SUFFIX": literals.short_name(value)}
        else:
            spellings |= dict.fromkeys((name, f"{name}_SUFFIX"), value if isinstance(value, str) else str(int(value)))
    return spellings


class Library:
    def __init__(self, headers: Iterable[str] = ()) -> None:
        self._loaded: set[str] = set()
        self._preamble: list[str] = []
        self._templates: dict[str, str] = {}
        self._instances: dict[object, _Instance] = {}
        self._functions: dict[str, str] = {}
        """The text of each instance, after those that it calls."""
        for file in ("common.h", *headers):
            self._load(file)

    def function_of(self, call: Call) -> str:
        """Adds a call's function to the text, and gives its name there."""
        return self.function(call.file, call.function, call.placeholders)

    def function(self, file: str, name: str, placeholders: Placeholders | None = None) -> str:
        self._load(file)
        return self._instance(name, placeholders or {}).name

    def preamble(self) -> str:
        """Macros, types and the system's headers."""
        return "\n\n".join(self._preamble)

    def functions(self) -> list[str]:
        return list(self._functions.values())

    def _load(self, file: str) -> None:
        if file in self._loaded:
            return
        self._loaded.add(file)
        for included in _INCLUDE.findall(_read(file)):
            self._load(included)
        for block in re.split(r"\n\n+(?=\S)", _INCLUDE.sub("", _read(file)).strip()):
            code = _COMMENT.sub("", block).strip()
            if found := _DEFINITION.match(code):
                assert found[1] not in self._templates, f"{file} defines {found[1]} again"
                self._templates[found[1]] = block
            elif code:
                self._preamble.append(block)
                for name in self._called_in(code):  # By a macro.
                    self._instance(name, {})

    def _called_in(self, text: str) -> list[str]:
        return [name for name in dict.fromkeys(_CALLED.findall(_COMMENT.sub("", text))) if name in self._templates]

    def _instance(self, function: str, placeholders: Placeholders) -> _Instance:
        key = function, *placeholders.items()
        if key not in self._instances:
            template, spellings = self._templates[function], _spellings(placeholders)
            text = Template(template).substitute(spellings)
            callees = {name: self._instance(name, placeholders) for name in self._called_in(text) if name != function}
            used = frozenset(_PLACEHOLDER.findall(template)).union(*(item.placeholders for item in callees.values()))
            own = "_".join([function, *(spellings[f"{name}_SUFFIX"] for name in placeholders if name in used)])
            names = {function: own, **{name: callee.name for name, callee in callees.items()}}
            self._functions.setdefault(own, _CALLED.sub(lambda found: names.get(found[0], found[0]), text))
            self._instances[key] = _Instance(own, used)
        return self._instances[key]
