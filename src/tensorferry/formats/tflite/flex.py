"""Flex operators, which are TensorFlow's own. Their options are a FlexBuffer that holds the node of its graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.io.messages import Messages, parse_binary
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.ir import DType

FLEX = f"{CUSTOM}Flex"
"""What their names start with."""

_pb = Messages(
    "flex",
    {"NodeDef": {5: "map<AttrValue> attr"}, "AttrValue": {3: "int64 i", 5: "bool b", 6: "int32 type"}},
)
_TYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 10: "bool"}
"""By TensorFlow's numbers."""


def node_attributes(options: bytes) -> dict[str, Any]:
    """Without hints, and without the types that its tensors have anyway."""
    node = parse_binary(_pb.NodeDef, flexbuffers.GetRoot(options).AsVector[1].AsStringBytes)
    attrs: dict[str, Any] = {}
    for name, attribute in node.attr.items():
        if name == "element_dtype":
            attrs[name] = _dtype(attribute.type)
        elif attribute.HasField("i") or attribute.HasField("b"):
            attrs[name] = attribute.i if attribute.HasField("i") else attribute.b
        elif not attribute.HasField("type") and not name.startswith("_"):
            raise UnsupportedError(f"its attribute {name} is not understood")
    return {name: value for name, value in attrs.items() if not name.startswith("_")}


def _dtype(number: int) -> DType:
    require(number in _TYPES, f"TensorFlow's type {number} is not supported")
    return np.dtype(_TYPES[number])
