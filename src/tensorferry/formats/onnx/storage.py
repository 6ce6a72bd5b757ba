"""Loading and saving with the large tensors kept out of protocol buffers, which would copy them twice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tensorferry.errors import InvalidModelError
from tensorferry.formats.io import wire
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.io.messages import parse_binary
from tensorferry.ir import Array, DType, limits
from tensorferry.ir.onnx import protos

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
LARGE_BYTES = 4096
LARGEST_MESSAGE_BYTES = 2**31 - 2**20
_EXTERNAL_ALIGNMENT = 64


def is_plain(dtype: DType) -> bool:
    """Whether a tensor's raw data is just its array's bytes."""
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


class StoredModel:
    """`model` has no large initializers; they are in `arrays`, as views of the files."""

    def __init__(self, path: Path) -> None:
        self.arrays: dict[str, Array] = {}
        self.files: dict[Path, memoryview] = {}
        self._path = path
        parts: list[bytes | memoryview] = []
        for field in wire.fields(map_file(path)):
            if (field.number, field.kind) == (_GRAPH, wire.BYTES):
                graph = b"".join(inner.whole for inner in wire.fields(field.payload) if not self._take(inner))
                parts += [wire.bytes_header(_GRAPH, len(graph)), graph]
            else:
                parts.append(field.whole)
        self.model: onnx.ModelProto = parse_binary(onnx.ModelProto, b"".join(parts))
        self._load_external_data()

    def _take(self, field: wire.Field) -> bool:
        if (field.number, field.kind) != (_INITIALIZER, wire.BYTES) or len(field.payload) < LARGE_BYTES:
            return False
        members = list(wire.fields(field.payload))
        raw = [member.payload for member in members if member.number == _RAW_DATA]
        header = b"".join(member.whole for member in members if member.number != _RAW_DATA)
        return bool(raw) and self._view(parse_binary(TensorProto, header), raw[-1])

    def _view(self, tensor: TensorProto, data: memoryview) -> bool:
        dtype = protos.dtype_of(tensor.data_type)
        if not is_plain(dtype):
            return False
        if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) * dtype.itemsize != len(data):
            raise InvalidModelError(f"the tensor '{tensor.name}' has {len(data)} bytes, which do not fit its shape")
        self.arrays[tensor.name] = np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
        return True

    def _load_external_data(self) -> None:
        graph = self.model.graph
        for place, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.data_location == TensorProto.EXTERNAL:
                data = self._external_bytes(tensor)
                if len(data) >= LARGE_BYTES and self._view(tensor, data):
                    del graph.initializer[place]
        nodes = [*graph.node, *(node for function in self.model.functions for node in function.node)]
        for tensor in (*graph.initializer, *_tensors_in(nodes)):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.raw_data = bytes(self._external_bytes(tensor))
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")

    def _external_bytes(self, tensor: TensorProto) -> memoryview:
        where = {entry.key: entry.value for entry in tensor.external_data}
        path = file_inside(self._path.parent, where.get("location", ""), self._path)
        if path not in self.files:
            self.files[path] = map_file(path)
        start, data = int(where.get("offset", 0)), self.files[path]
        end = start + int(where["length"]) if "length" in where else len(data)
        if not 0 <= start <= end <= len(data):
            raise InvalidModelError(
                f"{path.name} is too short for the tensor '{tensor.name}'", hint="download it again"
            )
        return data[start:end]


def _tensors_in(nodes: list[onnx.NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
        for body in protos.bodies(node):
            yield from body.initializer
            nodes += body.node


def save_model(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    """Write `model` with `arrays` as more initializers, in a file beside it if a message cannot hold them."""
    headers = {
        name: TensorProto(name=name, dims=array.shape, data_type=protos.element_type_of(array.dtype))
        for name, array in arrays.items()
    }
    if model.ByteSize() + sum(array.nbytes for array in arrays.values()) > LARGEST_MESSAGE_BYTES:
        _save_beside(headers, arrays, path.with_name(f"{path.name}.data"))
        model.graph.initializer.extend(headers.values())
        headers = {}
    graph = model.graph.SerializeToString(deterministic=True)
    model.ClearField("graph")
    prefixes = {}
    for name, header in headers.items():
        start = header.SerializeToString() + wire.bytes_header(_RAW_DATA, arrays[name].nbytes)
        prefixes[name] = wire.bytes_header(_INITIALIZER, len(start) + arrays[name].nbytes) + start
    length = len(graph) + sum(len(prefix) + arrays[name].nbytes for name, prefix in prefixes.items())
    with path.open("wb") as file:
        file.write(model.SerializeToString(deterministic=True) + wire.bytes_header(_GRAPH, length) + graph)
        for name, prefix in prefixes.items():
            file.write(prefix)
            file.write(np.ascontiguousarray(arrays[name]).data)


def _save_beside(headers: Mapping[str, TensorProto], arrays: Mapping[str, Array], path: Path) -> None:
    with path.open("wb") as file:
        for name, header in headers.items():
            file.write(bytes(-file.tell() % _EXTERNAL_ALIGNMENT))
            header.data_location = TensorProto.EXTERNAL
            for key, value in (("location", path.name), ("offset", file.tell()), ("length", arrays[name].nbytes)):
                header.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(arrays[name]).data)


def array_of(tensor: TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, TensorProto):
        return numpy_helper.to_array(tensor)
    values, indices = array_of(tensor.values), array_of(tensor.indices)
    limits.check_tensor_size(tensor.dims, values.dtype)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense
