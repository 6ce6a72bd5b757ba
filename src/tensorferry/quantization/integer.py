"""The schemes with integer activations, from calibration to the report."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

from tensorferry.errors import UsageError
from tensorferry.ir import Graph, Node, Origin
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.options import QuantizeOptions
from tensorferry.quantization import encodings
from tensorferry.quantization.calibrate.calibration import Calibration, calibrate
from tensorferry.quantization.fit import mixing
from tensorferry.quantization.fit.assembly import Assembly, drop_idle_clamps
from tensorferry.quantization.fit.recipes import Recipe, Tuner
from tensorferry.quantization.plan import hazards
from tensorferry.quantization.plan.channels import Channels
from tensorferry.quantization.plan.forms import first_placement
from tensorferry.quantization.plan.overrides import Overrides, nodes_named, scales_by_name, some
from tensorferry.quantization.plan.placement import layer_name, operands, signal_nodes
from tensorferry.quantization.plan.preparation import has_kernel
from tensorferry.quantization.result import QuantizationReport, Quantized, float_note, layers_of
from tensorferry.quantization.schemes import Range, Scheme


class IntegerQuantizer:
    """Calibrates once, and can then quantize with different ranges."""

    def __init__(self, graph: Graph, scheme: Scheme, options: QuantizeOptions) -> None:
        self._options = options
        self._recurrent = {node.name for node in graph.nodes if node.op in RECURRENT or node.op.endswith("LSTM")}
        kept = nodes_named(graph, options.keep_float)
        self._placement = placement = first_placement(graph, scheme, {node.name for node in kept})
        self._encodings = encodings.read_encodings(Path(options.encodings)) if options.encodings else {}
        self._overrides(options.ranges or {})  # Wrong names are told before the long work.
        self._calibration = Calibration()
        if options.calibration is not None:
            tracks = Channels(placement).tracks
            watched = [value for node in placement.schemes for value in (*operands(node), *node.outputs)]
            watched += [*placement.graph.inputs, *placement.graph.outputs]
            axes = {
                value: tracks[value].axis if value in tracks else None
                for value in watched
                if value.dtype == "float32" and not value.is_constant and value not in placement.fused
            }
            is_clipping = scheme.activations and scheme.activations.bits <= 8 and options.recipe != "minmax"
            counted = [value for value in placement.rounded() if is_clipping and value.producer and not value.is_output]
            self._calibration = calibrate(placement.graph, options, axes, counted)

    def _overrides(self, ranges: Mapping[str, Range]) -> Overrides:
        overrides = Overrides(self._placement)
        if self._encodings:
            overrides.adopt(self._encodings)
        overrides.set_ranges(ranges)
        overrides.keep_float(nodes_named(self._placement.graph, self._options.keep_float))
        return overrides

    def quantize(self, ranges: Mapping[str, Range]) -> Quantized:
        options, calibration, overrides = self._options, self._calibration, self._overrides(ranges)
        self._avoid_hazards(overrides)
        tuner = Tuner(self._placement, calibration, overrides.given, overrides.exceptions)
        if options.recipe is None or options.recipe == "best":
            # Encodings describe the source's tensors, so those must stay what they are.
            recipe, assembly = tuner.best(options.equalize and not options.save_encodings)
        else:
            assembly = tuner.build(recipe := Recipe(options.recipe))
        sensitivity = functools.cache(lambda: mixing.sensitivity(tuner, recipe))
        loss = tuner.judge.loss(assembly.graph) if calibration.count else None
        raised: dict[str, str] = {}
        if loss and options.min_sqnr is not None and loss.sqnr < options.min_sqnr and sensitivity():
            assembly, raised = mixing.raise_until(tuner, recipe, list(sensitivity()), options.min_sqnr)
            loss = tuner.judge.loss(assembly.graph)

        _rename_equalized(assembly, tuner.variant(recipe.equalizing)[1])
        result = Quantized(assembly.graph.copy(), layers=layers_of(assembly.graph, self._recurrent))
        drop_idle_clamps(result.graph)
        result.sensitivity = sensitivity if calibration.count else None
        result.with_ranges = lambda more: self.quantize({**ranges, **more})
        result.save_encodings = functools.partial(_save_encodings, assembly, recipe)
        result.graph.notes += [*overrides.notes, *self._float_notes(tuner, assembly, recipe)]
        method = ", ".join(["given scales"] * bool(overrides.given) + [str(recipe)] * bool(calibration.count))
        shown = sensitivity() if options.sensitivity else None
        report = QuantizationReport(self._placement.scheme.name, method, loss, raised, shown)
        advice = ", or try --sensitivity, --keep-float and --min-sqnr"
        result.record(report, calibration, advice)
        if loss and options.min_sqnr is not None and loss.sqnr < options.min_sqnr:
            result.graph.notes.append(f"warning: {options.min_sqnr:g} dB is out of reach, even in float")
        return result

    def _avoid_hazards(self, overrides: Overrides) -> None:
        placement, seen = self._placement, self._calibration.extremes

        def keep_float(nodes: list[Node], reason: str) -> None:
            if nodes:
                overrides.keep_float(nodes)
                names = dict.fromkeys(map(layer_name, nodes))
                overrides.notes.append(f"these layers {reason}, and stay in float: {some(names)}")

        keep_float(hazards.unbounded(placement, seen), "meet infinity or a mask")
        small = [node for node in hazards.before_poles(placement) if node.output.name not in overrides.given]
        keep_float(small, "lead to a logarithm or a division")
        for node in hazards.uneven_concats(placement, seen) if not placement.scheme.needs_integer_outputs else ():
            if hazards.leads_to_output(node) and node.output.name not in overrides.given:
                overrides.keep_float([node, *(value.consumers[0] for value in placement.onward(node.output)[:-1])])
                overrides.notes.append(f"{node} joins very different ranges, and stays in float")

    def _float_notes(self, tuner: Tuner, assembly: Assembly, recipe: Recipe) -> list[str]:
        placement, scheme = assembly.placement, self._placement.scheme
        factors, seen = tuner.variant(recipe.equalizing)[1], self._calibration.extremes
        scaled = {name: own.times(factors.get(name, 1.0)) for name, own in seen.items()}
        notes = [
            f"warning: {node} joins very different ranges, so its smallest part keeps only a few steps; "
            "--keep-float, --outputs before it, or int16x8 avoids that"
            for node in hazards.uneven_concats(placement, scaled)
        ]
        computing = [node for node in signal_nodes(placement.graph) if not keeps_quantization(node)]
        lacking = [n for n in computing if n.output.dtype.kind == "f" and n.op != "Cast" and not has_kernel(scheme, n)]
        chosen = {*scheme.exceptions, *tuner.exceptions}
        if count := len(placement.dynamic):
            notes.append(f"around normalizations and attention, {count} layers have integer weights and float tensors")
        return notes + float_note(scheme, [node for node in lacking if node.output.name not in chosen])


def _rename_equalized(assembly: Assembly, factors: Mapping[str, object]) -> None:
    """They are no longer the source's tensors, so nothing may compare them with those."""
    for value, twin in assembly.twins.items():
        if value.name in factors:
            twin.name, twin.origin = f"{value.name}/equalized", Origin(f"{value.name}/equalized")


def _save_encodings(assembly: Assembly, recipe: Recipe, path: Path) -> None:
    if recipe.equalizing:
        raise UsageError("encodings cannot describe an equalized model", hint="quantize with equalize=False")
    encodings.write_encodings(path, *scales_by_name(assembly))
