"""The fused recurrent operators. Each gives, after its outputs, what it leaves in its variable inputs."""

from __future__ import annotations

from typing import Any

from tensorferry.errors import require
from tensorferry.formats.reading.operators import slicing
from tensorferry.formats.tflite.reads.table import activate, reads
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops import lstm

_BIDIRECTIONAL_WEIGHTS = 17


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(
    b: Builder, *operands: Value | None, verbatim: Any, diagonal_recurrent_tensors: bool = False, **options: Any
) -> list[Value]:
    require(not diagonal_recurrent_tensors, "diagonal recurrent weights are not supported")
    require(len(operands) >= lstm.CELL + 1, "it lacks its state")
    if (cell := operands[lstm.CELL]) and cell.quant:
        largest = float(cell.quant.scale.max()) * 2**15
        options |= {"is_integer": True, "cell_clip": min(options.get("cell_clip") or largest, largest)}
    return b.add(lstm.NAME, operands, {**options, "verbatim": verbatim}, 3)


@reads("LSTM")
def lstm_step(b: Builder, x: Value, *operands: Value | None, kernel_type: int, **options: Any) -> list[Value]:
    require(kernel_type == 0 and not x.quant, "only the full kernel in float is supported")
    y, *state = sequence_lstm(b, b.Unsqueeze(x, [0]), *operands, verbatim=None, time_major=True, **options)
    return [b.Squeeze(y, [0]), *state]


def _both_ways(b: Builder, forward: list[Value], backward: list[Value], time: int, merge: bool) -> list[Value]:
    outputs = [forward[0], slicing.reverse(b, backward[0], [time])]
    return [*([b.Concat(*outputs, axis=2)] if merge else outputs), *forward[1:], *backward[1:]]


@reads("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    b: Builder, x: Value, *operands: Value | None, merge_outputs: bool, **options: Any
) -> list[Value]:
    count, time = _BIDIRECTIONAL_WEIGHTS, int(not options["time_major"])
    require(not any(operands[2 * count + 4 :]), "an auxiliary input is not supported")
    runs = [
        sequence_lstm(
            b, steps, *operands[i * count : (i + 1) * count], *operands[2 * (count + i) :][:2], verbatim=None, **options
        )
        for i, steps in enumerate((x, slicing.reverse(b, x, [time])))
    ]
    return _both_ways(b, runs[0], runs[1], time, merge_outputs)


@reads("RNN")
def rnn_step(
    b: Builder, x: Value, w: Value, recurrent: Value, bias: Value, h: Value, *, fused_activation_function: str
) -> list[Value]:
    y = activate(b, b.Add(b.Dense(x, w, bias), b.Dense(h, recurrent)), fused_activation_function)
    return [y, y]


@reads("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(
    b: Builder,
    x: Value,
    w: Value,
    recurrent: Value,
    bias: Value,
    h: Value,
    *,
    time_major: bool,
    fused_activation_function: str,
) -> list[Value]:
    time, outputs = int(not time_major), []
    for step in lstm.steps_of(b, x, time):
        h = rnn_step(b, step, w, recurrent, bias, h, fused_activation_function=fused_activation_function)[0]
        outputs.append(h)
    return [b.stack(outputs, time), h]


@reads("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(b: Builder, x: Value, *operands: Value, merge_outputs: bool, **options: Any) -> list[Value]:
    require(not any(operands[8:]), "an auxiliary input is not supported")
    time = int(not options["time_major"])
    backward = sequence_rnn(b, slicing.reverse(b, x, [time]), *operands[4:8], **options)
    return _both_ways(b, sequence_rnn(b, x, *operands[:4], **options), backward, time, merge_outputs)


@reads("SVDF")
def svdf(
    b: Builder,
    x: Value,
    features: Value,
    times: Value,
    bias: Value | None,
    memory: Value,
    *,
    rank: int,
    fused_activation_function: str,
) -> list[Value]:
    """Each filter keeps its last responses, newest last, and weighs them over time."""
    require(not x.quant, "only its float form is supported")
    filters, length = times.static_shape
    older = b.slice(b.reshape(memory, (-1, filters, length)), {2: slice(1, None)})
    window = b.Concat(older, b.Unsqueeze(b.Dense(x, features), [2]), axis=2)
    y = b.ReduceSum(b.reshape(b.Mul(window, times), (-1, filters // rank, rank * length)), [2], keepdims=0)
    return [activate(b, b.Add(y, bias) if bias else y, fused_activation_function), b.reshape(window, memory.shape)]
