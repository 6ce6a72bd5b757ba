"""A plain LSTM as TFLite's fused operator computes it, in float or in integers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.ir.builder import Builder
from tensorferry.ir.graph import Graph
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.ops import lstm
from tensorferry.ir.quantization import Quantization
from tensorferry.ir.semantics.registry import MACS, operator
from tensorferry.ir.types import OPSET, Array

FUSED_LSTM = "FusedLSTM"
TFLITE_GATES = {"input": 0, "forget": 2, "cell": 3, "output": 1}
"""In TFLite's order, each with its place in ONNX's, which is that of the operator."""
SWAP_TIME = (1, 0, 2)
_GATE = Quantization(2.0**-12, 0, "int16")


@operator(FUSED_LSTM)
def fused_lstm(
    b: Builder,
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value,
    *states: Value,
    cell_clip: float = 0,
    is_integer: bool = False,
    stored_as: Sequence[Quantization] = (),
) -> list[Value]:
    """From [batch, steps, features], every step's output, then the last hidden state and cell.

    Without `states` it starts from zeros. The integer kernel rounds both after each step, as `stored_as` says.
    It is spelled as a Scan, since the number of steps may be open.
    """
    projected = b.Dense(b.transpose(b.requantize(x, None), SWAP_TIME), weights, bias)
    (batch, steps, _), units = x.shape, recurrent.size(1)
    step = _step(recurrent.array, cell_clip, stored_as if is_integer else ())
    attrs = {"body": protos.attribute_proto("body", protos.model_proto(step, OPSET).graph, None), "num_scan_inputs": 1}
    first = states or [b.ConstantOfShape(b.sizes((batch, units), x))] * 2
    results = [Value(shape=shape) for shape in ((batch, units), (batch, units), (steps, batch, units))]
    *last, y = b.opaque(f"{protos.STANDARD_DOMAIN}::Scan", [*first, projected], attrs, results)
    return [b.transpose(y, SWAP_TIME), *last]


def _step(recurrent: Array, cell_clip: float, stored_as: Sequence[Quantization]) -> Graph:
    b, units = Builder(), recurrent.shape[1]
    hidden, cell, gate = (*stored_as, _GATE) if stored_as else (None, None, None)
    inputs = h, c, projected = [Value(shape=("rows", size)) for size in (units, units, 4 * units)]
    shares = (_rounded(b, share, gate) for share in (projected, b.MatMul(h, recurrent.T)))
    admit, emit, keep, candidate = b.split(_rounded(b, b.Add(*shares), gate), [units] * 4, 1)
    c = _rounded(b, b.Add(b.Mul(b.Sigmoid(keep), c), b.Mul(b.Sigmoid(admit), b.Tanh(candidate))), cell)
    c = b.Clip(c, -cell_clip, cell_clip) if cell_clip > 0 else c
    h = _rounded(b, b.Mul(b.Sigmoid(emit), b.Tanh(c)), hidden)
    return Graph(inputs, [h, c, h])


def _rounded(b: Builder, x: Value, quant: Quantization | None) -> Value:
    if not quant:
        return x
    step, (low, high) = float(quant.scale), (limit - int(quant.zero_point) for limit in quant.limits)
    return b.Mul(b.Clip(b.Round(b.Div(x, step)), low, high), step)


@MACS.of(FUSED_LSTM)
def _fused_macs(node: Node) -> int:
    x, weights, recurrent = node.inputs[:3]
    return x.elements // weights.size(1) * (weights.elements + recurrent.elements)


def has_plain_operands(node: Node) -> bool:
    """Whether a SequenceLSTM has all four gates, and no peepholes, projection or normalization."""
    plain = {*range(lstm.PEEPHOLES), *range(lstm.BIASES, lstm.PROJECTION), lstm.HIDDEN, lstm.CELL}
    return {place for place, value in enumerate(node.arguments) if value} == plain


def joined_gates(node: Node) -> list[Array]:
    """The weights, the recurrent weights and the bias of such a one, each with its gates in ONNX's order."""
    order = np.argsort(list(TFLITE_GATES.values()))
    groups = (node.inputs[start : start + len(order)] for start in range(1, 3 * len(order), len(order)))
    return [np.concatenate([group[gate].array for gate in order]) for group in groups]


def states_of(node: Node) -> list[Value]:
    return node.inputs[4:]


def needs_reset(graph: Graph) -> bool:
    """Whether a file computes what the graph says only if its variables are reset before each call."""
    return any(node.op == FUSED_LSTM and not states_of(node) for node in graph.nodes)
