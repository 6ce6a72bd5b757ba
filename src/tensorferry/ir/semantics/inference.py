"""The types of a node's results: ONNX's inference, and our own where that loses track of open dimensions."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.ir.dims import Dim, Shape, open_dim
from tensorferry.ir.folding import known_elements
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.semantics.families import ARITHMETIC, POOLS
from tensorferry.ir.semantics.registry import SHAPES, attribute_names
from tensorferry.ir.types import FLOAT32, format_shape

_LONGEST_ARGUMENT = 1024


def infer(node: Node, schema: onnx.defs.OpSchema) -> None:
    """Set the element type and shape of each output."""
    ranked = all(value.dims is not None for value in node.inputs)
    if ranked and _is_routine(node, schema):
        node.output.dtype, node.output.dims = node.inputs[0].dtype, SHAPES[node.op](node)
        if node.output.dims is not None:
            return
    _infer_with_onnx(node, schema)
    if ranked and node.op in SHAPES and (shape := SHAPES[node.op](node)) is not None:
        for output in node.outputs:
            output.dims = shape


def _is_routine(node: Node, schema: onnx.defs.OpSchema) -> bool:
    """The commonest nodes are spared the way through ONNX's messages, which takes most of a conversion's time."""
    if node.op in _ANY_TYPE:
        return len(node.inputs) == schema.min_input and node.inputs[0].container is None
    is_float = node.op in _FLOAT_ROUTINE and all(value.dtype == FLOAT32 for value in node.inputs)
    fits = is_float and schema.min_input <= len(node.inputs) <= schema.max_input and len(node.outputs) == 1
    return fits and node.attrs.keys() <= attribute_names(node.op)


def _infer_with_onnx(node: Node, schema: onnx.defs.OpSchema) -> None:
    names = {value: f"v{number}" for number, value in enumerate((*node.inputs, *node.outputs))}
    types = {names[value]: protos.type_proto(value) for value in node.inputs}
    data = {
        names[value]: onnx.numpy_helper.from_array(value.array)
        for value in node.inputs
        if value.is_constant and value.rank <= 1 and value.elements <= _LONGEST_ARGUMENT and node.op not in _IGNORE_DATA
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, protos.node_proto(node, names, schema), types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, TypeError, ValueError) as error:
        given = ", ".join(f"{value.dtype} {format_shape(value.dims)}" for value in node.inputs)
        raise InvalidModelError(f"{schema.name} cannot take {given}: {first_line(error).rpartition('] ')[2]}") from None
    by_text = {str(dim): dim for value in node.inputs for dim in value.dims or () if isinstance(dim, str)}
    for output in node.outputs:
        typed = protos.value_of_type(found.get(names[output], onnx.TypeProto()))
        output.dtype, output.container = typed.dtype, typed.container
        output.dims = typed.dims and with_open_sizes(
            [dim if isinstance(dim, int) else by_text.get(dim) for dim in typed.dims]
        )


def known_sizes(value: Value) -> list[Dim | None] | None:
    """The elements of a tensor that an operator takes as a shape."""
    known = known_elements(value)
    return None if known is None else list(known.reshape(-1))


def with_open_sizes(sizes: Sequence[Dim | None]) -> Shape:
    """With a new open size for each that is unknown."""
    return tuple(open_dim() if dim is None else dim for dim in sizes)


_ANY_TYPE = frozenset({"Identity", "Reshape", "Transpose"})
_FLOAT_ROUTINE = frozenset(
    {
        *ARITHMETIC,
        *POOLS,
        "Clip",
        "Conv",
        "GroupNormalization",
        "HardSwish",
        "MeanVarianceNormalization",
        "Relu",
        "Sigmoid",
        "Tanh",
    }
)
_IGNORE_DATA = frozenset({"BatchNormalization", "Gemm"})
