"""The integer weights of a recurrent layer that stays a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer.recurrent import LARGEST_ROW_SUM, ONE
from tensorferry.ir import Array, Graph, Node, Quantization, Value
from tensorferry.ir.semantics.recurrence import BIAS, HIDDEN, PEEPHOLES, Loop
from tensorferry.quantization.fit.least_squares import Inputs
from tensorferry.quantization.fit.weights import quantized_constant, weight_quantization
from tensorferry.quantization.schemes import FILTERS

_TERMS = Quantization(1 / ONE, 0, "int32")
_MOST_ROWS = 8000


def round_parameters(node: Node) -> None:
    """To the nearest integers. The weights have 8 bits in every scheme."""
    for position in (1, 2):
        w = node.inputs[position]
        node.set_argument(position, quantized_constant(w.array, _row_scales(w.array), w))
    for position in (BIAS, PEEPHOLES):
        if terms := node.argument(position):
            node.set_argument(position, quantized_constant(terms.array, _TERMS, terms))


def _row_scales(w: Array) -> Quantization:
    """A row of thousands of weights gets a coarser scale, so that its sum fits. Rounding may add a step to each."""
    room = max(LARGEST_ROW_SUM - w.shape[2], LARGEST_ROW_SUM // 2)
    return weight_quantization(FILTERS, w, 1, np.abs(w[0]).sum(1, dtype=np.float64) / room)


def fit_loop(node: Node, twin: Node, exact: Mapping[Value, Sequence[Array]], rounded: Sequence[Array]) -> None:
    """Rounds both matrices of `twin` as those of dense layers are, on the vectors that they meet in some calls.

    `exact` has every computed input of the float `node`, and `rounded` the first of `twin`.
    """
    x, states, given = exact[node.inputs[0]], _states_read(node, exact), node.argument(BIAS)
    biases = (given.array if given else np.zeros(2 * node.inputs[1].size(1))).reshape(2, -1)
    corrected = []
    for position, pair, bias in zip((1, 2), ((x, rounded), (states, states)), biases, strict=True):
        w, quant, rows = node.inputs[position], twin.inputs[position].quant, list(map(_some_rows, pair))
        if not (quant and all(np.isfinite(own).all() for own in rows)):
            return
        inputs, scale = Inputs(rows[0], rows[1]), quant.broadcast(3)[0]
        steps = inputs.integers(w.array, scale, FILTERS.limits) * scale
        twin.set_argument(position, quantized_constant(steps, quant, w))
        corrected.append(inputs.corrected(bias, w.array, steps))
    if Loop.of(node).resets_first:  # Its candidate meets the state after the reset, whose mean is not known.
        units = node.inputs[2].size(2)
        corrected[1][-units:] = biases[1, -units:]
    twin.set_argument(BIAS, quantized_constant(np.concatenate(corrected)[None], _TERMS, given))


def _some_rows(arrays: Sequence[Array]) -> Array:
    rows = np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])
    return np.asarray(rows[None, np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS])])


def _states_read(node: Node, exact: Mapping[Value, Sequence[Array]]) -> list[Array]:
    """For each call, the hidden states of its steps: the one that it starts with, and all results but the last."""
    twins = {value: value.detached() for value in node.inputs}
    alone = Node(node.op, [value and twins[value] for value in node.arguments], node.attrs, [node.output.detached()])
    executor, initial = FloatExecutor(Graph([twins[value] for value in exact], alone.outputs)), node.argument(HIDDEN)
    found, last = [], 0 if Loop.of(node).is_reverse else -1
    for call, arrays in enumerate(zip(*exact.values(), strict=True)):
        y = np.array(executor.evaluate(arrays)[0])
        y[last] = 0 if initial is None else initial.array if initial.is_constant else exact[initial][call]
        found.append(y)
    return found
