"""Keeps ONNX Runtime's integer products exact on every processor.

On x86 without VNNI it multiplies uint8 by int8 with an instruction that adds two products in 16 bits, and saturates.
Its products of uint8 by uint8 are exact.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tensorferry.ir.onnx import protos

PRECISE_OPTION = "session.x64quantprecision"
"""With this session option, ONNX Runtime's optimizer makes constant weights unsigned where they would saturate."""
LARGEST_SAFE_WEIGHT = 64
"""2 * 255 * 64 still fits in 16 bits."""


class Factor(NamedTuple):
    """The positions of an integer tensor and of its zero point among an operator's inputs."""

    integers: int
    zero_point: int


INTEGER_PRODUCTS = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (Factor(1, 3),)),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (Factor(3, 5),)),
    "DynamicQuantizeLSTM": (Factor(1, 9), Factor(2, 11)),
    "DynamicQuantizeMatMul": (Factor(1, 3),),
    "MatMulIntegerToFloat": (Factor(1, 5),),
    "QAttention": (Factor(1, 7),),
}
"""The operators that multiply bytes, in any domain, and their weights."""
_ZERO_POINT_OF_INPUT = 2
"""In the operators whose input's type ONNX may not infer, because it comes from ONNX Runtime's own domain."""


def with_exact_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same computation, in which no unsigned input meets signed weights."""
    if not any(node.op_type in INTEGER_PRODUCTS for node in protos.all_nodes(model.graph.node)):
        return model
    typed = onnx.shape_inference.infer_shapes(model)
    _make_weights_unsigned(typed.graph, {})
    return typed


def _make_weights_unsigned(graph: onnx.GraphProto, outer: Mapping[str, int]) -> None:
    declared = (*graph.input, *graph.value_info, *graph.output)
    types = {**outer, **{info.name: info.type.tensor_type.elem_type for info in declared}}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        for body in protos.bodies(node):
            _make_weights_unsigned(body, types)
        for factor in INTEGER_PRODUCTS.get(node.op_type, ()):
            node.input.extend([""] * (factor.zero_point + 1 - len(node.input)))
            input_type = types.get(node.input[0]) or types.get(node.input[_ZERO_POINT_OF_INPUT])
            is_signed = any(types.get(node.input[position]) == TensorProto.INT8 for position in factor)
            if is_signed and input_type != TensorProto.INT8:
                for position in factor:
                    name = f"{node.output[0] or node.output[-1]}/unsigned input {position}"
                    nodes += _plus_128(node.input[position], name)
                    node.input[position] = name
        nodes.append(node)
    ordered = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(ordered.node)


def _plus_128(signed: str, unsigned: str) -> list[onnx.NodeProto]:
    """The nodes that turn int8 into uint8. A zero point that is left out stands for 0."""
    if not signed:
        return [helper.make_node("Constant", [], [unsigned], value=numpy_helper.from_array(np.array(128, np.uint8)))]
    offset, wide, shifted = (f"{unsigned}/{part}" for part in ("offset", "wide", "shifted"))
    return [
        helper.make_node("Constant", [], [offset], value=numpy_helper.from_array(np.array(128, np.int32))),
        helper.make_node("Cast", [signed], [wide], to=TensorProto.INT32),
        helper.make_node("Add", [wide, offset], [shifted]),
        helper.make_node("Cast", [shifted], [unsigned], to=TensorProto.UINT8),
    ]
