"""Types that a target cannot compute in, computed in wider ones."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.families import BROADCASTING, MOVEMENT, REDUCTIONS, UNARY
from tensorferry.rewrite import op, rule

_HALVES = ("float16", "bfloat16")
_SHORT_INTEGERS = ("bool", "int8", "int16", "uint8", "uint16")
_EXACT_IN_INT32 = (BROADCASTING | MOVEMENT | REDUCTIONS | UNARY | {"ArgMax", "ArgMin", "Concat", "Pad", "TopK"}) - {
    *("And", "BitShift", "BitwiseNot", "Cast", "Not", "Or", "Xor")
}


def _widened(b: Builder, x: Value) -> Value:
    """Between two widened operators the detour through float16 is skipped, which only adds precision."""
    narrowing = x.produced_by("Cast")
    return narrowing.inputs[0] if narrowing and narrowing.inputs[0].dtype == "float32" else b.cast(x, "float32")


def _narrowed(b: Builder, node: Node, results: list[Value]) -> list[Value]:
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


@rule(op.anything().where(lambda node: any(value.dtype.name in _HALVES for value in node.inputs)))
def compute_in_float32(b: Builder, root: Node) -> list[Value] | None:
    """f(float16) -> Cast(f(Cast(x, float32)), float16)"""
    if root.is_opaque or root.op == "Cast":
        return None
    operands = [_widened(b, value) if value and value.dtype.name in _HALVES else value for value in root.arguments]
    return _narrowed(b, root, b.rebuild(root, operands))


@rule(op[_EXACT_IN_INT32](...))
def compute_in_int32(b: Builder, root: Node) -> list[Value] | None:
    """f(int8) -> Cast(f(Cast(x, int32)), int8)"""
    first = int(root.op == "Where")
    dtype = root.inputs[first].dtype
    if dtype.name not in _SHORT_INTEGERS:
        return None
    data = [b.cast(value, "int32") if value and value.dtype == dtype else value for value in root.arguments[first:]]
    return _narrowed(b, root, b.rebuild(root, [*root.arguments[:first], *data]))
