"""Matrix products."""

from __future__ import annotations

import string
from collections.abc import Sequence

from tensorferry.formats.pytorch.reads.arithmetic import scaled
from tensorferry.formats.pytorch.reads.table import (
    Ints,
    Operand,
    aten,
    promoted,
)
from tensorferry.formats.reading.operators.sizes import reshaped, sizes_of
from tensorferry.ir import Builder, Value
from tensorferry.rewrite.decompositions.products import parse_equation

aten("matmul mm bmm mv dot vdot linalg_matmul")(lambda b, x, y: b.MatMul(x, y))
aten("outer ger")(lambda b, x, y: b.Mul(*promoted(b, b.Unsqueeze(x, [1]), y)))


@aten("linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank == 2 and x.rank and (not bias or bias.shape == weight.shape[:1]):
        return b.Dense(x, weight, bias)
    y = b.MatMul(x, b.Transpose(weight))
    return b.Add(y, bias) if bias else y


@aten("addmm addmv baddbmm")
def add_product(b: Builder, x: Value, left: Value, right: Value, *, beta: Operand = 1, alpha: Operand = 1) -> Value:
    y = scaled(b, b.MatMul(left, right), alpha, x.dtype)
    return y if beta == 0 else b.Add(y, scaled(b, x, beta, x.dtype))


@aten("einsum", inert=["path"])
def einsum(b: Builder, equation: str, tensors: Sequence[Value]) -> Value:
    if "..." in equation:  # PyTorch lets it stand for fewer axes in one operand than in another.
        terms, result = parse_equation(equation, [x.rank for x in tensors])
        equation = f"{','.join(terms)}->{result}"
    return b.Einsum(*promoted(b, *tensors), equation=equation.replace(" ", ""))


@aten("tensordot")
def tensor_dot(b: Builder, x: Value, y: Value, ours: Ints, theirs: Ints) -> Value:
    left, right = string.ascii_letters[: x.rank], list(string.ascii_letters[x.rank : x.rank + y.rank])
    for own, other in zip(ours, theirs, strict=True):
        right[other] = left[own]
    kept = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return einsum(b, f"{left},{''.join(right)}->{''.join(kept)}", [x, y])


aten("inner")(lambda b, x, y: tensor_dot(b, x, y, [-1], [-1]) if x.rank and y.rank else b.Mul(x, y))
aten("linalg_vecdot")(lambda b, x, y, *, dim=-1: b.ReduceSum(b.Mul(x, y), [dim], keepdims=0))


@aten("kron")
def kronecker_product(b: Builder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank, 1)
    x, y = (b.with_rank(side, rank) for side in promoted(b, x, y))
    spread = b.Mul(b.Unsqueeze(x, list(range(1, 2 * rank, 2))), b.Unsqueeze(y, list(range(0, 2 * rank, 2))))
    return b.reshape(spread, [x.size(axis) * y.size(axis) for axis in range(rank)])


@aten("bilinear")
def bilinear(b: Builder, x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    outputs, _, columns = weight.static_shape
    mixed = b.Dense(x, b.reshape(b.transpose(weight, (0, 2, 1)), (outputs * columns, -1)))
    mixed = reshaped(b, mixed, [*sizes_of(b, x, slice(-1)), outputs, columns])
    total = b.ReduceSum(b.Mul(mixed, b.Unsqueeze(y, [-2])), [-1], keepdims=0)
    return b.Add(total, bias) if bias else total


@aten("_trilinear")
def trilinear(
    b: Builder, x: Value, y: Value, z: Value, x_lacks: Ints, y_lacks: Ints, z_lacks: Ints, summed: Ints, unroll: int = 1
) -> Value:
    letters = string.ascii_letters[: x.rank + len(x_lacks)]
    *terms, result = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in gone)
        for gone in (x_lacks, y_lacks, z_lacks, summed)
    )
    return einsum(b, f"{','.join(terms)}->{result}", [x, y, z])


@aten("linalg_cross")
def cross_product(b: Builder, x: Value, y: Value, *, dim: int = -1) -> Value:
    x_next, y_next, x_last, y_last = (b.Gather(v, turn, axis=dim) for turn in ([1, 2, 0], [2, 0, 1]) for v in (x, y))
    return b.Sub(b.Mul(x_next, y_last), b.Mul(x_last, y_next))


aten("cross")(lambda b, x, y, dim=None: cross_product(b, x, y, dim=x.shape.index(3) if dim is None else dim))
