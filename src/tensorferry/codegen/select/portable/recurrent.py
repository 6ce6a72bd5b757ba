"""The integer LSTM. Any other recurrent layer is unrolled, and its steps share their kernels."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.layers import multiplier_constants
from tensorferry.codegen.select.portable.table import kernel
from tensorferry.codegen.select.steps import Call, Operand, Step
from tensorferry.errors import require
from tensorferry.execute.integer.lstm import SIGMOID, Lstm
from tensorferry.execute.integer.parameters import zero_point
from tensorferry.ir import Node


@kernel("SequenceLSTM", needs=lambda node: require(Lstm.of(node), "its kernel is for plain cells in int8"))
def sequence_lstm(node: Node) -> Step:
    lstm = Lstm.of(node)
    assert lstm is not None
    (batch, units), time = lstm.hidden.static_shape, int(not node.attrs["time_major"])
    steps, (from_input, from_hidden) = lstm.x.size(time), lstm.gate_multipliers()
    constants = {
        "batch": batch,
        "steps": steps,
        "depth": lstm.x.size(2),
        "units": units,
        "batch_stride": steps if time else 1,
        "step_stride": 1 if time else batch,
        "x_zero": zero_point(lstm.x),
        "y_zero": zero_point(lstm.hidden),
        "low": -128,
        "high": 127,
        "cell_shift": lstm.cell_shift,
        "cell_bounds": lstm.cell_bounds,
        "mantissas": [*from_input.mantissa, *from_hidden.mantissa],
        "exponents": [*from_input.exponent, *from_hidden.exponent],
        **dict(zip(("keep", "admit", "emit"), map(multiplier_constants, lstm.product_multipliers()), strict=True)),
    }
    rows = [np.hstack([w.stored, r.stored]) for w, r in zip(lstm.weights, lstm.recurrent, strict=True)]
    operands: dict[str, Operand] = {
        "x": lstm.x,
        "old_hidden": lstm.hidden,
        "old_cell": lstm.cell,
        "w": np.stack(rows, 1),
        "bias": np.stack([bias.stored for bias in lstm.biases], 1),
        "sigmoid": SIGMOID.astype(np.uint16),
        **dict(zip(("y", "hidden", "cell"), node.outputs, strict=True)),
    }
    return Step([Call("portable/lstm_s8.c", "lstm_s8", constants, operands)])
