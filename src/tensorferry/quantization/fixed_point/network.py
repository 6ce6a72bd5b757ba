"""The graph of fused integer nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.execute.samples import Sample
from tensorferry.ir import Array, Graph, Node, Quantization, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.types import OPSET
from tensorferry.progress import progress
from tensorferry.quantization.calibrate.calibration import Calibration
from tensorferry.quantization.fit.im2col import patches
from tensorferry.quantization.fit.least_squares import Inputs
from tensorferry.quantization.fit.stepping import Stepper, with_state
from tensorferry.quantization.fixed_point import arithmetic, functions, scales
from tensorferry.quantization.fixed_point.layers import FusedLayer
from tensorferry.quantization.plan.placement import layer_name
from tensorferry.quantization.result import Layer
from tensorferry.rewrite.layout.images import as_permutation

_SUFFIXES = {"W": "Wi", "a_factor": "x1_shift", "b_factor": "x2_shift"}


def measured(layers: Mapping[Value, FusedLayer], value: Value) -> Value:
    """The tensor whose range `value` takes. A sum that only a ReLU reads may lose what is negative."""
    reader = value.sole_consumer
    after = reader and reader.output.sole_consumer
    is_sum = value in layers and layers[value].head.op == "Add"
    if is_sum and reader and after and after.op in ("Clip", "Relu") and _is_identity(reader):
        return after.output
    return value


def _is_identity(node: Node) -> bool:
    if node.op != "Conv" or len(node.inputs) != 2 or node.inputs[0].dims != node.output.dims:
        return False
    w = node.inputs[1]
    return w.is_constant and w.shape[1:] == (1, 1, 1) and bool((w.array == 1).all())


class Network:
    """`is_tuned` chooses steps by their squared error, and fits weights and biases to the samples."""

    def __init__(
        self, source: Graph, layers: Mapping[Value, FusedLayer], calibration: Calibration, *, is_tuned: bool
    ) -> None:
        self._source, self._fused, self._calibration, self._is_tuned = source, layers, calibration, is_tuned
        self.graph, self._twins = source.clone()
        self.layers: dict[str, Layer] = {}
        self._integers: dict[Value, Value] = {}
        self._quants: dict[Value, Quantization] = {}
        self._functions: dict[str, Any] = {}
        self._readers: dict[Value, list[FusedLayer]] = {}
        for layer in layers.values():
            for value in layer.inputs:
                self._readers.setdefault(value, []).append(layer)
        for layer in layers.values():
            {"Add": self._add, "Concat": self._concat}.get(layer.head.op, self._weighted)(layer)
        for value in layers:
            steps = self._by_channel(value, self._quants[value].scale)
            operands: dict[str, Value | Array] = {"x": self._integers[value], "scale": steps}
            self.graph.replace(self._twins[value], self._node("Dequantizer", "", value, "float32", operands))
        self.graph.prune()
        used = {node.op for node in self.graph.nodes}
        kept = self.graph.metadata["onnx"] = dict(self.graph.metadata.get("onnx", {}))
        kept["functions"] = [*kept.get("functions", ()), *(own for op, own in self._functions.items() if op in used)]
        self.graph.opsets[functions.DOMAIN] = 1
        if is_tuned:
            self._fit(calibration.fitted)

    def _node(
        self, op: str, name: str, like: Value, dtype: str, operands: Mapping[str, Value | Array], **attrs: Any
    ) -> Value:
        """With the shape of `like`. The integers of a tensor are named after it."""
        if dtype != "float32":
            attrs["scale"] = self._by_channel(like, 1 / self._quants[like].scale)
        full, stem = f"{functions.DOMAIN}::{op}", name or like.name
        if full not in self._functions:
            self._functions[full] = functions.define(op, list(operands), sorted(attrs))
        arguments = [
            item if isinstance(item, Value) else Value.constant(item, f"{stem}_{_SUFFIXES.get(role, role)}")
            for role, item in operands.items()
        ]
        result = Value("" if dtype == "float32" else f"{like.name}/integers", dtype, like.dims)
        Node(full, arguments, {**attrs, protos.LATER_OPSET: OPSET}, [result], stem)
        return result

    def _by_channel(self, value: Value, numbers: Array) -> Array:
        return np.broadcast_to(numbers, value.size(1)).copy()

    def _input(self, value: Value) -> Value:
        """A float that no fused layer made is quantized first, as uint8 if only plain convolutions read it."""
        if value not in self._integers:
            is_unsigned = all(own.head.op == "Conv" and not own.is_depthwise for own in self._readers[value])
            quant = self._quants[value] = scales.input_quantization(self._calibration.extremes[value.name], is_unsigned)
            perm = value.producer and as_permutation(value.producer)
            turn = value.producer if perm else None
            operands: dict[str, Value | Array] = {
                "x": self._twins[turn.inputs[0] if turn else value],
                "scale": self._by_channel(value, quant.scale),
                "zero_point": self._by_channel(value, quant.zero_point).astype(quant.dtype),
            }
            perm = perm or tuple(range(value.rank))
            self._integers[value] = self._node("InputQuantizer", "", value, quant.dtype.name, operands, perm=perm)
        return self._integers[value]

    def _output_quantization(self, layer: FusedLayer) -> Quantization | None:
        """None for a last Dense or Add, which gives its accumulator."""
        y, readers = layer.output, self._readers.get(layer.output, [])
        if not readers and layer.head.op != "Conv" and layer.bound is None:
            return None
        name = measured(self._fused, y).name
        histogram = self._calibration.histograms.get(name) if self._is_tuned and readers else None
        is_summed = any(own.head.op == "Add" for own in (layer, *readers))
        seen = histogram.extremes if histogram else self._calibration.extremes[name]
        return scales.activation_quantization(seen, histogram, is_power_of_two=is_summed)

    def _finish(
        self, layer: FusedLayer, op: str, quant: Quantization, operands: Mapping[str, Any], **attrs: Any
    ) -> None:
        y, name = layer.output, layer_name(layer.head)
        self._quants[y] = quant
        op += "Scaled" * ("S_out" in operands)
        self._integers[y] = self._node(op, name, y, quant.dtype.name, operands, **attrs)
        self.layers[name] = Layer(quant, {})

    def _concat(self, layer: FusedLayer) -> None:
        steps = np.concatenate([self._by_channel(value, self._quants[value].scale) for value in layer.inputs])
        operands = {role: self._integers[value] for role, value in zip("ab", layer.inputs, strict=True)}
        self._finish(layer, "QuantizedConcat", Quantization(steps, 0, np.int8, 1), operands)

    def _add(self, layer: FusedLayer) -> None:
        shape, quant = (1, -1, 1, 1)[: layer.output.rank], self._output_quantization(layer)
        steps = [self._by_channel(value, self._quants[value].scale) for value in layer.inputs]
        finer = np.minimum(*steps)
        operands: dict[str, Any] = {role: self._integers[value] for role, value in zip("ab", layer.inputs, strict=True)}
        for role, own in zip("ab", steps, strict=True):
            require((own / finer).max() <= 2**23, f"the operands of {layer.head} are too far apart for 32 bits")
            operands[f"{role}_factor"] = (own / finer).astype(np.int32).reshape(shape)
        operands |= {"S_out": (quant.scale / finer).reshape(shape)} if quant else {}
        self._finish(layer, "QuantizedAdd", quant or Quantization(finer, 0, np.int32, 1), operands)

    def _weighted(self, layer: FusedLayer) -> None:
        head, (x,), quant = layer.head, layer.inputs, self._output_quantization(layer)
        operands: dict[str, Any] = {"x": self._input(x)}
        found, attrs = arithmetic.parameters(layer, self._quants[x], quant), {}
        base = "Dense1D" + "Flatten" * (x.rank > 2)
        if self._quants[x].dtype == "uint8":
            operands["Xpad"] = self._by_channel(x, self._quants[x].zero_point).astype(np.uint8).reshape(1, -1, 1, 1)
        operands |= {role: found.constants[role] for role in ("W", "B")}
        if head.op == "Conv":
            base = "InputConv2D" if "Xpad" in operands else "Depthwise2D" if layer.is_depthwise else "Conv2D"
            top, left, bottom, right = head.attrs["pads"]
            operands["pads"] = np.array([0, 0, top, left, 0, 0, bottom, right], np.int64)
            attrs = {
                "strides": head.attrs["strides"],
                **({"groups": head.attrs["group"]} if layer.is_depthwise else {}),
            }
        if layer.pool:
            window = layer.pool.attrs
            attrs |= {
                "pool_size": window["kernel_shape"],
                "pool_strides": window["strides"],
                "pool_pads": window["pads"],
            }
        pooling = "MaxPool" if layer.pool else "GlobalAvgPool" if layer.cells else ""
        activation = "" if layer.bound is None else "ReLUClipped" if "max_value" in found.constants else "ReLU"
        accumulator = Quantization(found.steps, 0, np.int32, 1)
        op = f"Quantized{base}Biased{pooling}{activation}"
        self._finish(layer, op, quant or accumulator, operands | found.constants, **attrs)
        roles = {"weight": Quantization(found.steps, 0, np.int8, 0), "bias": accumulator.along(0)}
        self.layers[layer_name(head)].parameters.update(roles)

    def _fit(self, samples: Sequence[Sample]) -> None:
        calls = with_state(self._source, samples)
        exact, rounded = Stepper(self._source, calls), Stepper(self.graph, calls)
        for layer in progress([own for own in self._fused.values() if own.head.op in ("Conv", "Dense")], "rounding"):
            (x,), node, y = layer.inputs, self._integers[layer.output].producer, self._quants[layer.output]
            assert node
            quant, real = self._quants[x], exact.advance(layer.head.inputs[0])
            pairs = zip(rounded.advance(self._integers[x]), real, strict=True)
            if rows := patches(layer.head, real, [quant.dequantize(own).reshape(like.shape) for own, like in pairs]):
                steps = arithmetic.input_steps(layer, quant)[0].astype(np.float32)
                inputs = Inputs(rows[0] / steps, rows[1] / steps)
                found = arithmetic.parameters(layer, quant, y if y.bits == 8 else None, inputs)
                roles = list(self._functions[node.op].input)
                for role in ("W", "B"):
                    node.inputs[roles.index(role)].data = found.constants[role]
