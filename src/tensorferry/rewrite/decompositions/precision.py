"""Types that a target cannot compute in, computed in others."""

from __future__ import annotations

import functools

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.families import BROADCASTING, MOVEMENT, REDUCTIONS, UNARY
from tensorferry.rewrite import op, rule, var

_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_LARGEST_FACTOR = 2**20
_ROUNDS_FOR_64_BITS = 3
"""Each gains 22 bits."""
_SHORT_INTEGERS = ("bool", "int8", "int16", "uint8", "uint16")
_EXACT_IN_INT32 = (BROADCASTING | MOVEMENT | REDUCTIONS | UNARY | {"ArgMax", "ArgMin", "Concat", "Pad", "TopK"}) - {
    *("And", "BitShift", "BitwiseNot", "Cast", "Not", "Or", "Xor")
}


def _as_float32(b: Builder, x: Value) -> Value:
    """Between two such operators the detour through the other type is skipped, which loses nothing."""
    detour = x.produced_by("Cast")
    return detour.inputs[0] if detour and detour.inputs[0].dtype == "float32" else b.cast(x, "float32")


def _as_they_were(b: Builder, node: Node, results: list[Value]) -> list[Value]:
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


@rule(op.anything().where(lambda node: any(value.dtype.name in _OTHER_FLOATS for value in node.inputs)))
def compute_in_float32(b: Builder, root: Node) -> list[Value] | None:
    """f(float16) -> Cast(f(Cast(x, float32)), float16)"""
    if root.is_opaque or root.op == "Cast":
        return None
    operands = [
        _as_float32(b, value) if value and value.dtype.name in _OTHER_FLOATS else value for value in root.arguments
    ]
    return _as_they_were(b, root, b.rebuild(root, operands))


def _is_position(value: Value) -> bool:
    """A size, or a place along an axis."""
    is_top_k = value.producer and value.producer.op == "TopK" and value is not value.producer.output
    return bool(is_top_k or value.produced_by("ArgMax", "ArgMin", "NonZero", "Shape", "Size"))


def _is_made_of_sizes(root: Node) -> bool:
    pending, seen = list(root.inputs), set()
    while pending:
        value = pending.pop()
        if value in seen or _is_position(value):
            continue
        seen.add(value)
        if not (value.producer or (value.is_constant and np.abs(value.array).max(initial=0) < _LARGEST_FACTOR)):
            return False
        pending += value.producer.inputs if value.producer else ()
    return True


@rule(op[_EXACT_IN_INT32](...))
def compute_in_int32(b: Builder, root: Node) -> list[Value] | None:
    """f(int8) -> Cast(f(Cast(x, int32)), int8); and the same for arithmetic on sizes and positions in int64"""
    first = int(root.op == "Where")
    dtype = root.inputs[first].dtype
    if dtype.name not in _SHORT_INTEGERS and not (dtype == "int64" and _is_made_of_sizes(root)):
        return None
    data = [b.cast(value, "int32") if value and value.dtype == dtype else value for value in root.arguments[first:]]
    return _as_they_were(b, root, b.rebuild(root, [*root.arguments[:first], *data]))


@rule(op.Div(var.x.where(lambda x: x.dtype == "int64"), var.y))
def divide_by_refinement(b: Builder, x: Value, y: Value) -> Value:
    """x / y in int64 -> a quotient in float32, corrected twice by what it leaves over, which makes it exact"""
    size, step = b.Max(x, b.Neg(x)), b.Max(y, b.Neg(y))
    rest = b.Mul(b.Sub(size, b.Mod(size, step)), b.Where(b.Less(x, 0), np.int64(-1), np.int64(1)))
    divisor = b.cast(y, "float32")
    parts: list[Value] = []
    for _ in range(_ROUNDS_FOR_64_BITS):
        rest = b.Sub(rest, b.Mul(parts[-1], y)) if parts else rest
        parts.append(b.cast(b.Round(b.Div(b.cast(rest, "float32"), divisor)), "int64"))
    return functools.reduce(b.Add, parts)
