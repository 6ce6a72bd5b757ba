"""From a file's pairs of QuantizeLinear and DequantizeLinear to quantization on values."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Array, Builder, DType, Graph, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import clamp_bounds, keeps_quantization
from tensorferry.rewrite.boundary import store_as, wrap_output

_NARROW = {np.dtype(ml_dtypes.int4): np.dtype(np.int8), np.dtype(ml_dtypes.uint4): np.dtype(np.uint8)}


def _quantization(
    x: Value, dtype: DType, scale: Value, zero: Value | None, attrs: dict[str, Any]
) -> Quantization | None:
    """None for what a value cannot hold: blocks of activations, small floats, and computed or short scales."""
    is_simple = scale.is_constant and scale.dtype == "float32" and (zero is None or zero.is_constant)
    block_size = attrs.get("block_size") or None
    if (
        not is_simple
        or (block_size and not (x.is_constant and x.dtype == dtype))
        or not (dtype.kind in "iu" or dtype in _NARROW)
    ):
        return None
    axis = attrs.get("axis", 1) % x.rank if scale.elements > 1 else None
    return Quantization(
        scale.stored,
        zero.stored if zero else 0,
        _NARROW.get(dtype, dtype),
        axis,
        4 if dtype in _NARROW else None,
        block_size=block_size,
    )


def _quantization_of(node: Node) -> Quantization | None:
    is_float = node.inputs[0].dtype == "float32"
    return (
        _quantization(node.inputs[0], node.output.dtype, node.inputs[1], node.argument(2), node.attrs)
        if is_float
        else None
    )


def _is_idle_cast(node: Node) -> bool:
    """PyTorch puts one after each QuantizeLinear."""
    return node.op == "Cast" and node.inputs[0].dtype == node.output.dtype


def _carries_integers(node: Node) -> bool:
    is_clamp = node.op == "Clip" and clamp_bounds(node) is not None
    return node.op == "Concat" or is_clamp or _is_idle_cast(node) or (keeps_quantization(node) and node.op != "Pad")


class IntegerViews:
    """Finds, for an integer tensor of the file, the quantized value that holds the same integers."""

    def __init__(self) -> None:
        self._views: dict[tuple[Value, Quantization], Value] = {}

    def dequantize(self, b: Builder, x: Value, scale: Value, zero: Value | None = None, **attrs: Any) -> Value:
        if x.is_constant and scale.dtype == "float16" and not attrs.get("output_dtype"):
            return b.cast(self.dequantize(b, x, b.cast(scale, "float32"), zero, **attrs), scale.dtype)
        quant = None if attrs.get("output_dtype", 0) > 1 else _quantization(x, x.dtype, scale, zero, attrs)
        return self._view(b, x, quant) if quant else b.DequantizeLinear(x, scale, zero, **attrs)

    def _view(self, b: Builder, x: Value, quant: Quantization) -> Value:
        if (x, quant) not in self._views:
            self._views[x, quant] = self._build(b, x, quant)
        return self._views[x, quant]

    def _build(self, b: Builder, x: Value, quant: Quantization) -> Value:
        node = x.producer
        if x.is_constant:
            return Value.constant(x.stored.astype(quant.dtype, copy=False), x.name, quant=quant)
        if node and _is_idle_cast(node):
            return self._view(b, node.inputs[0], quant)
        if node and node.op == "QuantizeLinear" and _quantization_of(node) == quant:
            return b.requantize(node.inputs[0], quant)
        if node and quant.axis is None and _carries_integers(node) and len(node.outputs) == 1:
            count = len(node.arguments) if node.op in ("Clip", "Concat") else 1
            data = [value and self._view(b, value, quant) for value in node.arguments[:count]]
            data[1:] = [value and b.requantize(value, None) for value in data[1:]] if node.op == "Clip" else data[1:]
            return b.stored_as(b.rebuild(node, [*data, *node.arguments[count:]])[0], quant)
        y = b.DequantizeLinear(x, quant.scale, as_onnx_integers(quant.zero_point, quant), axis=quant.axis)
        y.quant = quant if node is None else None
        return y

    def finish(self, graph: Graph) -> None:
        """Integer inputs and outputs that stand for real numbers become quantized values; floats stay floats."""
        for value in list(graph.outputs):
            self._restore_output(graph, value)
        graph.prune()
        for place, value in enumerate(graph.inputs):
            reader = value.sole_consumer
            if reader and reader.op == "DequantizeLinear" and reader.output.quant:
                graph.inputs[place] = Value(value.name, shape=value.dims, quant=reader.output.quant)
                graph.inputs[place].origin = value.origin
                graph.replace(reader.output, graph.inputs[place])

    def _restore_output(self, graph: Graph, value: Value) -> None:
        source = value
        while source.producer and _carries_integers(source.producer) and source.producer.output is source:
            source = source.producer.inputs[0]
        node = source.produced_by("QuantizeLinear") if value.dtype.kind in "iu" else None
        if node and (quant := _quantization_of(node)) and (quant.axis is None or source is value):
            wrap_output(graph, value, lambda b, y: b.stored_as(b.Identity(self._view(b, y, quant)), quant))
        else:
            store_as(graph, value, None)


def as_onnx_integers(integers: Array, quant: Quantization) -> Array:
    """ONNX has 4-bit types but no 64-bit one, and any other width goes in the type that holds it."""
    if quant.dtype.itemsize > 4:
        if np.abs(integers).max(initial=0) >= 2**31:
            raise UnsupportedError("its integers exceed 32 bits")
        return integers.astype(np.int32)
    narrow = [packed for packed, wide in _NARROW.items() if wide == quant.dtype and quant.bits == 4]
    return integers.astype(narrow[0] if narrow else quant.dtype, copy=False)
