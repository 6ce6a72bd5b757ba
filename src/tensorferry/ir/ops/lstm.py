"""TFLite's fused LSTM as an operator of its own, so that it is written back as it was.

ONNX's LSTM cannot stand for it: that has no projection, no layer normalization and no clipping of the cell.
"""

from __future__ import annotations

from typing import Any

from tensorferry.errors import require
from tensorferry.ir import limits
from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Value
from tensorferry.ir.semantics.arguments import CLAMPS
from tensorferry.ir.semantics.registry import operator

NAME = "SequenceLSTM"
WEIGHTS, RECURRENT, PEEPHOLES, BIASES, PROJECTION, HIDDEN, CELL, NORMS = 1, 5, 9, 12, 16, 18, 19, 20
"""Where each group of inputs starts. Gates are in the order input, forget, cell, output."""
_INPUT, _FORGET, _CANDIDATE, _OUTPUT = range(4)
_PEEPHOLE_OF = {_INPUT: 0, _FORGET: 1, _OUTPUT: 2}
_INTEGER_GATE = (-8, 8)
"""The integer kernel saturates the input's share of a gate here, before it adds the state's."""


def steps_of(b: Builder, x: Value, time: int) -> list[Value]:
    require(0 < x.size(time) <= limits.MOST_UNROLLED_STEPS, "it has too many steps to unroll")
    return [b.Squeeze(b.slice(x, {time: slice(t, t + 1)}), [time]) for t in range(x.size(time))]


@operator(NAME)
def sequence_lstm(
    b: Builder,
    *operands: Value | None,
    fused_activation_function: str = "TANH",
    cell_clip: float = 0,
    proj_clip: float = 0,
    time_major: bool = False,
    is_integer: bool = False,
    verbatim: Any = None,
) -> list[Value]:
    """Gives every step's output, then the last hidden state and cell."""
    given: list[Any] = [*operands, *[None] * (NORMS + 4 - len(operands))]
    x, h, c, time = given[0], given[HIDDEN], given[CELL], int(not time_major)
    require(
        fused_activation_function in ("TANH", *CLAMPS), f"the activation {fused_activation_function} is not supported"
    )

    def project(gate: int) -> Value:
        if given[NORMS + gate]:
            return b.Dense(x, given[WEIGHTS + gate])
        z = b.Dense(x, given[WEIGHTS + gate], given[BIASES + gate])
        return b.clamp(z, _INTEGER_GATE) if is_integer else z

    projected = {gate: steps_of(b, project(gate), time) for gate in range(4) if given[WEIGHTS + gate]}

    def activate(z: Value) -> Value:
        return b.Tanh(z) if fused_activation_function == "TANH" else b.clamp(z, CLAMPS[fused_activation_function])

    def gate(which: int, t: int) -> Value:
        z = b.Add(projected[which][t], b.Dense(h, given[RECURRENT + which]))
        if which in _PEEPHOLE_OF and (peephole := given[PEEPHOLES + _PEEPHOLE_OF[which]]):
            z = b.Add(z, b.Mul(c, peephole))
        if gain := given[NORMS + which]:
            z = b.LayerNormalization(z, gain, given[BIASES + which], epsilon=1e-8)
        return activate(z) if which == _CANDIDATE else b.Sigmoid(z)

    outputs = []
    for t in range(x.size(time)):
        keep = gate(_FORGET, t)
        admit = gate(_INPUT, t) if _INPUT in projected else b.Sub(1, keep)
        c = b.Add(b.Mul(keep, c), b.Mul(admit, gate(_CANDIDATE, t)))
        c = b.Clip(c, -cell_clip, cell_clip) if cell_clip > 0 else c
        fresh = b.Mul(gate(_OUTPUT, t), activate(c))
        if given[PROJECTION]:
            fresh = b.Dense(fresh, given[PROJECTION], given[PROJECTION + 1])
            fresh = b.Clip(fresh, -proj_clip, proj_clip) if proj_clip > 0 else fresh
        h = b.stored_as(fresh, h.quant)
        outputs.append(h)
    return [b.stack(outputs, time), h, c]


@operator("ClippedLSTM")
def clipped_lstm(
    b: Builder, x: Value, w: Value, r: Value, bias: Value, _: None, h: Value, c: Value, *, cell_clip: float = 0
) -> list[Value]:
    """ONNX's LSTM, forward and without lengths, with the cell clipped as TFLite does. Only lowering makes it."""
    h, c, outputs = b.Squeeze(h, [0]), b.Squeeze(c, [0]), []
    weights, recurrent = b.Squeeze(w, [0]), b.Squeeze(r, [0])
    both = b.split(b.Squeeze(b.requantize(bias, None), [0]), [w.size(1)] * 2, 0)
    for projected in steps_of(b, b.Dense(x, weights, b.Add(*both)), 0):
        admit, emit, keep, candidate = b.split(b.Add(projected, b.Dense(h, recurrent)), [r.size(2)] * 4, 1)
        c = b.Add(b.Mul(b.Sigmoid(keep), c), b.Mul(b.Sigmoid(admit), b.Tanh(candidate)))
        c = b.Clip(c, -cell_clip, cell_clip) if cell_clip else c
        outputs.append(h := b.Mul(b.Sigmoid(emit), b.Tanh(c)))
    return [b.Unsqueeze(b.stack(outputs, 0), [1]), b.Unsqueeze(h, [0]), b.Unsqueeze(c, [0])]
