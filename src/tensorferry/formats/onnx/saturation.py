"""When written int8 saturates in ONNX Runtime, and what the session option against that asks of a file."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx

from tensorferry.errors import UnsupportedError
from tensorferry.execute.saturation import INTEGER_PRODUCTS, LARGEST_SAFE_WEIGHT, PRECISE_OPTION, Factor
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.quantization import with_other_sign
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.walks import source_of
from tensorferry.rewrite import apply_rules, op, rule, var
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.lower.integers import to_unsigned

NOTE = (
    "on x86 without VNNI, ONNX Runtime's int8 products can saturate and give wrong results: "
    f"set the session option {PRECISE_OPTION} to 1"
)
_FUSED_PRODUCTS = ("Conv", "Gemm", "MatMul")
"""The optimizer makes integer kernels of these where their input is dequantized."""


def can_saturate(graph: Graph) -> bool:
    """Whether a default session may multiply by signed bytes that are large enough, on any processor."""
    return any(map(_can_saturate, graph.nodes))


def _can_saturate(node: Node) -> bool:
    if node.op in _FUSED_PRODUCTS:
        x, w = (_dequantized(value) for value in node.inputs[:2])
        # The optimizer itself quantizes float weights that lie between quantized tensors.
        return x.stored_dtype.itemsize == 1 and (_is_large_and_signed(w) or w.stored_dtype.kind == "f")
    if factors := INTEGER_PRODUCTS.get(node.op.rpartition("::")[2]):
        return any(map(_is_large_and_signed, filter(None, (node.argument(factor.integers) for factor in factors))))
    subgraphs = [item.g for item in node.attrs.values() if isinstance(item, onnx.AttributeProto)]
    inner = {inner.op_type for subgraph in subgraphs for inner in protos.all_nodes(subgraph.node)}
    return not inner.isdisjoint({*INTEGER_PRODUCTS, "DequantizeLinear"})


def _dequantized(value: Value) -> Value:
    """The integers that a float tensor comes from, if it is only rearranged since."""

    def is_passed(node: Node) -> bool:
        return not node.output.quant and (node.op in ("DequantizeLinear", "Requantize") or keeps_quantization(node))

    return source_of(value, is_passed)


def _is_large_and_signed(value: Value) -> bool:
    if value.stored_dtype != "int8":
        return False
    return not value.is_constant or bool(np.abs(value.stored.astype(np.int16)).max(initial=0) > LARGEST_SAFE_WEIGHT)


@rule(op["Gemm", "MatMul"](var.x, var.y.where(lambda y: y.quant and not y.is_constant), ...))
def unsigned_second_factor(b: Builder, root: Node, x: Value, y: Value) -> Value | None:
    """x @ int8 -> x @ Requantize(int8, uint8), since the option helps only where the second factor is constant"""
    if not y.quant or y.quant.dtype != "int8" or y.quant.bits != 8:
        return None
    return b.rebuild(root, [x, b.requantize(y, y.quant.with_other_sign()), *root.arguments[2:]])[0]


@graph_pass
def store_tied_weights_unsigned(graph: Graph) -> Iterator[str]:
    """With the option, a file whose int8 constant has several readers does not load. uint8 needs no option."""
    for value in graph.values:
        is_tied = value.is_constant and sum(value.uses.values()) > 1
        if is_tied and value.quant and value.quant.bits == 8 and _is_large_and_signed(value):
            value.data, value.quant = with_other_sign(value.stored), value.quant.with_other_sign()
            yield value.label


def avoid_signed_factors(graph: Graph) -> None:
    """Those that the option cannot mend."""
    if graph.is_quantized:
        apply_rules(graph, [unsigned_second_factor])
        store_tied_weights_unsigned(graph)


@rule(op[_FUSED_PRODUCTS](var.x, var.w, ...).where(_can_saturate))
def hide_integers_from_a_float_layer(b: Builder, root: Node, x: Value, w: Value) -> Value | None:
    """f(dequantized, float weights) -> f(Max(dequantized, the lowest float)), which the optimizer leaves in float"""
    if w.stored_dtype.kind != "f":
        return None
    return b.rebuild(root, [b.Max(x, np.finfo(x.dtype).min), *root.arguments[1:]])[0]


@graph_pass
def store_integer_weights_unsigned(graph: Graph) -> Iterator[str]:
    """Those of the operators that multiply plain integers, where their input is not signed."""
    for node in graph.nodes:
        for factor in INTEGER_PRODUCTS.get(node.op.rpartition("::")[2], ()):
            w, zero_point = (node.argument(position) for position in factor)
            is_constant = w and w.is_constant and (not zero_point or zero_point.is_constant)
            if w and is_constant and _is_large_and_signed(w) and node.inputs[0].dtype != "int8":
                zero = zero_point.stored if zero_point else np.zeros((), np.int8)
                node.set_argument(factor.integers, Value.constant(with_other_sign(w.stored), w.name))
                node.set_argument(factor.zero_point, Value.constant(with_other_sign(zero)))
                yield node.name


def prevent_saturation(graph: Graph) -> None:
    """uint8 times uint8 is exact on every processor, and holds the same numbers."""
    if can_saturate(graph):
        to_unsigned(graph)
        store_integer_weights_unsigned(graph)
        apply_rules(graph, [hide_integers_from_a_float_layer])
    if risky := [f"{node}: it multiplies by signed bytes" for node in graph.nodes if _can_saturate(node)]:
        hint = f"without --runtime it is written for sessions that set {PRECISE_OPTION}"
        raise UnsupportedError("these can saturate on x86 without VNNI", problems=risky, hint=hint)


def signed_operands(graph: Graph) -> Iterator[tuple[Node, int, Value]]:
    """The weights and zero points that the option changes, each with its reader and its position there."""
    for node in graph.nodes:
        kind = node.op.rpartition("::")[2]
        for factor in (Factor(0, 2),) if kind == "DequantizeLinear" else INTEGER_PRODUCTS.get(kind, ()):
            w = node.argument(factor.integers)
            for position in factor if w and w.is_constant and _is_large_and_signed(w) else ():
                if (value := node.argument(position)) and value.is_constant:
                    yield node, position, value


def untie_signed_operands(graph: Graph) -> None:
    """Give each node whose weights the option changes its own copy of them and of their zero point."""
    for node, position, value in signed_operands(graph):
        if len(value.uses) > 1:
            node.set_argument(position, value.detached())
