"""Whether two runs agree: at their outputs, or layer by layer with each layer given equal inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.check.sides import Trace, from_source
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.semantics.arguments import is_hybrid, keeps_quantization, output_channel_axis
from tensorferry.ir.semantics.families import RECURRENT, WEIGHTED
from tensorferry.ir.types import format_shape

_FLOAT_LAYER = 5e-4
"""Errors here are relative to the largest number of a tensor."""
_HALF_LAYER = 1e-2
_SIXTEEN_BIT_LAYER = 4e-3
"""The 16-bit kernels interpolate in tables, so they are not within a step."""
_ROUNDED_WITHIN = 5e-2
"""For a layer that rounds to integers in places that cannot be seen."""
_NEGLIGIBLE, _SMALLEST_SIZE = 1e-6, 1e-3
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


def differences(expected: Array, got: Array) -> Array:
    """Where the reference itself is not a number, nothing can be expected."""
    if expected.dtype.kind in "OSU":
        return np.where(expected.astype(str) == got.astype(str), 0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.abs(expected.astype(np.float64) - got.astype(np.float64))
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
    reference: Graph, samples: Sequence[Sample], traces: Sequence[Trace], tolerance: float = 0
) -> LayerCheck:
    """Compute each tensor of `traces` with `reference`, from the tensors of `traces` before it, and compare."""
    candidates = [
        value for node in reference.nodes for value in node.outputs if value.origin and value.container is None
    ]
    by_name = {v.origin.name: v for v in (*candidates, *reference.outputs) if v.origin and v.origin.name in traces[0]}
    seen = [value for value in candidates if value.origin and by_name.get(value.origin.name) is value]
    gains = {node: _gain(node) for node in reference.nodes if _is_hybrid_product(node) and node.op != "MatMul"}
    executor, allowances = _forced(reference, seen, gains), _allowances(reference, set(seen), {})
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
        computed = executor.evaluate([*map(from_source, reference.inputs, sample), *observed])
        if gains:
            half_steps = [largest(x) / 254 for x in computed[len(seen) :]]
            slack = {node: half_step * gains[node] for node, half_step in zip(gains, half_steps, strict=True)}
            allowances = _allowances(reference, set(seen), slack)
        for value, expected, got in zip(seen, computed[: len(seen)], observed, strict=True):
            if reason := _judge(value, expected, got, allowances[value], tolerance, result):
                result.mismatch = Mismatch(_describe(value), reason)
                return result
    return result


def _fits(value: Value, array: Array) -> bool:
    sizes = zip(value.dims or (), array.shape, strict=False)
    return value.dims is None or (value.rank == array.ndim and all(isinstance(d, str) or d == n for d, n in sizes))


def _describe(value: Value) -> str:
    layer = value.producer.name if value.producer else ""
    return f"'{value.label}'" if layer in ("", value.label) else f"'{layer}' (tensor '{value.label}')"


def _forced(reference: Graph, seen: Sequence[Value], watched: Collection[Node]) -> FloatExecutor:
    """It gives the values that were seen, and then the magnitudes of the first input of each node that is watched."""
    graph, twins = reference.clone()
    readers = [twins[node.output].producer for node in watched]
    for twin in (twins[value] for value in seen):
        given = Value("", twin.dtype, twin.dims)
        for reader in twin.consumers:
            reader.replace_input(twin, given)
        graph.inputs.append(given)
        if any(entry.updated is twin for entry in graph.state):
            graph.swap_sink(twin, given)
    peaks = [Builder().Abs(node.inputs[0]) for node in readers if node]
    graph.set_outputs([*(twins[value] for value in seen), *peaks])
    return FloatExecutor(graph)


def _is_hybrid_product(node: Node) -> bool:
    return node.op in WEIGHTED | RECURRENT | {"MatMul"} and is_hybrid(node) and node.inputs[1].is_constant


def _gain(node: Node) -> float:
    """The most that an error of 1 in each number of its input can add up to."""
    filters = np.moveaxis(np.abs(node.inputs[1].array), 1 if node.op in RECURRENT else output_channel_axis(node), 0)
    return float(filters.reshape(len(filters), -1).sum(1).max())


def _allowances(graph: Graph, seen: Collection[Value], slack: Mapping[Node, float]) -> dict[Value, _Allowance]:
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
            found[value] = _Allowance(rounding + step * is_rounded_again + slack.get(node, 0), relative, outliers)
    return found


def _own_outliers(node: Node, has_hidden_inputs: bool) -> float:
    if node.attrs.get("is_integer"):
        return _SHARE_THAT_MAY_SATURATE
    return _SHARE_THAT_MAY_JUMP * (node.op in _JUMPING and has_hidden_inputs)


def _own_error(node: Node) -> float:
    if node.op == "DynamicQuantizeLinear":
        return _ROUNDED_WITHIN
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
