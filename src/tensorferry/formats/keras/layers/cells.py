"""One recurrent cell run over a sequence: as one operator where there is one, and otherwise step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.functions import Activation
from tensorferry.formats.reading.operators import slicing
from tensorferry.ir import Array, Builder, Value, limits
from tensorferry.ir.builder import Operand

GATES = {"RNN": (0,), "GRU": (0, 1, 2), "LSTM": (0, 3, 1, 2)}
"""For each of ONNX's gates, its place among Keras's."""
_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "softsign": "Softsign", "softplus": "Softplus"}

Product = Callable[[Value, Value, Value | None], Value]


class Run(NamedTuple):
    outputs: Value
    """[batch, steps, ...]. A masked step repeats the output before it, or is zero if there is none."""
    states: list[Value]


@dataclass
class Cell:
    b: Builder
    op: str
    weights: Sequence[Value]
    """The kernel, the recurrent kernel and perhaps the bias, each with the gates on its last axis."""
    activation: Activation
    recurrent_activation: Activation
    reset_after: bool = False
    convolutions: tuple[Product, Product] | None = None
    """What takes the place of the products with the input and with the state."""

    def __post_init__(self) -> None:
        self.units, self.state_count = self.weights[1].size(-2), 1 + (self.op == "LSTM")
        if any(w.size(-1) != self.units * len(GATES[self.op]) for w in self.weights):
            raise InvalidModelError("its weights do not fit its kind of cell")

    def run(self, x: Value, states: Sequence[Value], mask: Value | None) -> Run:
        """`x` is [batch, steps, ...], and `states` may be empty for zeros."""
        activations = self._onnx_activations()
        if activations is None or self.convolutions:
            return self._unrolled(x, states, mask)
        return self._masked(x, states, mask, activations) if mask else self._fused(x, states, None, activations)

    def _onnx_activations(self) -> dict[str, Any] | None:
        gate, main = self.recurrent_activation, self.activation
        used = {"RNN": [main], "GRU": [gate, main], "LSTM": [gate, main, main]}[self.op]
        names, alphas, betas = [], [], []
        for item in used:
            if item.name == "hard_sigmoid":
                alphas.append(item.settings.get("slope", 1 / 6))
                betas.append(0.5)
            elif item.name == "linear":
                alphas.append(1.0)
                betas.append(0.0)
            elif item.name not in _ACTIVATIONS:
                return None
            names.append(_ACTIVATIONS.get(item.name, "Affine" if item.name == "linear" else "HardSigmoid"))
        return {"activations": names, "activation_alpha": alphas or None, "activation_beta": betas or None}

    def _reordered(self, array: Array) -> Array:
        gates = np.split(array, len(GATES[self.op]), axis=-1)
        return np.concatenate([gates[place] for place in GATES[self.op]], axis=-1)

    def _fused(self, x: Value, states: Sequence[Value], lengths: Value | None, activations: dict[str, Any]) -> Run:
        b = self.b
        kernel, recurrent, *bias = (self._reordered(w.array) for w in self.weights)
        both = [part if self.reset_after else np.stack([part, np.zeros_like(part)]) for part in bias]
        operands: list[Operand] = [
            b.transpose(x, (1, 0, 2)),
            kernel.T[None],
            recurrent.T[None],
            both[0].reshape(1, -1) if both else None,
        ]
        attrs = {"hidden_size": self.units, **activations, **({"linear_before_reset": 1} if self.reset_after else {})}
        given = [lengths, *(b.Unsqueeze(state, [0]) for state in states)]
        y, *last = b.add(self.op, [*operands, *given], attrs, 1 + self.state_count)
        return Run(b.transpose(b.Squeeze(y, [1]), (1, 0, 2)), [b.Squeeze(state, [0]) for state in last])

    def _masked(self, x: Value, states: Sequence[Value], mask: Value, activations: dict[str, Any]) -> Run:
        """The operators only know padding at the end, so the steps that count are moved to the front and back again."""
        b = self.b
        kept, steps = b.cast(mask, "int32"), b.sizes(x.shape[1:2], x)
        seen, lengths = b.CumSum(kept, 1), b.ReduceSum(kept, [1], keepdims=0)
        ranks = b.Sub(b.Mul(kept, b.cast(steps, "int32")), b.cast(b.positions(mask, 1), "int32"))
        order = b.add("TopK", [b.cast(ranks, "float32"), steps], {"axis": 1}, 2)[1]
        packed = slicing.gather(b, x, order, 1, 1)
        packed.dims = x.dims
        run = self._fused(packed, states, lengths, activations)
        outputs = slicing.gather(b, b.pad(run.outputs, [(0, 0), (1, 0), (0, 0)]), seen, 1, 1)
        outputs.dims = run.outputs.dims
        if states:
            has_run = b.Unsqueeze(b.Greater(lengths, 0), [1])
            return Run(outputs, [b.Where(has_run, new, old) for new, old in zip(run.states, states, strict=True)])
        return Run(outputs, run.states)

    def _unrolled(self, x: Value, states: Sequence[Value], mask: Value | None) -> Run:
        b, outputs = self.b, list[Value]()
        require(x.size(1) <= limits.MOST_UNROLLED_STEPS, "it has too many steps to unroll")
        for t in range(x.size(1)):
            updated = self._step(b.Gather(x, t, axis=1), states)
            outputs.append(updated[0])
            if mask:
                counts = b.Unsqueeze(b.Gather(mask, t, axis=1), list(range(1, updated[0].rank)))
                outputs[t] = b.Where(counts, updated[0], outputs[t - 1] if t else 0)
                updated = [b.Where(counts, new, states[i] if states else 0) for i, new in enumerate(updated)]
            states = updated
        return Run(b.stack(outputs, 1), list(states))

    def _dense(self, x: Value, kernel: Value, bias: Value | None) -> Value:
        return self.b.Dense(x, self.b.transpose(kernel, (1, 0)), bias)

    def _step(self, x: Value, states: Sequence[Value]) -> list[Value]:
        b, (kernel, recurrent, *bias) = self.b, self.weights
        from_input, from_state = self.convolutions or (self._dense, self._dense)
        biases = [Value.constant(row) for row in np.atleast_2d(bias[0].array)] if bias else []
        z = from_input(x, kernel, biases[0] if biases else None)
        if self.op == "GRU":
            h = states[0] if states else Value.constant(np.zeros((1, self.units), np.float32))
            return [self._gru(z, h, biases[1] if self.reset_after and biases else None)]
        z = b.Add(z, from_state(states[0], recurrent, None)) if states else z
        if self.op == "RNN":
            return [self.activation(b, z)]
        admit, keep, candidate, emit = b.split(z, [self.units] * 4, -1)
        c = b.Mul(self.recurrent_activation(b, admit), self.activation(b, candidate))
        c = b.Add(c, b.Mul(self.recurrent_activation(b, keep), states[1])) if states else c
        return [b.Mul(self.recurrent_activation(b, emit), self.activation(b, c)), c]

    def _gru(self, z: Value, h: Value, recurrent_bias: Value | None) -> Value:
        b, recurrent = self.b, self.weights[1]
        given, held = (b.split(part, [self.units] * 3, -1) for part in (z, self._dense(h, recurrent, recurrent_bias)))
        update, reset = (self.recurrent_activation(b, b.Add(given[i], held[i])) for i in range(2))
        if self.reset_after:
            recalled = b.Mul(reset, held[2])
        else:
            recalled = self._dense(b.Mul(reset, h), b.slice(recurrent, {1: slice(2 * self.units, None)}), None)
        return b.Add(b.Mul(update, h), b.Mul(b.Sub(1, update), self.activation(b, b.Add(given[2], recalled))))
