"""The tables of operators that readers and writers are made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.nodes import REFUSAL
from tensorferry.ir.onnx.protos import IF

_F = TypeVar("_F", bound=Callable[..., Any])
_Written = TypeVar("_Written")


class Emit(NamedTuple):
    """What a plugin has written for a node: one operator of the target's, whose results are the node's."""

    op: str
    inputs: Sequence[Value | None]
    attrs: Mapping[str, Any] = {}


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


class WriterTable(Generic[_Written]):
    """A target's definition of what is legal: `function(node)` gives what to write, or refuses through `require`."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.entries: dict[str, Callable[[Node], _Written]] = {}

    def __call__(self, *ops: str) -> Callable[[Callable[[Node], _Written]], Callable[[Node], _Written]]:
        def register(function: Callable[[Node], _Written]) -> Callable[[Node], _Written]:
            self.entries.update(dict.fromkeys(ops, function))
            return function

        return register

    @property
    def ops(self) -> list[str]:
        return sorted(self.entries)

    def translate(self, node: Node) -> _Written:
        if node.op not in self.entries:
            hint = "if an input decides which branch is taken, fix it with --constant" if node.op == IF else None
            raise UnsupportedError(node.attrs.get(REFUSAL) or f"{self.title} has no such operator", hint=hint)
        return self.entries[node.op](node)

    def problem(self, node: Node) -> UnsupportedError | None:
        try:
            self.translate(node)
        except UnsupportedError as error:
            return error
        return None

    def is_legal(self, node: Node) -> bool:
        return self.problem(node) is None

    def require_legal(self, graph: Graph) -> None:
        """Refuse the graph, with every node that is in the way, unless all of them are legal."""
        nodes = graph.nodes
        if errors := {node: error for node in nodes if (error := self.problem(node))}:
            count = f"{len(errors)} of {len(nodes)} operators {'has' if len(errors) == 1 else 'have'}"
            problems = dict.fromkeys(f"{node}: {error.message}" for node, error in errors.items())
            hint = next((error.hint for error in errors.values() if error.hint), None) or _hint(graph, errors)
            raise UnsupportedError(f"{count} no {self.title} form", problems=problems, hint=hint)


def _hint(graph: Graph, illegal: Collection[Node]) -> str | None:
    """Stop at the last tensors with a name of the source's that no illegal node leads to."""
    lost: set[Value] = set()
    for node in graph.nodes:
        if node in illegal or not lost.isdisjoint(node.inputs):
            lost.update(node.outputs)
    names, seen, stack = [], set(), graph.outputs[::-1]
    while stack:
        value = stack.pop()
        if value not in seen and value.producer:
            seen.add(value)
            if value.origin and value not in lost:
                names.append(value.origin.name)
            else:
                stack += value.producer.inputs[::-1]
    return stop_hint(names)


def stop_hint(names: Sequence[str]) -> str | None:
    unique = list(dict.fromkeys(names))
    return f"to convert the part before that, add --outputs {','.join(unique)}" if 0 < len(unique) <= 16 else None
