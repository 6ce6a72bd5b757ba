"""A Requantize is dropped, or becomes the rounding of the operator before it."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.rewrite import op, rule, var


@rule(op.Requantize(var.x))
def drop_requantize(b: Builder, root: Node, x: Value) -> Value | None:
    """Requantize(x) -> x, to how it is stored already"""
    return x if x.quant == root.output.quant else None


@rule(op.Requantize(op.Requantize(var.x)), shared=True)
def skip_dequantize(b: Builder, x: Value) -> Value:
    """Requantize(Requantize(x, float)) -> Requantize(x)"""
    return x


@rule(op.Requantize(var.x))
def absorb_requantize(b: Builder, root: Node, x: Value) -> Value | None:
    """Requantize(f(x)) -> f(x) with a quantized result; Requantize(Transpose(x)) -> Transpose(Requantize(x))"""
    node, quant = x.producer, root.output.quant
    if not node or not quant or x.quant or not x.sole_consumer or len(node.outputs) > 1 or node.is_opaque:
        return None
    if node.op in ("Cast", "Requantize", "DequantizeLinear"):
        return None
    b.name = node.name
    if not keeps_quantization(node):
        return b.rebuild(node)[0]
    source = node.inputs[0]
    if quant.axis is not None or (source.producer and not source.sole_consumer):
        return None
    return b.rebuild(node, [b.requantize(source, quant), *node.arguments[1:]])[0]


def _narrowed_weights(value: Value) -> Value | None:
    cast = value.produced_by("Cast") if value.dtype == "float16" else None
    return cast.inputs[0] if cast and cast.inputs[0].is_constant and cast.inputs[0].quant else None


@rule(op["Gather", "Gemm", "MatMul", "Transpose"](...).where(lambda node: any(map(_narrowed_weights, node.inputs))))
def compute_with_quantized_weights(b: Builder, root: Node) -> Value:
    """f(x, Cast(integer weights, float16)) -> Cast(f(Cast(x, float32), integer weights), float16)"""
    operands = [_narrowed_weights(x) or (b.cast(x, "float32") if x.dtype == "float16" else x) for x in root.inputs]
    return b.cast(b.rebuild(root, operands)[0], root.output.dtype)
