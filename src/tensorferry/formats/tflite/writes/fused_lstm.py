"""A plain LSTM as UNIDIRECTIONAL_SEQUENCE_LSTM, which keeps its state in variable tensors."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.writes.table import Variable, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Quantization, Value
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM, TFLITE_GATES, states_of
from tensorferry.ir.walks import source_of

OPERATOR = "UNIDIRECTIONAL_SEQUENCE_LSTM"


@writes(FUSED_LSTM)
def fused_lstm(node: Node) -> Emit:
    (x, *parameters), (y, *last), is_integer = node.inputs[:4], node.outputs, node.attrs["is_integer"]
    quants = list(node.attrs["stored_as"] or (None, None))
    states = [source_of(state, lambda before: before.op == "Requantize") for state in states_of(node)] or [
        Variable(f"{node.name}/{role}", shape=(x.size(0), y.size(2)), quant=quant)
        for role, quant in zip(("hidden", "cell"), quants, strict=True)
    ]
    is_private = not any(state.producer for state in states) and not any(value.uses for value in last)
    require(is_private and [state.quant for state in states] == quants, "its state is not its own")
    require(not is_integer or (x.stored_dtype == "int8" and y.quant == quants[0]), "its scales are not its own")
    weights, recurrent, biases = ([_gate(value, gate, is_integer) for gate in TFLITE_GATES] for value in parameters)
    peepholes, projection, norms = [None] * 3, [None] * 2, [None] * 4
    inputs = [x, *weights, *recurrent, *peepholes, *biases, *projection, *states, *norms]
    options = {"fused_activation_function": "TANH", "cell_clip": node.attrs["cell_clip"], "time_major": False}
    return Emit(OPERATOR, inputs, options, [y])


def _gate(value: Value, gate: str, has_one_scale: bool) -> Value:
    rows, quant = np.arange(value.size(0)).reshape(len(TFLITE_GATES), -1)[TFLITE_GATES[gate]], value.quant
    if quant and quant.axis == 0:
        quant = Quantization(quant.scale[rows[0]], 0, quant.dtype) if has_one_scale else quant.along(0, rows)
    return Value.constant(value.stored[rows[0] : rows[-1] + 1], f"{value.name}/{gate}", quant=quant)


def intermediates_of(operator: Emit) -> list[Value]:
    """LiteRT's integer kernel wants five empty tensors, and reads the hidden state's scale from the last."""
    quant = operator.outputs[0].quant if operator.op == OPERATOR else None
    return [*(Value(shape=[0]) for _ in TFLITE_GATES), Value(shape=[0], quant=quant)] if quant else []
