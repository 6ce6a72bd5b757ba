"""The quantized graph, from a placement and the ranges."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, Quantization, Value
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM
from tensorferry.ir.semantics.arguments import clamp_bounds, output_channel_axis
from tensorferry.ir.semantics.families import LOOPS, WEIGHTED
from tensorferry.ir.walks import readers_of, source_of
from tensorferry.quantization.fit import fused_lstm, recurrent, weights
from tensorferry.quantization.plan.placement import Placement, operands
from tensorferry.quantization.plan.repeats import tensors_with_one_range
from tensorferry.quantization.schemes import Grid, Range, Scheme
from tensorferry.rewrite.boundary import return_floats, wrap_input, wrap_output
from tensorferry.rewrite.engine.passes import graph_pass

Ranges = Callable[[Value, Grid], Range]
_LARGEST_MULTIPLIER = 0.99
"""A result finer than its accumulator gains nothing, and kernels overflow on it or refuse it."""


_TAKING_ANY_TYPE = ("ArgMax", "ArgMin", "Shape", "Size")
"""They give the same of integers as of the numbers that those stand for."""


class Assembly:
    """`graph` has its weights rounded to the nearest integers. `given` holds what the user chose, by tensor name."""

    def __init__(self, placement: Placement, ranges: Ranges, given: Mapping[str, Quantization] = {}) -> None:
        self.placement, self._ranges, self.given = placement, ranges, given
        self.graph, self.twins = placement.graph.clone()
        self._converted: dict[tuple[Value, Quantization | None], Value] = {}
        self._least_scales: dict[Value, float] = {}
        self._alike = tensors_with_one_range(placement) if placement.scheme.packs_scales else {}
        rounded = (entry for entry in placement.graph.state if placement.scheme_of(entry.updated))
        self._state_owners = {entry.value: placement.owner(entry.updated) for entry in rounded}
        """State is read with the scale that it is written with. That is chosen at these tensors."""
        self._state_owners |= _holders_of_state(placement)
        for node in placement.graph.nodes:
            if node.op in LOOPS and node in placement.schemes:
                self._quantize_loop(node)
            elif scheme := placement.schemes.get(node):
                self._quantize(node, scheme)
            elif node.op not in _TAKING_ANY_TYPE:
                for value in node.inputs:
                    self._feed(node, value, None)
        for node, scheme in placement.schemes.items():
            if node.op in WEIGHTED:
                self._round_parameters(node, scheme)
            elif node.op == FUSED_LSTM and scheme.activations:
                cell = given.get(node.outputs[2].name) or ranges(node.outputs[2], scheme.activations)
                fused_lstm.round_parameters(self.twin(node), scheme, cell)
        for node, scheme in placement.dynamic.items():
            self._round_weights_alone(node, scheme)
        self._close()

    def twin(self, node: Node) -> Node:
        found = self.twins[node.output].producer
        assert found
        return found

    def _own(self, value: Value, grid: Grid) -> Quantization:
        followed = {value}
        while (owner := self._state_owners.get(value)) and owner not in followed:
            followed.add(value := owner)
            node, scheme = owner.producer, self.placement.scheme_of(owner)
            if node and scheme and (bounds := scheme.fixed_ranges.get(node.op)):
                return grid.fixed(bounds)
        chain = self.placement.onward(value)
        for other in chain:
            if other.name in self.given and other not in self.placement.fused:
                return grid.adopted(self.given[other.name])
        if value.is_constant:
            return grid.spanning(value.array.min(initial=0), value.array.max(initial=0))
        lows, highs = zip(*(self._ranges(other, grid) for other in self._alike.get(chain[-1], chain[-1:])), strict=True)
        return grid.spanning(min(lows), max(highs), least_scale=self._least_scales.get(chain[-1], 0))

    def _feed(self, node: Node, value: Value, quant: Quantization | None) -> None:
        twin = self.twins[value]
        if twin.quant != quant:
            if (twin, quant) not in self._converted:
                self._converted[twin, quant] = Builder(value.label).requantize(self._entering(value, quant), quant)
            self.twin(node).replace_input(twin, self._converted[twin, quant])

    def _entering(self, value: Value, quant: Quantization | None) -> Value:
        """An input that will be integers has only the model's own bits, also for a reader that has more."""
        scheme, twin = self.placement.scheme, self.twins[value]
        grid = scheme.activations
        if not (
            grid
            and quant
            and quant.bits > grid.bits
            and scheme.needs_integer_outputs
            and value in self.placement.graph.inputs
        ):
            return twin
        own = self._own(value, grid)
        return self._converted.setdefault((twin, own), Builder(value.label).requantize(twin, own))

    def _quantize(self, node: Node, scheme: Scheme) -> None:
        grid, twin = scheme.activations, self.twin(node)
        assert grid
        joined = self._own(node.output, grid) if self.placement.joins(node) else None
        for value in operands(node):
            quant = self.twins[value].quant
            if joined or not (value in self.placement.fused or (quant and quant.dtype == grid.dtype)):
                self._feed(node, value, joined or self._own(value, grid))
        if node.op in WEIGHTED and (x := twin.inputs[0].quant):
            for_bias = weights.scale_for_bias(scheme, x, weights.real_bias(node))
            least = float(x.scale) * float(self._weight_quantization(node, scheme, for_bias).scale.max())
            self._least_scales[self.placement.onward(node.output)[-1]] = least / _LARGEST_MULTIPLIER
        if node.op in scheme.fixed_ranges:
            result: Quantization | None = grid.fixed(scheme.fixed_ranges[node.op])
        elif self.placement.inherits(node):
            result = twin.inputs[0].quant
        else:
            result = None if node.output in self.placement.fused else self._own(node.output, grid)
        for output in twin.outputs:
            output.quant = result if output.dtype == "float32" else None

    def _quantize_loop(self, node: Node) -> None:
        """Its kernel takes integers of either width as they come."""

        def own(value: Value) -> Quantization:
            scheme = self.placement.scheme_at(node, value)
            assert scheme and scheme.activations
            return self._own(value, scheme.activations)

        for value in operands(node):
            if not self.twins[value].quant:
                self._feed(node, value, own(value))
        for value in node.outputs:
            self.twins[value].quant = own(value)
        recurrent.round_parameters(self.twin(node))

    def _weight_quantization(self, node: Node, scheme: Scheme, least_scale: Array | float) -> Quantization:
        w, axis, grid = node.inputs[1], output_channel_axis(node), scheme.weights
        assert grid
        if not (given := self.given.get(w.name)):
            return weights.weight_quantization(grid, w.array, axis, least_scale)
        quant = (dataclasses.replace(grid, bits=4) if given.bits == 4 and grid.is_per_channel else grid).adopted(
            given, axis
        )
        scale = np.maximum(quant.scale, least_scale if quant.axis is not None else np.max(least_scale))
        return Quantization(scale, quant.zero_point, quant.dtype, axis, quant.bits)

    def _round_parameters(self, node: Node, scheme: Scheme) -> None:
        twin, w, bias = self.twin(node), node.inputs[1], weights.real_bias(node)
        quant = self._weight_quantization(node, scheme, weights.least_weight_scale(scheme, twin, bias))
        if (w, quant) not in self._converted:
            assert scheme.weights
            value = self._converted[w, quant] = weights.quantized_constant(w.array, quant, w)
            value.data = np.maximum(value.stored, scheme.weights.limits_of(quant)[0])
        twin.set_argument(1, self._converted[w, quant])
        if node.argument(2):
            weights.set_bias(twin, scheme, bias)

    def _round_weights_alone(self, node: Node, scheme: Scheme) -> None:
        assert scheme.weights
        for position, w, axis in weights.worth_rounding(node):
            quant = weights.weight_quantization(scheme.weights, w.array, axis).changed(is_hybrid=True)
            if (w, quant) not in self._converted:
                self._converted[w, quant] = weights.quantized_constant(w.array, quant, w)
            self.twin(node).set_argument(position, self._converted[w, quant])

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
        if self.placement.scheme.needs_integer_outputs:
            self._narrow_outputs_that_are_state()
        return_floats(self.graph)
        if self.placement.scheme.needs_integer_outputs:
            self._round_float_regions_at_the_boundary()
        self.graph.prune()

    def _narrow_outputs_that_are_state(self) -> None:
        """To their own range, which `--io-type` could not tell from that of the state."""
        grid = self.placement.scheme.activations
        assert grid
        for value in self.placement.graph.outputs:
            twin = self.twins[value]
            if source_of(value) in self.placement.wide and twin.quant and twin.quant.bits > grid.bits:
                wrap_output(self.graph, twin, functools.partial(Builder.requantize, quant=self._own(value, grid)))

    def _round_float_regions_at_the_boundary(self) -> None:
        """So that `--io-type` finds a range for them."""
        graph, grid, chosen = self.placement.graph, self.placement.scheme.activations, self.placement.scheme.exceptions
        assert grid
        for value in (value for value in (*graph.inputs, *graph.outputs) if value.dtype == "float32"):
            nodes, twin = [value.producer] if value.producer else value.consumers, self.twins[value]
            if nodes and all(node.output.name in chosen and node not in self.placement.schemes for node in nodes):
                rounded = functools.partial(_through_integers, quant=grid.spanning(*self._ranges(value, grid)))
                if value.producer:
                    wrap_output(self.graph, twin, rounded)
                else:
                    wrap_input(self.graph, twin, Value(shape=twin.dims), rounded)


def _holders_of_state(placement: Placement) -> dict[Value, Value]:
    """Results that would round a state's numbers again, each with the tensor whose scale it takes instead.

    A ring has that of its fresh part, and a choice between a state and a constant has the state's.
    """
    found = {}
    for entry in placement.graph.state:
        readers, owner = readers_of(entry.value), placement.owner(entry.updated)
        reader = readers[0] if len(readers) == 1 else None
        if not (reader and reader in placement.schemes and placement.joins(reader)):
            continue
        fresh = [x for x in operands(reader) if source_of(x) is not entry.value and not x.is_constant]
        if reader.op == "Concat" and reader.output is owner and len(fresh) == 1:
            found[owner] = placement.owner(fresh[0])
        elif reader.op == "Where" and not fresh and reader.output is not owner:
            found[reader.output] = entry.value
    return found


def _through_integers(b: Builder, x: Value, quant: Quantization) -> Value:
    return b.requantize(b.requantize(x, quant), None)


@graph_pass
def drop_idle_clamps(graph: Graph) -> Iterator[str]:
    """Remove the ReLUs and bounds that the range of their input has made idle."""
    for node in (node for node in graph.nodes if node.op in ("Clip", "Max", "Min", "Relu")):
        x, y, bounds = node.inputs[0], node.output, clamp_bounds(node)
        if node.op in ("Max", "Min") and len(node.inputs) == 2 and (bound := node.inputs[1].scalar) is not None:
            bounds = (bound, np.inf) if node.op == "Max" else (-np.inf, bound)
        is_plain = x.producer and x.sole_consumer and x.dims == y.dims and not y.is_output
        if bounds and is_plain and y.quant and x.quant == y.quant and tuple(y.quant.quantize(bounds)) == y.quant.limits:
            x.name, x.origin = "", None
            graph.replace(y, x)
            yield node.name
