"""From quantization on values to the QuantizeLinear and DequantizeLinear nodes of an ONNX file."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.formats.reading.integer_views import as_onnx_integers
from tensorferry.ir import Builder, Graph, Node, Quantization, Value
from tensorferry.ir.graph import nodes_between


def lowest_opset(quant: Quantization) -> int:
    return 21 if quant.block_size or quant.bits == 4 or quant.dtype.itemsize == 2 else 10 if quant.axis is None else 13


def spell_quantization(graph: Graph) -> None:
    """Replace the quantization of values by nodes. A value's name goes to its real numbers, except at the boundary."""
    b = Builder()
    integers: dict[Value, Value] = {}
    parameters: dict[Quantization, list[Value]] = {}

    def connect(op: str, x: Value, y: Value, quant: Quantization) -> None:
        if quant not in parameters:
            parameters[quant] = [Value.constant(quant.scale), Value.constant(as_onnx_integers(quant.zero_point, quant))]
        attrs = {"axis": quant.axis, "block_size": quant.block_size}
        given = {name: number for name, number in attrs.items() if number is not None}
        Node(op, [x, *parameters[quant]], given, [y], y.name or x.name)

    quantized = {value: value.quant for value in graph.values if value.quant}
    for value, quant in quantized.items():
        node, value.quant = value.producer, None
        try:
            data = as_onnx_integers(value.stored if value.is_constant else np.zeros((), quant.dtype), quant)
        except UnsupportedError:
            value.data = quant.dequantize(value.stored)
            continue
        integers[value] = whole = Value(f"{value.name}/integers", data.dtype, value.dims)
        if value.is_constant:
            whole.data, value.data = data, None
        elif node:
            real = node.inputs[0] if node.op == "Requantize" else Value(f"{value.name}/real", value.dtype, value.dims)
            node.outputs[node.outputs.index(value)] = real if node.op != "Requantize" else value
            real.producer = real.producer if node.op == "Requantize" else node
            if quant.bits not in (4, 8 * quant.dtype.itemsize):
                real = b.clamp(real, tuple(quant.dequantize(np.array(quant.limits)).tolist()))
            connect("QuantizeLinear", real, whole, quant)
        connect("DequantizeLinear", whole, value, quant)
    for node in nodes_between((), graph.sinks):
        if node.op == "Requantize" and node.inputs[0] not in integers:
            node.op = "Identity"
        elif node.op == "Requantize":
            connect("DequantizeLinear", integers[node.inputs[0]], node.output, quantized[node.inputs[0]])
    for value in integers.keys() & {*graph.sources, *graph.sinks}:
        integers[value].name, value.name = value.name, f"{value.name}/dequantized"
    graph.inputs = [integers.get(value, value) for value in graph.inputs]
    graph.outputs = [integers.get(value, value) for value in graph.outputs]
    for entry in graph.state:
        entry.value, entry.updated = integers.get(entry.value, entry.value), integers.get(entry.updated, entry.updated)
    graph.prune()
