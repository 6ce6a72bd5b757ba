"""Quantizing from Python, with a result that can be run and looked into before it is written."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import numpy.typing as npt

from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.execute.floating import FloatExecutor
from tensorferry.ir import Array, Graph
from tensorferry.keywords import QuantizeKeywords, accept
from tensorferry.options import QuantizeOptions
from tensorferry.quantization.quantizer import quantize_graph
from tensorferry.quantization.result import Layer, Quantized
from tensorferry.quantization.schemes import scheme_named
from tensorferry.rewrite.simplify import simplify


class Simulation:
    """A quantized model. `tensorferry.save(simulation.graph, path)` writes it."""

    def __init__(self, result: Quantized) -> None:
        self._result = result
        self.graph: Graph = result.graph
        self.layers: Mapping[str, Layer] = result.layers
        """For each of the source's layers, its `activation` quantizer and its `parameters` by role."""
        self.report: Mapping[str, Any] = result.report.to_json() if result.report else {}
        """What `--json` prints under `quantization`, such as `sqnr_db` and `top1_agreement`."""

    @functools.cached_property
    def _executor(self) -> FloatExecutor:
        return FloatExecutor(self.graph)

    def run(self, *inputs: npt.ArrayLike) -> list[Array]:
        """One call on real numbers, rounded wherever the integer model rounds. State carries over to the next."""
        if len(inputs) != len(self.graph.inputs):
            raise UsageError(f"the model takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        return self._executor.evaluate([np.asarray(x) for x in inputs])

    def sensitivity(self) -> dict[str, float]:
        """The SQNR in decibels with only one layer quantized, for each layer; the worst comes first."""
        if not self._result.sensitivity:
            raise UnsupportedError("sensitivity needs calibration samples, and a scheme like int8")
        return dict(self._result.sensitivity())

    def with_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> Simulation:
        """The model with other ranges for these layers or tensors. The samples are not read again."""
        if not self._result.with_ranges:
            raise UnsupportedError("ranges can be set only for a float model and a scheme like int8")
        return Simulation(self._result.with_ranges(ranges))

    def save_encodings(self, path: str | PathLike[str]) -> None:
        if not self._result.save_encodings:
            raise UnsupportedError("encodings can be saved only for a float model and a scheme like int8")
        self._result.save_encodings(Path(path))

    def __str__(self) -> str:
        rows = self._result.report.rows() if self._result.report else {}
        return "\n".join([*rows.values(), *self.graph.notes])


def quantize(graph: Graph, scheme: str = "int8", **options: Unpack[QuantizeKeywords]) -> Simulation:
    """Simplify and quantize a copy of `graph`. The keywords are the flags of `tensorferry convert`."""
    parsed = QuantizeOptions.among(accept(options, QuantizeKeywords))
    simplified = graph.with_origins()
    simplify(simplified)
    result = quantize_graph(simplified, scheme_named(scheme), parsed)
    result.save_side_files(parsed)
    return Simulation(result)
