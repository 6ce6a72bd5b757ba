"""Rounds each layer's weights, and corrects its bias, for the least error in its result on real inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, clamp_bounds
from tensorferry.ir.semantics.families import LOOPS, op_names
from tensorferry.ir.walks import source_of
from tensorferry.progress import progress
from tensorferry.quantization.fit import weights
from tensorferry.quantization.fit.assembly import Assembly
from tensorferry.quantization.fit.im2col import patches
from tensorferry.quantization.fit.least_squares import Inputs
from tensorferry.quantization.fit.recurrent import fit_loop
from tensorferry.quantization.fit.stepping import Stepper, with_state
from tensorferry.quantization.schemes import Grid, Range, Scheme

_ROWS_TO_REFIT = 20
"""For each weight of a filter. With fewer, 8-bit weights would gain less from a new fit than they lose to chance."""
_SHRINKS = np.linspace(1, 0.5, 8)
_RELU: Range = (0.0, np.inf)
_RECTIFIERS = op_names("Gelu HardSwish")
_GATING = op_names("Add Clip HardSigmoid Min Mul Relu Sigmoid")


def is_fittable(node: Node) -> bool:
    """Weights that several nodes share, like those of an unrolled LSTM, must round alike for all of them."""
    if node.op in LOOPS:
        return not node.inputs[0].is_constant
    return node.op in ("Conv", "Dense") and len(node.inputs[1].uses) == 1 and node.inputs[1].elements > 0


def fit_weights(assembly: Assembly, samples: Sequence[Sample]) -> None:
    """Goes through the layers in order, so that each makes up for the errors before it."""
    placement = assembly.placement
    calls = with_state(placement.graph, samples)
    exact, rounded = Stepper(placement.graph, calls), Stepper(assembly.graph, calls)
    layers = [node for node in placement.graph.nodes if node in placement.schemes and is_fittable(node)]
    waiting = set(layers)

    def fit(node: Node) -> None:
        twin, result = assembly.twin(node), node.output
        arrays = [exact.advance(node.inputs[0]), rounded.advance(twin.inputs[0])]
        if (skip := _skip_connection(node)) and waiting.isdisjoint(exact.nodes_before(skip)):
            (add,) = result.consumers
            arrays += [exact.advance(skip), rounded.advance(assembly.twin(add).inputs[add.inputs.index(skip)])]
            result = add.output
        if rows := patches(node, *arrays):
            inputs, has_given_scale = Inputs(*rows, bits=_bits(twin)), node.inputs[1].name in assembly.given
            _fit_layer(node, twin, placement.schemes[node], inputs, has_given_scale, _rectifier_of(result))

    def fit_recurrent(node: Node) -> None:
        twin, computed = assembly.twin(node), [value for value in node.inputs if not value.is_constant]
        fit_loop(node, twin, {value: exact.advance(value) for value in computed}, rounded.advance(twin.inputs[0]))

    for layer in progress(layers, "rounding"):
        (fit_recurrent if layer.op in LOOPS else fit)(layer)
        waiting.remove(layer)


def _skip_connection(layer: Node) -> Value | None:
    """The tensor that the layer's result is added to."""
    y, add = layer.output, layer.output.sole_consumer
    others = [x for x in add.inputs if x is not y] if add and add.op == "Add" else []
    return others[0] if others and not others[0].is_constant and others[0].dims == y.dims else None


def _rectifier_of(y: Value) -> Range:
    """The clamp that reads it. GELU, SiLU and their like count as a ReLU."""

    def is_own_gate(x: Value) -> bool:
        return x is not y and source_of(x, lambda node: node.op in _GATING and node.output is not y) is y

    if reader := y.sole_consumer:
        return _RELU if reader.op in _RECTIFIERS else clamp_bounds(reader) or NO_CLAMP
    is_gated = len(y.uses) == 2 and any(node.op == "Mul" and any(map(is_own_gate, node.inputs)) for node in y.uses)
    return _RELU if is_gated else NO_CLAMP


def _bits(layer: Node) -> int:
    return quant.bits if (quant := layer.inputs[1].quant) else 8


def _fit_layer(node: Node, twin: Node, scheme: Scheme, inputs: Inputs, has_given_scale: bool, clamp: Range) -> None:
    source, quant, grid = node.inputs[1], twin.inputs[1].quant, scheme.weights
    assert quant and grid
    w = target = source.array.reshape(len(inputs.exact), -1, inputs.exact.shape[2])
    bias = weights.real_bias(node)
    least = weights.least_weight_scale(scheme, twin, bias)
    if quant.bits < 8:
        target = inputs.refitted(w)
        quant = quant if has_given_scale else _best_scales(grid, target, inputs, least)
    elif quant.bits == 8 and inputs.count > _ROWS_TO_REFIT * w.shape[2] and not has_given_scale:
        target = inputs.refitted(w)
        quant = weights.weight_quantization(grid, target.reshape(source.static_shape), 0, least)
    scale = np.broadcast_to(quant.scale, len(bias)).reshape(*w.shape[:2], 1)
    zero_point, (low, high) = int(quant.zero_point.flat[0]), grid.limits_of(quant)
    integers = inputs.integers(target, scale, (low - zero_point, high - zero_point))
    fitted = Value.constant((integers + zero_point).astype(quant.dtype).reshape(source.shape), source.name, quant=quant)
    fitted.origin = source.origin
    twin.set_argument(1, fitted)
    weights.set_bias(twin, scheme, inputs.corrected(bias, w, integers * scale, clamp))


def _best_scales(grid: Grid, w: Array, inputs: Inputs, least: Array) -> Quantization:
    """With few bits it pays to clip a filter's largest weights."""
    widest = weights.weight_quantization(grid, w.reshape(-1, w.shape[2]), 0, least).scale
    scales = np.maximum(np.outer(_SHRINKS, widest), least).astype(np.float32).reshape(-1, *w.shape[:2], 1)
    tried, steps = np.concatenate([w] * len(scales), 1), np.concatenate(list(scales), 1)
    errors = tried - inputs.integers(tried, steps, grid.limits) * steps
    costs = np.split(inputs.cost(errors), len(scales), 1)
    best = np.take_along_axis(scales[..., 0], np.argmin(costs, 0)[None], 0)
    return Quantization(best, 0, grid.dtype, 0, grid.bits)
