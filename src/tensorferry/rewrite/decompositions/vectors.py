"""Operators on vectors as the same on a matrix of one row.

A target asks for these by name, since elsewhere they would undo the decompositions that drop axes.
"""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.families import BROADCASTING, UNARY
from tensorferry.rewrite import op, rule, var


@rule(op["Dense", "LogSoftmax", "Softmax"](var.x.where(lambda x: x.rank == 1), ...))
def layer_on_vector_as_row(b: Builder, root: Node, x: Value) -> Value:
    """Dense(vector) -> Reshape(Dense(a matrix of one row))"""
    axis = {"axis": 1} if "axis" in root.attrs else {}
    return b.reshape(b.rebuild(root, [b.with_rank(x, 2), *root.arguments[1:]], **axis)[0], root.output.shape)


@rule(op[BROADCASTING | UNARY | {"Concat", "Split"}](...).where(lambda node: node.output.rank < 2))
def vector_as_row(b: Builder, root: Node) -> list[Value] | None:
    """f(vector) -> Reshape(f(a matrix of one row))"""
    if root.output.dtype != "float32" or any(v.dtype != "float32" for v in root.inputs if not v.is_constant):
        return None
    operands = [x and (x if x.is_constant and root.op != "Concat" else b.with_rank(x, 2)) for x in root.arguments]
    rows = b.rebuild(root, operands, **({"axis": 1} if "axis" in root.attrs else {}))
    if rows[0].rank != 2:
        return None
    return [b.reshape(new, old.shape) for new, old in zip(rows, root.outputs, strict=True)]
