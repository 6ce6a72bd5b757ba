"""Patterns that describe a piece of a graph from its result upward, and their matching."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from tensorferry.errors import UnknownOperatorError
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.nodes import NON_NEGATIVE
from tensorferry.ir.semantics.families import COMMUTATIVE
from tensorferry.ir.semantics.registry import attribute_names, is_known

ANY = "*"


class Match(NamedTuple):
    captures: dict[str, Any]
    nodes: tuple[Node, ...]

    def bind(self, name: str, item: Value | Node) -> Iterator[Match]:
        """A name that occurs twice in a pattern stands for the same thing both times."""
        bound = self.captures.get(name)
        if bound is None:
            yield Match({**self.captures, name: item}, self.nodes)
        elif bound is item:
            yield self


class Pattern(ABC):
    """Stands for a value. `a | b` matches either, and prefers `a`."""

    @abstractmethod
    def matches(self, value: Value | None, so_far: Match) -> Iterator[Match]:
        """Every way in which `value` fits, given what is bound so far."""

    @property
    def ops(self) -> frozenset[str]:
        """The operators that can be at the root."""
        return frozenset()

    def inner_patterns(self) -> Sequence[Pattern]:
        return ()

    def for_any_graph(self) -> Pattern:
        """Rules see a simplified graph, but `find` may be given one as it was read."""
        return self

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


Argument: TypeAlias = Pattern | float | EllipsisType | None


def close(a: float | None, b: float) -> bool:
    """Equal but for the rounding of a constant that someone typed or stored as float32."""
    return a is not None and math.isclose(a, b, rel_tol=2e-5)


@dataclass(eq=False)
class _Either(Pattern):
    """Matches what the first does, and then what the second does."""

    first: Pattern
    second: Pattern

    def matches(self, value: Value | None, so_far: Match) -> Iterator[Match]:
        yield from self.first.matches(value, so_far)
        yield from self.second.matches(value, so_far)

    @property
    def ops(self) -> frozenset[str]:
        return self.first.ops | self.second.ops

    def inner_patterns(self) -> Sequence[Pattern]:
        return self.first, self.second


class _Absent(Pattern):
    def matches(self, value: Value | None, so_far: Match) -> Iterator[Match]:
        if value is None:
            yield so_far


@dataclass(eq=False)
class _Number(Pattern):
    """Matches a constant of one element."""

    number: float

    def matches(self, value: Value | None, so_far: Match) -> Iterator[Match]:
        if value and close(value.scalar, self.number):
            yield so_far


@dataclass(eq=False)
class Variable(Pattern):
    """Captures a value by name."""

    name: str
    accepts: Callable[[Value], bool]

    def where(self, condition: Callable[[Value], object]) -> Variable:
        return Variable(self.name, lambda value: self.accepts(value) and bool(condition(value)))

    def matches(self, value: Value | None, so_far: Match) -> Iterator[Match]:
        if value and self.accepts(value):
            yield from so_far.bind(self.name, value)


@dataclass(eq=False)
class NodePattern(Pattern):
    """Matches the first result of a node."""

    operators: frozenset[str]
    arguments: tuple[Pattern, ...]
    allows_more: bool
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    conditions: tuple[Callable[[Node], object], ...] = ()
    as_read: Pattern | None = None
    """Of a pattern that is made from an example: the same before simplifying."""

    def for_any_graph(self) -> Pattern:
        return self | self.as_read if self.as_read and not self.conditions else self

    def named(self, name: str) -> NodePattern:
        """Capture the node."""
        return replace(self, name=name)

    def where(self, condition: Callable[[Node], object]) -> NodePattern:
        return replace(self, conditions=(*self.conditions, condition))

    @property
    def ops(self) -> frozenset[str]:
        return self.operators

    def inner_patterns(self) -> Sequence[Pattern]:
        return self.arguments

    def matches(self, value: Value | None, so_far: Match) -> Iterator[Match]:
        node = value and value.producer
        if not node or node.outputs[0] is not value or not (node.op in self.operators or ANY in self.operators):
            return
        if len(node.arguments) > len(self.arguments) and not self.allows_more:
            return
        if not all(_attribute_fits(node.attrs.get(name), wanted) for name, wanted in self.attrs.items()):
            return
        orders = [node.arguments]
        if node.op in COMMUTATIVE and len(node.arguments) == 2 and self.arguments:
            orders.append(node.arguments[::-1])
        entered = Match(so_far.captures, (*so_far.nodes, node))
        for start in entered.bind(self.name, node) if self.name else (entered,):
            for order in orders:
                for match in _match_arguments(self.arguments, order, 0, start):
                    if all(condition(node) for condition in self.conditions):
                        yield match


def _attribute_fits(actual: Any, wanted: Any) -> bool:
    return close(actual, wanted) if isinstance(wanted, float) else bool(actual == wanted)


def _match_arguments(
    patterns: Sequence[Pattern], values: Sequence[Value | None], position: int, so_far: Match
) -> Iterator[Match]:
    if position == len(patterns):
        yield so_far
        return
    for match in patterns[position].matches(values[position] if position < len(values) else None, so_far):
        yield from _match_arguments(patterns, values, position + 1, match)


class _Operators:
    """`op.Add(a, b)` matches one operator, and `op["Add", "Sub"](a, b)` any of several.

    An argument is a pattern, a number (a constant of one element), None (left out), or a last `...` (anything).
    Keywords constrain attributes. The inputs of a commutative operator match in either order.
    """

    def __getattr__(self, name: str) -> Callable[..., NodePattern]:
        if not name[0].isupper():
            raise AttributeError(name)
        return self[name]

    def anything(self) -> NodePattern:
        return self[ANY](...)

    def __getitem__(self, names: str | Iterable[str]) -> Callable[..., NodePattern]:
        operators = frozenset([names] if isinstance(names, str) else names)

        def make(*arguments: Argument, **attrs: Any) -> NodePattern:
            listed = tuple(_as_pattern(item) for item in arguments if item is not ...)
            return NodePattern(operators, listed, ... in arguments, attrs)

        return make


def _as_pattern(item: Pattern | float | None) -> Pattern:
    return item if isinstance(item, Pattern) else _Absent() if item is None else _Number(item)


class _Variables:
    def __init__(self, accepts: Callable[[Value], bool]) -> None:
        self._accepts = accepts

    def __getattr__(self, name: str) -> Variable:
        if name.startswith("__"):
            raise AttributeError(name)
        return Variable(name, self._accepts)


def optional(pattern: Pattern) -> Pattern:
    """An input that may be left out. What it would capture is then None."""
    return pattern | _Absent()


def _parts(pattern: Pattern) -> list[Pattern]:
    """The pattern, and all those inside it, each once."""
    found, seen = [pattern], {pattern}
    for part in found:
        inner = [item for item in part.inner_patterns() if item not in seen]
        seen.update(inner)
        found += inner
    return found


def captured_names(pattern: Pattern) -> set[str]:
    return {part.name for part in _parts(pattern) if isinstance(part, Variable | NodePattern) and part.name}


def require_known_operators(pattern: Pattern, owner: str) -> None:
    """A pattern with a misspelled operator or attribute would never match, and nothing would say so."""
    for part in _parts(pattern):
        if not isinstance(part, NodePattern) or ANY in part.operators:
            continue
        if unknown := sorted(name for name in part.operators if not is_known(name)):
            raise UnknownOperatorError(f"{owner} is wrong: there is no operator {unknown[0]}")
        for name in part.attrs.keys() - {NON_NEGATIVE}:
            if not any("::" in each or name in attribute_names(each) for each in part.operators):
                raise UnknownOperatorError(f"{owner} is wrong: {min(part.operators)} has no attribute {name}")


def find(graph: Graph, pattern: Pattern) -> list[dict[str, Any]]:
    """What a pattern captures wherever it matches, in execution order. The matched node itself is `root`."""
    require_known_operators(pattern, "the pattern")
    pattern = pattern.for_any_graph()
    first = (next(pattern.matches(node.output, Match({"root": node}, ())), None) for node in graph.nodes)
    return [match.captures for match in first if match]


op = _Operators()
var = _Variables(lambda value: True)
"""`var.x` is any value."""
const = _Variables(lambda value: value.is_constant and value.quant is None)
"""`const.c` is a constant that is not quantized, so a rule may compute new numbers from it."""
weight = _Variables(lambda value: value.is_constant)
"""`weight.w` is any constant. One that is quantized may be rearranged, but must not be changed."""
