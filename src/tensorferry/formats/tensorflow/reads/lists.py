"""Tensor lists, and TensorFlow 1's tensor arrays, which are read as such lists."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorferry.formats.reading.operators import lists
from tensorferry.formats.reading.operators.lists import TensorList
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.reads.table import reads
from tensorferry.ir import Builder, Shape, Value


def _with_type_number(make: Callable[..., TensorList]) -> Callable[..., TensorList]:
    return lambda b, shape, size, *, element_dtype: make(b, shape, size, element_dtype=dtype_of(element_dtype))


for _name, _function in lists.OPERATORS.items():
    _is_typed = _function in (lists.empty, lists.reserve)
    reads(_name, inert=lists.INERT)(_with_type_number(_function) if _is_typed else _function)


@reads("TensorArrayV3", inert=("clear_after_read", "identical_element_shapes", "tensor_array_name"))
def array(
    b: Builder, size: Value, *, dtype: int, element_shape: Shape | None = None, dynamic_size: bool = False
) -> list[TensorList]:
    """Its operators pass a number along, the flow, to keep their order. Here the flow carries the elements."""
    sizes = [dim if isinstance(dim, int) else -1 for dim in element_shape or ()]
    shape = None if element_shape is None else Value.constant(np.array(sizes, np.int64))
    return [replace(lists.reserve(b, shape, size, element_dtype=dtype_of(dtype)), grows=dynamic_size)] * 2


reads("TensorArrayConcatV3", inert=["element_shape_except0"])(lambda b, handle, flow: lists.concat(b, flow))
reads("TensorArrayGatherV3", inert=["element_shape"])(lambda b, handle, indices, flow: lists.gather(b, flow, indices))
reads("TensorArrayReadV3")(lambda b, handle, index, flow: lists.get_item(b, flow, index))
reads("TensorArrayScatterV3")(lambda b, handle, indices, x, flow: flow.with_items(indices.ints(), lists.rows(b, x)))
reads("TensorArraySizeV3")(lambda b, handle, flow: lists.length(b, flow))
reads("TensorArrayWriteV3")(lambda b, handle, index, x, flow: lists.set_item(b, flow, index, x))
