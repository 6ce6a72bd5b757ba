"""The arguments of `keras.ops` and `tf` functions, which may be tensors, numbers, or lists of both."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.keras.wiring import leaves
from tensorferry.ir import Builder, DType, Value

_KINDS = "buif"


def number_type(name: Any, default: Any = "float32") -> DType:
    """Like the layers, functions compute in float32 whatever precision they were given."""
    name = name["config"]["name"] if isinstance(name, dict) else name or default
    dtype = np.dtype("float32" if "float" in str(name) else name)
    require(dtype.kind in _KINDS, f"the type {name} is not supported")
    return dtype


def tensor(b: Builder, item: Any) -> Value:
    if isinstance(item, Value):
        return item
    require(item is not None, "Keras did not save one of its operands")
    if leaves(item, Value):
        return b.stack(promoted(b, *item), 0)
    array = np.asarray(item)
    is_typed = isinstance(item, np.ndarray) and array.dtype.kind != "f"
    return Value.constant(
        array if is_typed else array.astype(number_type({"i": "int32"}.get(array.dtype.kind, array.dtype)))
    )


def promoted(b: Builder, *items: Any, at_least: str = "bool") -> list[Value]:
    """Tensors of one type. A Python number takes the type of the tensors, unless it is of a higher kind."""
    values = [tensor(b, item) for item in items]
    ranked = [(value.dtype, isinstance(item, Value | np.ndarray)) for value, item in zip(values, items, strict=True)]
    dtype, _ = max([*ranked, (np.dtype(at_least), False)], key=_precedence)
    if dtype.kind in "iu":  # Such as int16 for int8 and uint8.
        typed = [own for own, is_tensor in ranked if is_tensor and own.kind in "iu"]
        dtype = wide if (wide := np.result_type(dtype, *typed)).kind in "iu" else dtype
    return [b.cast(value, dtype) for value in values]


def _precedence(candidate: tuple[DType, bool]) -> tuple[int, bool, int]:
    dtype, is_tensor = candidate
    return "bif".index(dtype.kind.replace("u", "i")), is_tensor, dtype.itemsize


def sizes(b: Builder, item: Any) -> Value:
    """An int64 vector."""
    value = b.cast(tensor(b, item), "int64")
    return value if value.rank == 1 else b.reshape(value, (value.elements,))


def ints(item: Any) -> list[int]:
    """Numbers that must be known now."""
    if isinstance(item, list):
        return [number for part in item for number in ints(part)]
    return item.ints() if isinstance(item, Value) else [int(number) for number in np.ravel(item)]
