"""Constants, variables, branches and loops. Loops are unrolled, and a branch that cannot be taken is left out."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.reading.operators.lists import TensorList
from tensorferry.formats.tensorflow.io.tensors import array_of, constant_type
from tensorferry.formats.tensorflow.reads.table import filled_like, number, reads
from tensorferry.ir import Array, Builder, Value
from tensorferry.ir.onnx.functions import either


class Calls(Protocol):
    """What translates the functions that control flow calls."""

    def call(self, b: Builder, function: Any, arguments: Sequence[Any]) -> list[Any]: ...

    def count_step(self) -> None: ...


VARIABLES = ("VarHandleOp", "Variable", "VariableV2")
DEAD = object()
"""What a Switch gives to the branch that is not taken, and that branch to its Merge."""
_FOR_GRADIENTS = object()
"""What a branch gives out only for training to read."""

Conditions = frozenset[tuple[Value, bool]]


class Guarded:
    """A value in a branch that is chosen at run time: it counts only if each condition has its given truth."""

    def __init__(self, value: Any, conditions: Conditions) -> None:
        self.value, self.conditions = value, conditions


def guarded(item: Any, conditions: Conditions) -> Any:
    if item is DEAD or not conditions:
        return item
    return Guarded(item.value, item.conditions | conditions) if isinstance(item, Guarded) else Guarded(item, conditions)


def _passed_on(b: Builder, x: Any, *unread: Any) -> list[Any]:
    return [x]


reads("DeepCopy", "GuaranteeConst", "Identity", "ReadVariableOp", "RefIdentity", "Snapshot", "StopGradient")(_passed_on)
reads("CheckNumerics", "CheckNumericsV2", "PreventGradient", inert=["message"])(_passed_on)
reads("EnsureShape", "PlaceholderWithDefault", inert=["shape"])(_passed_on)
reads("FakeParam", "OptionalFromValue", "OptionalNone", inert=["shape"])(lambda b, *kept: _FOR_GRADIENTS)
reads("Print", inert=("first_n", "message", "summarize"))(_passed_on)


@reads("Const")
def constant(
    b: Builder, *, dtype: int | None = None, value: Any = None, stored: Callable[[], Array | None] = lambda: None
) -> Value:
    array = stored()
    if array is not None:
        return Value.constant(array.astype(constant_type(dtype), copy=False) if dtype else array)
    if value is None:
        raise InvalidModelError("it has no value")
    return Value.constant(array_of(value))


@reads(*VARIABLES, inert=("allowed_devices", "container", "debug_name", "shape", "shared_name"))
def variable(b: Builder, *, stored: Callable[[], Array | None] = lambda: None) -> Value:
    """A handle stands for the saved value, since a model that changes it is refused."""
    if (array := stored()) is None:
        hint = "give a frozen graph, a SavedModel with its variables folder, or a .meta file beside its .index file"
        raise InvalidModelError("the file holds no value for it", hint=hint)
    return Value.constant(array)


@reads("Placeholder", "PlaceholderV2", inert=["shape"])
def placeholder(b: Builder) -> Value:
    raise UnsupportedError("it is no input of the signature, or not of a tensor's type", hint="name it in --inputs")


def _truth(b: Builder, condition: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if condition.dims is None:
        return b.Reshape(b.cast(condition, "bool"), np.zeros(0, np.int64))
    return b.Greater(b.Size(condition), 0) if condition.rank else b.cast(condition, "bool")


def choose(b: Builder, condition: Value, taken: Any, otherwise: Any) -> Any:
    """Both are computed, and one is kept. An element of a list that was never set is zeros."""
    if taken is otherwise or taken is _FOR_GRADIENTS:
        return taken
    if otherwise is _FOR_GRADIENTS:
        return otherwise
    if isinstance(taken, TensorList) and isinstance(otherwise, TensorList):
        require(len(taken.items) == len(otherwise.items), "the length of a list depends on the data")
        pairs = zip(taken.items, otherwise.items, strict=True)
        return dataclasses.replace(taken, items=tuple(choose(b, condition, *pair) for pair in pairs))
    taken, otherwise = taken or filled_like(b, otherwise, 0), otherwise or filled_like(b, taken, 0)
    return either(b, condition, taken, otherwise)


@reads("Switch", "RefSwitch")
def switch(b: Builder, x: Any, condition: Value) -> list[Any]:
    if condition.is_constant:
        return [DEAD, x] if number(condition) else [x, DEAD]
    return [Guarded(x, frozenset({(condition, truth)})) for truth in (False, True)]


@reads("Merge", "RefMerge")
def merge(b: Builder, *inputs: Any) -> list[Any]:
    live = {index: item for index, item in enumerate(inputs) if item is not DEAD}
    indices = [Value.constant(np.int32(index)) for index in live]
    if len(live) <= 1:
        return [*live.values(), *indices] or [DEAD, DEAD]
    first, second, *others = live.values()
    is_pair = not others and isinstance(first, Guarded) and isinstance(second, Guarded)
    differing = first.conditions ^ second.conditions if is_pair else set()
    require(len(differing) == 2 and len(dict(differing)) == 1, "its inputs are not the two branches of one condition")
    ((condition, truth),) = first.conditions & differing
    pairs = [pair if truth else pair[::-1] for pair in ([first.value, second.value], indices)]
    return [guarded(choose(b, _truth(b, condition), *pair), first.conditions - differing) for pair in pairs]


@reads("If", "StatelessIf", inert=["output_shapes"])
def branch(b: Builder, condition: Value, *inputs: Any, then_branch: Any, else_branch: Any, calls: Calls) -> list[Any]:
    condition = _truth(b, condition)
    if condition.is_constant:
        return calls.call(b, then_branch if number(condition) else else_branch, inputs)
    pairs = zip(calls.call(b, then_branch, inputs), calls.call(b, else_branch, inputs), strict=True)
    return [choose(b, condition, *pair) for pair in pairs]


@reads("Case", "StatelessCase", inert=["output_shapes"])
def case(b: Builder, index: Value, *inputs: Any, branches: Sequence[Any], calls: Calls) -> list[Any]:
    """An index that is out of range chooses the last branch."""
    if index.is_constant:
        return calls.call(b, branches[number(index) if 0 <= number(index) < len(branches) else -1], inputs)
    results = calls.call(b, branches[-1], inputs)
    for place, function in enumerate(branches[:-1]):
        pairs = zip(calls.call(b, function, inputs), results, strict=True)
        results = [choose(b, b.Equal(index, place), *pair) for pair in pairs]
    return results


@reads("While", "StatelessWhile", inert=("output_shapes", "parallel_iterations"))
def loop(b: Builder, *inputs: Any, cond: Any, body: Any, calls: Calls) -> list[Any]:
    """A loop that the data may end early is unrolled to its fixed bound, and later steps leave the results alone."""
    state, results = list(inputs), list(inputs)
    running: Value | None = None
    while (goes_on := _truth(b, calls.call(b, cond, state)[0])).scalar != 0:
        calls.count_step()
        if not goes_on.is_constant:
            if not _has_fixed_bound(goes_on):
                hint = "if it follows from an open size, fix that with --inputs"
                raise UnsupportedError("loops are unrolled, and this one has no fixed number of steps", hint=hint)
            running = b.And(running, goes_on) if running else goes_on
        before, state = state, calls.call(b, body, state)
        steps = zip(before, state, results, strict=True)
        results = [_kept(b, running, *step) for step in steps] if running else state
    return results


def _has_fixed_bound(condition: Value) -> bool:
    both = condition.produced_by("And")
    return bool(both and any(value.is_constant or value.produced_by("And") for value in both.inputs))


def _kept(b: Builder, running: Value, before: Any, after: Any, result: Any) -> Any:
    if after is before:
        return result
    if isinstance(after, TensorList) and len(before.items) == len(after.items):
        steps = zip(before.items, after.items, result.items, strict=True)
        return dataclasses.replace(after, items=tuple(_kept(b, running, *step) for step in steps))
    return choose(b, running, after, result)
