"""A graph with signatures and saved variables, as in a SavedModel or a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.tensorflow.frames import origin_of, producers_of
from tensorferry.formats.tensorflow.functions import CALLS, Library, alias, node_name, tensor_name
from tensorferry.formats.tensorflow.graphdef import GraphSource, graph_layers, variable_of
from tensorferry.formats.tensorflow.io.bundle import Bundle
from tensorferry.formats.tensorflow.io.tensors import array_of, dtype_of, shape_of
from tensorferry.formats.tensorflow.reads.control import VARIABLES
from tensorferry.ir import Array, Value
from tensorferry.ir.types import compatible, format_shape
from tensorferry.options import FormatOptions

DEFAULT_SIGNATURE = "serving_default"
SERVE = "serve"


def serving_graph(saved_model: Any) -> Any:
    """Of the graphs in a SavedModel, the one for serving on any device."""
    if not saved_model.meta_graphs:
        raise InvalidModelError("it holds no graph")

    def distance(meta: Any) -> tuple[bool, int]:
        return SERVE not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)

    return min(saved_model.meta_graphs, key=distance)


def signature_names(meta: Any) -> list[str]:
    return sorted(name for name in meta.signature_def if not name.startswith("__saved_model_"))


def chosen_signature(meta: Any, wanted: str | None) -> str | None:
    names = signature_names(meta)
    if wanted is None and len(names) <= 1:
        return next(iter(names), None)
    for name in [wanted] if wanted else [DEFAULT_SIGNATURE, "default"]:
        if name in names:
            return name
    raise TensorferryError(
        f"it has no signature '{wanted or DEFAULT_SIGNATURE}'",
        hint=f"choose one of {', '.join(names)} with --signature" if names else "leave out --signature",
    )


def source_from_meta_graph(meta: Any, bundle: Bundle | None, options: FormatOptions) -> GraphSource:
    graph_def, name = meta.graph_def, chosen_signature(meta, options.signature)
    library = Library(graph_def, meta.meta_info_def.stripped_op_list.op)
    variables = _Variables(meta, library, bundle)
    if name is None:
        source = GraphSource(library, graph_layers(library, graph_def, graph_def.node), variables.value)
    else:
        source = _signature_source(graph_def, meta.signature_def[name], library, variables, options)
    source.files = list(bundle.files) if bundle else []
    source.details = {"tensorflow_version": meta.meta_info_def.tensorflow_version, "signatures": signature_names(meta)}
    return source


def _signature_source(
    graph_def: Any, signature: Any, library: Library, variables: _Variables, options: FormatOptions
) -> GraphSource:
    """The keys become the names of the inputs and outputs."""
    inputs, outputs = (dict(sorted(side.items())) for side in (signature.inputs, signature.outputs))
    if odd := [key for key, info in (*inputs.items(), *outputs.items()) if not info.name]:
        raise UnsupportedError(f"'{odd[0]}' in its signature is sparse or ragged, which is not supported")
    wanted = [info.name for info in outputs.values()]
    if options.outputs is not None:  # Any node may be meant, but the calls of other signatures would repeat its name.
        wanted += [node.name for node in graph_def.node if node.op not in CALLS]
    layers = graph_layers(library, graph_def, _needed(graph_def, wanted))
    # An input and an output may have one key, but two tensors cannot have one name.
    results = {f"{key}:0" if key in inputs else key: tensor_name(info.name) for key, info in outputs.items()}
    renamed = {tensor_name(info.name): key for key, info in inputs.items()}
    for key, tensor in results.items():
        renamed.setdefault(tensor, key)
    names = {key: f"{key}:0:0" if f"{key}:0" in results else f"{key}:0" for key in (*inputs, *results)} | renamed
    for layer in layers:
        layer.inputs, layer.outputs, layer.raw.controls = (
            [names.get(name, name) for name in side] for side in (layer.inputs, layer.outputs, layer.raw.controls)
        )
    layers += [alias(key, renamed[tensor], key) for key, tensor in results.items() if renamed[tensor] != key]
    declared = {key: Value(key, dtype_of(info.dtype), shape_of(info.tensor_shape)) for key, info in inputs.items()}
    source = GraphSource(library, layers, variables.value, declared)
    source.outputs, source.former_names = list(results), renamed
    named = options.inputs or ()
    source.inputs_are_ordered = len(named.split(",") if isinstance(named, str) else named) < len(inputs)
    return source


def _needed(graph_def: Any, tensors: Iterable[str]) -> list[Any]:
    nodes = {node.name: node for node in graph_def.node}
    work, seen = [node_name(name) for name in tensors], set()
    for name in work:
        if name not in seen and name in nodes:
            seen.add(name)
            work += map(node_name, nodes[name].input)
    return [node for node in graph_def.node if node.name in seen]


class _Variables:
    """The graph's own restore operator tells under which key each variable was saved."""

    def __init__(self, meta: Any, library: Library, bundle: Bundle | None) -> None:
        self._bundle = bundle
        restoring = _needed(meta.graph_def, [meta.saver_def.restore_op_name]) if bundle else []
        self._places = _saved_places(library.layers(restoring))

    def value(self, layer: Layer) -> Array | None:
        if layer.op not in VARIABLES or self._bundle is None:
            return None
        key, part = self._places.get(layer.name, (layer.name, ""))
        if key not in self._bundle:
            raise InvalidModelError("the saved variables hold no value for it")
        array, shape = np.asarray(self._bundle[key][_indices(part)]), layer.attrs.get("shape")
        if array.dtype != dtype_of(layer.raw.offered["dtype"]) or not compatible(shape or None, array.shape):
            saved = f"{array.dtype} {format_shape(array.shape)}"
            raise InvalidModelError(f"the saved value, {saved}, is not of its type", hint="use the files of one model")
        return array


def _saved_places(layers: list[Layer]) -> dict[str, tuple[str, str]]:
    """For each variable, its key and which part of that tensor it is."""
    producers = producers_of(layers)
    saved: dict[str, tuple[str, str]] = {}
    for layer in layers:
        if layer.op == "RestoreV2":
            keys, parts = (_strings(name, producers) for name in layer.inputs[1:3])
            saved.update(zip(layer.outputs, zip(keys, parts, strict=True), strict=False))
    places = {}
    for layer in layers:
        variable = layer.op in ("Assign", "AssignVariableOp") and variable_of(layer, producers)
        if variable and (place := saved.get(origin_of(layer.inputs[1], producers))):
            places[variable.name] = place
    return places


def _strings(name: str, producers: Mapping[str, Layer]) -> list[str]:
    tensor = producers[origin_of(name, producers)].raw.offered["value"]
    return [item.decode() if item else "" for item in array_of(tensor).flat[: len(producers) * 8]]


def _indices(part: str) -> tuple[Any, ...]:
    """A part is written as the whole shape, then "start,length" or "-" for each axis: "100 8 50,50:-"."""
    extents = [extent.partition(",") for extent in part.rpartition(" ")[2].split(":") if extent]
    return *(
        slice(int(start), int(start) + int(length)) if length else slice(None) for start, _, length in extents
    ), ...
