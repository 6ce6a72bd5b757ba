"""Nodes of a GraphDef as JSON, which is how TensorFlow 2.0 to 2.3 saved a function that was applied to a tensor."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.formats.keras.layers.ops.operands import tensor
from tensorferry.formats.keras.layers.table import reads
from tensorferry.ir import Builder, Value, limits


def graph_def_from(description: Any) -> Any:
    from google.protobuf import json_format

    from tensorferry.formats.tensorflow.io.protos import pb

    for attribute in (item for node in description["node"] for item in node.get("attr", {}).values()):
        # Early versions of TF.js write bytes as lists of numbers.
        if "s" in attribute:
            attribute["s"] = _as_base64(attribute["s"])
        if "s" in attribute.get("list", ()):
            attribute["list"]["s"] = [_as_base64(item) for item in attribute["list"]["s"]]
    for function in (description.get("library") or {}).get("function", ()):
        for unread in ("argAttr", "resourceArgUniqueId"):  # Maps with numbers as keys.
            function.pop(unread, None)
    try:
        return json_format.ParseDict(
            description, pb.GraphDef(), ignore_unknown_fields=True, max_recursion_depth=limits.DEEPEST_NESTING
        )
    except json_format.Error as error:
        raise InvalidModelError(f"its graph is damaged ({first_line(error)})") from None


def _as_base64(text: Any) -> Any:
    return base64.b64encode(bytes(text)).decode() if isinstance(text, list) else text


@reads("TensorFlowOpLayer")
def graph_node(b: Builder, *inputs: Value, node_def: Any, constants: Mapping[str, Any] = {}) -> list[Value]:
    from tensorferry.formats.tensorflow.evaluation import Evaluator
    from tensorferry.formats.tensorflow.functions import Library

    graph_def = graph_def_from({"node": [node_def]})
    library, operands = Library(graph_def), list(inputs)
    (layer,) = library.layers(graph_def.node)
    dtype = inputs[0].dtype
    for place, item in sorted(constants.items(), key=lambda pair: int(pair[0])):
        constant = tensor(b, item)
        # JSON does not tell int32 from int64, so an integer operand of arithmetic follows the tensor.
        follows = constant.dtype.kind == dtype.kind
        operands.insert(int(place), b.cast(constant, dtype) if follows else constant)
    return Evaluator(library).translate(b, layer, operands)
