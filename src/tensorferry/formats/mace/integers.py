"""What MACE's integer kernels take, and how another runtime's quantization becomes that."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.formats.mace.schema import has_kernel, probabilities
from tensorferry.formats.mace.writes import writes
from tensorferry.formats.mace.writes.table import kernel_type
from tensorferry.ir import Array, Builder, Graph, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.rewrite.boundary import store_as
from tensorferry.rewrite.lower.integers import bias_quantization

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2d")
_AVERAGES = ("AveragePool", "ReduceMean")
_LARGEST_BIAS = 2**31 - 2**24


def runs_quantized(node: Node) -> bool:
    """The signed types are given the kernels of uint8, and the two that MACE's converter relies on for them."""
    operator, y = writes.translate(node), node.output
    reals, dtype = [value for value in operator.inputs if value.dtype == "float32"], kernel_type(y)
    more = {"int8": ("Reshape",), "int16": ("Activation", "Reshape")}.get(dtype, ())
    if not y.quant or operator.op == "MatMul" or not (has_kernel(operator.op, "uint8") or operator.op in more):
        return False
    if not all(value.quant and value.quant.axis is None and value.quant.scale.all() for value in (*reals, y)):
        return False
    x = reals[0]
    if operator.op in _CONVOLUTIONS:
        w, types = reals[1], [kernel_type(value) for value in reals]
        is_coarse = x.quant and w.quant and (dtype != "uint8" or x.quant.scale * w.quant.scale / y.quant.scale < 1)
        return bool(is_coarse) and types == [dtype, dtype, "int32"][: len(types)]
    if any(kernel_type(value) != dtype for value in reals):
        return False
    if operator.op == "Eltwise":
        return node.op.endswith(("Add", "Sub")) and [value.shape for value in reals] == [y.shape] * 2
    if operator.op == "Softmax":
        return node.op == "Softmax" and y.rank in (2, 4) and y.quant == probabilities(dtype)
    if operator.op == "Activation":
        return node.op in ("Clip", "Relu")
    return node.op in ("Concat", "ReduceSum") or (node.op != "ReduceProd" and x.quant == y.quant)


def conform(graph: Graph, scheme: str | None) -> bool:
    """Give a graph MACE's types and scales. Says whether any number changed, which a second call never does."""
    results = [value.quant for value in graph.values if value.quant and not value.is_constant]
    if not results:
        return False
    is_wide = scheme == "int16" or all(quant.bits == 16 for quant in results)
    # Of the 8-bit types, only uint8 runs on the CPU.
    dtype = "int16" if is_wide else "int8" if scheme == "int8" else "uint8"
    _give_float_ends(graph)
    has_widened = is_wide and _widen(graph)
    for value in graph.values if dtype != "int16" else ():
        _change_sign(value, dtype)
    weights, others = 0, False
    for node in graph.nodes:
        if not node.inputs or not (x := node.inputs[0].quant) or x.dtype != dtype or x.axis is not None:
            continue
        if node.op in ("Conv", "Dense") and node.inputs[1].quant and all(v.is_constant for v in node.inputs[1:]):
            weights += _requantize_weights(node, x)
            others |= store_bias_in_int32(node)
        elif node.op == "Softmax":
            others |= _fix_range(node.output, probabilities(dtype))
        elif node.op in _AVERAGES:
            others |= _average_at_input_scale(graph, node)
    if weights:
        graph.notes.append(f"the weights of {weights} layers were requantized as MACE needs them, with one scale each")
    if others:
        graph.notes.append("biases, averages or probabilities were rounded again, to the scales of MACE's kernels")
    return bool(weights) or others or has_widened


def _give_float_ends(graph: Graph) -> None:
    for value in [value for value in (*graph.inputs, *graph.outputs) if value.quant]:
        graph.notes.append(f"MACE's callers exchange floats, so '{value.label}' is float32, not {value.stored_dtype}")
        store_as(graph, value, None)


def _widen(graph: Graph) -> bool:
    """Give 8-bit results and operands 16 bits over the same ranges. Says whether there were any."""
    narrow = {
        value: value.quant
        for value in graph.values
        if value.quant
        and value.quant.bits == 8
        and not any(value in node.weights.values() for node in value.uses if node.op in WEIGHTED)
    }
    for value, quant in narrow.items():
        real = (
            value.array
            if value.is_constant
            else quant.dequantize(np.array(quant.limits).reshape(2, *[1] * (value.rank - 1)))
        )
        value.quant = weight_quantization(real, "int16")
        if value.is_constant:
            value.data = value.quant.quantize(real)
        elif real.min() == 0 and (node := value.produced_by(*WEIGHTED, "Add", "Mul", "Sub")):
            # A range that begins at 0 stood for a ReLU, which a symmetric one cannot.
            b = Builder(node.name)
            graph.replace(value, b.stored_as(b.Relu(b.rebuild(node)[0]), value.quant))
    return bool(narrow)


def _change_sign(value: Value, dtype: str) -> None:
    quant, shift = value.quant, 128 if dtype == "uint8" else -128
    if quant and quant.bits == 8 and quant.dtype.itemsize == 1 and quant.dtype != dtype:
        value.quant = quant.with_other_sign()
        value.data = None if value.data is None else (value.data.astype(np.int16) + shift).astype(dtype)


def weight_quantization(weights: Array, dtype: str, least_scale: float = 0) -> Quantization:
    """MACE's own arithmetic. In uint8 it leaves the code 0 unused, as the convolution assumes."""
    low, high = float(weights.min(initial=0)), float(weights.max(initial=0))
    if dtype != "uint8":
        return Quantization(max(max(-low, high) / (127 if dtype == "int8" else 2**15), least_scale) or 1, 0, dtype)
    scale = max((high - low) / 254, least_scale) or 1
    return Quantization(scale, min(math.ceil(1 - low / scale - 1e-6), 255), dtype)


def _requantize_weights(node: Node, x: Quantization) -> bool:
    w, bias = node.inputs[1], node.argument(2)
    # A bias must fit in int32 at the scale of the input times that of the weights.
    least = float(np.abs(bias.array).max() / x.scale / _LARGEST_BIAS) if bias and x.scale else 0
    quant = w.quant
    assert quant is not None
    has_own_codes = w.stored.all() if x.dtype == "uint8" else quant.is_symmetric
    if has_own_codes and quant.dtype == x.dtype and quant.axis is None and quant.scale >= 0.999 * least:
        return False
    wanted = weight_quantization(w.array, x.dtype.name, least)
    node.set_argument(1, Value.constant(wanted.quantize(w.array), w.name, quant=wanted))
    return True


def store_bias_in_int32(node: Node) -> bool:
    """MACE has no wider one, even for 16 bits. Says whether that changed its numbers."""
    x, w, bias = node.inputs[0].quant, node.inputs[1].quant, node.argument(2)
    if not x or not w or not bias or not bias.is_constant or x.axis is not None:
        return False
    rounded = Builder().requantize(bias, bias_quantization(x, w, "int32"))
    node.set_argument(2, rounded)
    return not np.allclose(rounded.array, bias.array, rtol=1e-5, atol=0)


def _fix_range(result: Value, wanted: Quantization) -> bool:
    old, stack = result.quant, [result]
    if old in (None, wanted):
        return False
    for value in stack:
        value.quant = wanted
        stack += [y for node in value.uses if keeps_quantization(node) for y in node.outputs if y.quant == old]
    return True


def _average_at_input_scale(graph: Graph, node: Node) -> bool:
    x, y, b = node.inputs[0], node.output, Builder(node.name)
    if y.quant in (None, x.quant):
        return False
    graph.replace(y, b.requantize(b.stored_as(b.rebuild(node)[0], x.quant), y.quant))
    return True
