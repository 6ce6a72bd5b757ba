"""Writes ONNX at the lowest opset that holds the graph, with Q/DQ nodes where it is quantized."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from tensorferry.errors import UnsupportedError, UsageError, require
from tensorferry.formats.onnx import quantization, saturation, storage
from tensorferry.formats.onnx.opsets import form_at
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.sharing import SharedArrays
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.float16 import as_half
from tensorferry.ir.graph import RAW_INPUT
from tensorferry.ir.nodes import REFUSAL
from tensorferry.ir.onnx import protos
from tensorferry.ir.types import OPSET

_FEWEST_SHARED = 4096
_LOWEST_ASKED, _LOWEST_CHOSEN = 11, 13


plugged = WriterTable("ONNX")
"""Plugins' entries, which write operators of other domains."""


class OpsetTable(WriterTable):
    def __init__(self, graph: Graph, opset: int) -> None:
        super().__init__("ONNX")
        self.opset, self._domains = opset, graph.opsets

    def translate(self, node: Node) -> Emit:
        for value in (*node.inputs, *node.outputs):
            if value.quant and self.opset < quantization.lowest_opset(value.quant):
                raise UnsupportedError(f"{value.quant} needs opset {quantization.lowest_opset(value.quant)}")
        if node.op in plugged.entries:
            emit = plugged.translate(node)
            require("::" in emit.op, f"a plugin must write an operator of its own domain, like my.domain::{emit.op}")
            return emit
        if node.is_opaque:
            require(node.op.partition("::")[0] in self._domains, node.attrs.get(REFUSAL) or "ONNX has no such operator")
            require(self.opset >= node.attrs.get(protos.LATER_OPSET, 0), f"it cannot be lowered to opset {self.opset}")
        require(not _is_transposed_cubic_shrink(node), "ONNX Runtime would move it past a Transpose, and then fail")
        is_as_it_is = node.is_opaque or node.op == "Requantize"
        return Emit(node.op, node.arguments, node.attrs) if is_as_it_is else form_at(node, self.opset)


def _is_transposed_cubic_shrink(node: Node) -> bool:
    """ONNX Runtime's optimizer makes such a Resize channels-last, for which it has a kernel only if it enlarges."""
    if node.op != "Resize" or node.attrs["mode"] != "cubic" or node.attrs["antialias"]:
        return False
    x, y = node.inputs[0], node.output
    if x.dims is None or y.dims is None or not x.producer or x.producer.op != "Transpose":
        return False
    return any(
        isinstance(old, int) and isinstance(new, int) and new < old for old, new in zip(x.shape, y.shape, strict=True)
    )


def highest_opset(graph: Graph, asked: int | None) -> int:
    if asked is not None and not _LOWEST_ASKED <= asked <= onnx.defs.onnx_opset_version():
        raise UsageError(f"--opset must be from {_LOWEST_ASKED} to {onnx.defs.onnx_opset_version()}")
    return asked or max(OPSET, graph.metadata.get("onnx", {}).get("opset", 0))


def _choose_opset(graph: Graph, asked: int | None) -> int:
    table, highest = OpsetTable(graph, asked or _LOWEST_CHOSEN), highest_opset(graph, asked)
    while table.opset < highest and not all(map(table.is_legal, graph.nodes)):
        for node in graph.nodes:
            while table.opset < highest and not table.is_legal(node):
                table.opset += 1
    return table.opset


def write_onnx(lowered: Graph, path: Path, asked: int | None) -> int:
    opset, graph = _choose_opset(lowered, asked), lowered.copy()
    table = OpsetTable(graph, opset)
    for node in graph.nodes:
        emit = table.translate(node)
        node.op, node.arguments, node.attrs = emit.op, list(emit.inputs), dict(emit.attrs)
        if node.is_opaque:
            graph.opsets.setdefault(node.op.partition("::")[0], 1)
    graph.prune()
    quantization.spell_quantization(graph)
    _gather_integers(graph)
    saturation.untie_signed_operands(graph)
    if graph.half_weights:
        _store_halves(graph)
    _store_equal_weights_once(graph)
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


def _gather_integers(graph: Graph) -> None:
    """Gather(DequantizeLinear(table)) -> DequantizeLinear(Gather(table)), for a table with one scale"""
    for node in graph.nodes:
        dequantize = node.inputs[0].produced_by("DequantizeLinear") if node.op == "Gather" else None
        if not dequantize or not dequantize.inputs[0].is_constant or dequantize.inputs[1].rank:
            continue
        table, scale, *zero = dequantize.inputs
        if table.dtype.name.endswith("int4"):  # Gather has no such type.
            wider = np.dtype(table.dtype.name.replace("4", "8"))
            cast = Node(
                "Cast", [table], {"to": protos.element_type_of(wider)}, [Value("", wider, table.dims)], node.name
            )
            table, zero = cast.output, [Value.constant(point.stored.astype(wider)) for point in zero]
        rows = Node(
            "Gather", [table, node.inputs[1]], node.attrs, [Value("", table.dtype, node.output.dims)], node.name
        )
        node.unlink()
        Node("DequantizeLinear", [rows.output, scale, *zero], {}, node.outputs, node.name)
    graph.prune()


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


def _store_equal_weights_once(graph: Graph) -> None:
    """A matrix that is another's transpose is made from it when the model loads. What was untied stays so."""
    arrays, holders = SharedArrays(), dict[int, Value]()
    untied = {value for _, _, value in saturation.signed_operands(graph)}
    for value in graph.values:
        if not value.is_constant or value.elements < _FEWEST_SHARED or value.dtype.kind == "O":
            continue
        twin = arrays.find(value.stored.T) if value.rank == 2 and arrays.find(value.stored) is None else None
        if twin is not None:
            value.data = None
            Node("Transpose", [holders[id(twin)]], {"perm": (1, 0)}, [value], value.name)
        elif (holder := holders.setdefault(id(arrays.add(value.stored)), value)) is not value and not {
            value,
            holder,
        } <= untied:
            graph.replace(value, holder)
            untied.update([holder] if value in untied else [])


def _restore_metadata(model: onnx.ModelProto, graph: Graph) -> None:
    kept = graph.metadata.get("onnx", {})
    own = {RAW_INPUT: graph.metadata[RAW_INPUT]} if RAW_INPUT in graph.metadata else {}
    onnx.helper.set_model_props(model, kept.get("properties", {}) | own)
    for owner, fields in ((model, kept.get("fields", {})), (model.graph, kept.get("graph", {}))):
        for name, value in fields.items():
            if value:
                setattr(owner, name, value)
