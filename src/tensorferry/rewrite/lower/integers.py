"""What integer kernels ask of a quantized graph, arranged without changing any of its numbers."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Graph, Node, Quantization
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.families import BROADCASTING, WEIGHTED
from tensorferry.rewrite import apply_rules
from tensorferry.rewrite.boundary import store_as
from tensorferry.rewrite.rules import quantized


def bias_quantization(x: Quantization, w: Quantization, dtype: str | None = None) -> Quantization:
    """A bias is added to the accumulator, so its scale is that of the input times that of the weights."""
    return Quantization(x.scale.astype(np.float64) * w.scale, 0, dtype or ("int64" if x.bits > 8 else "int32"), 0)


def to_signed(graph: Graph) -> None:
    """Store as int8 what is stored as uint8. The inputs, the outputs and the state keep their type."""
    b, sinks = Builder(), set(graph.sinks)
    for value in graph.values:
        if not value.quant or value.quant.dtype != "uint8":
            continue
        unsigned, signed = value.quant, value.quant.with_other_sign()
        if value.is_constant:
            value.data = (value.stored.astype(np.int16) - 2 ** (signed.bits - 1)).astype(np.int8)
        elif value.producer is None:
            b.name, readers = value.label, value.consumers
            inner = b.requantize(value, signed)
            for reader in readers:
                reader.replace_input(value, inner)
            continue
        value.quant = signed
        if value in sinks:
            store_as(graph, value, unsigned)
    for node in graph.nodes:
        # Two steps of which one only changes the sign are one step.
        inner_node = node.inputs[0].produced_by("Requantize") if node.op == "Requantize" else None
        if inner_node and (_differ_in_sign(inner_node) or (_differ_in_sign(node) and node.inputs[0].sole_consumer)):
            node.replace_input(node.inputs[0], inner_node.inputs[0])
    apply_rules(graph, [quantized.drop_requantize])


def _differ_in_sign(node: Node) -> bool:
    pair = [node.inputs[0].quant, node.output.quant]
    return any(one and one.dtype == "uint8" and one.with_other_sign() == other for one, other in (pair, pair[::-1]))


def align_operands(graph: Graph) -> None:
    """Give each quantized operator the operands that an integer kernel takes, where that is exact.

    A bias gets the accumulator's scale, a constant of one number is quantized, the parts of a Concat get the
    result's scale, and an operator that only moves data is followed by a Requantize if the scale changes.
    """
    for node in graph.nodes:
        b, result = Builder(node.name), node.output.quant
        if result is None or node.is_opaque or node.op == "Requantize":
            continue
        if node.op in WEIGHTED:
            _align_bias(b, node)
        elif node.op == "Concat":
            for value in dict.fromkeys(node.inputs):
                node.replace_input(value, b.requantize(value, result))
        elif node.op in BROADCASTING:
            _align_constants(b, node, result)
        elif keeps_quantization(node) and any(value.quant != node.inputs[0].quant for value in node.outputs):
            for old, new in zip(node.outputs, b.rebuild(node), strict=True):
                graph.replace(old, b.requantize(new, old.quant))
        if node.op == "Pad" and (fill := node.argument(2)) and fill.is_constant and node.inputs[0].quant == result:
            node.set_argument(2, b.requantize(fill, result))


def _align_bias(b: Builder, node: Node) -> None:
    x, w, bias = node.inputs[0].quant, node.inputs[1].quant, node.argument(2)
    if not x or not w or not bias or not bias.is_constant or x.axis is not None:
        return
    wanted = bias_quantization(x, w)
    if bias.quant and bias.quant.dtype == wanted.dtype and _is_aligned(bias.quant, x, w):
        return
    with np.errstate(all="ignore"):
        fits = (np.abs(bias.array) <= wanted.scale * wanted.limits[1]).all()
    if fits:
        node.set_argument(2, b.requantize(bias, wanted))


def _is_aligned(bias: Quantization, x: Quantization, w: Quantization) -> bool:
    wanted = bias_quantization(x, w).scale
    return bias.is_symmetric and bias.scale.shape == wanted.shape and np.allclose(bias.scale, wanted, rtol=1e-5, atol=0)


def _align_constants(b: Builder, node: Node, result: Quantization) -> None:
    for value in node.inputs:
        if not value.is_constant or value.quant or value.dtype != "float32" or not value.elements:
            continue
        number = float(value.stored.flat[0])
        if node.op in ("Max", "Min") and any(other.quant == result for other in node.inputs):
            node.replace_input(value, b.requantize(value, result))
        elif np.isfinite(number) and (value.stored == number).all():
            # Adding rescales both operands by the larger scale, so that must stay small.
            steps = min(result.limits[1], 127) if result.dtype.kind == "u" else result.limits[1]
            zero_point = steps if result.dtype.kind == "u" else 0
            exact = Quantization(abs(number) / steps or 1, zero_point, result.dtype)
            node.replace_input(value, b.requantize(value, exact))
