"""TensorFlow 1's fused recurrent cells."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.errors import require
from tensorferry.formats.reading.operators import slicing
from tensorferry.formats.tensorflow.reads.table import reads
from tensorferry.ir import Builder, Value, limits


def _gates(b: Builder, x: Value, h: Value, w: Value, bias: Value, count: int) -> list[Value]:
    return slicing.split_evenly(b, b.Add(b.MatMul(b.Concat(x, h, axis=1), w), bias), count, 1)


def _lstm_step(
    b: Builder, operands: tuple[Value, ...], order: str, forget_bias: float, cell_clip: float, use_peephole: bool
) -> list[Value]:
    x, cell, h, w, *peepholes, bias = operands
    gates = dict(zip(order, _gates(b, x, h, w, bias, 4), strict=True))

    def gate(name: str, seen: Value) -> Value:
        total = b.Add(gates[name], b.Mul(seen, peepholes["ifo".index(name)])) if use_peephole else gates[name]
        return b.Sigmoid(b.Add(total, forget_bias) if name == "f" and forget_bias else total)

    admitted, kept, candidate = gate("i", cell), gate("f", cell), b.Tanh(gates["c"])
    cell = b.Add(b.Mul(candidate, admitted), b.Mul(cell, kept))
    cell = b.clamp(cell, (-cell_clip, cell_clip)) if cell_clip > 0 else cell
    shown, squashed = gate("o", cell), b.Tanh(cell)
    return [admitted, cell, kept, shown, candidate, squashed, b.Mul(squashed, shown)]


@reads("LSTMBlockCell")
def lstm_cell(
    b: Builder, *operands: Value, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> list[Value]:
    return _lstm_step(b, operands, "icfo", forget_bias, cell_clip, use_peephole)


def _lstm_sequence(order: str, usual_bias: float, usual_clip: float) -> Callable[..., list[Value]]:
    def translate(
        b: Builder,
        length: Value,
        x: Value,
        cell: Value,
        h: Value,
        *weights: Value,
        forget_bias: float = usual_bias,
        cell_clip: float = usual_clip,
        use_peephole: bool = False,
    ) -> list[Value]:
        """The results are zeros from step `length` on."""
        require(x.size(0) <= limits.MOST_UNROLLED_STEPS, f"it takes over {limits.MOST_UNROLLED_STEPS} steps")
        steps = []
        for row in slicing.unstack(b, x, x.size(0), 0):
            steps.append(_lstm_step(b, (row, cell, h, *weights), order, forget_bias, cell_clip, use_peephole))
            cell, h = steps[-1][1], steps[-1][-1]
        results = [b.stack(parts, 0) for parts in zip(*steps, strict=True)]
        if (length.scalar or 0) >= x.size(0):
            return results
        return [b.Where(b.Less(b.positions(x, 0), length), y, 0) for y in results]

    return translate


reads("BlockLSTM")(_lstm_sequence("icfo", 1.0, 3.0))
reads("BlockLSTMV2")(_lstm_sequence("ifco", 0.0, 0.0))


@reads("GRUBlockCell")
def gru_cell(b: Builder, x: Value, h: Value, w: Value, own_w: Value, bias: Value, own_bias: Value) -> list[Value]:
    reset, kept = map(b.Sigmoid, _gates(b, x, h, w, bias, 2))
    candidate = b.Tanh(_gates(b, x, b.Mul(h, reset), own_w, own_bias, 1)[0])
    return [reset, kept, candidate, b.Add(b.Mul(kept, b.Sub(h, candidate)), candidate)]
