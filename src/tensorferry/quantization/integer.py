"""The schemes with integer activations, from calibration to the report."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tensorferry.errors import UsageError
from tensorferry.ir import Graph, Node, Origin
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.ir.walks import source_of
from tensorferry.options import QuantizeOptions
from tensorferry.quantization import encodings
from tensorferry.quantization.calibrate.calibration import FOLDS, Calibration, calibrate, open_samples, split_samples
from tensorferry.quantization.calibrate.ranges import FLAT_SIGMOID
from tensorferry.quantization.fit import mixing
from tensorferry.quantization.fit.assembly import Assembly, drop_idle_clamps
from tensorferry.quantization.fit.recipes import Recipe, Tuner
from tensorferry.quantization.fit.remedies import remedies
from tensorferry.quantization.judge.loss import Loss
from tensorferry.quantization.judge.purposes import Purpose
from tensorferry.quantization.plan import hazards
from tensorferry.quantization.plan.channels import Channels, is_gate
from tensorferry.quantization.plan.forms import first_forms
from tensorferry.quantization.plan.front_ends import front_end
from tensorferry.quantization.plan.heads import require_scores_apart
from tensorferry.quantization.plan.norms import root_in_two_steps
from tensorferry.quantization.plan.overrides import Overrides, nodes_named, scales_by_name, some
from tensorferry.quantization.plan.pairs import state_warnings
from tensorferry.quantization.plan.placement import Exceptions, layer_name, operands, signal_nodes
from tensorferry.quantization.plan.preparation import has_kernel, prepare
from tensorferry.quantization.plan.streams import streams_with_outliers
from tensorferry.quantization.result import QuantizationReport, Quantized, float_note, layers_of
from tensorferry.quantization.schemes import Range, Scheme

_ENOUGH_JUDGED, _ENOUGH_CALLS = 48, 768
_WIDEST_SPREAD, _WIDEST_IF_COSTLY = 1.0, 1.5
"""Decibels. With the second, two standard errors are still within 3 dB."""
_MOST_AIMS = 3


class IntegerQuantizer:
    """Calibrates once, and can then quantize with different ranges."""

    def __init__(self, graph: Graph, scheme: Scheme, options: QuantizeOptions) -> None:
        self._options = options
        self._recurrent = {node.name for node in graph.nodes if node.op in RECURRENT or node.op.endswith("LSTM")}
        whole = {node.name for node in nodes_named(graph, options.keep_float)}
        prepared = prepare(graph, scheme, whole)
        self._dataset = None if options.calibration is None else open_samples(prepared, options)
        is_free = self._dataset and not options.names_inner_tensors and options.recipe in (None, "best")
        self._forms = first_forms(
            prepared, scheme, whole, split_samples(self._dataset)[1] if self._dataset and is_free else None
        )
        self._placement = self._forms.placement
        self._encodings = encodings.read_encodings(Path(options.encodings)) if options.encodings else {}
        self._overrides(options.ranges or {})  # Wrong names are told before the long work.
        self._calibrations: dict[int, Calibration] = {}
        self._calibration = self._calibrated(0)

    def _calibrated(self, fold: int) -> Calibration:
        if self._dataset is None:
            return Calibration()
        if fold not in self._calibrations:
            placement, options = self._placement, self._options
            tracks, grid = Channels(placement, may_restore=is_gate).tracks, placement.scheme.activations
            watched = [value for node in placement.schemes for value in (*operands(node), *node.outputs)]
            axes = {
                value: tracks[value].axis if value in tracks else None
                for value in (*watched, *placement.graph.inputs, *placement.graph.outputs)
                if value.dtype == "float32"
                and value.container is None
                and not value.is_constant
                and value not in placement.fused
            }
            is_clipping = grid and grid.bits <= 8 and options.recipe != "minmax"
            counted = [value for value in placement.rounded() if is_clipping and value.producer and not value.is_output]
            self._calibrations[fold] = calibrate(
                placement.graph, self._dataset, axes, counted, cluster=options.cluster, fold=fold
            )
        return self._calibrations[fold]

    def _overrides(self, ranges: Mapping[str, Range]) -> Overrides:
        overrides = Overrides(self._placement)
        if self._encodings:
            overrides.adopt(self._encodings)
        overrides.set_ranges(ranges)
        overrides.keep_float(nodes_named(self._placement.graph, self._options.keep_float))
        return overrides

    def quantize(self, ranges: Mapping[str, Range]) -> Quantized:
        options, calibration, overrides = self._options, self._calibration, self._overrides(ranges)
        float_streams = self._avoid_hazards(overrides)

        def tuner_for(fold: int, purposes: Sequence[Purpose] = ()) -> Tuner:
            found = Tuner(self._placement, self._calibrated(fold), overrides.given, overrides.exceptions, purposes)
            found.float_streams = float_streams
            return found

        tuner, loss = tuner_for(0), None
        if options.recipe is None or options.recipe == "best":
            # Encodings describe the source's tensors, so those must stay what they are.
            recipe, assembly, loss = tuner.best(options.equalize and not options.save_encodings)
        else:
            assembly = tuner.build(recipe := Recipe(options.recipe))
        sensitivity = functools.cache(lambda: mixing.sensitivity(tuner, recipe))
        raised: dict[str, str] = {}
        if calibration.count:
            if self._placement.scheme.needs_integer_outputs:
                require_scores_apart(assembly.graph)
            loss = _cross_validated(tuner_for, tuner, recipe, {}, loss or _blind_loss(tuner, recipe, {}))
        if loss and options.min_sqnr is not None and mixing.sure_sqnr(loss) < options.min_sqnr and sensitivity():
            aim = options.min_sqnr
            for _ in range(_MOST_AIMS):
                exceptions, raised = mixing.raise_until(tuner, recipe, list(sensitivity()), aim)
                assembly = tuner.build(recipe, exceptions)
                own = tuner.judge.loss(assembly.graph)
                loss = _cross_validated(tuner_for, tuner, recipe, exceptions, own)
                if (lacking := options.min_sqnr - mixing.sure_sqnr(loss)) <= 0:
                    break
                aim = max(aim, mixing.sure_sqnr(own)) + lacking
        helpful = remedies(tuner, recipe, assembly) if loss and loss.is_poor else []
        _rename_equalized(assembly, tuner.variant(recipe.equalizing).factors)
        result = Quantized(assembly.graph.copy(), layers=layers_of(assembly.graph, self._recurrent))
        drop_idle_clamps(result.graph)
        if self._placement.scheme.spells_norms:
            root_in_two_steps(result.graph)
        result.sensitivity = sensitivity if calibration.count else None
        result.with_ranges = lambda more: self.quantize({**ranges, **more})
        result.save_encodings = functools.partial(_save_encodings, assembly, recipe)
        result.graph.notes += [*self._forms.notes, *overrides.notes, *self._float_notes(tuner, assembly, recipe)]
        result.graph.notes += state_warnings(self._placement.graph)
        result.graph.notes += _clipping_notes(assembly.graph, tuner.judge.purposes) if recipe.is_tuned else []
        methods = ["given scales"] * bool(overrides.given) + [str(recipe)] * bool(
            calibration.count and self._placement.schemes
        )
        method = ", ".join(methods + ["dynamic range"] * bool(self._placement.dynamic))
        shown = sensitivity() if options.sensitivity else None
        report = QuantizationReport(self._placement.scheme.name, method, loss, raised, shown)
        advice = f". {'; '.join(helpful)}" if helpful else ", or try --sensitivity, --keep-float and --min-sqnr"
        result.record(report, calibration, advice)
        if loss and options.min_sqnr is not None and loss.sqnr < options.min_sqnr:
            result.graph.notes.append(f"warning: {options.min_sqnr:g} dB is out of reach, even in float")
        return result

    def _avoid_hazards(self, overrides: Overrides) -> list[str]:
        """Gives the results of the residual sums that it leaves in float."""
        placement, seen, scheme = self._placement, self._calibration.extremes, self._placement.scheme

        def keep_float(nodes: list[Node], reason: str) -> None:
            if nodes:
                overrides.keep_float(nodes)
                names = dict.fromkeys(map(layer_name, nodes))
                overrides.notes.append(f"these layers {reason}, and stay in float: {some(names)}")

        keep_float(hazards.unbounded(placement, seen), "meet infinity or a mask")
        keep_float(hazards.overflowing_loops(placement, seen), "have a state too large for integers")
        front = front_end(placement)
        keep_float([node for node in front if node.output.name not in overrides.given], "are an audio front end")
        small = [node for node in hazards.before_poles(placement) if node.output.name not in overrides.given]
        keep_float([node for node in small if node not in front], "lead to a logarithm or a division")
        wide = scheme.wider if scheme.heads == "wider" else None
        for node in hazards.uneven_concats(placement, seen) if wide or not scheme.needs_integer_outputs else ():
            if hazards.leads_to_output(node) and node.output.name not in overrides.given:
                overrides.choose([node, *(value.consumers[0] for value in placement.onward(node.output)[:-1])], wide)
                overrides.notes.append(
                    f"{node} joins very different ranges, and {'has 16 bits' if wide else 'stays in float'}"
                )
        is_narrow = scheme.activations and scheme.activations.bits <= 8
        stream = streams_with_outliers(
            placement, self._forms.norm_inputs if is_narrow else (), self._calibration.fitted_extremes
        )
        if stream.sums and scheme.spells_norms:
            overrides.choose(
                [node for node in (*stream.sums, *stream.writers) if node.output.name not in overrides.exceptions],
                scheme.wider,
            )
            overrides.notes.append(
                "the residual stream has a few huge channels, so it and the layers that write it have 16 bits"
            )
        elif stream.sums:
            keep_float(stream.sums, "are a residual stream with a few huge channels")
        return [] if scheme.spells_norms else [node.output.name for node in stream.sums]

    def _float_notes(self, tuner: Tuner, assembly: Assembly, recipe: Recipe) -> list[str]:
        placement, scheme = assembly.placement, self._placement.scheme
        factors, seen = tuner.variant(recipe.equalizing).factors, self._calibration.extremes
        scaled = {name: own.times(factors.get(name, 1.0)) for name, own in seen.items()}
        notes = [
            f"warning: {node} joins very different ranges, so its smallest part keeps only a few steps; "
            "--keep-float, --outputs before it, or int16x8 avoids that"
            for node in hazards.uneven_concats(placement, scaled)
        ]
        computing = [node for node in signal_nodes(placement.graph) if not keeps_quantization(node)]
        lacking = [n for n in computing if n.output.dtype.kind == "f" and n.op != "Cast" and not has_kernel(scheme, n)]
        chosen = {*scheme.exceptions, *tuner.exceptions, *tuner.variant(recipe.equalizing).in_float}
        if count := len(placement.dynamic):
            notes.append(f"around normalizations and attention, {count} layers have integer weights and float tensors")
        return notes + float_note(scheme, [node for node in lacking if node.output.name not in chosen])


def _cross_validated(
    tuner_for: Callable[[int, Sequence[Purpose]], Tuner],
    first: Tuner,
    recipe: Recipe,
    exceptions: Exceptions,
    loss: Loss,
) -> Loss:
    """Adds the loss of the same recipe on other samples held out, for as long as those so far are too few.

    A detector fires on few of its cells, so that its spread looks small until the sample comes that shows it.
    So does that of a stream's calls, which are not independent.
    """
    is_sparse = any(purpose.kind == "scores" for purpose in first.judge.purposes)
    widest = _WIDEST_SPREAD if first.is_cheap else _WIDEST_IF_COSTLY
    is_stream = bool(first.placement.graph.state)
    enough = _ENOUGH_CALLS if is_stream else _ENOUGH_JUDGED
    for fold in range(1, FOLDS if first.calibration.count >= FOLDS else 0):
        if loss.samples >= enough or not (is_sparse or is_stream or loss.spread > widest):
            break
        loss += _blind_loss(tuner_for(fold, first.judge.purposes), recipe, exceptions)
    return loss


def _blind_loss(tuner: Tuner, recipe: Recipe, exceptions: Exceptions) -> Loss:
    """Of a model whose ranges owe nothing to the samples that judge it."""
    return tuner.judge.loss(tuner.build(dataclasses.replace(recipe, is_on_trial=True), exceptions).graph)


def _clipping_notes(graph: Graph, purposes: Sequence[Purpose]) -> list[str]:
    clipped = []
    for value, purpose in zip(graph.outputs, purposes, strict=True):
        leaving = source_of(value).produced_by("Requantize")
        if purpose.is_logit_score and leaving and (quant := leaving.inputs[0].quant) and quant.bits <= 8:
            clipped.append(value.label)
    told = f"taken for score logits, and clipped to ±{FLAT_SIGMOID:.1f} where a sigmoid is flat: {some(clipped)}"
    return [f"{told}; --recipe minmax keeps their whole range"] if clipped else []


def _rename_equalized(assembly: Assembly, factors: Mapping[str, object]) -> None:
    """They are no longer the source's tensors, so nothing may compare them with those."""
    for value, twin in assembly.twins.items():
        if value.name in factors:
            twin.name, twin.origin = f"{value.name}/equalized", Origin(f"{value.name}/equalized")


def _save_encodings(assembly: Assembly, recipe: Recipe, path: Path) -> None:
    if recipe.equalizing:
        raise UsageError("encodings cannot describe an equalized model", hint="quantize with equalize=False")
    encodings.write_encodings(path, *scales_by_name(assembly))
