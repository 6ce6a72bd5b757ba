"""TFLite's schema, as LiteRT ships it, and its tensors as values."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.ir import Array, DType, Quantization, Value, limits
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.ir.types import inverse

fb: Any = schema_py_generated
DOMAIN = "tflite::"
CUSTOM = "CUSTOM:"
"""What the name of a custom operator starts with."""
DETECTION_POSTPROCESS = f"{CUSTOM}TFLite_Detection_PostProcess"


_ODD_TYPES = {"STRING": object, "RESOURCE": object, "VARIANT": object, "BFLOAT16": ml_dtypes.bfloat16}
_PACKED = {"INT4": (np.int8, 4), "UINT4": (np.uint8, 4), "INT2": (np.int8, 2)}
_ENUMS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType", "mode": "MirrorPadMode"}


@functools.cache
def names_of(enum: str) -> dict[int, str]:
    return {number: name for name, number in vars(getattr(fb, enum)).items() if not name.startswith("_")}


@functools.cache
def _snake(name: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", name).lower()


def options_as_attrs(options: Any) -> dict[str, Any]:
    """A table of options with the schema's own field names, and names in place of its enums' numbers."""
    attrs = (
        {
            _snake(name): value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in vars(options).items()
        }
        if options
        else {}
    )
    return {
        name: names_of(_ENUMS[name])[value] if name in _ENUMS else value
        for name, value in attrs.items()
        if value is not None
    }


def attrs_as_options(table: str, attrs: Mapping[str, Any]) -> Any:
    options = getattr(fb, f"{table}T")()
    fields = {_snake(name): name for name in vars(options)}
    for name, value in attrs.items():
        setattr(options, fields[name], getattr(getattr(fb, _ENUMS[name]), value) if name in _ENUMS else value)
    return options


def dtype_of(tensor_type: int) -> DType:
    name = names_of("TensorType").get(tensor_type, "")
    try:
        return np.dtype(_PACKED[name][0] if name in _PACKED else _ODD_TYPES.get(name, name.lower()))
    except TypeError:
        raise UnsupportedError(f"the tensor type {name or tensor_type} is not supported") from None


def type_of(dtype: DType) -> int:
    name = "STRING" if dtype.kind == "O" else dtype.name.upper()
    if not hasattr(fb.TensorType, name) or name in _PACKED:
        raise UnsupportedError(f"TFLite has no type {dtype}")
    return int(getattr(fb.TensorType, name))


def operator_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == fb.BuiltinOperator.CUSTOM:
        return CUSTOM + (code.customCode or b"").decode(errors="replace")
    return names_of("BuiltinOperator").get(number, f"builtin {number}")


def indices(vector: Any) -> list[int]:
    return [] if vector is None else [int(index) for index in vector]


def tensor_value(subgraph: Any, tensor: Any, name: str, buffers: Sequence[memoryview | None]) -> Value:
    data = buffers[tensor.buffer] if tensor.buffer else None
    blocks = blocks_of(tensor)
    scales = subgraph.tensors[blocks.scales] if blocks else None
    require(not scales or not blocks_of(scales), "the scales of its blocks are in blocks")
    value = value_of(tensor, name, data, tensor_value(subgraph, scales, name, buffers).array if scales else None)
    if data is None and value.dims and 0 in value.dims and value.is_static:
        return Value.constant(np.zeros(value.static_shape, value.stored_dtype), name, quant=value.quant)
    return value


def blocks_of(tensor: Any) -> Any:
    """The details of a quantization in blocks, which name another tensor as their scales."""
    is_in_blocks = (
        tensor.quantization and tensor.quantization.detailsType == fb.QuantizationDetails.BlockwiseQuantization
    )
    return tensor.quantization.details if is_in_blocks else None


def value_of(tensor: Any, name: str, data: memoryview | None, block_scales: Array | None = None) -> Value:
    shape = [] if tensor.shape is None else tensor.shape.tolist()
    dtype = dtype_of(tensor.type)
    bits = _PACKED.get(names_of("TensorType")[tensor.type], (None, None))[1]
    if block_scales is None:
        quant = _quantization(tensor.quantization, dtype, shape, bits)
    else:
        blocks = blocks_of(tensor)
        is_plain = blocks.zeroPoints <= 0 and getattr(blocks, "blockShape", None) is None
        require(is_plain and len(shape) == 2, "blocks must be symmetric, and lie along the rows of a matrix")
        quant = Quantization(block_scales.reshape(shape[0], -1), 0, dtype, 1, bits, block_size=blocks.blockSize)
    if data is not None:
        limits.check_tensor_size(shape, dtype)
        return Value.constant(_decode(tensor, data, dtype, shape, bits), name, quant=quant)
    signature = (
        shape
        if tensor.shapeSignature is None or len(tensor.shapeSignature) != len(shape)
        else tensor.shapeSignature.tolist()
    )
    return Value(
        name,
        dtype,
        [size if size >= 0 else open_dim() if axis else BATCH for axis, size in enumerate(signature)],
        quant=quant,
    )


def _quantization(parameters: Any, dtype: DType, shape: list[int], bits: int | None) -> Quantization | None:
    if parameters and parameters.detailsType:
        raise UnsupportedError("quantization of a custom kind is not supported")
    if dtype.kind not in "iu" or not parameters or parameters.scale is None or not parameters.scale.any():
        return None
    zero_point = 0 if parameters.zeroPoint is None or not len(parameters.zeroPoint) else parameters.zeroPoint
    # Early converters gave a depthwise bias the axis of its weights.
    return Quantization(
        parameters.scale, zero_point, dtype, 0 if len(shape) == 1 else parameters.quantizedDimension, bits
    )


def _decode(tensor: Any, data: memoryview, dtype: DType, shape: list[int], bits: int | None) -> Array:
    count = math.prod(shape)
    if dtype.kind == "O":
        ends = np.frombuffer(data, np.int32, count + 1, 4).tolist()
        flat = np.array(
            [bytes(data[a:z]).decode(errors="surrogateescape") for a, z in itertools.pairwise(ends)], object
        )
    elif bits:
        fields = np.frombuffer(data, np.uint8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        flat = (fields.view(dtype) >> (8 - bits)).reshape(-1)[:count]
    else:
        flat = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    if tensor.sparsity:
        return _densify(tensor.sparsity, flat, shape)
    if flat.size < count:
        raise InvalidModelError(f"a tensor of {count} elements has data for {flat.size}")
    return flat[:count].reshape(shape)


def _densify(sparsity: Any, values: Array, shape: list[int]) -> Array:
    """Each level of the traversal is dense, or lists its indices in compressed rows."""
    order, blocked = sparsity.traversalOrder.tolist(), [] if sparsity.blockMap is None else sparsity.blockMap.tolist()
    coordinates = np.zeros((1, 0), np.int64)
    for level in sparsity.dimMetadata:
        if level.format == fb.DimensionType.DENSE:
            limits.check_tensor_size((len(coordinates), level.denseSize, len(order)), np.int64)
            counts, cells = level.denseSize, np.tile(np.arange(level.denseSize), len(coordinates))
        else:
            counts, cells = np.diff(level.arraySegments.values.astype(np.int64)), level.arrayIndices.values
            if np.sum(counts) != len(cells):
                raise InvalidModelError("a sparse tensor's rows do not fit its indices")
        coordinates = np.column_stack([np.repeat(coordinates, counts, axis=0), cells])
    by_axis = coordinates[:, list(inverse(order))]
    for place, axis in enumerate(blocked, len(shape)):
        by_axis[:, axis] = by_axis[:, axis] * sparsity.dimMetadata[order.index(place)].denseSize + by_axis[:, place]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(by_axis[:, : len(shape)].T)] = values
    return dense


def encode(value: Value) -> tuple[int, Array]:
    """A constant's tensor type, and an array whose bytes are its buffer."""
    data = value.stored
    if value.quant and value.quant.bits == 4 and value.quant.dtype == "int8":
        nibbles = np.pad(data.reshape(-1), (0, data.size % 2)).view(np.uint8) & 0xF
        return fb.TensorType.INT4, nibbles[::2] | nibbles[1::2] << 4
    if data.dtype.kind == "O":
        texts = [item.encode(errors="surrogateescape") for item in data.flat]
        header = np.array([len(texts), *np.cumsum([4 * len(texts) + 8, *map(len, texts)])], np.int32)
        return fb.TensorType.STRING, np.frombuffer(header.tobytes() + b"".join(texts), np.uint8)
    return type_of(data.dtype), data
