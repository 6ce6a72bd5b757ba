"""Recurrent layers: which cells they have, and how sequences and states go in and out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.cells import GATES, Cell
from tensorferry.formats.keras.layers.convolution import Ints, convolve, filters_of
from tensorferry.formats.keras.layers.functions import Activation
from tensorferry.formats.keras.layers.table import Keras, as_float, is_channels_first, reads, refuse_training
from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.weight_counts import weight_count
from tensorferry.formats.keras.wiring import leaves
from tensorferry.formats.reading.operators import slicing
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value

_TANH, _SIGMOID = Activation("tanh"), Activation("sigmoid")
_CONVOLUTIONAL = ("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_SINGLE = ("SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", *_CONVOLUTIONAL)
RECURRENT = (*_SINGLE, "RNN", "Bidirectional")
_FLOW = (
    *("return_sequences", "return_state", "go_backwards", "stateful", "time_major", "zero_output_for_mask"),
    *("initial_state", "mask"),
)

cells = ReaderTable(
    inert=(
        *("name", "trainable", "dtype", "batch_input_shape", "input_dim", "input_length", "seed", "units", "use_bias"),
        *("dropout", "recurrent_dropout", "unit_forget_bias", "implementation", "unroll", "use_cudnn"),
        *("enable_caching_device", "filters", "kernel_size"),
    )
)


def _define_cell(name: str, op: str) -> None:
    @cells(name, f"{name}Cell")
    def cell(
        b: Builder,
        *weights: Value,
        activation: Activation = _TANH,
        recurrent_activation: Activation = _SIGMOID,
        reset_after: bool = False,
    ) -> Cell:
        return Cell(b, op, weights, activation, recurrent_activation, reset_after)


for _name, _op in {"SimpleRNN": "RNN", "GRU": "GRU", "LSTM": "LSTM"}.items():
    _define_cell(_name, _op)


@cells("CuDNNGRU", "CuDNNLSTM")
def cudnn_cell(b: Builder, kernel: Value, recurrent: Value, bias: Value) -> Cell:
    """cuDNN keeps each gate's matrix transposed, and has a second bias."""
    op = "LSTM" if recurrent.size(1) == 4 * recurrent.size(0) else "GRU"
    matrices = [
        np.hstack([gate.reshape(gate.shape[::-1]).T for gate in np.hsplit(w.array, len(GATES[op]))])
        for w in (kernel, recurrent)
    ]
    biases = bias.array.reshape(2, -1)
    weights = [Value.constant(array) for array in (*matrices, biases if op == "GRU" else biases.sum(axis=0))]
    return Cell(b, op, weights, _TANH, _SIGMOID, reset_after=op == "GRU")


@cells(*_CONVOLUTIONAL)
def convolutional_cell(
    b: Builder,
    *weights: Value,
    activation: Activation = _TANH,
    recurrent_activation: Activation = _SIGMOID,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    data_format: str | None = None,
) -> Cell:
    require(not is_channels_first(data_format), "it is supported with channels_last only")

    def product(x: Value, kernel: Value, bias: Value | None, **window: Any) -> Value:
        return convolve(b, x, filters_of(b, kernel), bias, **window)

    from_input = functools.partial(product, strides=strides, padding=padding, dilation_rate=dilation_rate)
    from_state = functools.partial(product, padding="same")
    return Cell(b, "LSTM", weights, activation, recurrent_activation, convolutions=(from_input, from_state))


def _cell(b: Builder, kind: str, weights: Sequence[Value], settings: dict[str, Any], training: bool) -> Cell:
    require(kind in cells, f"its cell {kind} is custom code, or has no translation")
    refuse_training(training and (settings.get("dropout") or settings.get("recurrent_dropout")))
    cell: Cell = cells.translate(b, kind, weights, settings)[0]
    return cell


def _recur(
    b: Builder,
    stack: Sequence[Cell],
    x: Value,
    *given_states: Value,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    initial_state: Any = None,
    mask: Any = None,
) -> list[Value]:
    require(not stateful, "stateful=True needs a fixed batch, one call, no initial_state and no convolution")
    states, last = leaves([list(given_states), initial_state], Value), list[Value]()
    if states and len(states) != sum(cell.state_count for cell in stack):
        raise InvalidModelError(f"it is given {len(states)} states")
    x, mask = as_float(b, x), next((b.cast(item, "bool") for item in leaves(mask, Value)), None)
    if time_major:
        x, mask = _swap_time(b, x), mask and _swap_time(b, mask)
    if go_backwards:
        x, mask = slicing.reverse(b, x, [1]), mask and slicing.reverse(b, mask, [1])
    require(not mask or mask.rank == 2, "a mask must have one entry for each step")
    for cell in stack:
        x, ended = cell.run(x, states[len(last) :][: cell.state_count], mask)
        last += ended
    if mask and zero_output_for_mask:
        x = b.Mul(x, b.Unsqueeze(as_float(b, mask), list(range(2, x.rank))))
    if return_sequences:
        y = _swap_time(b, x) if time_major else x
    elif mask and (states or zero_output_for_mask):
        y = b.Squeeze(b.slice(x, {1: slice(-1, None)}), [1])
    else:
        y = last[-stack[-1].state_count]
    return [y, *last] if return_state else [y]


def _swap_time(b: Builder, x: Value) -> Value:
    return b.transpose(x, (1, 0, *range(2, x.rank)))


def _define_layer(kind: str) -> None:
    @reads(kind)
    def recurrent(
        b: Builder, *inputs: Value, weights: list[Value], training: bool = False, **settings: Any
    ) -> list[Value]:
        flow = {key: settings.pop(key) for key in _FLOW if key in settings}
        return _recur(b, [_cell(b, kind, weights, settings, training)], *inputs, **flow)


for _name in _SINGLE:
    _define_layer(_name)


def _shares(weights: Sequence[Value], layers: Sequence[Spec]) -> list[Sequence[Value]]:
    counts = [count.total if (count := weight_count(layer)) else 0 for layer in layers]
    return [weights[end - count : end] for count, end in zip(counts, itertools.accumulate(counts), strict=True)]


@reads("RNN", inert=["unroll"])
def any_cell(
    b: Builder, *inputs: Value, weights: list[Value], keras: Keras, cell: Any, training: bool = False, **flow: Any
) -> list[Value]:
    require(flow.keys() <= set(_FLOW), f"its attribute {', '.join(sorted(flow.keys() - set(_FLOW)))} is not understood")
    specs = Spec({"class_name": "RNN", "config": {"cell": cell}}).cells
    stack = [
        _cell(b, "Custom>" * spec.is_custom + spec.class_name, share, keras.settings(spec), training)
        for spec, share in zip(specs, _shares(weights, specs), strict=True)
    ]
    return _recur(b, stack, *inputs, **flow)


def results_before_states(layer: Spec) -> int:
    return 2 if layer.class_name == "Bidirectional" and layer.config.get("merge_mode", "concat") is None else 1


@reads("Bidirectional")
def bidirectional(
    b: Builder,
    x: Value,
    *given_states: Value,
    weights: list[Value],
    keras: Keras,
    layer: Any,
    backward_layer: Any = None,
    merge_mode: str | None = "concat",
    initial_state: Any = None,
    mask: Any = None,
    training: bool = False,
    return_state: bool | None = None,
    stateful: bool | None = None,
) -> list[Value]:
    specs = Spec(
        {"class_name": "Bidirectional", "config": {"layer": layer, "backward_layer": backward_layer}}
    ).directions
    states, config = leaves([list(given_states), initial_state], Value), specs[0].config
    is_sequence, half = bool(config.get("return_sequences")), len(states) // 2
    common = {"mask": mask, "training": training, "return_state": return_state, "stateful": stateful}
    (ahead, *states_ahead), (back, *states_back) = (
        keras.call(b, spec, [x], share, initial_state=own, zero_output_for_mask=is_sequence, **common)
        for spec, share, own in zip(specs, _shares(weights, specs), (states[:half], states[half:]), strict=True)
    )
    back = slicing.reverse(b, back, [int(not config.get("time_major"))]) if is_sequence else back
    return [*_merge(b, ahead, back, merge_mode), *states_ahead, *states_back]


def _merge(b: Builder, ahead: Value, back: Value, mode: str | None) -> list[Value]:
    match mode:
        case None:
            return [ahead, back]
        case "concat":
            return [b.Concat(ahead, back, axis=-1)]
        case "sum":
            return [b.Add(ahead, back)]
        case "ave":
            return [b.Mul(b.Add(ahead, back), 0.5)]
        case "mul":
            return [b.Mul(ahead, back)]
    raise InvalidModelError(f"there is no merge_mode '{mode}'")
