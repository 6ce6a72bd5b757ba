"""Rounds each layer's weights, and corrects its bias, for the least error in its result on real inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, clamp_bounds
from tensorferry.ir.semantics.families import op_names
from tensorferry.ir.walks import source_of
from tensorferry.progress import progress
from tensorferry.quantization.fit import weights
from tensorferry.quantization.fit.assembly import Assembly
from tensorferry.quantization.fit.im2col import patches
from tensorferry.quantization.fit.stepping import Stepper, with_state
from tensorferry.quantization.schemes import Grid, Range, Scheme

_DAMPING = 0.01
_WIDEST_PART = {4: 1152, 8: 576}
"""By the weights' bits. Longer filters are rounded in parts, which bounds time and memory."""
_ROWS_TO_REFIT = 20
"""For each weight of a filter. With fewer, 8-bit weights would gain less from a new fit than they lose to chance."""
_SHRINKS = np.linspace(1, 0.5, 8)
_NEWTON_STEPS, _DOUBTED_ROWS = 3, 4
_RELU: Range = (0.0, np.inf)
_RECTIFIERS = op_names("Gelu HardSwish")
_GATING = op_names("Add Clip HardSigmoid Min Mul Relu Sigmoid")


@dataclass
class Inputs:
    """The rows that a layer meets in the float model and in the quantized one: [groups, rows, weights of a filter].

    Weights are [groups, filters, weights of a filter] throughout.
    """

    exact: Array
    rounded: Array
    exact_skip: Array | float = 0.0
    rounded_skip: Array | float = 0.0
    """What its result is added to, as [groups, rows, filters]. It makes up for the error of that too."""
    bits: int = field(default=8, kw_only=True)

    def __post_init__(self) -> None:
        self.count, width = self.rounded.shape[1:]
        self.mean = self.rounded.mean(1, keepdims=True, dtype=np.float64)
        self._centred = self.rounded - self.mean.astype(np.float32)
        widest = _WIDEST_PART[4 if self.bits < 8 else 8]
        self.blocks = [slice(start, start + widest) for start in range(0, width, widest)]
        self.moments = [self._moments(self._centred[..., block]) for block in self.blocks]

    def _moments(self, rows: Array) -> Array:
        """The covariance, damped the more the fewer rows it rests on."""
        width = rows.shape[2]
        moments = (rows.mT @ rows).astype(np.float64) / self.count
        typical = np.einsum("gii->g", moments) / width
        damping = np.where(typical > 0, typical, 1) * max(_DAMPING, 0.1 * width / self.count)
        return np.asarray(moments + damping[:, None, None] * np.eye(width))

    def refitted(self, w: Array) -> Array:
        """Weights that better give the float results from the rounded inputs.

        They move only as far as the two halves of the samples agree on the way: the rest would be chance.
        """
        rest, parts = (self.exact - self.rounded) @ w.mT + (self.exact_skip - self.rounded_skip), []
        rest -= rest.mean(1, keepdims=True)  # The bias takes that.
        halves = slice(self.count // 2), slice(self.count // 2, None)
        for block, moments in zip(self.blocks, self.moments, strict=True):
            rows = self._centred[..., block]
            first, second = (rows[:, half].mT @ rest[:, half] / self.count for half in halves)
            # The fewer rows, the more the weights stay what they are.
            ridge = np.einsum("gii->g", moments)[:, None, None] / self.count * np.eye(rows.shape[2])
            both = np.linalg.solve(moments + ridge, np.dstack([first + second, first - second]))
            common, apart = np.split(both, 2, 2)
            gain, chance = np.vdot(common, first + second), np.vdot(apart, first - second)
            parts.append((common * (1 - chance / gain if gain > chance else 0)).astype(np.float32))
            rest = rest - rows @ parts[-1]
        return np.asarray(w + np.concatenate(parts, 1).mT)

    def cost(self, errors: Array) -> Array:
        """The variance that these errors of the weights add to each filter's result."""
        parts = zip((errors[..., block] for block in self.blocks), self.moments, strict=True)
        return np.asarray(sum(((part @ moments.astype(np.float32)) * part).sum(2) for part, moments in parts))

    def integers(self, w: Array, scales: Array, limits: tuple[int, int]) -> Array:
        """Rounds one weight of each filter at a time, and lets those still to come make up for it, as GPTQ does."""
        steps, parts = np.broadcast_to(scales, w.shape), zip(self.blocks, self.moments, strict=True)
        return np.concatenate([_compensated(w[..., part], steps[..., part], own, limits) for part, own in parts], 2)

    def corrected(self, bias: Array, w: Array, rounded_w: Array, clamp: Range = NO_CLAMP) -> Array:
        """The bias for the least squared error after `clamp`. A few rows are not quite believed.

        A ReLU turns noise into a higher mean. If only the mean before it is right, that grows from layer to layer.
        """
        if clamp == NO_CLAMP:
            lost = (w * self.exact.mean(1, keepdims=True, dtype=np.float64) - rounded_w * self.mean).sum(2)
            if np.ndim(self.exact_skip):
                lost += np.mean(self.exact_skip - self.rounded_skip, 1, np.float64)
            return np.asarray(bias + lost.ravel() * self.count / (self.count + _DOUBTED_ROWS))
        found = bias.reshape(len(w), 1, -1).astype(np.float32)
        wanted = np.clip(self.exact @ w.astype(np.float32).mT + self.exact_skip + found, *clamp)
        sums = self.rounded @ rounded_w.astype(np.float32).mT + self.rounded_skip
        for _ in range(_NEWTON_STEPS):
            got = sums + found
            is_active = (got > clamp[0]) & (got < clamp[1])
            errors = ((wanted - got) * is_active).sum(1, keepdims=True)
            found = found + (errors / (is_active.sum(1, keepdims=True) + _DOUBTED_ROWS)).astype(np.float32)
        return found.ravel()


def _compensated(w: Array, scales: Array, moments: Array, limits: tuple[int, int]) -> Array:
    # With moments = L @ L.T the error is |errors @ L| ** 2, whose terms can be made small from the last to the first.
    order = np.argsort(np.einsum("gii->gi", moments), axis=1, kind="stable")
    groups = np.arange(len(order))[:, None]
    factor = np.linalg.cholesky(moments[groups[..., None], order[..., None], order[:, None]])
    pull = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).mT, np.float32)
    wanted, steps = (array.mT[groups, order].astype(np.float32) for array in (w, scales))
    errors = np.zeros_like(wanted)
    for i in reversed(range(order.shape[1])):
        aim = wanted[:, i] + (pull[:, i : i + 1, i + 1 :] @ errors[:, i + 1 :])[:, 0]
        errors[:, i] = (
            wanted[:, i] - np.minimum(np.maximum(np.rint(aim / steps[:, i]), limits[0]), limits[1]) * steps[:, i]
        )
    integers = np.empty_like(wanted)
    integers[groups, order] = np.rint((wanted - errors) / steps)
    return integers.mT


def is_fittable(node: Node) -> bool:
    """Weights that several nodes share, like those of an unrolled LSTM, must round alike for all of them."""
    return node.op in ("Conv", "Dense") and len(node.inputs[1].uses) == 1 and node.inputs[1].elements > 0


def fit_weights(assembly: Assembly, samples: Sequence[Sample]) -> None:
    """Goes through the layers in order, so that each makes up for the errors before it."""
    placement = assembly.placement
    calls = with_state(placement.graph, samples)
    exact, rounded = Stepper(placement.graph, calls), Stepper(assembly.graph, calls)
    layers = [node for node in placement.graph.nodes if node in placement.schemes and is_fittable(node)]
    waiting = set(layers)
    for node in progress(layers, "rounding"):
        twin, result = assembly.twin(node), node.output
        arrays = [exact.advance(node.inputs[0]), rounded.advance(twin.inputs[0])]
        if (skip := _skip_connection(node)) and waiting.isdisjoint(exact.nodes_before(skip)):
            (add,) = result.consumers
            arrays += [exact.advance(skip), rounded.advance(assembly.twin(add).inputs[add.inputs.index(skip)])]
            result = add.output
        if rows := patches(node, *arrays):
            inputs, has_given_scale = Inputs(*rows, bits=_bits(twin)), node.inputs[1].name in assembly.given
            _fit_layer(node, twin, placement.schemes[node], inputs, has_given_scale, _rectifier_of(result))
        waiting.remove(node)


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
