"""Tensor lists, and TensorFlow 1's tensor arrays. With loops unrolled, their elements are known one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.reading.operators import slicing
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.reads.table import filled_like, number, reads
from tensorferry.ir import Builder, DType, Shape, Value, limits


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
        return filled_like(b, like, 0)

    def with_items(self, indices: Sequence[int], values: Sequence[Value], *, grows: bool = False) -> TensorList:
        length = max(len(self.items), max(indices, default=-1) + 1)
        if min(indices, default=0) < 0 or (length > len(self.items) and not (grows or self.grows)):
            raise InvalidModelError(f"it writes outside a list of {len(self.items)}")
        items = [*self.items, *_unset(length)[len(self.items) :]]
        for index, value in zip(indices, values, strict=True):
            items[index] = value
        return replace(self, items=tuple(items))


def _unset(length: int) -> tuple[None, ...]:
    require(length <= limits.MOST_UNROLLED_STEPS, f"a list may have at most {limits.MOST_UNROLLED_STEPS} elements")
    return (None,) * length


def _length(size: Value) -> int:
    if not size.is_constant:
        raise UnsupportedError("the length of a list must be fixed", hint="give the input shapes with --inputs")
    return number(size)


def _rows(b: Builder, x: Value) -> list[Value]:
    return slicing.unstack(b, x, x.size(0), 0) if _unset(x.size(0)) else []


def _stacked(b: Builder, items: TensorList, element_shape: Value | None = None) -> Value:
    if items.items:
        return b.stack(items.filled(b, element_shape), 0)
    return b.slice(b.Unsqueeze(items.zeros(b, element_shape), [0]), {0: slice(0)})


@reads("TensorListReserve")
def reserve(b: Builder, element_shape: Value, size: Value, *, element_dtype: int) -> TensorList:
    return TensorList(_unset(_length(size)), dtype_of(element_dtype), element_shape)


@reads("EmptyTensorList")
def empty(b: Builder, element_shape: Value, most: Value, *, element_dtype: int) -> TensorList:
    return TensorList((), dtype_of(element_dtype), element_shape)


@reads("TensorListFromTensor")
def from_tensor(b: Builder, x: Value, element_shape: Value) -> TensorList:
    return TensorList(tuple(_rows(b, x)), x.dtype, element_shape)


@reads("TensorListGetItem")
def get_item(b: Builder, items: TensorList, index: Value, element_shape: Value | None = None) -> Value:
    if not index.is_constant:
        return b.Gather(_stacked(b, items, element_shape), index)
    if not 0 <= number(index) < len(items.items):
        raise InvalidModelError(f"it reads element {number(index)} of a list of {len(items.items)}")
    return items.items[number(index)] or items.zeros(b, element_shape)


@reads("TensorListSetItem")
def set_item(
    b: Builder, items: TensorList, index: Value, x: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return items.with_items([number(index)], [x], grows=resize_if_index_out_of_bounds)


@reads("TensorListGather")
def gather(b: Builder, items: TensorList, indices: Value, element_shape: Value | None = None) -> Value:
    if not indices.is_constant:
        return b.Gather(_stacked(b, items, element_shape), indices)
    return _stacked(b, replace(items, items=tuple(items.items[index] for index in indices.ints())), element_shape)


@reads("TensorListScatter", "TensorListScatterV2")
def scatter(b: Builder, x: Value, indices: Value, element_shape: Value, size: Value | None = None) -> TensorList:
    blank = TensorList(_unset(_length(size) if size else 0), x.dtype, element_shape)
    return blank.with_items(indices.ints(), _rows(b, x), grows=True)


@reads("TensorListConcatV2")
def concat(b: Builder, items: TensorList, *shapes: Value) -> list[Value]:
    parts = items.filled(b)
    return [b.Concat(*parts, axis=0), b.Concat(*(b.Shape(part, end=1) for part in parts), axis=0)]


@reads("TensorListPopBack")
def pop(b: Builder, items: TensorList, element_shape: Value) -> list[Any]:
    return [replace(items, items=items.items[:-1]), items.items[-1] or items.zeros(b, element_shape)]


@reads("TensorListResize")
def resize(b: Builder, items: TensorList, size: Value) -> TensorList:
    return replace(items, items=(*items.items, *_unset(_length(size)))[: _length(size)])


reads("TensorListLength")(lambda b, items: Value.constant(np.int32(len(items.items))))
reads("TensorListPushBack")(lambda b, items, x: items.with_items([len(items.items)], [x], grows=True))
reads("TensorListScatterIntoExistingList")(
    lambda b, items, x, indices: items.with_items(indices.ints(), _rows(b, x), grows=True)
)
reads("TensorListStack", inert=["num_elements"])(_stacked)


@reads("TensorArrayV3", inert=("clear_after_read", "identical_element_shapes", "tensor_array_name"))
def array(
    b: Builder, size: Value, *, dtype: int, element_shape: Shape | None = None, dynamic_size: bool = False
) -> list[TensorList]:
    """Its operators pass a number along, the flow, to keep their order. Here the flow carries the elements."""
    sizes = [dim if isinstance(dim, int) else -1 for dim in element_shape or ()]
    shape = None if element_shape is None else Value.constant(np.array(sizes, np.int64))
    return [TensorList(_unset(_length(size)), dtype_of(dtype), shape, dynamic_size)] * 2


reads("TensorArrayConcatV3", inert=["element_shape_except0"])(lambda b, handle, flow: concat(b, flow))
reads("TensorArrayGatherV3", inert=["element_shape"])(lambda b, handle, indices, flow: gather(b, flow, indices))
reads("TensorArrayReadV3")(lambda b, handle, index, flow: get_item(b, flow, index))
reads("TensorArrayScatterV3")(lambda b, handle, indices, x, flow: flow.with_items(indices.ints(), _rows(b, x)))
reads("TensorArraySizeV3")(lambda b, handle, flow: Value.constant(np.int32(len(flow.items))))
reads("TensorArrayWriteV3")(lambda b, handle, index, x, flow: set_item(b, flow, index, x))
