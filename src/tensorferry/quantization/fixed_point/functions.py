"""Each fused type as an ONNX function of standard operators, which computes exactly what integer hardware does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tensorferry.ir.types import OPSET

DOMAIN = "tensorferry.fixed_point"
_OFFSET = 128


class _Body:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, op: str, *operands: str | np.generic | np.ndarray[Any, Any], **attrs: Any) -> str:
        """An attribute that is a string refers to one of the function's own."""
        inputs = [
            item if isinstance(item, str) else self("Constant", value=numpy_helper.from_array(np.asarray(item)))
            for item in operands
        ]
        plain = {name: value for name, value in attrs.items() if not isinstance(value, str)}
        node = helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **plain)
        for name in sorted(attrs.keys() - plain.keys()):
            kind = AttributeProto.INT if name == "group" else AttributeProto.INTS
            node.attribute.add(name=name, ref_attr_name=attrs[name], type=kind)
        self.nodes.append(node)
        return str(node.output[0])

    def wide(self, x: str) -> str:
        return self("Cast", x, to=TensorProto.INT32)

    def real(self, x: str) -> str:
        """A double holds every product of an accumulator and a mantissa exactly."""
        return self("Cast", x, to=TensorProto.DOUBLE)

    def unsigned(self, x: str, offset: str | np.generic = np.int32(_OFFSET)) -> str:  # noqa: B008
        """ONNX Runtime's products of signed and unsigned bytes saturate on some processors; unsigned ones never do."""
        return self("Cast", self("Add", x, offset), to=TensorProto.UINT8)


def _accumulate(body: _Body, op: str, inputs: Sequence[str]) -> str:
    if "a" in inputs:
        return body("Add", *(body("Mul", body.wide(name), f"{name}_factor") for name in "ab"))
    x, w, offset = body.wide("x"), body.unsigned(body.wide("W")), np.uint8(_OFFSET)
    if "pads" not in inputs:
        return body("MatMulInteger", body("Flatten", body.unsigned(x), axis=1), body("Transpose", w), offset, offset)
    window = {"strides": "strides", **({"group": "groups"} if "Depthwise" in op else {})}
    if "Xpad" not in inputs:
        return body("ConvInteger", body.unsigned(body("Pad", x, "pads")), w, offset, offset, **window)
    fill = body.wide("Xpad")
    padded = body.unsigned(body("Pad", body("Sub", x, fill), "pads"), fill)
    return body("ConvInteger", padded, w, np.uint8(0), offset, **window)


def _layer(body: _Body, op: str, inputs: Sequence[str]) -> None:
    def by_channel(name: str) -> str:
        return body("Reshape", name, np.array([-1, 1, 1])) if "pads" in inputs else name

    y = _accumulate(body, op, inputs)
    y = body("Add", y, by_channel("B")) if "B" in inputs else y
    y = body("Max", y, np.int32(0)) if "ReLU" in op else y
    y = body("Min", y, "max_value") if "max_value" in inputs else y
    if "S_out" not in inputs:
        return
    y = body("ReduceSum", body.real(y), np.array([2, 3])) if "GlobalAvgPool" in op else body.real(y)
    y = body("Mul", y, body.real("M")) if "M" in inputs else y
    y = body("Floor", body("Add", body("Div", y, body.real("S_out")), np.float64(0.5)))
    y = body("Cast", body("Min", body("Max", y, np.float64(-128)), np.float64(127)), to=TensorProto.INT8)
    if "MaxPool" in op:
        # ONNX cannot pool 32-bit integers. Rescaling keeps their order, so pooling after it gives the same.
        body("MaxPool", y, kernel_shape="pool_size", strides="pool_strides", pads="pool_pads")


def define(op: str, inputs: Sequence[str], attributes: Sequence[str]) -> onnx.FunctionProto:
    body = _Body()
    if op == "InputQuantizer":
        body("QuantizeLinear", body("Transpose", "x", perm="perm"), "scale", "zero_point", axis=1)
    elif op == "Dequantizer":
        body("DequantizeLinear", "x", "scale", axis=1)
    elif op == "QuantizedConcat":
        body("Concat", "a", "b", axis=1)
    else:
        _layer(body, op, inputs)
    imports = [helper.make_opsetid("", OPSET)]
    return helper.make_function(DOMAIN, op, inputs, body.nodes[-1].output, body.nodes, imports, attributes)
