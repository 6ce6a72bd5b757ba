"""A model of any opset, with its local functions, as one graph at the vocabulary's opset or later."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import onnx
from onnx import helper, inliner, version_converter

from tensorferry.errors import InvalidModelError, UnsupportedError, first_line
from tensorferry.formats.onnx.storage import StoredModel
from tensorferry.ir import limits
from tensorferry.ir.onnx import protos
from tensorferry.ir.types import OPSET

OLDEST_OPSET = 7
_STANDARD_FROM = {"LayerNormalization": 17, "SimplifiedLayerNormalization": math.inf}
"""ONNX Runtime writes these in ONNX's domain, even where that does not have them."""
_LIBRARY_ERRORS = (
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    version_converter.ConvertError,
)


def opset_of(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", protos.STANDARD_DOMAIN)]
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidModelError("the file is cut short or damaged: it lacks its graph or its opset")
    return int(max(versions, default=OPSET))


def lift(stored: StoredModel) -> onnx.ModelProto:
    model, opset = stored.model, opset_of(stored.model)
    if opset < OLDEST_OPSET:
        raise UnsupportedError(
            f"its opset {opset} is older than {OLDEST_OPSET}", hint="export it again with a later one"
        )
    for node in protos.all_nodes(model.graph.node):
        if not node.domain and opset < _STANDARD_FROM.get(node.op_type, 0):
            node.domain = "com.microsoft"
    imported = {"", protos.STANDARD_DOMAIN, *(entry.domain for entry in model.opset_import)}
    for domain in sorted({node.domain for node in protos.all_nodes(model.graph.node)} - imported):
        model.opset_import.append(helper.make_opsetid(domain, 1))  # As ONNX Runtime takes it.
    listed = {info.name for info in model.graph.input}
    for name, array in stored.arrays.items():
        if name not in listed:
            model.graph.input.append(
                helper.make_tensor_value_info(name, protos.element_type_of(array.dtype), array.shape)
            )
    try:
        if model.functions:
            _check_expansion(model)
            model = inliner.inline_local_functions(model, convert_version=True)
        return model if opset >= OPSET else _convert(model, opset)
    except _LIBRARY_ERRORS as error:
        raise InvalidModelError(f"it is not a valid model of opset {opset}: {first_line(error)}") from None


def _check_expansion(model: onnx.ModelProto) -> None:
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}

    @functools.cache
    def size(key: tuple[str, str, str], depth: int) -> int:
        if depth > limits.DEEPEST_NESTING:
            raise InvalidModelError(f"its functions call themselves, or nest more than {limits.DEEPEST_NESTING} deep")
        return total(functions[key].node, depth + 1) if key in functions else 1

    def total(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        return sum(size((node.domain, node.op_type, node.overload), depth) for node in protos.all_nodes(nodes))

    if total(model.graph.node, 0) > limits.MOST_NODES:
        raise InvalidModelError(f"its functions expand to more than {limits.MOST_NODES:,} operators")


def _convert(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    # Stated types that inference contradicts stop the converter, and exporters often leave stale ones.
    stated = [*model.graph.value_info, *model.graph.output]
    foreign = {
        name for node in model.graph.node if node.domain not in ("", protos.STANDARD_DOMAIN) for name in node.output
    }
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    plain.ir_version = max(plain.ir_version, 4)
    del plain.graph.value_info[:]
    plain.graph.value_info.extend(info for info in stated if info.name in foreign)
    for info in plain.graph.output:
        if info.name not in foreign and info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    lifted = version_converter.convert_version(plain, OPSET)
    if opset < 11:
        for node in protos.all_nodes(lifted.graph.node):
            _restore_old_resize(node)
    return lifted


def _restore_old_resize(node: onnx.NodeProto) -> None:
    """Upsample and the first Resize sample from the corner, which is no longer the default."""
    if node.op_type == "Resize" and not node.domain:
        old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        kept = [attribute for attribute in node.attribute if attribute.name not in old]
        del node.attribute[:]
        node.attribute.extend([*kept, *(helper.make_attribute(*pair) for pair in old.items())])
