"""ReLU and its kin, moved into the `clamp` of the lowered operator before them."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.rewrite import op, rule, var

_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
_TRANSPARENT = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")


@rule(op["Clip", "Relu"](var.x, ...))
def fuse_activation(b: Builder, root: Node, x: Value) -> Value | None:
    """Relu(Conv2D(x)) -> Conv2D(x, clamp), also across operators that only rearrange"""
    bounds, quant = arguments.clamp_bounds(root), root.output.quant
    between: list[Node] = []
    while x.sole_consumer and (mover := x.produced_by(*_TRANSPARENT)):
        between.append(mover)
        x = mover.inputs[0]
    node = x.producer
    if not node or not bounds or bounds[0] > bounds[1] or not x.sole_consumer or x.dtype.kind != "f":
        return None
    if x.quant not in (None, quant):
        return None
    if node.op in _ARITHMETIC:
        y = b.add(f"Clamped{node.op}", node.arguments, {"clamp": bounds})[0]
    elif node.attrs.get("clamp") == NO_CLAMP:
        y = b.rebuild(node, clamp=bounds)[0]
    else:
        return None
    y = b.stored_as(y, quant)
    for mover in reversed(between):
        y = b.rebuild(mover, [y, *mover.arguments[1:]])[0]
    return y
