"""A lowered graph as graph.nnef, graph.quant and the tensors' files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.formats.nnef import GRAPH, QUANTIZATION
from tensorferry.formats.nnef.container import write_container
from tensorferry.formats.nnef.quantization import arguments_of
from tensorferry.formats.nnef.tensors import file_of, tensor_bytes
from tensorferry.formats.nnef.writes import Shaped
from tensorferry.formats.nnef.writes.layers import Pair, table_for
from tensorferry.formats.nnef.writes.table import TYPE_NAMES, invocation
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Builder, Graph, Quantization, Value
from tensorferry.ir.naming import Namer

_LONGEST_LABEL = 80


def write_nnef(graph: Graph, path: Path, with_borders: bool) -> int:
    """Returns the number of operations."""
    table, document = table_for(with_borders), _Document(graph)
    for value in graph.inputs:
        document.declare("external", value.name, value)
    for entry in graph.state:
        document.variable(entry.value.name, Value.constant(entry.initial, quant=entry.value.quant))
    for node, call in table.translate_graph(graph).items():
        document.assign(node.output.name, call, node.output.quant)
    for entry in graph.state:
        update = invocation("update", entry.value, entry.updated)
        document.assign(document.namer(f"{entry.value.name}_next"), update, entry.value.quant)
    write_container(path, document.files())
    return len(document.operations)


class _Document:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.namer = Namer()
        for value in graph.values:
            self.namer(value.name)
        # A label names a file, and some file systems do not tell the cases apart.
        self.labeller = Namer(lambda name: name.lower()[-_LONGEST_LABEL:])
        self.declarations: list[str] = []
        self.operations: list[str] = []
        self.entries: list[str] = []
        self.tensors: dict[str, Value] = {}
        self.constants: dict[Shaped, str] = {}
        self.named: set[Value] = set()

    def describe(self, name: str, quant: Quantization | None) -> None:
        if quant:
            operation, arguments = arguments_of(quant)
            self.entries.append(f'"{name}": {_text_of(operation, [], arguments)};\n')

    def declare(self, kind: str, name: str, value: Value, **attrs: str) -> None:
        call = _text_of(f"{kind}<{TYPE_NAMES[value.dtype.name]}>", [], {"shape": value.static_shape, **attrs})
        self.declarations.append(f"    {name} = {call};\n")
        self.describe(name, value.quant)

    def variable(self, name: str, constant: Value) -> None:
        self.tensors[label := self.labeller(name)] = constant
        self.declare("variable", name, constant, label=label)

    def assign(self, name: str, call: Emit, quant: Quantization | None) -> None:
        names: dict[Emit, str] = {}
        for part in call.flattened():
            names[part] = name if part is call else self.namer(f"{name}_{part.op}")
            operands = [self.operand(item, names) for item in part.inputs]
            self.operations.append(f"    {names[part]} = {_text_of(part.op, operands, part.attrs)};\n")
        self.describe(name, quant)

    def operand(self, item: Any, names: Mapping[Emit, str]) -> str:
        if isinstance(item, list):
            return f"[{', '.join(self.operand(part, names) for part in item)}]"
        if isinstance(item, Emit):
            return names[item]
        if isinstance(item, Value) and not item.is_constant:
            return item.name
        if isinstance(item, Value | Shaped):
            return self.constant(item if isinstance(item, Shaped) else Shaped(item, item.static_shape))
        return _literal(item)

    def constant(self, item: Shaped) -> str:
        if item not in self.constants:
            self.constants[item] = self.namer(item.value.name) if item.value in self.named else item.value.name
            self.named.add(item.value)
            self.variable(self.constants[item], Builder().reshape(item.value.detached(), item.shape))
        return self.constants[item]

    def files(self) -> Iterator[tuple[str, bytes]]:
        inputs, outputs = (", ".join(value.name for value in side) for side in (self.graph.inputs, self.graph.outputs))
        body = "".join([*self.declarations, "\n", *self.operations])
        yield GRAPH, f"version 1.0;\n\ngraph main({inputs}) -> ({outputs})\n{{\n{body}}}\n".encode()
        if self.entries:
            yield QUANTIZATION, "".join(self.entries).encode()
        for label, value in self.tensors.items():
            yield file_of(label), tensor_bytes(value.stored, bool(value.quant))


def _text_of(name: str, operands: list[str], attrs: Mapping[str, Any]) -> str:
    return f"{name}({', '.join([*operands, *(f'{key} = {_literal(value)}' for key, value in attrs.items())])})"


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"({items})" if isinstance(value, Pair) else f"[{items}]"
    if isinstance(value, str):
        return f"'{value}'"
    return str(np.float32(value) if isinstance(value, float) else value).lower()
