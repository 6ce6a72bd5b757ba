"""The flatbuffer itself. LiteRT's own packing neither aligns buffers nor spares copies of them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from tensorferry.formats.tflite import IDENTIFIER
from tensorferry.formats.tflite.schema import fb
from tensorferry.formats.writing.sharing import SharedArrays
from tensorferry.ir import Array

_ALIGNMENT = 16
_SCHEMA_VERSION = 3
_LAST_OLD_CODE = 127
LARGEST_FLATBUFFER_BYTES = 2**31 - 2**26
_SHARED_UP_TO_BYTES = 256
_BYTES_PER_TABLE = 512


class _Buffer:
    """Stands in for the schema's class of that name when the model is packed."""

    def __init__(self, array: Array | None) -> None:
        self.array, self.offset = array, 0

    def Pack(self, builder: Any) -> Any:
        array, data = self.array, None
        if array is not None and not self.offset:
            builder.StartVector(1, array.nbytes, _ALIGNMENT)
            builder.head -= array.nbytes
            np.frombuffer(builder.Bytes, array.dtype, array.size, builder.head).reshape(array.shape)[...] = array
            data = builder.EndVector()
        fb.BufferStart(builder)
        if data is not None:
            fb.BufferAddData(builder, data)
        elif array is not None:
            fb.BufferAddOffset(builder, self.offset)
            fb.BufferAddSize(builder, array.nbytes)
        return fb.BufferEnd(builder)


class Container:
    """What the subgraphs of a model share."""

    def __init__(self) -> None:
        self.subgraphs: list[Any] = []
        self.signatures: list[Any] = []
        self.metadata: list[Any] = []
        self._buffers = [_Buffer(None)]
        self._shared: dict[object, int] = {}
        self._arrays = SharedArrays()
        self._codes: dict[tuple[int, int, bytes | None], int] = {}

    def add_array(self, array: Array) -> int:
        if not array.size:
            return 0
        if array.nbytes <= _SHARED_UP_TO_BYTES:
            key: object = array.tobytes()
        else:
            # By its memory, since a graph that is carried over has the same weights as plain bytes.
            array = self._arrays.add(array)
            key = (array.ctypes.data, array.nbytes) if array.flags.c_contiguous else id(array)
        if key not in self._shared:
            self._shared[key] = len(self._buffers)
            self._buffers.append(_Buffer(array))
        return self._shared[key]

    def add_bytes(self, data: memoryview | None) -> int:
        return 0 if data is None else self.add_array(np.frombuffer(data, np.uint8))

    def code(self, number: int, version: int, custom: bytes | None = None) -> int:
        return self._codes.setdefault((number, version, custom), len(self._codes))

    def code_like(self, code: Any) -> int:
        return self.code(max(code.builtinCode, code.deprecatedBuiltinCode), code.version, code.customCode)

    @property
    def buffers(self) -> list[memoryview | None]:
        """As a reader would find them."""
        arrays = (buffer.array for buffer in self._buffers)
        return [None if x is None else np.ascontiguousarray(x).reshape(-1).view(np.uint8).data for x in arrays]

    def model(self, description: str | bytes = "") -> Any:
        codes = [
            fb.OperatorCodeT(min(number, _LAST_OLD_CODE), custom, version, number)
            for number, version, custom in self._codes
        ]
        model = fb.ModelT(_SCHEMA_VERSION, codes, self.subgraphs, description, self._buffers)
        model.metadata, model.signatureDefs = self.metadata or None, self.signatures
        return model

    def save(self, path: Path, description: str | bytes) -> None:
        model = self.model(description)
        filled = [(buffer, buffer.array) for buffer in self._buffers if buffer.array is not None]
        size = sum(array.nbytes for _, array in filled)
        outside = filled if size > LARGEST_FLATBUFFER_BYTES else []
        if outside:
            # Offsets take the same room whatever they are, so a first packing tells where the data can start.
            for buffer, _ in outside:
                buffer.offset = 1
            end, size = len(self._pack(model, 0)), 0
            for buffer, array in outside:
                buffer.offset = end + -end % _ALIGNMENT
                end = buffer.offset + array.nbytes
        with path.open("wb") as file:
            file.write(self._pack(model, size))
            for buffer, array in outside:
                file.write(bytes(buffer.offset - file.tell()))
                file.write(np.ascontiguousarray(array).data)

    def _pack(self, model: Any, data_bytes: int) -> memoryview:
        tensors = [tensor for subgraph in self.subgraphs for tensor in subgraph.tensors]
        scales = sum(len(t.quantization.scale) for t in tensors if t.quantization and t.quantization.scale is not None)
        room = data_bytes + _BYTES_PER_TABLE * (len(tensors) + 8) + 12 * scales
        builder = flatbuffers.Builder(min(room, flatbuffers.Builder.MAX_BUFFER_SIZE))
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return memoryview(builder.Bytes)[builder.Head() :]
