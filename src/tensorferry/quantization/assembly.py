"""The quantized graph, from a placement and the ranges."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorferry.ir import Builder, Node, Quantization, Value
from tensorferry.ir.arguments import output_channel_axis
from tensorferry.ir.families import WEIGHTED
from tensorferry.quantization import weights
from tensorferry.quantization.placement import Placement, operands
from tensorferry.quantization.schemes import Grid, Range, Scheme

Ranges = Mapping[tuple[str, int], Range]
"""By the name of a tensor and the bits that it is rounded to."""


class Assembly:
    """`graph` has its weights rounded to the nearest integers. `given` holds what the user chose, by tensor name."""

    def __init__(self, placement: Placement, ranges: Ranges, given: Mapping[str, Quantization] = {}) -> None:
        self.placement, self._ranges, self.given = placement, ranges, given
        self.graph, self.twins = placement.graph.clone()
        self._converted: dict[tuple[Value, Quantization | None], Value] = {}
        for node in placement.graph.nodes:
            if scheme := placement.schemes.get(node):
                self._quantize(node, scheme)
            elif node.op not in ("Shape", "Size"):
                for value in node.inputs:
                    self._feed(node, value, None)
        self._close()

    def twin(self, node: Node) -> Node:
        found = self.twins[node.output].producer
        assert found
        return found

    def _own(self, value: Value, grid: Grid) -> Quantization:
        measured = self.placement.measured(value)
        for name in (measured.name, value.name):
            if name in self.given and self.given[name].dtype == grid.dtype:
                return self.given[name]
        if value.is_constant:
            return grid.spanning(value.array.min(initial=0), value.array.max(initial=0))
        return grid.spanning(*self._ranges[measured.name, grid.bits])

    def _feed(self, node: Node, value: Value, quant: Quantization | None) -> None:
        twin = self.twins[value]
        if twin.quant != quant:
            if (twin, quant) not in self._converted:
                self._converted[twin, quant] = Builder(value.label).requantize(twin, quant)
            self.twin(node).replace_input(twin, self._converted[twin, quant])

    def _quantize(self, node: Node, scheme: Scheme) -> None:
        grid, twin = scheme.activations, self.twin(node)
        assert grid
        result = None
        if node.op in scheme.fixed_ranges:
            result = grid.fixed(scheme.fixed_ranges[node.op])
        elif not self.placement.inherits(node):
            result = self._own(node.output, grid)
        for value in operands(node):
            quant = self.twins[value].quant
            if self.placement.joins(node):
                self._feed(node, value, result)
            elif value not in self.placement.fused and not (quant and quant.dtype == grid.dtype):
                self._feed(node, value, self._own(value, grid))
        for output in twin.outputs:
            if output.dtype == "float32" and node.output not in self.placement.fused:
                output.quant = result or twin.inputs[0].quant
        if node.op in WEIGHTED:
            x, w, bias = twin.inputs[0].quant, node.inputs[1], weights.real_bias(node)
            assert x and result and scheme.weights
            least = weights.least_weight_scale(scheme, x, result, bias)
            quant = self.given.get(w.name) or weights.weight_quantization(
                scheme.weights, w.array, output_channel_axis(node), least
            )
            if (w, quant) not in self._converted:
                self._converted[w, quant] = weights.quantized_constant(_within(w, quant, scheme.weights), quant, w)
            twin.set_argument(1, self._converted[w, quant])
            if node.argument(2):
                weights.set_bias(twin, scheme, bias)

    def _close(self) -> None:
        """Outputs are float again. State is kept as the integers that it is computed as."""
        for entry in self.graph.state:
            if quant := entry.updated.quant:
                readers, entry.value.quant = entry.value.consumers, quant
                entry.initial = quant.quantize(entry.initial)
                real = Builder(entry.value.label).requantize(entry.value, None)
                for reader in readers:
                    if reader.op != "Requantize":
                        reader.replace_input(entry.value, real)
                    elif reader.output.quant == quant:
                        self.graph.replace(reader.output, entry.value)
        for value in list(self.graph.outputs):
            if value.quant:
                outer = self.graph.swap_sink(value, Builder(value.label).requantize(value, None))
                outer.name, outer.origin, value.name, value.origin = value.name, value.origin, "", None
        self.graph.prune()


def _within(w: Value, quant: Quantization, grid: Grid) -> np.ndarray:
    """Scales that were chosen elsewhere may reach the integer that a symmetric grid leaves out."""
    return np.maximum(w.array, quant.broadcast(w.rank)[0] * grid.limits[0]) if grid.is_symmetric else w.array
