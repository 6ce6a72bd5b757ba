"""Attributes, types and whole graphs as ONNX messages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from tensorferry.errors import InvalidModelError
from tensorferry.ir.dims import Dim, dim_label, open_dim
from tensorferry.ir.graph import Graph
from tensorferry.ir.naming import unique_names
from tensorferry.ir.nodes import NON_NEGATIVE, REFUSAL, Node, Value
from tensorferry.ir.types import OPSET, Array, DType

STANDARD_DOMAIN = "ai.onnx"
IF = f"{STANDARD_DOMAIN}::If"
CAPTURES = "captured names"
"""The attribute of a control-flow node that lists its bodies' names for its last inputs."""
LATER_OPSET = "later opset"
"""The attribute that holds the opset of a standard operator that is newer than the vocabulary."""

StoreTensor = Callable[[Array, str], onnx.TensorProto | None]
"""Gives None for a tensor that it stores elsewhere."""


@functools.cache
def schema_of(op: str, opset: int = OPSET) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise InvalidModelError(f"there is no ONNX element type {element_type}") from None


def element_type_of(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return tuple(map(_plain, value)) if isinstance(value, list) else _plain(value)


def _plain(item: Any) -> Any:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


@functools.cache
def _attribute_kinds(op: str, opset: int) -> dict[str, int]:
    schema: Any = schema_of(op, opset)
    return {name: int(spec.type) for name, spec in schema.attributes.items()}


def attribute_proto(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    kind: Any = _attribute_kinds(schema.name, schema.since_version).get(name) if schema else None
    if kind == AttributeProto.INTS:
        return AttributeProto(name=name, type=kind, ints=value)
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.INT:
        value = int(value)
    return helper.make_attribute(name, value, attr_type=kind)


def type_proto(value: Value, *, labels: bool = False) -> onnx.TypeProto:
    """The type of `value`. With `labels`, open dimensions have the names that a file gives them."""
    if value.container is not None:
        return value.container
    proto = onnx.TypeProto()
    proto.tensor_type.elem_type = element_type_of(value.dtype)
    if value.dims is not None:
        proto.tensor_type.shape.SetInParent()
        for dim in value.dims:
            entry = proto.tensor_type.shape.dim.add()
            if isinstance(dim, int):
                entry.dim_value = dim
            elif name := dim_label(dim) if labels else dim:
                entry.dim_param = name
    return proto


def value_of_type(proto: onnx.TypeProto, name: str = "") -> Value:
    if proto.WhichOneof("value") != "tensor_type" or not proto.tensor_type.elem_type:
        value = Value(name, object)
        value.container = proto
        return value
    tensor = proto.tensor_type
    shape = [_dim(entry) for entry in tensor.shape.dim] if tensor.HasField("shape") else None
    return Value(name, dtype_of(tensor.elem_type), shape)


def _dim(entry: onnx.TensorShapeProto.Dimension) -> Dim:
    if entry.HasField("dim_value") and entry.dim_value >= 0:
        return int(entry.dim_value)
    return entry.dim_param or open_dim()


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def node_proto(node: Node, names: Mapping[Value, str], schema: onnx.defs.OpSchema | None) -> onnx.NodeProto:
    domain, _, op = node.op.rpartition("::")
    inputs = ["" if value is None else names[value] for value in node.arguments]
    captures = node.attrs.get(CAPTURES, ())
    explicit = len(inputs) - len(captures)
    proto = onnx.NodeProto(op_type=op, input=inputs[:explicit], output=[names[value] for value in node.outputs])
    if domain not in ("", STANDARD_DOMAIN):
        proto.domain = domain
    proto.attribute.extend(
        attribute_proto(k, v, schema)
        for k, v in sorted(node.attrs.items())
        if k not in (CAPTURES, LATER_OPSET, NON_NEGATIVE, REFUSAL)
    )
    for body in bodies(proto):
        _rename_in_body(body, dict(zip(captures, inputs[explicit:], strict=True)), f"{proto.output[0]}/")
    return proto


def _rename_in_body(body: onnx.GraphProto, outer: Mapping[str, str], prefix: str) -> None:
    """Point a body at the present names of what it captures, and keep its own names clear of the outer ones."""
    own = [*(item.name for item in (*body.input, *body.initializer)), *(name for n in body.node for name in n.output)]
    names = {**outer, **{name: name if name.startswith(prefix) else prefix + name for name in own if name}}
    for item in (*body.input, *body.initializer, *body.output, *body.value_info):
        item.name = names.get(item.name, item.name)
    for node in body.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in bodies(node):
            _rename_in_body(inner, names, prefix)


def model_proto(
    graph: Graph, opset: int, store: StoreTensor = numpy_helper.from_array, names: Mapping[Value, str] | None = None
) -> onnx.ModelProto:
    """A graph of ONNX's own operators, without quantized values, as a model. State becomes inputs and outputs."""
    names = names or unique_names(graph)
    imports = [helper.make_opsetid("", opset)]
    imports += [helper.make_opsetid(d, version) for d, version in sorted(graph.opsets.items()) if d != STANDARD_DOMAIN]
    ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = onnx.ModelProto(ir_version=ir_version, opset_import=imports, producer_name="tensorferry")
    model.functions.extend(f for f in graph.metadata.get("onnx", {}).get("functions", ()) if f.domain in graph.opsets)
    body = model.graph
    body.name = "main"
    for node in graph.nodes:
        proto = node_proto(node, names, None if node.is_opaque else schema_of(node.op, opset))
        proto.name = proto.output[0]
        # An optional result that nothing reads is left out, so that runtimes need not compute it.
        while len(proto.output) > 1 and _is_spare(node, len(proto.output) - 1):
            proto.output.pop()
        body.node.append(proto)
    body.initializer.extend(
        filter(None, (store(value.stored, name) for value, name in names.items() if value.is_constant))
    )
    body.initializer.extend(numpy_helper.from_array(entry.initial, names[entry.value]) for entry in graph.state)
    for infos, values in ((body.input, graph.sources), (body.output, graph.sinks)):
        infos.extend(helper.make_value_info(names[value], type_proto(value, labels=True)) for value in values)
    return model


def _is_spare(node: Node, position: int) -> bool:
    value = node.outputs[position]
    return node.op in ("LayerNormalization", "MaxPool", "LSTM", "GRU", "RNN") and not (value.uses or value.is_output)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of all their subgraphs."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body.node)
