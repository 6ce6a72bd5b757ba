"""The sizes of axes: a number, or an expression in open sizes such as `past + tokens`.

Every open size is a string, and two that are equal as Python values are equal when the model runs.
A plain string is a name that a file or a user gave. Arithmetic gives None where it cannot tell the result.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

Dim: TypeAlias = int | str
Shape: TypeAlias = tuple[Dim, ...]
_Term: TypeAlias = tuple[str, ...]
"""Open sizes that are multiplied, in sorted order. The empty term is the number 1."""
_Terms: TypeAlias = Mapping[_Term, int]
"""A sum of terms, each with its coefficient."""

BATCH = "batch"
_LONGEST_TEXT = 400
"""Of an expression. Without a bound it could double at every node."""
_serial = itertools.count()


class _Derived(str):
    """An open size that no file named. It never equals a name, even one with the same text."""

    label = ""
    is_never_negative = True

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Derived) and str.__eq__(self, other)

    def __ne__(self, other: Any) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Sum(_Derived):
    terms: _Terms


class _Quotient(_Derived):
    dividend: str
    divisor: int


def open_dim(label: str = "") -> str:
    """An open size that is not known to equal any other. A file may show it as `label`."""
    dim = _Derived(f"?{next(_serial)}")
    dim.label = label
    return dim


def dim_label(dim: str) -> str:
    """What files and people call an open size; empty if it has no name."""
    return dim.label if isinstance(dim, _Derived) else dim


def is_never_negative(dim: Dim) -> bool:
    """A difference of sizes may be negative."""
    if isinstance(dim, int):
        return dim >= 0
    return dim.is_never_negative if isinstance(dim, _Derived) else True


def total(dims: Iterable[Dim], less: Iterable[Dim] = ()) -> Dim | None:
    """The sum of `dims`, less that of `less`."""
    terms = Counter[_Term]()
    for dim in dims:
        terms.update(_terms(dim))
    for dim in less:
        terms.subtract(_terms(dim))
    return _dim(terms)


def product(dims: Iterable[Dim], over: Iterable[Dim] = ()) -> Dim | None:
    """The product of `dims` divided by that of `over`, or None if that is not known to be a whole number."""
    dividend, divisor = _product(dims), _product(over)
    if dividend is None or not divisor:
        return None
    result = _divide_exactly(_terms(dividend), _terms(divisor))
    return None if result is None else _dim(result)


def quotient(dim: Dim, divisor: int) -> Dim | None:
    """`dim` divided by a positive number and rounded down."""
    terms = _terms(dim)
    whole = {term: factor // divisor for term, factor in terms.items() if not term or factor % divisor == 0}
    rest = _dim({term: factor - divisor * whole.get(term, 0) for term, factor in terms.items()})
    if rest is None:
        return None
    if isinstance(rest, str):
        rounded = _Quotient(f"({_text(rest)} // {divisor})")
        rounded.dividend, rounded.divisor = rest, divisor
        rounded.is_never_negative = is_never_negative(rest)
        whole[rounded,] = whole.get((rounded,), 0) + 1
    return _dim(whole)


def remainder(dim: Dim, divisor: int) -> Dim | None:
    """What `quotient` leaves over."""
    times = quotient(dim, divisor)
    taken = None if times is None else product((times, divisor))
    return None if taken is None else total([dim], less=[taken])


def free_sizes(dim: Dim) -> list[str]:
    """The open sizes that `dim` is computed from, or itself."""
    if isinstance(dim, _Sum):
        return [size for term in dim.terms for factor in term for size in free_sizes(factor)]
    if isinstance(dim, _Quotient):
        return free_sizes(dim.dividend)
    return [dim] if isinstance(dim, str) else []


def evaluate(dim: Dim, size_of: Callable[[str], int]) -> int:
    """`dim` as a number, given one for each of its free sizes."""
    if isinstance(dim, _Sum):
        return sum(times * math.prod(evaluate(x, size_of) for x in term) for term, times in dim.terms.items())
    if isinstance(dim, _Quotient):
        return evaluate(dim.dividend, size_of) // dim.divisor
    return size_of(dim) if isinstance(dim, str) else dim


def extremes(dim: Dim, range_of: Callable[[str], tuple[int, int]]) -> tuple[int, int]:
    """Bounds for `dim`, given the least and the most of each of its free sizes."""
    if isinstance(dim, _Quotient):
        low, high = extremes(dim.dividend, range_of)
        return low // dim.divisor, high // dim.divisor
    if not isinstance(dim, _Sum):
        return range_of(dim) if isinstance(dim, str) else (dim, dim)
    terms = [
        [times * math.prod(corner) for corner in itertools.product(*(extremes(x, range_of) for x in term))]
        for term, times in dim.terms.items()
    ]
    return sum(map(min, terms)), sum(map(max, terms))


def _terms(dim: Dim) -> _Terms:
    if isinstance(dim, _Sum):
        return dim.terms
    return {(dim,): 1} if isinstance(dim, str) else {(): dim} if dim else {}


def _text(dim: str) -> str:
    """As a part of a larger expression."""
    if isinstance(dim, _Sum):
        return f"({dim})"
    return dim if isinstance(dim, _Derived) or dim.isidentifier() else repr(dim)


def _term_text(term: _Term, factor: int) -> str:
    number = [] if factor == 1 and term else [str(factor)]
    return "*".join([*number, *map(_text, term)])


def _dim(terms: _Terms) -> Dim | None:
    """The one spelling of a sum."""
    terms = {term: terms[term] for term in sorted(terms, key=lambda term: (-len(term), term)) if terms[term]}
    if not any(terms):
        return terms.get((), 0)
    first = next(iter(terms))
    if terms == {first[:1]: 1}:
        return first[0] if len(first[0]) <= _LONGEST_TEXT else None
    result = _Sum(" + ".join(itertools.starmap(_term_text, terms.items())).replace("+ -", "- "))
    result.terms = terms
    result.is_never_negative = all(factor > 0 and all(map(is_never_negative, term)) for term, factor in terms.items())
    return result if len(result) <= _LONGEST_TEXT else None


def _multiply(first: _Terms, second: _Terms) -> _Terms:
    terms = Counter[_Term]()
    for (left, a), (right, b) in itertools.product(first.items(), second.items()):
        terms[tuple(sorted(left + right))] += a * b
    return terms


def _product(dims: Iterable[Dim]) -> Dim | None:
    result: Dim = 1
    for dim in dims:
        if isinstance(result, int) and isinstance(dim, int):
            result *= dim
        elif (longer := _dim(_multiply(_terms(result), _terms(dim)))) is not None:
            result = longer
        else:
            return None
    return result


def _divide_exactly(dividend: _Terms, divisor: _Terms) -> _Terms | None:
    """Long division, from the term of the highest degree down."""

    def leading(terms: _Terms) -> _Term:
        return max((term for term in terms if terms[term]), key=lambda term: (len(term), term))

    rest, result, first = Counter(dividend), {}, leading(divisor)
    while any(rest.values()):
        term = leading(rest)
        if rest[term] % divisor[first] or Counter(first) - Counter(term):
            return None
        left = tuple(sorted((Counter(term) - Counter(first)).elements()))
        result[left] = rest[term] // divisor[first]
        rest.subtract(_multiply({left: result[left]}, divisor))
    return result
