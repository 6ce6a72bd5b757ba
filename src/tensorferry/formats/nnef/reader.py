"""An NNEF model as a source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, TensorferryError
from tensorferry.formats.nnef import GRAPH, QUANTIZATION, parsing
from tensorferry.formats.nnef.container import Container
from tensorferry.formats.nnef.parsing import Document, Operation, flat
from tensorferry.formats.nnef.quantization import Grid
from tensorferry.formats.nnef.reads import COMPOUND, reads
from tensorferry.formats.nnef.reads.table import DTYPES
from tensorferry.formats.nnef.tensors import file_of, read_tensor
from tensorferry.formats.reading.source import Layer, Source, Variable
from tensorferry.ir import Builder, Graph, Value, limits
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.ir.types import format_shape
from tensorferry.text import decode


def read_document(container: Container) -> Document:
    quantization = decode(container.read(QUANTIZATION)) if QUANTIZATION in container else None
    return parsing.parse(decode(container.read(GRAPH)), quantization, COMPOUND, reads.ops)


class NNEFSource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._container = Container(path)
        document = read_document(self._container)
        self._entries = document.quantization
        self.inputs, self.outputs, self.details = document.inputs, document.outputs, {"name": document.name}
        for item in document.operations:
            if item.name in ("external", "variable"):
                self._declare(item)
                continue
            names = [name for name in flat(item.inputs) if isinstance(name, str)]
            self.layers.append(Layer(item.name, next(iter(item.outputs), ""), names, item.outputs, item.attrs, item))
            if item.name == "update":
                self.state[names[0]] = Variable(item.outputs[0], self.tensors[names[0]].stored)
        self.files = self._container.files

    def _declare(self, item: Operation) -> None:
        (name,) = item.outputs
        try:
            self.tensors[name] = (self._external if item.name == "external" else self._variable)(name, item)
        except TensorferryError as error:
            error.message = f"the {item.name} '{name}': {error.message}"
            raise

    def _external(self, name: str, item: Operation) -> Value:
        sizes, dtype = item.attrs["shape"], DTYPES[item.dtype]
        limits.check_tensor_size([max(size, 1) for size in sizes], dtype)
        shape = tuple(size if size > 0 else open_dim() if axis else BATCH for axis, size in enumerate(sizes))
        return Value(
            name, dtype, shape, quant=Grid(self._entries[name], shape).quant if name in self._entries else None
        )

    def _variable(self, name: str, item: Operation) -> Value:
        file, shape, dtype = file_of(item.attrs["label"]), tuple(item.attrs["shape"]), DTYPES[item.dtype]
        data = read_tensor(self._container.read(file), file)
        if (
            np.trim_zeros(np.subtract(data.shape, 1), "b").tolist()
            != np.trim_zeros(np.subtract(shape, 1), "b").tolist()
        ):
            raise InvalidModelError(f"it is {format_shape(shape)}, but {file} is {format_shape(data.shape)}")
        if name in self._entries:
            return Grid(self._entries[name], shape).constant(data.reshape(shape))
        if dtype.kind == "f" and data.dtype.kind != "f":
            raise InvalidModelError(f"{file} holds integers, but {QUANTIZATION} does not say what they stand for")
        if dtype.kind != "f" and not np.array_equal(data.astype(dtype), data):
            raise InvalidModelError(f"the numbers of {file} do not fit {dtype}")
        return Value.constant(data.reshape(shape).astype(dtype, copy=False))

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        known = {name: self._as_declared(b, name, value) for name, value in zip(layer.inputs, inputs, strict=True)}

        def operand(item: Any) -> Any:
            if isinstance(item, list):
                return [operand(part) for part in item]
            if isinstance(item, str):
                return known[item]
            kind = "logical" if isinstance(item, bool) else "integer" if isinstance(item, int) else "scalar"
            return Value.constant(np.array(item, DTYPES[kind]))

        results = reads.translate(
            b, layer.op, operand(layer.raw.inputs), layer.attrs, dtype=DTYPES.get(layer.raw.dtype)
        )
        if len(results) != len(layer.outputs):
            raise InvalidModelError(f"it has {len(results)} results, not {len(layer.outputs)}")
        return [self._stored(b, layer, name, value) for name, value in zip(layer.outputs, results, strict=True)]

    def _as_declared(self, b: Builder, name: str, value: Value) -> Value:
        """An input whose grid no integer type can stand for arrives as floats, and is rounded here."""
        if name in self._entries and name in self.inputs and not value.quant:
            return Grid(self._entries[name], value.shape).rounded(b, value)
        return value

    def _stored(self, b: Builder, layer: Layer, name: str, value: Value) -> Value:
        limits.check_tensor_size([value.elements], value.dtype)
        if layer.op == "update":
            return b.requantize(value, self.tensors[layer.inputs[0]].quant)
        if name in self._entries and value.dtype.kind == "f":
            return Grid(self._entries[name], value.shape).rounded(b, value)
        return b.requantize(value, None) if layer.op == "copy" or name in self.outputs else value

    def finish(self, graph: Graph) -> None:
        computed = [entry for name, entry in self._entries.items() if name not in self.tensors]
        if any(entry.get("signed") and entry.get("symmetric") for entry in computed):
            graph.notes.append("a symmetric activation may reach the lowest integer too, as it does in tract")
