"""Each operator in the form that an opset has for it. ONNX's own schemas are the table."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.errors import UnsupportedError, require
from tensorferry.execute.floating import is_narrow_select
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.nodes import NON_NEGATIVE
from tensorferry.ir.onnx import protos
from tensorferry.ir.onnx.functions import allows_types
from tensorferry.ir.semantics.families import POOLS, REDUCTIONS
from tensorferry.ir.semantics.registry import OPERATORS, defaults_of, schema_defaults

_MEANS_THE_SAME_FROM = {"RoiAlign": 16}
_CHOICES_FROM = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(op, "reduction", kind): 18 for op in ("ScatterElements", "ScatterND") for kind in ("max", "min")},
}
_ONCE_AN_ATTRIBUTE = {**dict.fromkeys(REDUCTIONS | {"Squeeze", "Unsqueeze"}, "axes"), "Split": "split"}


def form_at(node: Node, opset: int) -> Emit:
    """The node at `opset`; raises `UnsupportedError` if that has no such form."""
    schema = protos.schema_of(node.op, opset)
    if schema is None or schema.deprecated or opset < _MEANS_THE_SAME_FROM.get(node.op, 0):
        raise UnsupportedError(f"opset {opset} has no such operator")
    _require_runnable(node)
    arguments, attrs = list(node.arguments), dict(node.attrs)
    attrs.pop(NON_NEGATIVE, None)
    _adapt(node, opset, arguments, attrs)
    if node.op in _ONCE_AN_ATTRIBUTE and schema.max_input == 1 and len(arguments) > 1:
        if numbers := arguments[1] and arguments[1].ints():
            attrs[_ONCE_AN_ATTRIBUTE[node.op]] = tuple(numbers)
        arguments.pop()
    ours, theirs = defaults_of(node.op), schema_defaults(node.op, opset)
    for name, value in list(attrs.items()):
        is_simple = not isinstance(value, np.ndarray)
        require(not is_simple or opset >= _CHOICES_FROM.get((node.op, name, value), 0), f"opset {opset} has no {name}")
        if name not in schema.attributes:
            is_neutral = is_simple and (value == ours.get(name) or (name == "dilations" and set(value) == {1}))
            require(is_neutral, f"opset {opset} has no attribute {name}")
        if name not in schema.attributes or (is_simple and value == theirs.get(name)):
            del attrs[name]
    require(allows_types(schema, arguments, node.outputs), f"opset {opset} does not take these inputs or types")
    return Emit(node.op, arguments, attrs)


def _adapt(node: Node, opset: int, arguments: list[Value | None], attrs: dict[str, Any]) -> None:
    if node.op == "Split" and opset < 18 and attrs.pop("num_outputs", None):
        arguments.append(Value.constant(np.array([value.size(attrs["axis"]) for value in node.outputs])))
    elif node.op == "AveragePool" and set(attrs.get("dilations", ())) == {1}:
        del attrs["dilations"]  # ONNX Runtime copies it onto a quantized kernel that has no such attribute.
    elif node.op == "DFT" and opset < 20:
        axis = node.argument(2)
        arguments[2:], attrs["axis"] = [], (axis.ints()[0] if axis else -2) % node.inputs[0].rank
    elif node.op == "GridSample" and opset < 20:
        require(node.inputs[0].rank == 4, f"opset {opset} samples only images")
        attrs["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(attrs["mode"], attrs["mode"])
    elif node.op in ("Hardmax", "LogSoftmax", "Softmax") and opset < 13:
        require(attrs["axis"] == node.inputs[0].rank - 1, f"opset {opset} has it only on the last axis")
    elif node.op == "Resize" and opset < 13:
        arguments[1:3] = [value or Value.constant(np.zeros(0, np.float32)) for value in map(node.argument, (1, 2))]
    elif node.op == "Reshape" and opset < 14 and attrs["allowzero"] and 0 not in (node.output.dims or [0]):
        attrs["allowzero"] = 0


def _require_runnable(node: Node) -> None:
    """Forms that ONNX allows and ONNX Runtime rejects."""
    attrs = node.attrs
    require(
        node.op not in OPERATORS or node.op in ("Attention", "RMSNormalization", "Swish"), "ONNX has no such operator"
    )
    require(not is_narrow_select(node), "ONNX Runtime has no kernel for this type")
    if node.op == "Conv" and attrs["auto_pad"].startswith("SAME"):
        require(set(attrs.get("dilations", [1])) == {1}, "ONNX Runtime needs explicit pads with dilations")
    elif node.op == "ConvTranspose" and "output_padding" in attrs and "strides" in attrs:
        is_small = all(more < stride for more, stride in zip(attrs["output_padding"], attrs["strides"], strict=True))
        require(is_small, "ONNX Runtime needs an output padding below the stride")
    elif node.op in POOLS and "pads" in attrs:
        is_small = all(pad < size for pad, size in zip(attrs["pads"], attrs["kernel_shape"] * 2, strict=True))
        require(is_small, "ONNX Runtime needs pads smaller than the window")
