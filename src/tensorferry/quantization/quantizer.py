"""Quantizes a simplified graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.samples import Sample
from tensorferry.ir import Graph
from tensorferry.quantization.assembly import Assembly
from tensorferry.quantization.options import QuantizeOptions
from tensorferry.quantization.placement import Placement
from tensorferry.quantization.preparation import prepare
from tensorferry.quantization.schemes import scheme_named


@dataclass
class Quantized:
    graph: Graph
    """With float inputs and outputs, where the source had them."""
    samples: list[Sample] = field(default_factory=list)
    """A few calibration samples, for the check."""
    facts: dict[str, Any] = field(default_factory=dict)
    """The summary's `quantization` key."""
    rows: dict[str, str] = field(default_factory=dict)
    """The same for people."""


def quantize_graph(graph: Graph, scheme: str, options: QuantizeOptions, target: str | None = None) -> Quantized:
    """`graph` is left as it is. `target` names the format that the result is for, if that is known."""
    chosen = scheme_named(scheme)
    if not chosen.activations or scheme == "fixed-point" or "calibration" not in options:
        raise UnsupportedError(f"--quantize {scheme} needs --calibration")
    placement = Placement(prepare(graph, chosen), chosen, {})
    data = np.load(options["calibration"]) if isinstance(options["calibration"], str | Path) else options["calibration"]
    arrays = [data if isinstance(data, np.ndarray) else data.get(v.label, data.get("x")) for v in graph.inputs]
    samples = [
        [x.astype(v.dtype).reshape(1, *x.shape[1 - v.rank :]) for x, v in zip(row, graph.inputs, strict=True)]
        for row in zip(*arrays, strict=True)
    ]
    executor, ranges = FloatExecutor(placement.graph, placement.rounded()), {}
    for sample in samples:
        for value, array in zip(executor.fetch, executor.evaluate(sample), strict=True):
            low, high = ranges.get(key := (value.name, chosen.activations.bits), (0, 0))
            ranges[key] = min(low, array.min()), max(high, array.max())
    return Quantized(Assembly(placement, ranges).graph, samples[:3], {"scheme": scheme}, {"quantized": scheme})
