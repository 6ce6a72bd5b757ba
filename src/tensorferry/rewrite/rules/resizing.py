"""A resize that a reader kept in its source's arithmetic, once its sizes show that ONNX's picks the same cells."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.ops.channels_last import is_standard_resize
from tensorferry.rewrite import op, rule, var


@rule(op.Resize2D(var.x, var.size))
def resize_as_standard(b: Builder, root: Node, x: Value, size: Value) -> list[Value] | None:
    """Resize2D(x) -> Transpose(Resize(Transpose(x)))"""
    is_same = is_standard_resize(x, size, root.attrs["mode"], root.attrs["coordinate_transformation_mode"])
    return b.expand(root) if is_same else None
