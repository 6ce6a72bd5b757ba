"""Fixed-point, from calibration to the report."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Graph
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.options import QuantizeOptions
from tensorferry.quantization.calibrate.calibration import calibrate, open_samples
from tensorferry.quantization.fixed_point.functions import DOMAIN
from tensorferry.quantization.fixed_point.layers import fuse
from tensorferry.quantization.fixed_point.network import Network, measured
from tensorferry.quantization.judge.loss import Judge
from tensorferry.quantization.plan.overrides import nodes_named, some
from tensorferry.quantization.plan.placement import signal_nodes
from tensorferry.quantization.plan.preparation import prepare
from tensorferry.quantization.result import QuantizationReport, Quantized, float_note
from tensorferry.quantization.schemes import Scheme


def quantize_fixed_point(source: Graph, scheme: Scheme, options: QuantizeOptions) -> Quantized:
    graph = prepare(source, scheme)
    layers = fuse(graph, {node.name for node in nodes_named(graph, options.keep_float)})
    results = [measured(layers, value) for value in layers]
    inputs = [value for layer in layers.values() for value in layer.inputs if value not in layers]
    axes = {v: 1 if v.rank > 2 else None for v in (*inputs, *results)}
    calibration = calibrate(graph, open_samples(graph, options), axes, results, cluster=options.cluster)
    if unbounded := [name for name, seen in calibration.extremes.items() if not seen.is_bounded]:
        raise UnsupportedError(f"fixed-point cannot hold the infinite numbers in {some(unbounded)}")
    judge = Judge(graph, calibration.judged)
    networks = {"minmax ranges": Network(graph, layers, calibration, is_tuned=False)}
    if calibration.held_out:
        networks["mse ranges, fitted weights"] = Network(graph, layers, calibration, is_tuned=True)
    losses = {method: judge.loss(network.graph) for method, network in networks.items()}
    method = max(losses, key=lambda method: losses[method].mean_sqnr)
    result = Quantized(networks[method].graph, layers=networks[method].layers)
    result.record(QuantizationReport(scheme.name, method, losses[method]), calibration, "")
    others = [node for node in signal_nodes(result.graph) if not node.op.startswith(DOMAIN) and node.op not in MOVEMENT]
    result.graph.notes += float_note(scheme, others)
    return result
