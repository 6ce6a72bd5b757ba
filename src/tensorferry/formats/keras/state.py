"""Stateful recurrent layers as layers that take their state and return it."""

from __future__ import annotations

import collections

import numpy as np

from tensorferry.formats.keras.flattening import FlatModel, Tensor, Use
from tensorferry.formats.keras.layers.recurrent import RECURRENT, results_before_states
from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.wiring import leaves
from tensorferry.formats.reading.source import Variable
from tensorferry.ir import limits


def add_state(model: FlatModel) -> dict[str, Variable]:
    """A layer that this leaves stateful is refused later: one that is shared, or is handed a state anyway."""
    state: dict[str, Variable] = {}
    calls = collections.Counter(layer.raw.spec for layer in model.layers)
    batch = next((x.shape[0] for x in model.inputs.values() if x.dims), None)
    for layer in model.layers:
        use: Use = layer.raw
        if layer.op not in RECURRENT or not use.spec or calls[use.spec] > 1 or not isinstance(batch, int):
            continue
        inner = use.spec.inner("layer") if layer.op == "Bidirectional" else use.spec
        is_handed_state = len(leaves([use.args, use.kwargs.get("initial_state")], Tensor)) > 1
        if not inner.config.get("stateful") or is_handed_state or not (sizes := _state_sizes(use.spec)):
            continue
        first, count = results_before_states(use.spec), len(layer.outputs)
        layer.outputs = [*layer.outputs, *(model.namer(f"{layer.name}:{i}") for i in range(count, first + len(sizes)))]
        names = [model.namer(f"{layer.name}/state") for _ in sizes]
        for name, updated, size in zip(names, layer.outputs[first:], sizes, strict=True):
            limits.check_tensor_size((batch, size), np.float32)
            state[name] = Variable(updated, np.zeros((batch, size), np.float32))
        use.kwargs |= {"initial_state": list(map(Tensor, names)), "return_state": True, "stateful": False}
        layer.inputs = use.inputs
    return state


def _state_sizes(layer: Spec) -> list[int]:
    match layer.class_name:
        case "Bidirectional":
            return [size for direction in layer.directions for size in _state_sizes(direction)]
        case "RNN":
            return [size for cell in layer.cells for size in _state_sizes(cell)]
    return [layer.config["units"]] * (1 + ("LSTM" in layer.class_name)) if "units" in layer.config else []
