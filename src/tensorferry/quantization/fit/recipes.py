"""The recipes, and the choice among them on samples that they were not fitted to."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.ir import Array, Graph, Quantization, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, clamp_bounds
from tensorferry.ir.walks import moves_or_casts, source_of
from tensorferry.quantization.calibrate import ranges
from tensorferry.quantization.calibrate.calibration import Calibration
from tensorferry.quantization.fit import equalization
from tensorferry.quantization.fit.assembly import Assembly
from tensorferry.quantization.fit.loss import Judge, mean_decibels, results, sqnr
from tensorferry.quantization.fit.rounding import fit_weights
from tensorferry.quantization.plan.channels import Channels
from tensorferry.quantization.plan.placement import Exceptions, Placement
from tensorferry.quantization.schemes import Grid, Range, Scheme

_CLIPPING = {"mse": ranges.mse_range, "percentile": ranges.percentile_range}
_EQUALIZING = {"activations": equalization.for_activations, "weights": equalization.for_weights}
_MOST_LOGITS = 50_000
_WORTH_A_CHANGE = 0.3
"""Decibels. A smaller gain on a few samples is chance."""
_A_TIE = 0.05
"""Confident samples show only the rounding of the output itself, whatever the recipe."""


@dataclass(frozen=True)
class Recipe:
    ranges: str = "minmax"
    is_tuned: bool = False
    """Whether ranges heed what reads them, and weights and biases are fitted."""
    equalizing: str | None = None
    is_on_trial: bool = False
    """Whether a plain recipe is kept from the held-out samples, as a tuned one always is."""

    def __str__(self) -> str:
        parts = [f"{self.ranges} ranges", *([f"equalized {self.equalizing}"] if self.equalizing else [])]
        return ", ".join([*parts, *["fitted weights"] * self.is_tuned])


class Tuner:
    """Builds a model by any recipe from one calibration. `placement` has every operator that can run on integers."""

    def __init__(
        self, placement: Placement, calibration: Calibration, given: Mapping[str, Quantization], exceptions: Exceptions
    ) -> None:
        self.placement, self.calibration, self.given, self.exceptions = placement, calibration, given, exceptions
        self._ranges: dict[tuple[str, Grid, Recipe], Range] = {}
        self._logit_ranges: dict[str, Range] = {}
        self._variants: dict[str | None, tuple[Graph, dict[str, Array]]] = {None: (placement.graph, {})}

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge(self.placement.graph, self.calibration.judged)

    def variant(self, equalizing: str | None) -> tuple[Graph, dict[str, Array]]:
        """The float graph, and the factors of the tensors that are not the source's."""
        if equalizing not in self._variants:
            assert equalizing
            seen, graph = self.calibration.extremes, self.placement.graph
            channels = Channels(self.placement, {*self.given, *(name for name in seen if not seen[name].is_bounded)})
            wanted = [value for value in (*self.placement.rounded(), *channels.capped) if value.name in seen]
            usable = {value: seen[value.name] for value in wanted if seen[value.name].is_bounded}
            self._variants[equalizing] = equalization.equalized(
                graph, channels, _EQUALIZING[equalizing](channels, usable)
            )
        return self._variants[equalizing]

    def assemble(self, recipe: Recipe, exceptions: Mapping[str, Scheme | None] = {}) -> Assembly:
        """With weights rounded to the nearest. The user's exceptions come before these."""
        placement = Placement(
            self.variant(recipe.equalizing)[0], self.placement.scheme, {**exceptions, **self.exceptions}
        )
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
        is_blind = value.producer and (recipe.is_tuned or recipe.is_on_trial)
        seen = (self.calibration.fitted_extremes if is_blind else self.calibration.extremes).get(value.name)
        if seen is None:
            return 0, 0  # It was empty for every sample.
        factors = self.variant(recipe.equalizing)[1].get(value.name, 1.0)
        low, high = seen.times(factors).range()
        if value.producer is None or low == high:
            return low, high
        reader = value.sole_consumer if recipe.is_tuned else None
        if reader and reader.op == "Softmax" and grid.bits <= 8:
            return self._logit_range(value.name, (low, high), grid)
        useful = self._useful.get(value.name, NO_CLAMP) if recipe.is_tuned and grid.bits <= 8 else NO_CLAMP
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

    def best(self, may_equalize: bool) -> tuple[Recipe, Assembly]:
        """The ranges are chosen first, since that is cheap. Plain min/max has the last word."""
        scheme = self.placement.scheme
        if not self.calibration.held_out or not scheme.activations or not scheme.weights:
            return Recipe(), self.build(Recipe())
        recipe = Recipe(is_tuned=True)
        if scheme.activations.bits <= 8:
            tried = [Recipe(name, is_tuned=True) for name in (*_CLIPPING, "minmax")]
            recipe = max(tried, key=lambda one: self._score(self.assemble(one)) + _WORTH_A_CHANGE * (one is tried[0]))
        assembly, kinds = self.build(recipe), ["activations"] * (scheme.activations.bits <= 8)
        score = self._score(assembly)
        for kind in [*kinds, *["weights"] * (not scheme.weights.is_per_channel and scheme.weights.bits <= 8)]:
            if may_equalize and self.variant(kind)[1]:
                other = self.build(candidate := dataclasses.replace(recipe, equalizing=kind))
                if (other_score := self._score(other)) > score + _WORTH_A_CHANGE:
                    recipe, assembly, score = candidate, other, other_score
        plain = self.build(Recipe(is_on_trial=True))
        is_worse = self.judge.loss(assembly.graph).mean_sqnr < self.judge.loss(plain.graph).mean_sqnr - _A_TIE
        return (Recipe(), self.build(Recipe())) if is_worse else (recipe, assembly)

    @functools.cached_property
    def _heads(self) -> dict[str, list[Array]]:
        """The float outputs, or their logits: after a softmax the few doubtful samples would decide alone."""
        heads = []
        for value in self.placement.graph.outputs:
            node = source_of(value, moves_or_casts).produced_by("ArgMax", "Softmax")
            heads.append(node.inputs[0] if node else value)
        heads = [value for value in heads if value.dtype == "float32" and value.container is None]
        arrays = results(self.placement.graph, self.calibration.held_out, heads) if heads else []
        return {value.name: own for value, own in zip(heads, arrays, strict=True)}

    def _score(self, assembly: Assembly) -> float:
        twins = {value.name: twin for value, twin in assembly.twins.items()}
        found = results(assembly.graph, self.calibration.held_out, [twins[name] for name in self._heads] or None)
        scores = []
        for (name, exact), arrays in zip(self._heads.items(), found, strict=False):
            bounds = self._logit_ranges.get(name, NO_CLAMP)
            scores.append(sqnr((np.clip(a, *bounds), z) for a, z in zip(exact, arrays, strict=True)))
        return mean_decibels(scores)
