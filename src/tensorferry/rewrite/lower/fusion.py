"""ReLU and its kin, moved into the `clamp` of the lowered operator before them."""

from __future__ import annotations

from tensorferry.errors import Declined, require
from tensorferry.ir import Builder, Node, Quantization, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.semantics.families import ARITHMETIC
from tensorferry.rewrite import op, rule, var

_TRANSPARENT = ("Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@rule(op["Clip", "Relu"](var.x, ...))
def fuse_activation(b: Builder, root: Node, x: Value) -> Value | None:
    """Relu(Conv2D(x)) -> Conv2D(x, clamp), also across operators that only rearrange"""
    bounds = arguments.clamp_bounds(root)
    if not bounds or bounds[0] > bounds[1] or x.dtype.kind != "f":
        return None
    return _clamped(b, x, bounds, root.output.quant)


def _clamped(b: Builder, x: Value, bounds: tuple[float, float], quant: Quantization | None) -> Value:
    """Builds `x` again, with the activation in the layers that compute it."""
    between: list[Node] = []
    while x.sole_consumer and (mover := x.produced_by(*_TRANSPARENT)):
        between.append(mover)
        x = mover.inputs[0]
    node = x.producer
    if not node or not x.sole_consumer or x.quant not in (None, quant):
        raise Declined("the value before the activation is needed too")
    if node.op == "Concat" and quant and not x.quant:  # Or the groups of a quantized convolution would stay in float.
        y = b.rebuild(node, [_clamped(b, part, bounds, quant) for part in node.inputs])[0]
    elif node.op in ARITHMETIC:
        y = b.add(f"Clamped{node.op}", node.arguments, {"clamp": bounds})[0]
    else:
        require(node.attrs.get("clamp") == NO_CLAMP, "it takes no activation")
        y = b.rebuild(node, clamp=bounds)[0]
    y = b.stored_as(y, quant)
    for mover in reversed(between):
        y = b.rebuild(mover, [y, *mover.arguments[1:]])[0]
    return y
