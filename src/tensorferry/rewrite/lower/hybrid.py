"""ONNX's dynamically quantized products as operators with quantized weights, for the targets that work that way."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Quantization, Value
from tensorferry.rewrite import const, op, optional, rule, var

_INTEGERS = op.DynamicQuantizeLinear(var.x).named("measure")
_PRODUCT = op["ConvInteger", "MatMulInteger"](_INTEGERS, const.w, var.x_zero, optional(const.w_zero)).named("product")


@rule(op.Mul(op.Cast(_PRODUCT), op.Mul(var.x_scale, const.w_scale)), shared=True)
def dynamic_product_as_hybrid(
    b: Builder,
    product: Node,
    measure: Node,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value | None,
) -> Value | None:
    """MatMulInteger(DynamicQuantizeLinear(x), w) * scales -> Dense(x, w with its scales)"""
    is_conv = product.op == "ConvInteger"
    if [x_scale, x_zero] != measure.outputs[1:] or (w_scale.elements > 1 if is_conv else w.rank != 2):
        return None
    weights = Value.constant(
        w.stored, w.name, quant=Quantization(w_scale.stored, w_zero.stored if w_zero else 0, w.dtype, 1, is_hybrid=True)
    )
    return b.Conv(x, weights, **product.attrs) if is_conv else b.Dense(x, b.Transpose(weights))
