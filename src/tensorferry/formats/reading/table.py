"""The table of operators that a reader is made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.ir import Builder

_F = TypeVar("_F", bound=Callable[..., Any])


class ReaderTable:
    """Translations by the source's operator name: `function(b, *inputs, **attributes)` gives one value or several.

    An attribute that no keyword parameter takes is an error, unless it is listed as `inert`.
    """

    def __init__(self, inert: Iterable[str] = ()) -> None:
        self._inert = frozenset(inert)
        self._entries: dict[str, tuple[Callable[..., Any], frozenset[str]]] = {}
        self._signatures: dict[str, inspect.Signature] = {}

    def __call__(self, *ops: str, inert: Iterable[str] = ()) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            for op in ops:
                self._entries[op] = function, self._inert.union(inert)
                self._signatures.pop(op, None)
            return function

        return register

    def __contains__(self, op: str) -> bool:
        return op in self._entries

    @property
    def ops(self) -> list[str]:
        return sorted(self._entries)

    def translate(
        self, b: Builder, op: str, inputs: Sequence[Any], attrs: Mapping[str, Any], **offered: Any
    ) -> list[Any]:
        """`offered` are more keywords, which only the functions that name them receive."""
        if op not in self._entries:
            raise UnsupportedError("this operator is not supported")
        function, inert = self._entries[op]
        if op not in self._signatures:
            self._signatures[op] = inspect.signature(function)
        signature = self._signatures[op]
        named = {p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY}
        keywords = {name: value for name, value in attrs.items() if name in named or name not in inert}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        if not takes_any and (unknown := sorted(keywords.keys() - named)):
            raise UnsupportedError(
                f"its attribute {', '.join(f'{name}={attrs[name]!r:.60}' for name in unknown)} is not understood"
            )
        keywords.update({name: value for name, value in offered.items() if name in named})
        try:
            signature.bind(b, *inputs, **keywords)
        except TypeError as error:
            raise InvalidModelError(f"its inputs or attributes are incomplete: {error}") from None
        result = function(b, *inputs, **keywords)
        return list(result) if isinstance(result, list | tuple) else [result]
