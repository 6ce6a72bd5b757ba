"""Types, shapes and tensors, to and from TensorFlow's messages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.tensorflow.io.protos import DATA_TYPES, REFERENCE, pb
from tensorferry.ir import Array, Dim, DType, Shape, limits
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.ir.types import format_shape

_STORAGE: dict[str, tuple[Any, str]] = {
    "FLOAT": (np.float32, "float_val"),
    "DOUBLE": (np.float64, "double_val"),
    "HALF": (np.float16, "half_val"),
    "BFLOAT16": (ml_dtypes.bfloat16, "half_val"),
    "BOOL": (np.bool_, "bool_val"),
    "STRING": (np.object_, "string_val"),
    **{name: (name.lower(), f"{name.lower()}_val") for name in ("INT64", "UINT32", "UINT64")},
    **{name: (name.lower(), "int_val") for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16")},
    **{f"Q{name}": (name.lower(), "int_val") for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16")},
}
"""Each type in NumPy, and the field that lists its elements."""
_BY_NUMBER: dict[int, tuple[DType, str]] = {
    DATA_TYPES[f"DT_{name}"]: (np.dtype(dtype), field) for name, (dtype, field) in _STORAGE.items()
}
_NUMBERS = {dtype: number for number, (dtype, _) in reversed(_BY_NUMBER.items())}
COMPLEX_TYPES: dict[int, DType] = {DATA_TYPES[f"DT_COMPLEX{bits}"]: np.dtype(f"complex{bits}") for bits in (64, 128)}
"""Constants and inner tensors may have these, but no input."""
_MOST_AXES = 32


def is_tensor_type(number: int) -> bool:
    return number % REFERENCE in _BY_NUMBER


def dtype_of(number: int) -> DType:
    if not is_tensor_type(number):
        name = next((name for name, known in DATA_TYPES.items() if known == number % REFERENCE), number)
        raise UnsupportedError(f"the type {name} is not supported")
    return _BY_NUMBER[number % REFERENCE][0]


def constant_type(number: int) -> DType:
    return COMPLEX_TYPES[number] if number in COMPLEX_TYPES else dtype_of(number)


def type_number(dtype: DType) -> int:
    if dtype not in _NUMBERS or dtype.kind == "O":
        raise UnsupportedError(f"tensors of {dtype} are not written")
    return _NUMBERS[dtype]


def shape_of(proto: Any) -> Shape | None:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else open_dim() for dim in proto.dim)


def input_shape(shape: Shape | None) -> Shape | None:
    """TensorFlow does not name open sizes. Inputs are taken to share their batch."""
    return (BATCH, *shape[1:]) if shape and isinstance(shape[0], str) else shape


def shape_proto(shape: Sequence[Dim] | None) -> Any:
    if shape is None:
        return pb.TensorShapeProto(unknown_rank=True)
    return pb.TensorShapeProto(dim=[pb.Dim(size=dim if isinstance(dim, int) else -1) for dim in shape])


def stored_shape(proto: Any, dtype: DType) -> tuple[int, ...]:
    shape = tuple(dim.size for dim in proto.dim)
    if len(shape) > _MOST_AXES:
        raise InvalidModelError(f"a tensor has {len(shape)} axes")
    limits.check_tensor_size(shape, dtype)
    return shape


def array_from_bytes(data: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype.kind == "O":
        raise UnsupportedError("packed strings are not supported")
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise InvalidModelError(f"{len(data)} bytes do not make a {dtype} tensor of {format_shape(shape)}")
    return np.frombuffer(data, dtype).reshape(shape)


def _listed(tensor: Any, dtype: DType) -> Array:
    if dtype.kind == "c":
        parts = tensor.scomplex_val if dtype == "complex64" else tensor.dcomplex_val
        return np.array(list(parts), np.float64).view(np.complex128).astype(dtype)
    field = _BY_NUMBER[tensor.dtype % REFERENCE][1]
    listed = list(getattr(tensor, field))
    return np.array(listed).astype(np.uint16).view(dtype) if field == "half_val" else np.array(listed, dtype)


def array_of(tensor: Any) -> Array:
    """A list that is shorter than the tensor goes on with its last element, or with zeros if it has none."""
    dtype = constant_type(tensor.dtype)
    shape = stored_shape(tensor.tensor_shape, dtype)
    if content := tensor.tensor_content:
        return array_from_bytes(content, dtype, shape)
    items, count = _listed(tensor, dtype), math.prod(shape)
    if items.size > max(count, 1):
        raise InvalidModelError(f"{items.size} elements do not fit a tensor of {format_shape(shape)}")
    if items.size <= 1:
        return np.broadcast_to(items.reshape(()) if items.size else np.zeros((), dtype), shape)
    return np.pad(items, (0, count - items.size), "edge").reshape(shape)


def is_blank(tensor: Any) -> bool:
    """Whether it has elements, but lists none."""
    is_listed = any(field.name.endswith(("_val", "_content")) for field, _ in tensor.ListFields())
    return not is_listed and all(dim.size for dim in tensor.tensor_shape.dim)


def store_array(tensor: Any, array: Array) -> None:
    tensor.dtype = type_number(array.dtype)
    tensor.tensor_shape.CopyFrom(shape_proto(array.shape))
    tensor.tensor_content = array.tobytes()
