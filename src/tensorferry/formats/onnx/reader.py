"""Reads ONNX. Its operators are our vocabulary, so most nodes carry over as they are."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.onnx.lifting import lift, opset_of
from tensorferry.formats.onnx.module_paths import module_path
from tensorferry.formats.onnx.reads import reads
from tensorferry.formats.onnx.storage import StoredModel, array_of
from tensorferry.formats.reading.classical import ML_DOMAIN
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.module_paths import layer_names, result_of_module
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.dims import dim_label, open_dim
from tensorferry.ir.graph import RAW_INPUT
from tensorferry.ir.nodes import REFUSAL, UNTYPED_INPUT
from tensorferry.ir.onnx import protos
from tensorferry.ir.onnx.functions import add_standard
from tensorferry.ir.types import OPSET
from tensorferry.rewrite.subgraphs import CONTROL_FLOW, unrolled


class OnnxSource(Source):
    counts_indices_from_end = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        stored = StoredModel(path)
        original, constants = (
            stored.model,
            {tensor.name for tensor in stored.model.graph.initializer} | set(stored.arrays),
        )
        self.details = {
            "opset": opset_of(original),
            "producer": f"{original.producer_name} {original.producer_version}".strip(),
        }
        self.files = list(stored.files)
        self._views = IntegerViews()
        self._kept: dict[str, Any] = {
            "opset": opset_of(original),
            "properties": {entry.key: entry.value for entry in original.metadata_props},
            "fields": {name: getattr(original, name) for name in ("doc_string", "domain", "model_version")},
            "graph": {"name": original.graph.name, "doc_string": original.graph.doc_string},
        }
        self.inputs = [info.name for info in original.graph.input if info.name not in constants]
        self.outputs = [info.name for info in original.graph.output]
        for info in (*original.graph.value_info, *original.graph.output, *original.graph.input):
            self.tensors[info.name] = _declared(info)
        _require_text(
            original.doc_string,
            original.domain,
            original.graph.name,
            *(entry.domain for entry in original.opset_import),
        )
        model = lift(stored)
        self._opset = opset_of(model)
        self._domains = {entry.domain or protos.STANDARD_DOMAIN: entry.version for entry in model.opset_import}
        self.tensors.update(
            _constants(model.graph) | {name: Value.constant(array) for name, array in stored.arrays.items()}
        )
        self.inputs = [name for name in self.inputs if not self.tensors[name].is_constant]
        own = {name for node in original.graph.node for name in node.output}
        for layer in map(_layer, model.graph.node):
            if layer.op == "Constant" and "value" in layer.attrs and own.isdisjoint(layer.outputs):
                self.tensors[layer.outputs[0]] = Value.constant(layer.attrs["value"])  # An attribute that was lifted.
            else:
                self.layers.append(layer)
        self._renamed = self._name_after_modules() if original.producer_name == "pytorch" else {}

    def _name_after_modules(self) -> dict[str, Layer]:
        """Gives the layers by the names that the file has for them, which stay valid."""
        paths = {layer: path for layer in self.layers if (path := module_path(layer.raw)) and path[0]}
        renamed = {layer.name: layer for layer in paths}
        for layer, name in zip(paths, layer_names(list(paths.values())), strict=True):
            layer.name = name
        return renamed

    def resolve(self, name: str) -> str:
        if (layer := self._renamed.get(name)) and layer.outputs:
            return layer.outputs[0]
        return (self._renamed and result_of_module(self.layers, name)) or super().resolve(name)

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Value]:
        node, op = layer.raw, layer.op
        attrs: dict[str, Any] = {
            name: array_of(v) if isinstance(v, onnx.SparseTensorProto) else v for name, v in layer.attrs.items()
        }
        if op == "If" and inputs[0].is_constant:
            branch = attrs["then_branch" if inputs[0].scalar else "else_branch"]
            return self._inline(b, branch, dict(zip(layer.inputs, inputs, strict=True)))
        if any(protos.bodies(node)) or any(value and _is_untyped(value) for value in inputs):
            return self._opaque(b, layer, inputs, UNTYPED_INPUT if op in reads else None)
        refusal = None
        if op in reads:
            try:
                results = reads.translate(
                    b,
                    op,
                    inputs,
                    attrs,
                    views=self._views,
                    count=len(layer.outputs),
                    source_opset=self.details["opset"],
                )
            except UnsupportedError as error:
                results, refusal = [None], error.message
            if results[0] is not None:
                return results
        if op.startswith(f"{ML_DOMAIN}::"):
            refusal = f"it is of {ML_DOMAIN}, for models that are no neural networks, and passes only from ONNX to ONNX"
        if "::" in op or protos.schema_of(op, self._opset) is None:
            return self._opaque(b, layer, inputs, refusal)
        if "sparse_value" in attrs:
            return [Value.constant(attrs["sparse_value"])]
        return add_standard(b, op, self._opset, inputs, attrs, len(layer.outputs))

    def _inline(self, b: Builder, body: onnx.GraphProto, outer: Mapping[str, Value]) -> list[Value]:
        values: dict[str, Any] = {**outer, **_constants(body)}
        for layer in map(_layer, body.node):
            results = self.translate(b, layer, [values[name] if name else None for name in layer.inputs])
            values.update(zip(layer.outputs, results, strict=False))
        return [values[info.name] for info in body.output]

    def _opaque(self, b: Builder, layer: Layer, inputs: list[Any], refusal: str | None = None) -> list[Value]:
        node = layer.raw
        attrs: dict[str, Any] = {attribute.name: attribute for attribute in node.attribute}
        if refusal:
            attrs[REFUSAL] = refusal
        if captured := tuple(layer.inputs[len(node.input) :]):
            attrs[protos.CAPTURES] = captured
        if "::" not in layer.op:
            attrs[protos.LATER_OPSET] = self._opset
        outputs = [self.tensors.get(name) or protos.value_of_type(onnx.TypeProto()) for name in layer.outputs]
        for value, info in zip(outputs, layer.attrs["then_branch"].output if layer.op == "If" else (), strict=False):
            if _is_untyped(value) and info.type.tensor_type.elem_type:
                value.dtype, value.container = protos.dtype_of(info.type.tensor_type.elem_type), None
        op = layer.op if "::" in layer.op else f"{protos.STANDARD_DOMAIN}::{layer.op}"
        results = b.opaque(op, inputs, attrs, [value.detached() for value in outputs])
        if op in CONTROL_FLOW and all(value.is_static for value in inputs if value):
            _type_by_unrolling(results)
        return results

    def finish(self, graph: Graph) -> None:
        self._views.finish(graph)
        graph.absorbed |= {name: layer.name for name, layer in self._renamed.items() if name != layer.name}
        domains = {node.op.partition("::")[0] for node in graph.nodes if node.is_opaque}
        graph.opsets = {domain: version for domain, version in self._domains.items() if domain in domains}
        if protos.STANDARD_DOMAIN in domains:
            graph.opsets = {**self._domains, protos.STANDARD_DOMAIN: max(self._opset, OPSET)}  # Bodies may use any.
        graph.metadata["onnx"] = self._kept
        graph.metadata |= {key: text for key, text in self._kept["properties"].items() if key == RAW_INPUT}
        graph.half_weights = any(
            layer.op == "Cast"
            and (value := self.tensors.get(layer.inputs[0]))
            and value.is_constant
            and value.dtype == "float16"
            for layer in self.layers
        )
        for value in graph.outputs:
            declared = self.tensors.get(value.name)
            if declared and value.dims is None:
                value.dims = declared.dims
            elif declared and declared.dims is not None and declared.rank == value.rank:
                pairs = zip(value.shape, declared.shape, strict=True)
                value.dims = tuple(_named(ours, theirs) for ours, theirs in pairs)


def _type_by_unrolling(results: list[Value]) -> None:
    """Files seldom state what control flow gives, and the operators after it need to know."""
    node = results[0].producer
    assert node is not None
    with contextlib.suppress(TensorferryError):
        found = unrolled(Builder(), node, [value and value.detached() for value in node.arguments])
        for result, value in zip(results, found, strict=False):
            result.dtype, result.dims, result.container = value.dtype, value.dims, value.container


def _named(ours: int | str, theirs: int | str) -> int | str:
    """An output's open dimension keeps the name that the file gives it, without a claim that it equals another."""
    if isinstance(ours, str) and isinstance(theirs, str) and not dim_label(ours):
        return open_dim(dim_label(theirs))
    return ours


def _is_untyped(value: Value) -> bool:
    return value.container is not None and value.container.WhichOneof("value") in (None, "tensor_type")


def _declared(info: onnx.ValueInfoProto) -> Value:
    """Exporters give one name, or "?", to sizes that differ. Within one tensor a repeated name is not believed."""
    value = protos.value_of_type(info.type, info.name)
    _require_text(info.name, *value.dims or ())
    if value.dims:
        unsure = [
            isinstance(dim, str) and (value.dims.count(dim) > 1 or dim in ("?", "None", "-1")) for dim in value.dims
        ]
        value.dims = tuple(open_dim(str(dim)) if loose else dim for dim, loose in zip(value.dims, unsure, strict=True))
    return value


def _constants(graph: onnx.GraphProto) -> dict[str, Value]:
    dense = {tensor.name: Value.constant(array_of(tensor), tensor.name) for tensor in graph.initializer}
    return dense | {tensor.values.name: Value.constant(array_of(tensor)) for tensor in graph.sparse_initializer}


def _require_text(*names: object) -> None:
    """Protocol buffers hand over a string that is not UTF-8 as bytes."""
    if bytes in map(type, names):
        raise InvalidModelError("it is damaged: a name in it is no text")


def _layer(node: onnx.NodeProto) -> Layer:
    _require_text(node.op_type, node.domain, node.name, *node.input, *node.output, *(a.name for a in node.attribute))
    op = node.op_type if node.domain in ("", protos.STANDARD_DOMAIN) else f"{node.domain}::{node.op_type}"
    attrs = {attribute.name: protos.attribute_value(attribute) for attribute in node.attribute}
    captured = dict.fromkeys(name for body in protos.bodies(node) for name in _outer_names(body))
    outputs = list(node.output)
    while outputs and not outputs[-1]:
        outputs.pop()
    return Layer(op, node.name or next(filter(None, outputs), op), [*node.input, *captured], outputs, attrs, node)


def _outer_names(body: onnx.GraphProto) -> list[str]:
    own = {
        "",
        *(item.name for item in (*body.input, *body.initializer)),
        *(n for node in body.node for n in node.output),
    }
    inner = [name for node in body.node for nested in protos.bodies(node) for name in _outer_names(nested)]
    read = [*(name for node in body.node for name in node.input), *inner, *(info.name for info in body.output)]
    return [name for name in read if name not in own]
