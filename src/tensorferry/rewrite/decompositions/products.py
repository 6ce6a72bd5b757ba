"""Matrix products as plain MatMul."""

from __future__ import annotations

import math
import string

from tensorferry.ir import Builder, Dim, Node, Value
from tensorferry.rewrite import op, optional, rule, var


@rule(op.Gemm(var.x, var.y, optional(var.c)))
def gemm_as_matmul(b: Builder, root: Node, x: Value, y: Value, c: Value | None) -> Value:
    """Gemm(x, y, c) -> alpha * (x @ y) + beta * c"""
    attrs = root.attrs
    product = b.MatMul(b.Transpose(x) if attrs["transA"] else x, b.Transpose(y) if attrs["transB"] else y)
    product = product if attrs["alpha"] == 1 else b.Mul(product, attrs["alpha"])
    return b.Add(product, c if attrs["beta"] == 1 else b.Mul(c, attrs["beta"])) if c else product


@rule(op.MatMul(var.x, var.y))
def matmul_of_vectors(b: Builder, x: Value, y: Value) -> Value | None:
    """A product with a vector -> one with a matrix of one row or column"""
    if y.rank == 1:
        return b.Squeeze(b.MatMul(x, b.Unsqueeze(y, [1])), [-1])
    return b.Squeeze(b.MatMul(b.Unsqueeze(x, [0]), y), [-2]) if x.rank == 1 else None


@rule(op.MatMul(var.x, var.y))
def integer_matmul_as_sum(b: Builder, x: Value, y: Value) -> Value | None:
    """x @ y -> ReduceSum(x * y), for integers, which few matrix kernels take"""
    return (
        None
        if x.dtype.kind == "f"
        else b.ReduceSum(b.Mul(b.Unsqueeze(x, [-1]), b.Unsqueeze(y, [-3])), [-2], keepdims=0)
    )


@rule(op.MatMulInteger(var.x, var.y, optional(var.x_zero), optional(var.y_zero)))
def matmul_integer_as_matmul(b: Builder, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None) -> Value:
    """MatMulInteger(x, y) -> (x - zero point) @ (y - zero point), in int32"""
    x, y = b.cast(x, "int32"), b.cast(y, "int32")
    if x_zero:
        x = b.Sub(x, b.cast(b.Unsqueeze(x_zero, [1]) if x_zero.rank == 1 else x_zero, "int32"))
    return b.MatMul(x, b.Sub(y, b.cast(y_zero, "int32")) if y_zero else y)


def parse_equation(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters in place of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    operands = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return operands, result.replace("...", spare)


def _diagonal(b: Builder, x: Value, term: str) -> tuple[Value, str]:
    while letter := next((letter for letter in term if term.count(letter) > 1), None):
        first, last = term.index(letter), term.rindex(letter)
        on_diagonal = b.Equal(b.positions(x, first), b.positions(x, last))
        x, term = b.ReduceSum(b.Where(on_diagonal, x, 0), [last], keepdims=0), term[:last] + term[last + 1 :]
    return x, term


def _arranged(b: Builder, x: Value, term: str, wanted: str) -> Value:
    """Sum over the letters that are not `wanted`, and put the others in its order."""
    if summed := [axis for axis, letter in enumerate(term) if letter not in wanted]:
        x, term = b.ReduceSum(x, summed, keepdims=0), "".join(letter for letter in term if letter in wanted)
    return b.transpose(x, [term.index(letter) for letter in wanted])


def _joined(dims: tuple[Dim, ...]) -> Dim:
    return dims[0] if len(dims) == 1 else math.prod(map(int, dims)) if all(isinstance(d, int) for d in dims) else -1


def _contract(b: Builder, x: Value, ours: str, y: Value, theirs: str, needed: str) -> tuple[Value, str]:
    batch = "".join(letter for letter in ours if letter in theirs and letter in needed)
    inner = "".join(letter for letter in ours if letter in theirs and letter not in needed)
    rows = "".join(letter for letter in ours if letter not in theirs and letter in needed)
    columns = "".join(letter for letter in theirs if letter not in ours and letter in needed)
    x, y = _arranged(b, x, ours, batch + rows + inner), _arranged(b, y, theirs, batch + inner + columns)
    start, row_dims, column_dims = len(batch), x.shape[len(batch) : len(batch + rows)], y.shape[len(batch + inner) :]
    depth = _joined(x.shape[len(batch + rows) :])
    # Without batch axes the rows need no joining, which keeps open sizes simple.
    left = b.reshape(x, (*x.shape[:start], *((_joined(row_dims),) if batch or not rows else row_dims), depth))
    product = b.MatMul(left, b.reshape(y, (*y.shape[:start], depth, _joined(column_dims))))
    return b.reshape(product, (*product.shape[:start], *row_dims, *column_dims), x, y), batch + rows + columns


@rule(op.Einsum(...))
def einsum_as_matmul(b: Builder, root: Node) -> Value:
    """Einsum -> Transposes, sums and matrix products"""
    terms, result = parse_equation(root.attrs["equation"], [value.rank for value in root.inputs])
    (x, term), *others = (_diagonal(b, value, term) for value, term in zip(root.inputs, terms, strict=True))
    for place, (y, theirs) in enumerate(others):
        x, term = _contract(b, x, term, y, theirs, result + "".join(later for _, later in others[place + 1 :]))
    return _arranged(b, x, term, result)
