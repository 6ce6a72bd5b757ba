"""Recurrent layers, unrolled as Caffe does it: at each step, `cont` scales what is kept of the one before."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.caffe.reads.table import reads
from tensorferry.formats.caffe.weights import Blobs
from tensorferry.ir import Builder, Value, limits

_UNUSED = ("weight_filler", "bias_filler", "debug_info")


def _start(
    b: Builder, x: Value, more: Sequence[Value], exposed: bool, count: int, size: int, notes: list[str]
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The static input, if there is one, and the `count` tensors of the state before the first step."""
    given = count if exposed else 0
    if len(more) - given not in (0, 1):
        raise InvalidModelError(f"it cannot take {len(more) + 2} inputs")
    if exposed:
        return more[:-count], more[-count:]
    notes.append(f"'{b.name}' starts every call from zeros; set its expose_hidden to continue a sequence")
    limits.check_tensor_size((x.size(1), size), np.float32)
    return more, [Value.constant(np.zeros((1, x.size(1), size), np.float32))] * count


def _steps(
    b: Builder, x: Value, cont: Value, static: Sequence[Value], blobs: Blobs, size: int
) -> Iterator[tuple[Value, Value]]:
    """What the inputs add to each step, and its `cont`."""
    steps, batch = x.size(0), x.size(1)
    require(steps <= limits.MOST_UNROLLED_STEPS, f"it has more than {limits.MOST_UNROLLED_STEPS} steps")
    depth = math.prod(x.static_shape[2:])
    driven = b.Dense(b.reshape(x, (steps, batch, depth)), blobs.take((size, depth)), blobs.take((size,)))
    for fixed in static:
        rows = b.reshape(fixed, (1, batch, -1))
        driven = b.Add(driven, b.Dense(rows, blobs.take((size, rows.size(2)))))
    keeps = b.reshape(cont, (steps, batch, 1))
    return zip(b.split(driven, [1] * steps, 0), b.split(keeps, [1] * steps, 0), strict=True)


@reads("LSTMUnit")
def lstm_unit(b: Builder, cell: Value, gates: Value, cont: Value) -> list[Value]:
    enter, forget, leave, news = b.split(gates, [cell.size(2)] * 4, 2)
    kept = b.Mul(b.Mul(b.Sigmoid(forget), b.reshape(cont, (1, -1, 1))), cell)
    cell = b.Add(kept, b.Mul(b.Sigmoid(enter), b.Tanh(news)))
    return [cell, b.Mul(b.Sigmoid(leave), b.Tanh(cell))]


@reads("LSTM", inert=_UNUSED)
def lstm(
    b: Builder,
    x: Value,
    cont: Value,
    *more: Value,
    blobs: Blobs,
    notes: list[str],
    num_output: int,
    expose_hidden: bool = False,
) -> list[Value]:
    static, (hidden, cell) = _start(b, x, more, expose_hidden, 2, num_output, notes)
    steps, results = _steps(b, x, cont, static, blobs, 4 * num_output), []
    w = Value.constant(blobs.take((4 * num_output, num_output)))
    for driven, keep in steps:
        cell, hidden = lstm_unit(b, cell, b.Add(driven, b.Dense(b.Mul(hidden, keep), w)), keep)
        results.append(hidden)
    return [b.Concat(*results, axis=0), hidden, cell]


@reads("RNN", inert=_UNUSED)
def rnn(
    b: Builder,
    x: Value,
    cont: Value,
    *more: Value,
    blobs: Blobs,
    notes: list[str],
    num_output: int,
    expose_hidden: bool = False,
) -> list[Value]:
    static, (hidden,) = _start(b, x, more, expose_hidden, 1, num_output, notes)
    steps, results = _steps(b, x, cont, static, blobs, num_output), []
    w = Value.constant(blobs.take((num_output, num_output)))
    for driven, keep in steps:
        hidden = b.Tanh(b.Add(driven, b.Dense(b.Mul(hidden, keep), w)))
        results.append(hidden)
    y = b.Dense(b.Concat(*results, axis=0), blobs.take((num_output, num_output)), blobs.take((num_output,)))
    return [b.Tanh(y), hidden]
