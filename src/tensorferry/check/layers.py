"""Whether two runs agree: at their outputs, or layer by layer with each layer given equal inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.check.loops import drift_probes, is_integer_loop, loop_error
from tensorferry.check.near_ties import settled_layer
from tensorferry.check.rounding import RoundedProduct, rounded_product
from tensorferry.check.sides import Trace, from_source
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.resampling.scaled import RESIZE_BITS, linear_cells
from tensorferry.ir.semantics.arguments import is_hybrid, keeps_quantization, output_channel_axis
from tensorferry.ir.semantics.families import RECURRENT, WEIGHTED
from tensorferry.ir.types import format_shape
from tensorferry.ir.walks import source_of

_FLOAT_LAYER = 5e-4
"""Errors here are relative to the largest number of a tensor."""
_HALF_LAYER = 1e-2
_SIXTEEN_BIT_LAYER = 4e-3
"""The 16-bit kernels interpolate in tables, so they are not within a step."""
_ROUNDED_WITHIN = 5e-2
"""For a layer that rounds to integers in places that cannot be seen."""
_NEGLIGIBLE, _SMALLEST_SIZE = 1e-6, 1e-3
_LARGEST = np.finfo(np.float32).max
_LAYER_SPREAD = 1000
_ROUNDING_OF_LARGEST, _MOST_ROUNDING_OF_LARGEST = 1e-5, 1e-3
"""Sums that cancel leave this share of a layer's largest number in its small ones, up to this amount."""
_NUDGE, _NUDGES, _ERROR_PER_NUDGE = 2**-20, 3, 16
_SHARE_THAT_MAY_JUMP = 2e-3
_SHARE_THAT_MAY_SATURATE = 5e-2
"""The integer LSTMs of LiteRT and TFLite Micro saturate their gates at different points."""
_JUMPING = frozenset(
    "ArgMax ArgMin Cast Ceil Equal Floor Greater GreaterOrEqual Hardmax Less LessOrEqual Mod QuantizeLinear Round Sign "  # noqa: SIM905
    "ThresholdedRelu TopK DynamicQuantizeLinear".split()
)


def largest(array: Array) -> float:
    magnitudes = np.abs(array.astype(np.float64)) if array.dtype.kind not in "OSU" else np.zeros(0)
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def element_sizes(array: Array, spread: float) -> Array:
    """What each element's error is measured against: its own magnitude, or that of the bulk of the tensor if larger.

    The bulk reaches to `spread` times the lower quartile, so it leaves out a mask of -1e9, or boxes beside scores.
    """
    magnitudes = np.nan_to_num(np.abs(array.astype(np.float64)), posinf=0)
    ordinary = magnitudes[magnitudes > 0]
    if not ordinary.size:
        return magnitudes
    quartile = np.partition(ordinary, ordinary.size // 4)[ordinary.size // 4]
    return np.asarray(np.maximum(magnitudes, ordinary[ordinary <= spread * quartile].max()))


def differences(expected: Array, got: Array) -> Array:
    """Where the reference itself is not a number, nothing can be expected."""
    if expected.dtype.kind in "OSU":
        return np.where(expected.astype(str) == got.astype(str), 0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.abs(expected.astype(np.float64) - got.astype(np.float64))
        if expected.dtype == got.dtype == np.float32 and not np.isfinite(gap).all():
            # LiteRT clamps a result to the finite numbers, so a mask of minus infinity becomes the lowest of them.
            gap = np.where(np.clip(expected, -_LARGEST, _LARGEST) == np.clip(got, -_LARGEST, _LARGEST), 0, gap)
        return np.where(
            np.isnan(expected.astype(np.float64)) | (expected == got), 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf)
        )


def relative_error(expected: Array, got: Array, least_size: float = 0) -> float:
    """The largest difference over the largest number; infinite for another shape or another integer."""
    if not isinstance(expected, np.ndarray):
        return 0.0 if repr(expected) == repr(got) else np.inf  # A sequence or a map.
    if expected.shape != got.shape:
        return np.inf if expected.size or got.size else 0.0
    worst = float(differences(expected, got).max(initial=0))
    if expected.dtype.kind in "biuOSU":
        return np.inf if worst else 0.0
    return worst / max(largest(expected), least_size, _SMALLEST_SIZE)


@dataclass
class Mismatch:
    layer: str
    reason: str
    is_linear: bool = False
    """Whether the layer is a product or a sum, with any clamp after it. Runtimes agree on those for any input."""


@dataclass
class LayerCheck:
    layers: int = 0
    steps: int = 0
    """The largest difference in a quantized layer that is held to one step."""
    error: float = 0.0
    """The largest relative difference in any other."""
    mismatch: Mismatch | None = None


class _Allowance(NamedTuple):
    rounding: float = 0.0
    """In real numbers: one step of each rounding since the last tensor that was seen."""
    relative: float = 0.0
    outliers: float = 0.0
    """The share of the numbers that may be off by any amount."""


def check_layers(
    reference: Graph, samples: Sequence[Sample], traces: Sequence[Trace], tolerance: float = 0, orders_ties: bool = True
) -> LayerCheck:
    """Compute each tensor of `traces` with `reference`, from the tensors of `traces` before it, and compare."""
    candidates = [
        value for node in reference.nodes for value in node.outputs if value.origin and value.container is None
    ]
    by_name = {v.origin.name: v for v in (*candidates, *reference.outputs) if v.origin and v.origin.name in traces[0]}
    seen = [value for value in candidates if value.origin and by_name.get(value.origin.name) is value]
    gains = {node: _gain(node) for node in reference.nodes if _is_hybrid_product(node) and node.op != "MatMul"}
    allowances = _allowances(reference, set(seen), {})
    products = {} if reference.state or tolerance else _lone_products(seen, allowances)
    loops = list(filter(is_integer_loop, reference.nodes))
    unrounded = [value for product in products.values() for value in product.chain]
    executor = _forced(reference, seen, gains, loops, unrounded)
    result = LayerCheck(len(seen))
    for sample, trace in zip(samples, traces, strict=True):
        observed = [
            from_source(value, trace[value.label]) if trace[value.label].size else trace[value.label] for value in seen
        ]
        for place, (value, array) in enumerate(zip(seen, observed, strict=True)):
            if not array.size and value.is_static and not value.elements:
                observed[place] = array.reshape(value.static_shape)
            elif not _fits(value, array):
                result.mismatch = Mismatch(
                    _describe(value), f"its shape is {format_shape(array.shape)}, not {format_shape(value.dims)}"
                )
                return result
        feed = [*map(from_source, reference.inputs, sample), *observed]
        computed, sensitivities = executor.evaluate(feed), None
        if gains or loops:
            allowances = _allowances(reference, set(seen), _slack(gains, loops, computed[len(seen) :]))
        for place, (value, expected, got) in enumerate(zip(seen, computed[: len(seen)], observed, strict=True)):
            if product := products.get(value):
                reason = _judge(value, product.rounded(expected), got, allowances[value], tolerance, result)
                reason = reason or product.fault(expected, got)
            else:
                reason = _judge(value, expected, got, allowances[value], tolerance, result)
            is_plain_float = value.dtype == "float32" and allowances[value] == _Allowance(relative=_FLOAT_LAYER)
            if (
                not reason
                and is_plain_float
                and not reference.state
                and _small_errors(value, expected, got, tolerance, 0)
            ):
                sensitivities = sensitivities or _sensitivities(executor, feed, computed)
                reason = _small_errors(value, expected, got, tolerance, _ERROR_PER_NUDGE * sensitivities[place])
            if reason:
                known = dict(zip((*reference.inputs, *seen), feed, strict=True))
                settled = settled_layer(reference, value, known, expected, got, orders_ties)
                if not np.array_equal(settled, got, equal_nan=is_float_array(got)):
                    reason = _judge(value, expected, settled, allowances[value], tolerance, result)
            if reason:
                result.mismatch = Mismatch(_describe(value), reason, _is_linear(value))
                return result
    return result


def _slack(gains: Mapping[Node, float], loops: Sequence[Node], probed: Sequence[Array]) -> dict[Value, float]:
    """From what `_forced` gives beside the values that were seen."""
    sizes, slack = map(largest, probed), dict[Value, float]()
    for node, gain in gains.items():
        half_step = next(sizes) / 254
        slack |= dict.fromkeys(node.outputs, half_step * gain)
    return slack | {value: next(sizes) for node in loops for value in node.outputs}


def _lone_products(seen: Sequence[Value], allowances: Mapping[Value, _Allowance]) -> dict[Value, RoundedProduct]:
    """Those whose inputs were seen, so that theirs is the only rounding."""
    known = set(seen)
    alone = (
        x
        for x in seen
        if x.quant and allowances[x].rounding <= x.quant.scale.max() and allowances[x].relative <= _FLOAT_LAYER
    )
    return {value: product for value in alone if (product := rounded_product(value, known))}


def _small_errors(value: Value, expected: Array, got: Array, tolerance: float, slack: Array | float) -> str | None:
    """What is wrong among the small numbers of a layer, which the bound for the whole of it would let pass."""
    gaps, size = differences(expected, got), largest(expected)
    floor = min(_ROUNDING_OF_LARGEST * size, _MOST_ROUNDING_OF_LARGEST) + tolerance * size
    floor += _NEGLIGIBLE * (_shrinking(value) if size < _SMALLEST_SIZE else 1)
    if gaps.max(initial=0) <= floor:
        return None
    is_beyond = gaps > _FLOAT_LAYER * element_sizes(expected, _LAYER_SPREAD) + floor + slack
    if not is_beyond.any():
        return None
    worst = np.where(is_beyond, gaps, 0).argmax()
    example = f"{got.flat[worst]:.6g} for {expected.flat[worst]:.6g}"
    return f"{np.count_nonzero(is_beyond)} of its {gaps.size} numbers differ, such as {example}"


def _shrinking(value: Value) -> float:
    """A function such as Sigmoid errs by a fixed amount, of which small constant factors after it leave this share."""
    node = source_of(value).producer
    if node and node.op == "Mul" and (factors := [x.array for x in node.inputs if x.is_constant]):
        return min(largest(factors[0]), 1)
    if node and node.op in WEIGHTED and all(x.is_constant for x in node.inputs[1:]):
        return min(_gain(node), 1)
    return 1


def _sensitivities(executor: FloatExecutor, feed: Sequence[Array], computed: Sequence[Array]) -> list[Array | float]:
    """How far each number of each layer moves when the last bits of its inputs change."""
    random = np.random.default_rng(0)
    moved: list[Array | float] = [0.0] * len(computed)
    for _ in range(_NUDGES):
        nudged = [
            np.asarray(x * random.uniform(1 - _NUDGE, 1 + _NUDGE, x.shape), x.dtype) if is_float_array(x) else x
            for x in feed
        ]
        for place, (before, after) in enumerate(zip(computed, executor.evaluate(nudged), strict=True)):
            change = differences(before, after) if before.shape == after.shape else np.inf
            moved[place] = np.maximum(moved[place], change)
    return moved


def is_float_array(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _fits(value: Value, array: Array) -> bool:
    sizes = zip(value.dims or (), array.shape, strict=False)
    return value.dims is None or (value.rank == array.ndim and all(isinstance(d, str) or d == n for d, n in sizes))


def _is_linear(value: Value) -> bool:
    node = source_of(value, lambda node: node.op in ("Clip", "Relu", "Requantize") or keeps_quantization(node)).producer
    return bool(node and (node.op in WEIGHTED or node.op == "Add"))


def _describe(value: Value) -> str:
    layer = value.producer.name if value.producer else ""
    return f"'{value.label}'" if layer in ("", value.label) else f"'{layer}' (tensor '{value.label}')"


def _forced(
    reference: Graph,
    seen: Sequence[Value],
    watched: Collection[Node],
    loops: Sequence[Node],
    unrounded: Sequence[Value],
) -> FloatExecutor:
    """It gives the values that were seen, the magnitudes of the first input of each watched node, and each drift."""
    graph, twins = reference.clone()
    for value in unrounded:
        twins[value].quant = None
    readers = [twins[node.output].producer for node in watched]
    for twin in (twins[value] for value in seen):
        given = Value("", twin.dtype, twin.dims)
        for reader in twin.consumers:
            reader.replace_input(twin, given)
        graph.inputs.append(given)
        if any(entry.updated is twin for entry in graph.state):
            graph.swap_sink(twin, given)
    peaks = [Builder().Abs(node.inputs[0]) for node in readers if node]
    drifts = [probe for node in loops if (own := twins[node.output].producer) for probe in drift_probes(own)]
    graph.set_outputs([*(twins[value] for value in seen), *peaks, *drifts])
    return FloatExecutor(graph)


def _is_hybrid_product(node: Node) -> bool:
    return node.op in WEIGHTED | RECURRENT | {"MatMul"} and is_hybrid(node) and node.inputs[1].is_constant


def _gain(node: Node) -> float:
    """The most that an error of 1 in each number of its input can add up to."""
    filters = np.moveaxis(np.abs(node.inputs[1].array), 1 if node.op in RECURRENT else output_channel_axis(node), 0)
    return float(filters.reshape(len(filters), -1).sum(1).max())


def _allowances(graph: Graph, seen: Collection[Value], slack: Mapping[Value, float]) -> dict[Value, _Allowance]:
    found: dict[Value, _Allowance] = {}
    for node in graph.nodes:
        hidden = [found[value] for value in node.inputs if value in found and value not in seen]
        rounding = max((item.rounding for item in hidden), default=0.0)
        relative = max([_own_error(node), *(item.relative for item in hidden)])
        is_exact = keeps_quantization(node) or node.op in ("Clip", "Concat", "Relu", "Requantize")
        if rounding and not is_exact:
            relative = _ROUNDED_WITHIN
        outliers = max([_own_outliers(node, bool(hidden)), *(item.outliers for item in hidden)])
        for value in node.outputs:
            step = float(value.quant.scale.max()) if value.quant else 0.0
            is_rounded_again = not is_exact or value.quant != node.inputs[0].quant
            own = step * (is_rounded_again + _steps_of_drift(node)) if step else 0
            found[value] = _Allowance(rounding + own + slack.get(value, 0), relative, outliers)
    return found


def _steps_of_drift(node: Node) -> float:
    """TFLite's integer kernel for linear resizing places its samples with ten bits, and so up to this far off."""
    if node.op not in ("Resize", "Resize2D") or node.attrs["mode"] != "linear":
        return 0
    x, y = node.inputs[0], node.output
    if not (y.quant and x.dims and y.dims):
        return 0
    transformation, cells = node.attrs["coordinate_transformation_mode"].removeprefix("pytorch_"), 0.0
    for old, new in zip(x.dims, y.dims, strict=True):
        if not (isinstance(old, int) and isinstance(new, int)):
            continue
        exact, coarse = linear_cells(transformation, old, new), linear_cells(transformation, old, new, RESIZE_BITS)
        cells += np.abs(exact.first + exact.weight - coarse.first - coarse.weight / 2**RESIZE_BITS).max(initial=0)
    return float(cells * np.ptp(y.quant.limits))


def _own_outliers(node: Node, has_hidden_inputs: bool) -> float:
    if node.attrs.get("is_integer"):
        return _SHARE_THAT_MAY_SATURATE
    return _SHARE_THAT_MAY_JUMP * (node.op in _JUMPING and has_hidden_inputs)


def _own_error(node: Node) -> float:
    if node.op == "DynamicQuantizeLinear":
        return _ROUNDED_WITHIN
    if is_integer_loop(node):
        return loop_error(node)
    has_integer_weights = any(value.quant and value.is_constant for value in node.inputs)
    is_recurrent = node.op in RECURRENT or node.op.endswith("LSTM")
    if _is_hybrid_product(node):
        return _HALF_LAYER if node.op in WEIGHTED else _ROUNDED_WITHIN
    if has_integer_weights and is_recurrent:
        return _ROUNDED_WITHIN
    if any(
        value.dtype.kind not in "biuO" and value.dtype.itemsize < 4 and not value.is_constant
        for value in (*node.inputs, *node.outputs)
    ):
        return _HALF_LAYER
    quant = node.output.quant
    return _FLOAT_LAYER if not quant else _SIXTEEN_BIT_LAYER if quant.bits > 8 else 0.0


def _judge(
    value: Value, expected: Array, got: Array, allowance: _Allowance, tolerance: float, result: LayerCheck
) -> str | None:
    if expected.shape != got.shape:
        return f"its shape is {format_shape(got.shape)}, not {format_shape(expected.shape)}"
    gaps, is_real = differences(expected, got), value.dtype.kind not in "biuO"
    size, step = largest(expected) if is_real else 0, float(value.quant.scale.max()) if value.quant else 0
    bound = 1.01 * max(allowance.rounding, step, _NEGLIGIBLE * (not step)) + (allowance.relative + tolerance) * size
    beyond, worst = int(np.count_nonzero(gaps > bound * is_real)), float(gaps.max(initial=0))
    steps = round(min(worst / step, 2**31)) if step else 0
    if beyond > allowance.outliers * gaps.size:
        amount = f"{steps} steps" if step else f"{worst:.3g}, where the largest is {largest(expected):.3g}"
        return f"{beyond} of its {gaps.size} numbers differ, by up to {amount}"
    is_strict = allowance.relative <= _FLOAT_LAYER
    if step and is_strict:
        result.steps = max(result.steps, steps)
    elif size and not beyond and not (is_strict and allowance.rounding):
        result.error = max(result.error, worst / max(size, _SMALLEST_SIZE))
    return None
