"""Writes ONNX at the lowest opset that holds the graph, with Q/DQ nodes where it is quantized."""

from __future__ import annotations

from pathlib import Path

import onnx

from tensorferry.errors import UnsupportedError, UsageError, require
from tensorferry.formats.onnx import quantization, saturation, storage
from tensorferry.formats.onnx.opsets import Form, form_at
from tensorferry.formats.tables import Emit, WriterTable
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.float16 import as_half
from tensorferry.ir.nodes import REFUSAL
from tensorferry.ir.onnx import protos
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.types import OPSET
from tensorferry.rewrite import apply_rules, op, rule, var
from tensorferry.rewrite.lower.legalize import lower
from tensorferry.rewrite.rules.quantized import absorb_requantize

_LOWEST_ASKED, _LOWEST_CHOSEN = 11, 13


plugged = WriterTable[Emit]("ONNX")
"""Plugins' entries, which write operators of other domains."""


class _Table(WriterTable[Form]):
    def __init__(self, graph: Graph, opset: int) -> None:
        super().__init__("ONNX")
        self.opset, self._domains = opset, graph.opsets

    def translate(self, node: Node) -> Form:
        for value in (*node.inputs, *node.outputs):
            if value.quant and self.opset < quantization.lowest_opset(value.quant):
                raise UnsupportedError(f"{value.quant} needs opset {quantization.lowest_opset(value.quant)}")
        if node.op in plugged.entries:
            emit = plugged.translate(node)
            require("::" in emit.op, f"a plugin must write an operator of its own domain, like my.domain::{emit.op}")
            return list(emit.inputs), dict(emit.attrs)
        if node.is_opaque:
            require(node.op.partition("::")[0] in self._domains, node.attrs.get(REFUSAL) or "ONNX has no such operator")
            require(self.opset >= node.attrs.get(protos.LATER_OPSET, 0), f"it cannot be lowered to opset {self.opset}")
        return (node.arguments, node.attrs) if node.is_opaque or node.op == "Requantize" else form_at(node, self.opset)


def _highest_opset(graph: Graph, asked: int | None) -> int:
    if asked is not None and not _LOWEST_ASKED <= asked <= onnx.defs.onnx_opset_version():
        raise UsageError(f"--opset must be from {_LOWEST_ASKED} to {onnx.defs.onnx_opset_version()}")
    return asked or max(OPSET, graph.metadata.get("onnx", {}).get("opset", 0))


@rule(op["ReduceMean", "ReduceMax"](var.x, ..., keepdims=1))
def reduction_as_global_pool(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceMean(x, the spatial axes) -> GlobalAveragePool(x), which ONNX's consumers know better"""
    if x.rank < 4 or x.dtype != "float32" or arguments.reduced_axes(root) != tuple(range(2, x.rank)):
        return None
    return b.GlobalAveragePool(x) if root.op == "ReduceMean" else b.GlobalMaxPool(x)


@rule(op.Dense(var.x.where(lambda x: x.quant and x.rank > 2), var.w, var.bias))
def quantized_dense_as_gemm(b: Builder, root: Node, x: Value, w: Value, bias: Value) -> Value:
    """Dense(x) -> Reshape(Dense(Reshape(x))). ONNX Runtime does this to MatMul and Add itself, and breaks the graph."""
    y = b.stored_as(b.rebuild(root, [b.reshape(x, (-1, w.size(1))), w, bias])[0], root.output.quant)
    return b.reshape(y, root.output.shape, x)


@rule(op[MOVEMENT](op.Requantize(var.x), ...), shared=True)
def move_before_dequantizing(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """Transpose(Requantize(x, float)) -> Requantize(Transpose(x)), for the same reason"""
    if not x.quant or x.quant.axis is not None or root.inputs[0].quant or root.output.quant:
        return None
    return [b.requantize(y, None) for y in b.rebuild(root, [x, *root.arguments[1:]])]


def lower_for_onnx(graph: Graph, asked: int | None) -> None:
    table = _Table(graph, _highest_opset(graph, asked))
    lower(graph, table.is_legal, [quantized_dense_as_gemm])
    apply_rules(graph, [reduction_as_global_pool, move_before_dequantizing, absorb_requantize])
    apply_rules(graph, [saturation.unsigned_second_factor])
    saturation.store_tied_weights_unsigned(graph)
    table.require_legal(graph)
    if saturation.can_saturate(graph):
        graph.notes.append(saturation.NOTE)
    if unranked := [
        value.label for value in (*graph.inputs, *graph.outputs) if value.dims is None and not value.container
    ]:
        graph.notes.append(
            f"the rank of {', '.join(unranked)} is unknown, which some ONNX tools reject; --inputs fixes it"
        )


def _choose_opset(graph: Graph, asked: int | None) -> int:
    table, highest = _Table(graph, asked or _LOWEST_CHOSEN), _highest_opset(graph, asked)
    while table.opset < highest and not all(map(table.is_legal, graph.nodes)):
        for node in graph.nodes:
            while table.opset < highest and not table.is_legal(node):
                table.opset += 1
    return table.opset


def write_onnx(lowered: Graph, path: Path, asked: int | None) -> int:
    opset, graph = _choose_opset(lowered, asked), lowered.copy()
    table = _Table(graph, opset)
    for node in graph.nodes:
        name = plugged.translate(node).op if node.op in plugged.entries else node.op
        (node.arguments, node.attrs), node.op = table.translate(node), name
        if node.is_opaque:
            graph.opsets.setdefault(name.partition("::")[0], 1)
    graph.prune()
    quantization.spell_quantization(graph)
    saturation.untie_signed_operands(graph)
    if graph.half_weights:
        _store_halves(graph)
    large: dict[str, Array] = {}

    def store(array: Array, name: str) -> onnx.TensorProto | None:
        if array.nbytes < storage.LARGE_BYTES or not storage.is_plain(array.dtype):
            return onnx.numpy_helper.from_array(array, name)
        large[name] = array
        return None

    model = protos.model_proto(graph, opset, store)
    _restore_metadata(model, graph)
    storage.save_model(model, large, path)
    return opset


def _store_halves(graph: Graph) -> None:
    for value in graph.values:
        if (half := as_half(value)) is not None:
            value.data = None
            Node(
                "Cast",
                [Value.constant(half, f"{value.name}/half")],
                {"to": protos.element_type_of(value.dtype)},
                [value],
            )


def _restore_metadata(model: onnx.ModelProto, graph: Graph) -> None:
    kept = graph.metadata.get("onnx", {})
    onnx.helper.set_model_props(model, kept.get("properties", {}))
    for owner, fields in ((model, kept.get("fields", {})), (model.graph, kept.get("graph", {}))):
        for name, value in fields.items():
            if value:
                setattr(owner, name, value)
