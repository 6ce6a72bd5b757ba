"""Tensor lists, of TensorFlow and of TFLite's Flex. With loops unrolled, their elements are known one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.reading.operators import slicing
from tensorferry.ir import Builder, DType, Value, limits


@dataclass(frozen=True, eq=False)
class TensorList:
    items: tuple[Value | None, ...]
    """An element that was never set reads as zeros."""
    dtype: DType
    element_shape: Value | None = None
    grows: bool = False

    def filled(self, b: Builder, element_shape: Value | None = None) -> list[Value]:
        zeros = None if all(self.items) else self.zeros(b, element_shape)
        return [value for item in self.items if (value := item or zeros)]

    def zeros(self, b: Builder, element_shape: Value | None) -> Value:
        for shape in filter(None, (element_shape, self.element_shape)):
            if shape.rank == 1 and shape.is_constant and min(shape.ints(), default=0) >= 0:
                return slicing.fill(b, shape, Value.constant(np.zeros((), self.dtype)))
        like = next(filter(None, self.items), None)
        if like is None:
            raise UnsupportedError("it reads an element that was never set, and whose shape is not known")
        return slicing.fill(b, b.Shape(like), Value.constant(np.zeros((), like.dtype)))

    def with_items(self, indices: Sequence[int], values: Sequence[Value], *, grows: bool = False) -> TensorList:
        length = max(len(self.items), max(indices, default=-1) + 1)
        if min(indices, default=0) < 0 or (length > len(self.items) and not (grows or self.grows)):
            raise InvalidModelError(f"it writes outside a list of {len(self.items)}")
        items = [*self.items, *_unset(length)[len(self.items) :]]
        for index, value in zip(indices, values, strict=True):
            items[index] = value
        return replace(self, items=tuple(items))


def _number(value: Value) -> int:
    (only,) = value.ints()
    return only


def _unset(length: int) -> tuple[None, ...]:
    require(length <= limits.MOST_UNROLLED_STEPS, f"a list may have at most {limits.MOST_UNROLLED_STEPS} elements")
    return (None,) * length


def _length(size: Value) -> int:
    if not size.is_constant:
        raise UnsupportedError("the length of a list must be fixed", hint="give the input shapes with --inputs")
    return _number(size)


def rows(b: Builder, x: Value) -> list[Value]:
    return slicing.unstack(b, x, x.size(0), 0) if _unset(x.size(0)) else []


def _stacked(b: Builder, items: TensorList, element_shape: Value | None = None) -> Value:
    if items.items:
        return b.stack(items.filled(b, element_shape), 0)
    return b.slice(b.Unsqueeze(items.zeros(b, element_shape), [0]), {0: slice(0)})


def reserve(b: Builder, element_shape: Value | None, size: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(_unset(_length(size)), element_dtype, element_shape)


def empty(b: Builder, element_shape: Value, most: Value, *, element_dtype: DType) -> TensorList:
    return TensorList((), element_dtype, element_shape)


def from_tensor(b: Builder, x: Value, element_shape: Value) -> TensorList:
    return TensorList(tuple(rows(b, x)), x.dtype, element_shape)


def get_item(b: Builder, items: TensorList, index: Value, element_shape: Value | None = None) -> Value:
    if not index.is_constant:
        return b.Gather(_stacked(b, items, element_shape), index)
    if not 0 <= _number(index) < len(items.items):
        raise InvalidModelError(f"it reads element {_number(index)} of a list of {len(items.items)}")
    return items.items[_number(index)] or items.zeros(b, element_shape)


def set_item(
    b: Builder, items: TensorList, index: Value, x: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return items.with_items([_number(index)], [x], grows=resize_if_index_out_of_bounds)


def gather(b: Builder, items: TensorList, indices: Value, element_shape: Value | None = None) -> Value:
    if not indices.is_constant:
        return b.Gather(_stacked(b, items, element_shape), indices)
    return _stacked(b, replace(items, items=tuple(items.items[index] for index in indices.ints())), element_shape)


def scatter(b: Builder, x: Value, indices: Value, element_shape: Value, size: Value | None = None) -> TensorList:
    blank = TensorList(_unset(_length(size) if size else 0), x.dtype, element_shape)
    return blank.with_items(indices.ints(), rows(b, x), grows=True)


def concat(b: Builder, items: TensorList, *shapes: Value) -> list[Value]:
    parts = items.filled(b)
    return [b.Concat(*parts, axis=0), b.Concat(*(b.Shape(part, end=1) for part in parts), axis=0)]


def pop(b: Builder, items: TensorList, element_shape: Value) -> list[Any]:
    return [replace(items, items=items.items[:-1]), items.items[-1] or items.zeros(b, element_shape)]


def resize(b: Builder, items: TensorList, size: Value) -> TensorList:
    return replace(items, items=(*items.items, *_unset(_length(size)))[: _length(size)])


def length(b: Builder, items: TensorList) -> Value:
    return Value.constant(np.int32(len(items.items)))


OPERATORS: dict[str, Callable[..., Any]] = {
    "EmptyTensorList": empty,
    "TensorListConcatV2": concat,
    "TensorListFromTensor": from_tensor,
    "TensorListGather": gather,
    "TensorListGetItem": get_item,
    "TensorListLength": length,
    "TensorListPopBack": pop,
    "TensorListPushBack": lambda b, items, x: items.with_items([len(items.items)], [x], grows=True),
    "TensorListReserve": reserve,
    "TensorListResize": resize,
    "TensorListScatter": scatter,
    "TensorListScatterIntoExistingList": lambda b, items, x, at: items.with_items(at.ints(), rows(b, x), grows=True),
    "TensorListScatterV2": scatter,
    "TensorListSetItem": set_item,
    "TensorListStack": _stacked,
}
"""By TensorFlow's names."""
INERT = ("num_elements",)
