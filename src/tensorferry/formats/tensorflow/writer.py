"""Writes a lowered graph as a frozen GraphDef, alone or as a SavedModel."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tensorflow import PRODUCER, legal_node_name
from tensorferry.formats.tensorflow.io.protos import pb
from tensorferry.formats.tensorflow.io.recognition import SAVED_MODEL_FILES
from tensorferry.formats.tensorflow.io.tensors import shape_proto, store_array, type_number
from tensorferry.formats.tensorflow.metagraph import DEFAULT_SIGNATURE, SERVE
from tensorferry.formats.tensorflow.writes.table import Operand, tf_node, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Graph, Node, Quantization, Value
from tensorferry.ir.naming import Namer
from tensorferry.ir.semantics.arguments import keeps_quantization

_GRAPH_VERSION = 716
"""That of TensorFlow 2.5, which has every operator that is written."""
_LARGEST_MESSAGE = 2**31 - 2**24


class _GraphWriter:
    def __init__(self, graph: Graph, graph_def: Any) -> None:
        values = graph.values
        if sum(value.elements * value.dtype.itemsize for value in values if value.is_constant) > _LARGEST_MESSAGE:
            raise UnsupportedError("a frozen TensorFlow graph holds at most 2 GB", hint="write ONNX or TFLite instead")
        self._graph_def, self._namer = graph_def, Namer(legal_node_name)
        self._tensors: dict[Value | Emit, str] = {}
        self.names = {
            value: self._namer(value.name) for value in dict.fromkeys((*graph.sources, *graph.sinks, *values))
        }
        graph_def.versions.producer = _GRAPH_VERSION
        for value in graph.inputs:
            placeholder = self._add("Placeholder", self.names[value], [], {"dtype": value.dtype})
            placeholder.attr["shape"].shape.CopyFrom(shape_proto(value.dims))
            self._tensors[value] = placeholder.name
        for node in graph.nodes:
            self._write(node)

    def _write(self, node: Node) -> None:
        written = writes.translate(node)
        for value, op in zip(node.outputs, [written, *written.then], strict=False):
            if value.quant and not (keeps_quantization(node) and node.inputs[0].quant == value.quant):
                op = _fake_quant(op.inputs[0] if node.op == "Requantize" else op, value.quant)
            name = self.names[value]
            if value.is_output and (value.uses or len(node.outputs) > 1):
                # Nothing reads an output's node, so tools that look for the ends of the graph find it.
                self._tensors[value] = self._emit(op, self._namer(f"{name}/{op.op}"))
                self._add("Identity", name, [self._tensors[value]], {"T": value.dtype})
            else:
                self._tensors[value] = self._emit(op, name)

    def _operand(self, operand: Operand, owner: str) -> str:
        if isinstance(operand, np.ndarray):
            return self._constant(self._namer(f"{owner}/constant"), operand)
        if operand not in self._tensors:
            assert isinstance(operand, Value)
            self._tensors[operand] = self._constant(self.names.get(operand) or self._namer(owner), operand.array)
        return self._tensors[operand]

    def _emit(self, emit: Emit, name: str) -> str:
        """The node's other results are written in their own turn."""
        parts = emit.flattened()
        for part in parts[: parts.index(emit) + 1]:
            if part not in self._tensors:
                own = self._tensors[part] = name if part is emit else self._namer(f"{name}/{part.op}")
                inputs = [self._operand(operand, own) for operand in part.inputs]
                self._add(part.op, own, [f"{inputs[0]}:{part.native}"] if part.native else inputs, part.attrs)
        return name

    def _constant(self, name: str, array: Any) -> str:
        store_array(self._add("Const", name, [], {"dtype": array.dtype}).attr["value"].tensor, array)
        return name

    def _add(self, op: str, name: str, inputs: list[str], attrs: Mapping[str, Any]) -> Any:
        node = self._graph_def.node.add(name=name, op=op, input=inputs)
        for key, value in attrs.items():
            if isinstance(value, Message):
                node.attr[key].CopyFrom(value)
            elif isinstance(value, list | tuple):
                node.attr[key].list.SetInParent()
                for field, item in map(_attribute, value):
                    getattr(node.attr[key].list, field).append(item)
            elif value is not None:
                setattr(node.attr[key], *_attribute(value))
        return node


def _attribute(value: Any) -> tuple[str, Any]:
    """The field that holds it, and what to put there."""
    if isinstance(value, np.dtype):
        return "type", type_number(value)
    if isinstance(value, str):
        return "s", value.encode()
    return "b" if isinstance(value, bool) else "i" if isinstance(value, int | np.integer) else "f", value


def _fake_quant(x: Operand, quant: Quantization) -> Emit:
    low, high = quant.dequantize(np.array(quant.limits)).tolist()
    return tf_node("FakeQuantWithMinMaxArgs", [x], {"min": low, "max": high, "num_bits": quant.bits}, data=None)


def write_graph_def(graph: Graph, path: Path) -> int:
    """Returns the number of nodes."""
    graph_def = pb.GraphDef()
    _GraphWriter(graph, graph_def)
    is_text = path.suffix.lower() == ".pbtxt"
    path.write_bytes(
        text_format.MessageToBytes(graph_def) if is_text else graph_def.SerializeToString(deterministic=True)
    )
    return len(graph_def.node)


def write_saved_model(graph: Graph, folder: Path) -> int:
    """Returns the number of nodes. The keys of a signature may be any text, so they are the names as they are."""
    model = pb.SavedModel(saved_model_schema_version=1)
    meta = model.meta_graphs.add(meta_info_def={"meta_graph_version": PRODUCER, "tags": [SERVE]})
    names, signature = _GraphWriter(graph, meta.graph_def).names, meta.signature_def[DEFAULT_SIGNATURE]
    signature.method_name = "tensorflow/serving/predict"
    for values, side in ((graph.inputs, signature.inputs), (graph.outputs, signature.outputs)):
        for value in values:
            side[value.name].CopyFrom(
                pb.TensorInfo(
                    name=f"{names[value]}:0", dtype=type_number(value.dtype), tensor_shape=shape_proto(value.dims)
                )
            )
    (folder / "variables").mkdir(parents=True)
    (folder / SAVED_MODEL_FILES[0]).write_bytes(model.SerializeToString(deterministic=True))
    return len(meta.graph_def.node)
