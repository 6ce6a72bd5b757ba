"""Quantizes a simplified graph by any scheme."""

from __future__ import annotations

import math

from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.options import QuantizeOptions, flag
from tensorferry.quantization import weights_only
from tensorferry.quantization.calibrate.calibration import Calibration, calibrate, open_samples
from tensorferry.quantization.detectors import quantize_up_to_head
from tensorferry.quantization.fit.blocks import fit_blocks
from tensorferry.quantization.judge.loss import Judge, sqnr
from tensorferry.quantization.plan.overrides import nodes_named
from tensorferry.quantization.plan.preparation import with_float_weights
from tensorferry.quantization.result import QuantizationReport, layers_of
from tensorferry.quantization.result import Quantized as Quantized
from tensorferry.quantization.schemes import Scheme

_FOR_INTEGER_SCHEMES = ("recipe", "min_sqnr", "sensitivity", "ranges", "encodings", "save_encodings")
_NEEDING_SAMPLES = ("recipe", "min_sqnr", "sensitivity", "mean", "std", "bgr", "resize", "hop", "columns", "cluster")


def quantize_graph(graph: Graph, scheme: Scheme, options: QuantizeOptions) -> Quantized:
    """`graph` is left as it is."""
    if any(value.quant and not value.is_constant for value in graph.values):
        return _already_quantized(graph, scheme)
    _check_options(scheme, options)
    if not scheme.activations:
        return _round_weights(graph, scheme, options)
    if scheme.activations.is_per_channel:
        from tensorferry.quantization.fixed_point.quantizer import quantize_fixed_point

        return quantize_fixed_point(graph, scheme, options)
    return quantize_up_to_head(graph, scheme, options)


def _check_options(scheme: Scheme, options: QuantizeOptions) -> None:
    def first_given(keys: tuple[str, ...]) -> str | None:
        return next((flag(key) for key in keys if key in options.given()), None)

    if (not scheme.activations or scheme.activations.is_per_channel) and (stray := first_given(_FOR_INTEGER_SCHEMES)):
        raise UsageError(f"{stray} does not apply to {scheme.name}")
    if not math.isfinite(options.min_sqnr or 0):
        raise UsageError("--min-sqnr must be a number of decibels")
    if options.calibration is not None:
        return
    if scheme.activations and options.encodings is None and options.ranges is None:
        hint = "give 100 or more real inputs with --calibration; dynamic, int4-weights and float16 need none"
        raise UsageError(f"--quantize {scheme.name} needs samples to measure ranges on", hint=hint)
    if stray := first_given(_NEEDING_SAMPLES):
        raise UsageError(f"{stray} needs --calibration")


def _already_quantized(graph: Graph, scheme: Scheme) -> Quantized:
    """Its ranges may stand for activations that it no longer has, so they cannot be measured anew."""
    layers = [node for node in graph.nodes if node.op in WEIGHTED]
    kinds = {(q.dtype.name, q.bits) if q else None for n in layers for q in (n.inputs[0].quant, n.inputs[1].quant)}
    wanted = {(grid.dtype, grid.bits) for grid in (scheme.activations, scheme.weights) if grid}
    is_adopted = scheme.takes_other_bytes and all(kind and kind[1] == 8 for kind in kinds)
    if not scheme.activations or scheme.activations.is_per_channel or (kinds and kinds != wanted and not is_adopted):
        hint = "leave out --quantize to keep its scales, or start from the float model"
        raise UnsupportedError(f"the model is quantized already, and not as {scheme.name}", hint=hint)
    result = Quantized(graph.copy(), layers=layers_of(graph))
    kind, kept = (scheme.name, "scales") if kinds <= wanted else ("quantized", "ranges")
    result.graph.notes.append(f"the model is {kind} already, so it keeps its {kept} and nothing was calibrated")
    return result


def _round_weights(source: Graph, scheme: Scheme, options: QuantizeOptions) -> Quantized:
    reference = with_float_weights(source)
    assign_names(reference)
    graph = reference.copy()
    kept = set(nodes_named(graph, options.keep_float))
    changes = (
        weights_only.to_integers(graph, scheme.weights, kept) if scheme.weights else weights_only.to_halves(graph, kept)
    )
    calibration = (
        Calibration() if options.calibration is None else calibrate(reference, open_samples(reference, options))
    )
    is_fitted = bool(calibration.held_out and scheme.weights and scheme.weights.block_size)
    if is_fitted:
        fit_blocks(reference, graph, calibration.fitted)
    loss = Judge(reference, calibration.judged).loss(graph) if calibration.count else None
    result = Quantized(graph, layers=layers_of(graph))
    method = (
        f"{len(changes)} constant{'s' * (len(changes) > 1)} rounded, at {sqnr(changes):.1f} dB"
        if changes
        else "no weights are large enough"
    )
    method += ", then fitted" * is_fitted
    result.record(QuantizationReport(scheme.name, method, loss), calibration, ", or try --keep-float")
    return result
