"""The recipes, and the choice among them on samples that they were not fitted to."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.ir import Array, Node, Quantization, Value
from tensorferry.ir.facts import work_of
from tensorferry.ir.semantics.arguments import NO_CLAMP, clamp_bounds, keeps_quantization
from tensorferry.ir.walks import moves_or_casts, source_of
from tensorferry.quantization.calibrate import ranges
from tensorferry.quantization.calibrate.calibration import Calibration
from tensorferry.quantization.calibrate.ranges import FLAT_SIGMOID
from tensorferry.quantization.fit import equalization
from tensorferry.quantization.fit.assembly import Assembly
from tensorferry.quantization.fit.equalization import Variant
from tensorferry.quantization.fit.rounding import fit_weights
from tensorferry.quantization.judge.loss import (
    Judge,
    Loss,
    OutputLoss,
    mean_decibels,
    output_loss,
    paired_spread,
    results,
)
from tensorferry.quantization.judge.purposes import Purpose
from tensorferry.quantization.plan.carried import wide_range
from tensorferry.quantization.plan.channels import Channels, is_gate
from tensorferry.quantization.plan.heads import head_nodes
from tensorferry.quantization.plan.placement import Exceptions, Placement, operands
from tensorferry.quantization.plan.preparation import has_kernel
from tensorferry.quantization.schemes import Grid, Range, Scheme

_CLIPPING = {"mse": ranges.mse_range, "percentile": ranges.percentile_range}
_MOST_LOGITS = 50_000
_WORTH_A_CHANGE = 0.3
"""Decibels. A smaller gain on a few samples is chance."""
_WORTH_MORE_WORK = 1.0
"""Decibels, for what makes the model slower."""
_CHEAP_FITTING = 2**33
"""Multiply-accumulates of all the fitted samples, up to which each candidate is fitted before it is judged."""
_A_TIE = 0.05
"""Confident samples show only the rounding of the output itself, whatever the recipe."""


@dataclass(frozen=True)
class Recipe:
    ranges: str = "minmax"
    is_tuned: bool = False
    """Whether ranges heed what reads them, and weights and biases are fitted."""
    equalizing: str | None = None
    has_raised_heads: bool = False
    is_on_trial: bool = False
    """Whether a plain recipe is kept from the held-out samples, as a tuned one always is."""

    def __str__(self) -> str:
        parts = [f"{self.ranges} ranges", *([f"equalized {self.equalizing}"] if self.equalizing else [])]
        return ", ".join([*parts, *["raised heads"] * self.has_raised_heads, *["fitted weights"] * self.is_tuned])


class _Trial(NamedTuple):
    assembly: Assembly
    loss: Loss
    judged: Sequence[OutputLoss]

    @property
    def score(self) -> float:
        return mean_decibels([tensor.sqnr for tensor in self.judged])

    def beats(self, other: _Trial, least_gain: float) -> bool:
        """By that many decibels, and by more than the draw of the samples explains."""
        return self.score - other.score > max(least_gain, paired_spread(self.judged, other.judged))


class Tuner:
    """Builds a model by any recipe from one calibration. `placement` has every operator that can run on integers."""

    def __init__(
        self,
        placement: Placement,
        calibration: Calibration,
        given: Mapping[str, Quantization],
        exceptions: Exceptions,
        purposes: Sequence[Purpose] = (),
    ) -> None:
        self._purposes = purposes
        self.float_streams: Collection[str] = ()
        """The results of the float sums that may be given a layer's channels each with a factor of its own."""
        self.placement, self.calibration, self.given, self.exceptions = placement, calibration, given, exceptions
        self._ranges: dict[tuple[str, Grid, Recipe], Range] = {}
        self._logit_ranges: dict[str, Range] = {}
        self._variants: dict[str | None, Variant] = {None: Variant(placement.graph)}

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge(self.placement.graph, self.calibration.judged, self._purposes)

    @functools.cached_property
    def is_cheap(self) -> bool:
        return work_of(self.placement.graph) * len(self.calibration.fitted) <= _CHEAP_FITTING

    def variant(self, equalizing: str | None) -> Variant:
        """Its factors rest on the fitted samples alone."""
        if equalizing not in self._variants:
            seen, placement = (
                self.calibration.fitted_extremes,
                Placement(self.placement.graph, self.placement.scheme, self.exceptions),
            )
            pinned = {*self.given, *(name for name in seen if not seen[name].is_bounded)}

            def may_restore(node: Node) -> bool:
                if node in placement.schemes:
                    return equalizing == "gates" and is_gate(node)
                return equalizing != "weights" and node.output.name in self.float_streams

            channels = Channels(placement, pinned, may_restore)
            if equalizing == "weights":
                factors = equalization.for_weights(channels)
            else:
                bounded = [x for x in placement.rounded() if x.name in seen and seen[x.name].is_bounded]
                usable = {x: seen[x.name].within(self._useful.get(x.name, NO_CLAMP)) for x in bounded}
                steady, grid = self.calibration.steady_extremes, placement.scheme.weights
                has_filter_scales = bool(grid and grid.is_per_channel)
                factors = equalization.for_activations(channels, usable, steady, has_filter_scales=has_filter_scales)
            self._variants[equalizing] = equalization.equalized(placement.graph, channels, factors, seen)
        return self._variants[equalizing]

    @functools.cached_property
    def _detections(self) -> dict[Value, Purpose]:
        purposes = zip(self.placement.graph.outputs, self.judge.purposes, strict=True) if self.calibration.count else ()
        return {value: purpose for value, purpose in purposes if purpose.kind in ("boxes", "mask", "scores")}

    @functools.cached_property
    def _score_logits(self) -> set[str]:
        """The outputs that will be held against a threshold, with the tensors that are only moved into them."""
        pending = [value for value, purpose in self._detections.items() if purpose.is_logit_score]
        for value in pending:
            if (node := value.producer) and (keeps_quantization(node) or node.op == "Concat"):
                pending += [x for x in operands(node) if len(x.uses) == 1]
        return {value.name for value in pending}

    @functools.cached_property
    def _raised_heads(self) -> Exceptions:
        scheme = self.placement.scheme
        if scheme.heads == "same" or (scheme.heads == "wider" and not scheme.wider):
            return {}
        raised = scheme.wider if scheme.heads == "wider" else None
        scores = [value for value, purpose in self._detections.items() if purpose.kind == "scores"]
        nodes = head_nodes(self.placement, list(self._detections)) or head_nodes(self.placement, scores)
        return {node.output.name: raised for node in nodes if not raised or has_kernel(raised, node)}

    def assemble(self, recipe: Recipe, exceptions: Mapping[str, Scheme | None] = {}) -> Assembly:
        """With weights rounded to the nearest. The user's exceptions come before these."""
        variant, heads = self.variant(recipe.equalizing), self._raised_heads if recipe.has_raised_heads else {}
        chosen = {**dict.fromkeys(variant.in_float), **heads, **exceptions, **self.exceptions}
        placement = Placement(variant.graph, self.placement.scheme, chosen)
        missing: list[str] = []

        def range_of(value: Value, grid: Grid) -> Range:
            if not self.calibration.count:
                bounds = value.producer and clamp_bounds(value.producer)
                missing.extend([] if bounds and np.isfinite(bounds).all() else [value.label])
                return (0, 1) if missing or not bounds else bounds
            if (key := (value.name, grid, recipe)) not in self._ranges:
                self._ranges[key] = self._range(value, grid, recipe)
            return self._ranges[key]

        assembly = Assembly(placement, range_of, self.given)
        if missing:
            problems = [f"'{name}'" for name in dict.fromkeys(missing)]
            raise UsageError("these tensors have no range:", problems=problems, hint="add --calibration for them")
        return assembly

    def build(self, recipe: Recipe, exceptions: Mapping[str, Scheme | None] = {}) -> Assembly:
        assembly = self.assemble(recipe, exceptions)
        if recipe.is_tuned:
            fit_weights(assembly, self.calibration.fitted)
        return assembly

    @functools.cached_property
    def _useful(self) -> dict[str, Range]:
        grid = self.placement.scheme.activations
        return {
            v.name: bounds for v, bounds in ranges.useful_ranges(self.placement.graph, grid.bits if grid else 8).items()
        }

    def _range(self, value: Value, grid: Grid, recipe: Recipe) -> Range:
        if added := self.variant(recipe.equalizing).ranges.get(value.name):
            return added
        is_blind = value.producer and (recipe.is_tuned or recipe.is_on_trial)
        seen = (self.calibration.fitted_extremes if is_blind else self.calibration.extremes).get(value.name)
        if seen is None:
            return 0, 0  # It was empty for every sample.
        factors = self.variant(recipe.equalizing).factors.get(value.name, 1.0)
        low, high = seen.times(factors).range()
        if grid.bits > 8 and (carried := wide_range(value, (low, high))):
            return carried
        if value.producer is None or low == high:
            return low, high
        reader = value.sole_consumer if recipe.is_tuned else None
        if reader and reader.op == "Softmax" and grid.bits <= 8:
            return self._logit_range(value.name, (low, high), grid)
        useful = self._useful.get(value.name, NO_CLAMP) if recipe.is_tuned and grid.bits <= 8 else NO_CLAMP
        if value.name in self._score_logits and recipe.is_tuned and grid.bits <= 8:
            useful = (-FLAT_SIGMOID, FLAT_SIGMOID)
        elif np.ndim(factors):  # Hard-swish is flat below -3, and each channel has that point elsewhere now.
            least = seen.within(useful).times(factors).range()[0]
            useful = (least if np.isfinite(useful[0]) else useful[0], useful[1] * float(np.max(factors)))
        # The rare large numbers of an output, or of a gate, are often the ones that matter, like a detector's scores.
        may_clip = grid.bits <= 8 and not value.is_output and np.isinf(useful).any()
        if may_clip and recipe.ranges in _CLIPPING and (histogram := self.calibration.histograms.get(value.name)):
            low, high = _CLIPPING[recipe.ranges](histogram, factors, grid)
        wider = ranges.headroom(seen.count, grid) if recipe.is_tuned else 1
        bounds = clamp_bounds(value.producer) or NO_CLAMP
        return max(low * wider, useful[0], bounds[0]), min(high * wider, useful[1], bounds[1])

    def _logit_range(self, name: str, bounds: Range, grid: Grid) -> Range:
        if name not in self._logit_ranges:
            graph, samples = self.placement.graph, self.calibration.fitted
            value = next(value for value in graph.values if value.name == name)
            (arrays,) = results(
                graph, samples[:: max(value.elements * len(samples) // (20 * _MOST_LOGITS), 1)], [value]
            )
            rows = [np.moveaxis(array, value.consumers[0].attrs["axis"], -1) for array in arrays]
            table = np.concatenate([x.reshape(-1, x.shape[-1]) for x in rows if x.shape[-1] == rows[0].shape[-1]])
            table = table[:: -(-table.size // _MOST_LOGITS)]
            self._logit_ranges[name] = ranges.logit_range(table, bounds, grid)
        return self._logit_ranges[name]

    def best(self, may_equalize: bool) -> tuple[Recipe, Assembly, Loss | None]:
        """One choice after another, each on the held-out samples. Plain min/max has the last word."""
        scheme = self.placement.scheme
        if not (self.calibration.held_out and scheme.activations and scheme.weights and self.placement.schemes):
            return Recipe(), self.build(Recipe()), None
        trial = functools.cache(lambda recipe, is_fitted: self._trial(recipe, is_fitted))
        recipe, is_narrow = Recipe(is_tuned=True), scheme.activations.bits <= 8

        def choose(candidate: Recipe, least_gain: float, is_fitted: bool = False) -> Recipe:
            return candidate if trial(candidate, is_fitted).beats(trial(recipe, is_fitted), least_gain) else recipe

        if is_narrow:
            tried = [Recipe(name, is_tuned=True) for name in (*_CLIPPING, "minmax")]
            recipe = max(tried, key=lambda one: trial(one, False).score + _WORTH_A_CHANGE * (one is tried[0]))
            if self._raised_heads:
                raised = dataclasses.replace(recipe, has_raised_heads=True)
                is_detector = any(purpose.kind == "scores" for purpose in self._detections.values())
                recipe = raised if is_detector else choose(raised, _WORTH_A_CHANGE)
        kinds = {
            "activations": is_narrow,
            "gates": is_narrow,
            "weights": not scheme.weights.is_per_channel and scheme.weights.bits <= 8,
        }
        for kind in (kind for kind, applies in kinds.items() if applies and may_equalize):
            variant = self.variant(kind)
            if variant.ranges if kind == "gates" else variant.factors:
                least_gain = _WORTH_MORE_WORK if kind == "gates" else _WORTH_A_CHANGE
                recipe = choose(dataclasses.replace(recipe, equalizing=kind), least_gain, self.is_cheap)
        chosen, plain = trial(recipe, True), trial(Recipe(is_on_trial=True), False)
        if chosen.loss.mean_sqnr < plain.loss.mean_sqnr - _A_TIE and not self._score_logits:
            return Recipe(), self.build(Recipe()), plain.loss
        return recipe, chosen.assembly, chosen.loss

    @functools.cached_property
    def _judged_tensors(self) -> dict[str, list[Array]]:
        """The float outputs, or their logits: after a softmax the few doubtful samples would decide alone."""
        found, logits = {}, []
        for value, arrays in zip(self.placement.graph.outputs, self.judge.expected, strict=True):
            if node := source_of(value, moves_or_casts).produced_by("ArgMax", "Softmax"):
                logits += [node.inputs[0]] if node.inputs[0].dtype == "float32" else []
            elif value.dtype == "float32" and value.container is None:
                found[value.name] = arrays
        arrays_of_logits = results(self.placement.graph, self.calibration.held_out, logits) if logits else []
        return found | {value.name: own for value, own in zip(logits, arrays_of_logits, strict=True)}

    def _trial(self, recipe: Recipe, is_fitted: bool) -> _Trial:
        assembly = (self.build if is_fitted else self.assemble)(recipe)
        twins, outputs = {value.name: twin for value, twin in assembly.twins.items()}, assembly.graph.outputs
        found = results(
            assembly.graph, self.calibration.held_out, [*outputs, *map(twins.__getitem__, self._judged_tensors)]
        )
        judged = []
        for (name, exact), arrays in zip(self._judged_tensors.items(), found[len(outputs) :], strict=True):
            bounds = (
                (-FLAT_SIGMOID, FLAT_SIGMOID) if name in self._score_logits else self._logit_ranges.get(name, NO_CLAMP)
            )
            pairs = [(np.clip(a, *bounds), np.clip(z, *bounds)) for a, z in zip(exact, arrays, strict=True)]
            judged.append(output_loss(name, Purpose(), pairs))
        return _Trial(assembly, self.judge.loss_of(found[: len(outputs)]), judged)
