"""A model's operators as plain data: a file's own layers, or the nodes of a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorferry.formats.reading.source import Layer, Source
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.facts import macs
from tensorferry.ir.naming import unique_names
from tensorferry.ir.nodes import REFUSAL
from tensorferry.summary import describe_tensor
from tensorferry.tools.inspect import costs

Entry: TypeAlias = dict[str, Any]

_MOST_ELEMENTS = 16
_DEEPEST_ATTRIBUTE = 4


def describe(name: str, value: Value | None) -> Entry:
    """As in a conversion's summary. A constant has its range too, and its numbers if they are few."""
    if value is None:
        return {"name": name, "shape": None, "dtype": None}
    entry = {key: item for key, item in describe_tensor(value).items() if key not in ("source_name", "perm")}
    entry["name"] = name
    if value.quant:
        entry |= {"bits": value.quant.bits, **({} if value.quant.axis is None else {"axis": value.quant.axis})}
        entry |= {"block_size": value.quant.block_size} if value.quant.block_size else {}
    if value.is_constant:
        entry["constant"] = True
        if value.elements and value.dtype.kind in "fiu":
            real = value.array
            entry |= {"min": real.min().item(), "max": real.max().item()}
        if value.elements <= _MOST_ELEMENTS:
            entry["values"] = plain(value.stored.reshape(-1))
    return entry


def plain(item: Any, depth: int = 0) -> Any:
    """An attribute as JSON. What is large or foreign is only named."""
    if isinstance(item, np.ndarray | np.generic):
        return plain(item.tolist(), depth) if item.size <= _MOST_ELEMENTS else f"{item.dtype}{list(item.shape)}"
    if isinstance(item, bytes):
        return item[:200].decode(errors="replace")
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, Mapping) and depth < _DEEPEST_ATTRIBUTE:
        return {str(key): plain(each, depth + 1) for key, each in item.items()}
    if isinstance(item, Sequence) and depth < _DEEPEST_ATTRIBUTE:
        return [plain(each, depth + 1) for each in item]
    text = " ".join(str(item).split())
    return text if len(text) <= 200 and " at 0x" not in text else type(item).__name__


def _entry(layer: Layer, tensors: Mapping[str, Value], nodes: Sequence[Node]) -> Entry:
    def described(names: Iterable[str]) -> list[Entry]:
        return [describe(name, tensors.get(name)) for name in names if name]

    inputs, weights = described(layer.inputs), costs.parameters(nodes)
    if not any(entry.get("constant") for entry in inputs):  # Some formats keep the weights inside the layer.
        inputs += [describe(value.name or f"{layer.name}/{number}", value) for number, value in enumerate(weights)]
    entry: Entry = {"name": layer.name, "op": layer.op, "inputs": inputs, "outputs": described(layer.outputs)}
    entry |= {"attributes": plain(layer.attrs), "macs": sum(map(macs, nodes))}
    entry["parameters"] = sum(value.elements for value in weights)
    refusal = next((node.attrs[REFUSAL] for node in nodes if REFUSAL in node.attrs), None)
    return {**entry, "problem": refusal} if refusal else entry


def list_layers(
    source: Source, layers: Sequence[Layer], known: Mapping[str, Value], nodes: Iterable[Node]
) -> list[Entry]:
    """`known` are the tensors as reading found them, and `nodes` what the layers were translated to."""
    by_name = defaultdict(list)
    for node in nodes:
        by_name[node.name].append(node)
    stated = {name: value for name, value in source.tensors.items() if value.is_constant or name not in known}
    tensors = {**known, **stated}
    for layer in layers:
        # A layer that does nothing at inference, such as Dropout, has left no value of its own.
        if len(layer.inputs) == len(layer.outputs) == 1 and layer.name not in by_name and layer.inputs[0] in known:
            tensors.setdefault(layer.outputs[0], tensors[layer.inputs[0]])
    return [_entry(layer, tensors, by_name.pop(layer.name, ())) for layer in layers]


def list_nodes(graph: Graph) -> list[Entry]:
    """Each has the name of its result, and as `layer` that of the source's layer which it came from."""
    names = unique_names(graph)
    tensors = {name: value for value, name in names.items()}
    entries = []
    for node in graph.nodes:
        inputs, outputs = ([names[value] for value in side] for side in (node.inputs, node.outputs))
        layer = Layer(node.op.rpartition("::")[2], node.output.label or outputs[0], inputs, outputs)
        entries.append({**_entry(layer, tensors, [node]), "layer": graph.main_layer(node)})
    return entries
