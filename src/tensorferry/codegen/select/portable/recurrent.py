"""TFLite's integer LSTM, and the loops of ONNX's recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tensorferry.codegen.select.recurrence import Dialect, loop_kernel
from tensorferry.codegen.select.steps import Call, Operand, Step
from tensorferry.codegen.select.structs import (
    Multiplier,
    Storage,
)
from tensorferry.codegen.select.table import Kernel
from tensorferry.errors import require
from tensorferry.execute.integer.lstm import SIGMOID, Lstm
from tensorferry.execute.integer.parameters import zero_point
from tensorferry.ir import Node


@dataclass(frozen=True)
class LstmS8:
    steps: int
    depth: int
    units: int
    batch_stride: int
    step_stride: int
    x_zero: int
    cell_shift: int
    cell_bounds: Annotated[Sequence[int], 2]
    mantissas: Annotated[Sequence[int], 8]
    """For each gate's product with the input, and then with the hidden state."""
    exponents: Annotated[Sequence[int], 8]
    keep: Multiplier
    admit: Multiplier
    emit: Multiplier
    storage: Storage


def _plain_cells(node: Node) -> None:
    require(Lstm.of(node), "its kernel is for plain cells in int8")


def _sequence_lstm(node: Node) -> Step:
    lstm = Lstm.of(node)
    assert lstm is not None
    (batch, units), time = lstm.hidden.static_shape, int(not node.attrs["time_major"])
    steps, (from_input, from_hidden) = lstm.x.size(time), lstm.gate_multipliers()
    keep, admit, emit = map(Multiplier.of, lstm.product_multipliers())
    constants = LstmS8(
        steps=steps,
        depth=lstm.x.size(2),
        units=units,
        batch_stride=steps if time else 1,
        step_stride=1 if time else batch,
        x_zero=zero_point(lstm.x),
        cell_shift=lstm.cell_shift,
        cell_bounds=lstm.cell_bounds,
        mantissas=[*from_input.mantissa, *from_hidden.mantissa],
        exponents=[*from_input.exponent, *from_hidden.exponent],
        keep=keep,
        admit=admit,
        emit=emit,
        storage=Storage(zero_point(lstm.hidden), -128, 127),
    )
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
    return Step([Call("portable/lstm_s8.c", "lstm_s8", constants, operands, range(batch))])


KERNELS = [
    Kernel(["SequenceLSTM"], _sequence_lstm, [_plain_cells]),
    loop_kernel(Dialect("portable_s16.c", "word", "plain_products", "high_product", 4, None, lambda _: 4)),
    loop_kernel(Dialect("portable_f32.c", "single", "tiled_products", None, 1, 1, lambda _: 8)),
]
