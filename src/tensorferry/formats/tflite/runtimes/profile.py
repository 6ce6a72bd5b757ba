"""What one runtime takes, said of the operators as a file has them. Lowering and `inspect` both ask here."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorferry.errors import Declined, UnsupportedError, require
from tensorferry.formats.tflite.builtins import data_of, kind_of, spelled, tensors_of, version_of
from tensorferry.formats.tflite.runtimes import TITLES
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Value
from tensorferry.ir.types import FLOAT32

Condition = Callable[[Emit], object]
"""It refuses an operator through `require`."""

EVERY = "*"
_REAL = ("float", "q")


class _Kernel(NamedTuple):
    most_axes: int
    kinds: frozenset[str]
    newest_version: float


class Profile:
    """A line of `table` has an operator, the most axes that it takes, its types, and perhaps `v3`, its newest version.

    The types are spelled as in `builtins.py`. An operator without any takes every type.
    """

    def __init__(self, name: str, table: str) -> None:
        self.name, self.title = name, TITLES[name]
        self.kernels: dict[str, _Kernel] = {}
        for op, axes, *words in map(str.split, table.strip().splitlines()):
            newest = int(words.pop()[1:]) if words and words[-1].startswith("v") else math.inf
            self.kernels[op] = _Kernel(int(axes), frozenset(map(spelled, words)), newest)
        self._on_form: dict[str, list[Condition]] = {}
        self._on_types: dict[str, list[Condition]] = {}

    def form(self, *ops: str) -> Callable[[Condition], Condition]:
        """Enters a condition on shapes, constants or options, which another spelling of the operator may meet."""
        return functools.partial(_enter, self._on_form, ops)

    def types(self, *ops: str) -> Callable[[Condition], Condition]:
        """Enters a condition that lowering settles last: mostly, on how real numbers are stored."""
        return functools.partial(_enter, self._on_types, ops)

    def check_form(self, operator: Emit) -> None:
        """Whatever way its real numbers may yet be stored."""
        require(operator.op in self.kernels, f"{self.title} has no {operator.op.removeprefix(CUSTOM)}")
        kernel, data, values = self.kernels[operator.op], data_of(operator), all_tensors(operator)
        if data and kernel.kinds and data.dtype == FLOAT32:
            require(any(kind.startswith(_REAL) for kind in kernel.kinds), "it takes no real numbers")
        else:
            self._check_kind(operator)
        most = kernel.most_axes
        require(all(len(value.dims or ()) <= most for value in values), f"{self.title} takes at most {most} axes")
        if not any(value.quant for value in values):
            self._check_version(operator)
        _apply(self._on_form, operator)

    def check(self, operator: Emit) -> None:
        self.check_form(operator)
        self._check_kind(operator)
        self._check_version(operator)
        _apply(self._on_types, operator)

    def obstacle(self, operator: Emit) -> str | None:
        try:
            self.check(operator)
        except UnsupportedError as error:
            return error.message
        return None

    def _check_kind(self, operator: Emit) -> None:
        kinds, data = self.kernels[operator.op].kinds, data_of(operator)
        if kinds and data and kind_of(data) not in kinds:
            raise Declined(f"{self.title} has no {operator.op} for {data.stored_dtype}")

    def _check_version(self, operator: Emit) -> None:
        newest = self.kernels[operator.op].newest_version
        if newest < math.inf and version_of(operator) > newest:
            raise Declined(f"{self.title} takes it up to version {newest}, and this is {version_of(operator)}")


def _enter(conditions: dict[str, list[Condition]], ops: Sequence[str], condition: Condition) -> Condition:
    for op in ops:
        conditions.setdefault(op, []).append(condition)
    return condition


def _apply(conditions: dict[str, list[Condition]], operator: Emit) -> None:
    for condition in (*conditions.get(EVERY, ()), *conditions.get(operator.op, ())):
        condition(operator)


def all_tensors(operator: Emit) -> list[Value]:
    return [value for value in (*tensors_of(operator), *operator.outputs) if value]


def operands(operator: Emit) -> list[Value]:
    """The inputs that are present."""
    return [value for value in tensors_of(operator) if value]


def constant_parameters(operator: Emit) -> None:
    """A condition: of its inputs, only the data is computed."""
    others = [value for value in operands(operator) if value is not data_of(operator)]
    require(all(value.is_constant for value in others), "its parameters must be constants")


def no_empty_tensors(operator: Emit) -> None:
    """A condition."""
    computed = [value for value in all_tensors(operator) if not value.is_constant]
    require(all(0 not in (value.dims or ()) for value in computed), "one of its tensors is empty")


def strides_of(operator: Emit) -> tuple[int, int]:
    return operator.attrs["stride_h"], operator.attrs["stride_w"]


def window_of(pool: Emit) -> tuple[int, int]:
    return pool.attrs["filter_height"], pool.attrs["filter_width"]
