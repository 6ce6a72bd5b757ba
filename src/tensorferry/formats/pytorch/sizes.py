"""Open sizes: the expressions and guards that a file holds as text, which is parsed and never evaluated."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tensorferry.errors import InvalidModelError, TensorferryError
from tensorferry.formats.pytorch.schema import TensorType
from tensorferry.ir import Value, dims
from tensorferry.ir.dims import Dim
from tensorferry.ir.types import compatible, format_shape

_EXPORT_OPEN = "export it again with these sizes, or leave them open with dynamic_shapes="
_SYMBOL = re.compile(r"Symbol\('(\w+)'")
_SIZE_IN_A_GUARD = re.compile(r"L((?:\['?\w+'?\])+)\.size\(\)\[(\d+)\]")
_LARGEST_EXPONENT = 8
_LEAST_TRACED = 2
"""Export takes an open size to be at least this, and PyTorch itself then accepts smaller ones."""


def _with_divisor(function: Callable[[Dim, int], Dim | None]) -> Callable[..., Dim | None]:
    return lambda dim, divisor: function(dim, divisor) if isinstance(divisor, int) and divisor > 0 else None


def _on_numbers(function: Callable[..., int]) -> Callable[..., Dim | None]:
    return lambda *operands: function(*operands) if all(isinstance(x, int) for x in operands) else None


def _power(base: Dim, exponent: Dim) -> Dim | None:
    is_small = isinstance(exponent, int) and 0 <= exponent <= _LARGEST_EXPONENT
    return dims.product([base] * int(exponent)) if is_small else None


_FUNCTIONS: dict[str, Callable[..., Dim | None]] = {
    "Integer": _on_numbers(int),
    **dict.fromkeys(("Add", "UAdd", "Identity"), lambda *terms: dims.total(terms)),
    **dict.fromkeys(("Mul", "Mult"), lambda *factors: dims.product(factors)),
    "Sub": lambda first, second: dims.total([first], less=[second]),
    "USub": lambda dim: dims.total([], less=[dim]),
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _with_divisor(dims.quotient)),
    **dict.fromkeys(("Mod", "PythonMod"), _with_divisor(dims.remainder)),
    **dict.fromkeys(("Max", "max"), _on_numbers(max)),
    **dict.fromkeys(("Min", "min"), _on_numbers(min)),
    "And": _on_numbers(lambda *truths: all(truths)),
    "Or": _on_numbers(lambda *truths: any(truths)),
    "Not": _on_numbers(operator.not_),
    "Eq": _on_numbers(operator.eq),
    "NotEq": _on_numbers(operator.ne),
    "Lt": _on_numbers(operator.lt),
    "LtE": _on_numbers(operator.le),
    "Gt": _on_numbers(operator.gt),
    "GtE": _on_numbers(operator.ge),
}
"""By SymPy's names, and by those of Python's syntax tree."""


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError):
        raise InvalidModelError(f"{text!r:.80} is no expression of sizes") from None


def _size(node: ast.expr, known: Mapping[str, Dim]) -> Dim | None:
    """None where it cannot be told."""
    function: str | ast.AST
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return known.get(name)
        case ast.Subscript():
            return known.get(_input_axis(node))
        case ast.Call(ast.Name(function), operands) | ast.BoolOp(function, operands):
            pass
        case ast.BinOp(left, function, right) | ast.Compare(left, [function], [right]):
            operands = [left, right]
        case ast.UnaryOp(function, operand):
            operands = [operand]
        case _:
            return None
    compute = _FUNCTIONS.get(function if isinstance(function, str) else type(function).__name__)
    sizes = [_size(operand, known) for operand in operands]
    result = compute(*sizes) if compute and None not in sizes else None
    return None if isinstance(result, int) and result.bit_length() > 64 else result


def _input_axis(node: ast.expr) -> str:
    """A guard's `L['args'][0].size()[2]` is "args_0_size_2"."""
    return "_".join(re.findall(r"\w+", ast.unparse(node))[1:]).lower()


def _as_users_write_it(size: re.Match[str]) -> str:
    name = "_".join(re.findall(r"\w+", size[1])).lower()
    return f"{name}.shape[{size[2]}]"


def _solved(expression: str, symbol: str, size: int, known: Mapping[str, Dim]) -> int | None:
    """The value of `symbol` that comes closest to making a linear expression `size`."""
    start, after = (_size(_parsed(expression), {**known, symbol: guess}) for guess in (0, 1))
    is_linear = isinstance(start, int) and isinstance(after, int) and after != start
    return (size - int(start or 0)) // (int(after or 0) - int(start or 0)) if is_linear else None


def _bound(pairs: Sequence[tuple[int | str, Dim]]) -> dict[str, Dim]:
    """The symbols that follow from expressions having these sizes."""
    known: dict[str, Dim] = {}
    fixed = [(text, size) for text, size in pairs if isinstance(text, str) and isinstance(size, int)]
    for text, size in sorted(fixed, key=lambda pair: len(pair[0])):
        missing = list(set(_SYMBOL.findall(text)) - known.keys())
        if len(missing) == 1 and (value := _solved(text, missing[0], size, known)) is not None:
            known[missing[0]] = value
    return known


class OpenSizes:
    """The symbols in the shapes of a program's inputs, and what the export assumed of them."""

    def __init__(self, inputs: Mapping[str, TensorType], program: Mapping[str, Any]) -> None:
        self._inputs, self._ranges = inputs, program["range_constraints"]
        self._guards: list[str] = program.get("guards_code", [])
        pairs = [pair for kind in inputs.values() for pair in zip(kind.sizes, kind.example_sizes, strict=True)]
        self._symbols: dict[str, Dim] = {name: name for text, _ in pairs for name in _SYMBOL.findall(str(text))}
        self._examples = _bound(pairs)
        self._known = self._symbols

    def shape_of(self, kind: TensorType) -> list[Dim | None]:
        return [size if isinstance(size, int) else _size(_parsed(size), self._known) for size in kind.sizes]

    @property
    def examples(self) -> dict[str, int]:
        """Of the symbols that are still open."""
        return {name: int(size) for name, size in self._examples.items() if self._known[name] == name}

    def accept(self, inputs: Mapping[str, Value]) -> None:
        """Take the sizes that the user fixed, and give them to the other inputs that share them."""
        given = {name: inputs[name] for name in self._inputs}
        pairs = [pair for name, x in given.items() for pair in zip(self._inputs[name].sizes, x.shape, strict=True)]
        self._known = self._symbols | _bound(pairs)
        for name, value in given.items():
            exported = self.shape_of(self._inputs[name])
            shape = tuple(own if dim is None else dim for own, dim in zip(value.shape, exported, strict=True))
            if not compatible(shape, value.shape):
                message = f"the input '{name}' cannot be {format_shape(value.shape)}"
                raise TensorferryError(f"{message}: as it was exported, it is {format_shape(shape)}", hint=_EXPORT_OPEN)
            value.dims = tuple(
                own if isinstance(own, int) else dim for own, dim in zip(value.shape, shape, strict=True)
            )
        if broken := [text for text, truth in self._conditions() if truth is False]:
            raise TensorferryError("it was not exported for these sizes", problems=broken, hint=_EXPORT_OPEN)

    def assumptions(self) -> list[str]:
        """The conditions on the sizes that stay open. That a size is not 1 is always assumed, and is left out."""
        texts = (text for text, truth in self._conditions() if truth is None and not text.endswith("!= 1"))
        return list(dict.fromkeys(texts)) if self.examples else []

    def _conditions(self) -> Iterator[tuple[str, bool | None]]:
        for name, bounds in self._ranges.items():
            size, low, high = self._known.get(name), bounds["min_val"] or 0, bounds["max_val"]
            if size is not None and (low > _LEAST_TRACED or high is not None):
                low, axis = low if low > _LEAST_TRACED else 0, self._axis_with(name)
                text = " <= ".join(str(part) for part in (low, axis, high) if part)
                yield text, low <= size <= (size if high is None else high) if isinstance(size, int) else None
        sizes = {
            f"{name}_size_{axis}": size
            for name, kind in self._inputs.items()
            for axis, size in enumerate(self.shape_of(kind))
            if size is not None
        }
        for guard in self._guards:
            truth = _size(_parsed(guard), sizes)
            yield _SIZE_IN_A_GUARD.sub(_as_users_write_it, guard), None if truth is None else bool(truth)

    def _axis_with(self, symbol: str) -> str:
        axes = ((name, axis, size) for name, kind in self._inputs.items() for axis, size in enumerate(kind.sizes))
        places = (f"{name}.shape[{axis}]" for name, axis, size in axes if str(size).startswith(f"Symbol('{symbol}'"))
        return next(places, symbol)
