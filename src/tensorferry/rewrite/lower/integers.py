"""What a target's kernels ask of a quantized graph, arranged without changing any of its numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensorferry.ir import Builder, Graph, Node, Quantization, Value
from tensorferry.ir.quantization import with_other_sign
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.families import BROADCASTING, WEIGHTED
from tensorferry.rewrite import apply_rules
from tensorferry.rewrite.boundary import store_as
from tensorferry.rewrite.engine.driver import NodeTest
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.rules import quantized
from tensorferry.rewrite.rules.rescaling_pools import rescaling_pool


def bias_quantization(x: Quantization, w: Quantization, dtype: str | None = None) -> Quantization:
    """A bias is added to the accumulator, so its scale is that of the input times that of the weights."""
    return Quantization(x.scale.astype(np.float64) * w.scale, 0, dtype or ("int64" if x.bits > 8 else "int32"), 0)


@graph_pass
def to_signed(graph: Graph) -> Iterator[str]:
    """Store as int8 what is stored as uint8. The inputs, the outputs and the state keep their type."""
    yield from _change_sign(
        graph, {value: value.quant for value in graph.values if value.quant and value.quant.dtype == "uint8"}
    )


@graph_pass
def to_unsigned(graph: Graph) -> Iterator[str]:
    """The other way around."""
    quantized_values = {value: value.quant for value in graph.values if value.quant and value.quant.bits == 8}
    yield from _change_sign(graph, {value: quant for value, quant in quantized_values.items() if quant.dtype == "int8"})


def _change_sign(graph: Graph, changing: Mapping[Value, Quantization]) -> Iterator[str]:
    b, sinks = Builder(), set(graph.sinks)
    for value, old in changing.items():
        new = old.with_other_sign()
        if value.is_constant:
            value.data = with_other_sign(value.stored, old.bits)
        elif value.producer is None:
            b.name, readers = value.label, value.consumers
            inner = b.requantize(value, new)
            for reader in readers:
                reader.replace_input(value, inner)
            continue
        value.quant = new
        if value in sinks:
            store_as(graph, value, old)
    for node in graph.nodes:
        # Two steps of which one only changes the sign are one step.
        inner_node = node.inputs[0].produced_by("Requantize") if node.op == "Requantize" else None
        if inner_node and (_differ_in_sign(inner_node) or (_differ_in_sign(node) and node.inputs[0].sole_consumer)):
            node.replace_input(node.inputs[0], inner_node.inputs[0])
    apply_rules(graph, [quantized.drop_requantize])
    if changing:
        yield next(iter(changing)).label


def _differ_in_sign(node: Node) -> bool:
    pair = [node.inputs[0].quant, node.output.quant]
    return any(one and one.dtype == "uint8" and one.with_other_sign() == other for one, other in (pair, pair[::-1]))


@graph_pass
def align_operands(graph: Graph, *, keeps_int32_biases: bool = False) -> Iterator[str]:
    """Give each quantized operator the operands that an integer kernel takes, where that is exact.

    A bias gets the accumulator's scale, a constant of one number is quantized, the parts of a Concat get the
    result's scale, and an operator that only moves data is followed by a Requantize if the scale changes.
    Beside int16 a bias becomes int64, unless the target `keeps_int32_biases`, with which kernels round differently.
    """
    for node in graph.nodes:
        b, result = Builder(node.name), node.output.quant
        if result is None or node.is_opaque or node.op == "Requantize":
            continue
        before = list(node.arguments)
        if node.op in WEIGHTED:
            _align_bias(b, node, keeps_int32_biases)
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
        if node.arguments != before or b.created:
            yield node.name


def _align_bias(b: Builder, node: Node, keeps_int32: bool) -> None:
    x, w, bias = node.inputs[0].quant, node.inputs[1].quant, node.argument(2)
    if not x or not w or not bias or not bias.is_constant or x.axis is not None:
        return
    wanted = bias_quantization(x, w)
    if keeps_int32 and bias.quant and bias.quant.dtype == "int32" and _is_aligned(bias.quant, x, w):
        return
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


def rescale_pools(graph: Graph) -> None:
    """For kernels whose average pool keeps its input's scale."""
    if graph.is_quantized:
        apply_rules(graph, [rescaling_pool])


def lacking_kernels(graph: Graph, runs_quantized: NodeTest) -> list[Node]:
    """The nodes that read or give a quantized value, and that the target cannot run on their mix of types."""
    mixed = [node for node in graph.nodes if any(value.quant for value in (*node.inputs, *node.outputs))]
    return [node for node in mixed if node.op != "Requantize" and not node.is_opaque and not runs_quantized(node)]


@graph_pass
def fall_back_to_float(graph: Graph, nodes: Sequence[Node]) -> Iterator[str]:
    """Put Requantize nodes around these operators."""
    as_float: dict[Value, Value] = {}
    for node in nodes:
        b = Builder(node.name)
        for value in node.inputs:
            if value not in as_float:
                as_float[value] = b.requantize(value, None)
        results = b.rebuild(node, [value and as_float[value] for value in node.arguments])
        for old, new in zip(node.outputs, results, strict=True):
            new.dims = old.dims
            graph.replace(old, b.requantize(new, old.quant))
        yield node.name
    if nodes:
        apply_rules(graph, [quantized.drop_requantize, quantized.skip_dequantize])


@graph_pass
def dequantize_weights(graph: Graph, weights: Sequence[Value]) -> Iterator[str]:
    """Store these constants as the real numbers that they stand for."""
    for value in weights:
        value.data, value.quant = value.array, None
        yield value.label
