"""The C files in kernels/, joined into one text that holds only what is called.

A file is a series of blocks with blank lines between them. A block that defines a function or a struct is kept only
if something uses its name; any other block is kept as it is. `#include "path"` names another file in kernels/.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorferry.codegen.emit import literals
from tensorferry.codegen.select.steps import Call
from tensorferry.ir import DType

KERNELS = Path(__file__).parent.parent / "kernels"

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(r"(struct \w+) \{|(?:static|TF_INLINE|TF_APART) [^(={;]*?(\w+)\(")
_NAME = re.compile(r"(?:struct )?[A-Za-z_]\w*")
_Generics = Mapping[str, DType | str]


class _Block(NamedTuple):
    text: str
    code: str
    """Without comments."""


def instantiate(text: str, generics: _Generics) -> str:
    def replace(match: re.Match[str]) -> str:
        meaning = generics[match[0]]
        if isinstance(meaning, str):
            return meaning
        is_in_name = "_" in text[max(match.start() - 1, 0) : match.end() + 1]
        return literals.short_name(meaning) if is_in_name else literals.TYPES[meaning.name]

    return re.sub(rf"(?<![A-Za-z0-9])[{''.join(generics)}](?![A-Za-z0-9])", replace, text) if generics else text


@functools.cache
def _read(file: str) -> str:
    return (KERNELS / file).read_text()


class Library:
    def __init__(self, headers: Iterable[str] = ()) -> None:
        self._blocks: dict[object, _Block] = {}
        """Definitions by their name, and other blocks by their place."""
        self._loaded: set[object] = set()
        for file in ("common.h", *headers):
            self._load(file, {})

    def _load(self, file: str, generics: _Generics) -> None:
        if (key := (file, *generics.items())) in self._loaded:
            return
        self._loaded.add(key)
        for included in _INCLUDE.findall(_read(file)):
            self._load(included, generics)
        for place, text in enumerate(re.split(r"\n\n+(?=\S)", _INCLUDE.sub("", _read(file)).strip())):
            text = instantiate(text, generics)
            if code := _COMMENT.sub("", text).strip():
                found = _DEFINITION.match(code)
                self._blocks.setdefault((found[1] or found[2]) if found else (file, place), _Block(text, code))

    def prepare(self, call: Call) -> tuple[str, str, str]:
        """The name of a call's function, the type of its constants, and their initializer."""
        self._load(call.file, call.generics)
        function = instantiate(call.function, call.generics)
        struct = re.findall(rf"{function}\(\s*const (struct \w+) \*", self._blocks[function].code)[0]
        return function, struct, self._initializer(struct, call.constants)

    def _initializer(self, struct: str, constants: Mapping[str, Any]) -> str:
        """In the order of the fields, since C++ has no designators."""
        items = []
        for kind, names in re.findall(r"((?:struct )?\w+) ([^;{]+);", self._blocks[struct].code.partition("{")[2]):
            for name in re.findall(r"(\w+)(?:\[\w+\])?", names):
                if kind in self._blocks:
                    items.append(self._initializer(kind, constants.get(name, constants)))
                    continue
                given = np.asarray(constants[name], np.float64 if kind == "float" else None)
                listed = ", ".join(map(literals.number, given.flat))
                items.append(f"/*{name}*/{{{listed}}}" if given.ndim else f"/*{name}*/{listed}")
        return f"{{{', '.join(items)}}}"

    def source(self, caller: str) -> str:
        """All that the code `caller` needs."""
        kept = {key for key in self._blocks if not isinstance(key, str)}
        pending = [_COMMENT.sub("", caller), *(self._blocks[key].code for key in kept)]
        while pending:
            found = (set(_NAME.findall(pending.pop())) & self._blocks.keys()) - kept
            kept |= found
            pending += [self._blocks[name].code for name in found]
        return "\n\n".join(block.text for key, block in self._blocks.items() if key in kept)
