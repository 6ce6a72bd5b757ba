"""Reductions, norms, scans and sorting."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.shapes import broadcast_together, sliced
from tensorferry.formats.pytorch.reads.table import (
    Ints,
    arithmetic_on_sizes,
    aten,
    axes_of,
    axis_of,
    promoted,
)
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.formats.reading.operators.sizes import Size, as_tensor, as_vector, size_of
from tensorferry.ir import Builder, DType, Value, limits
from tensorferry.ir.types import INT32, INT64

Dims = int | Ints | None


def reduced(b: Builder, op: str, x: Value, dim: Dims, keepdim: bool) -> Value:
    if x.dtype == bool:
        op = {"ReduceMax": "ReduceAny", "ReduceMin": "ReduceAll"}.get(op, op)
    return arithmetic.reduce(b, op, x, as_vector(b, axes_of(x, dim)), keepdim)


def _define_reduction(names: str, op: str) -> None:
    @aten(names)
    def reduction(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False, *, result_type: DType) -> Value:
        return reduced(b, op, b.cast(x, result_type), dim, keepdim)


def _define_quantifier(name: str, op: str) -> None:
    @aten(f"{name} {name}.dim {name}.dims")
    def quantifier(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False, *, result_type: DType) -> Value:
        x = b.cast(x, bool)
        return b.cast(x if dim == [] else reduced(b, op, x, dim, keepdim), result_type)


def _define_extreme(name: str) -> None:
    @aten(f"arg{name}")
    def place(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        x = b.cast(x, INT32) if x.dtype == bool else x
        if dim is None or not x.rank:
            return b.reshape(place(b, b.reshape(x, (-1,)), 0), [1] * x.rank * keepdim)
        return b.add(f"Arg{name.title()}", [x], {"axis": dim, "keepdims": int(keepdim)})[0]

    @aten(f"{name}.dim")
    def with_place(b: Builder, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
        return [reduced(b, f"Reduce{name.title()}", x, dim, keepdim), place(b, x, dim, keepdim)]

    _define_reduction(f"{name} a{name}", f"Reduce{name.title()}")


_define_reduction("sum sum.dim_IntList", "ReduceSum")
_define_reduction("mean mean.dim", "ReduceMean")
_define_reduction("prod prod.dim_int", "ReduceProd")
_define_reduction("logsumexp", "ReduceLogSumExp")
_define_quantifier("any", "ReduceAny")
_define_quantifier("all", "ReduceAll")
_define_extreme("max")
_define_extreme("min")
aten("aminmax")(
    lambda b, x, *, dim=None, keepdim=False: [reduced(b, op, x, dim, keepdim) for op in ("ReduceMin", "ReduceMax")]
)


@aten("nansum")
def sum_of_numbers(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False, *, result_type: DType) -> Value:
    return reduced(b, "ReduceSum", b.cast(b.Where(b.Equal(x, x), x, 0), result_type), dim, keepdim)


@aten("nanmean")
def mean_of_numbers(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False, *, result_type: DType) -> Value:
    count = reduced(b, "ReduceSum", b.cast(b.Equal(x, x), result_type), dim, keepdim)
    return b.Div(sum_of_numbers(b, x, dim, keepdim, result_type=result_type), count)


@aten("count_nonzero count_nonzero.dim_IntList")
def count_nonzero(b: Builder, x: Value, dim: Dims = None) -> Value:
    return b.cast(reduced(b, "ReduceSum", b.cast(b.cast(x, bool), INT32), dim, False), INT64)


def variance(b: Builder, x: Value, dim: Dims, correction: float, keepdim: bool) -> Value:
    squares = arithmetic.square(b, b.Sub(x, reduced(b, "ReduceMean", x, dim, True)))
    mean = reduced(b, "ReduceMean", squares, dim, keepdim)
    if not correction:
        return mean
    count = as_tensor(b, arithmetic_on_sizes(b, "Mul", 1, *(size_of(b, x, axis) for axis in axes_of(x, dim))), x.dtype)
    return b.Mul(mean, b.Div(count, b.Max(b.Sub(count, correction), 0)))


def _define_spread(name: str) -> None:
    @aten(f"{name}.correction")
    def spread(
        b: Builder, x: Value, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
    ) -> list[Value]:
        y = variance(b, x, dim, 1 if correction is None else correction, keepdim)
        means = [reduced(b, "ReduceMean", x, dim, keepdim)] if name.endswith("_mean") else []
        return [b.Sqrt(y) if name.startswith("std") else y, *means]

    aten(name)(lambda b, x, unbiased=True: spread(b, x, correction=int(unbiased)))
    aten(f"{name}.dim")(
        lambda b, x, dim, unbiased=True, keepdim=False: spread(b, x, dim, correction=int(unbiased), keepdim=keepdim)
    )


for _name in ("var", "std", "var_mean", "std_mean"):
    _define_spread(_name)


@aten("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim")
def vector_norm(
    b: Builder, x: Value, order: float | None = 2, dim: Dims = None, keepdim: bool = False, *, result_type: DType
) -> Value:
    x = b.cast(x, result_type)
    if order in (None, 2) and x.rank:
        return reduced(b, "ReduceL2", x, dim, keepdim)
    if order == 0:
        return reduced(b, "ReduceSum", b.cast(b.cast(x, bool), x.dtype), dim, keepdim)
    if order is None or order in (1, math.inf, -math.inf):
        op = {math.inf: "ReduceMax", -math.inf: "ReduceMin"}.get(order or 1, "ReduceSum")
        return reduced(b, op, b.Abs(x), dim, keepdim)
    total = reduced(b, "ReduceSum", b.Pow(b.Abs(x), as_tensor(b, order, x.dtype)), dim, keepdim)
    return b.Pow(total, as_tensor(b, 1 / order, x.dtype))


@aten("linalg_norm linalg_norm.ord_str")
def norm(
    b: Builder,
    x: Value,
    order: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    result_type: DType,
) -> Value:
    is_plain = order in (None, "fro")
    require(is_plain or len(axes_of(x, dim)) == 1, "of the norms of matrices only Frobenius's is supported")
    return vector_norm(b, x, 2 if is_plain else float(order or 0), dim, keepdim, result_type=result_type)


@aten("linalg_matrix_norm.str_ord")
def matrix_norm(
    b: Builder, x: Value, order: str = "fro", dim: Ints = (-2, -1), keepdim: bool = False, *, result_type: DType
) -> Value:
    return norm(b, x, order, dim, keepdim, result_type=result_type)


@aten("cosine_similarity")
def cosine_similarity(b: Builder, x: Value, y: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    x, y = (
        b.L2Normalization(side, axis=axis_of(side, dim), floor=eps) for side in broadcast_together(b, promoted(b, x, y))
    )
    return reduced(b, "ReduceSum", b.Mul(x, y), dim, False)


@aten("pairwise_distance")
def pairwise_distance(
    b: Builder, x: Value, y: Value, order: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return vector_norm(b, b.Add(b.Sub(x, y), eps), order, -1, keepdim, result_type=x.dtype)


@aten("cdist _cdist_forward")
def distances(b: Builder, x: Value, y: Value, order: float = 2, compute_mode: int | None = None) -> Value:
    return vector_norm(b, b.Sub(b.Unsqueeze(x, [-2]), b.Unsqueeze(y, [-3])), order, -1, result_type=x.dtype)


@aten("pdist _pdist_forward")
def distances_within(b: Builder, x: Value, order: float = 2) -> Value:
    limits.check_tensor_size([x.size(0)] * 2, INT64)
    first, second = (b.Gather(x, rows) for rows in np.triu_indices(x.size(0), 1))
    return vector_norm(b, b.Sub(first, second), order, -1, result_type=x.dtype)


@aten("cumsum")
def cumulative_sum(b: Builder, x: Value, dim: int, *, result_type: DType) -> Value:
    x = b.cast(x, result_type)
    return b.CumSum(x, axis_of(x, dim)) if x.rank else x


@aten("cumprod")
def cumulative_product(b: Builder, x: Value, dim: int, *, result_type: DType) -> Value:
    x = b.cast(x, result_type)
    return arithmetic.cumulative_product(b, x, axis_of(x, dim)) if x.rank else x


@aten("diff")
def differences(
    b: Builder,
    x: Value,
    order: int = 1,
    dim: int = -1,
    before: Value | None = None,
    after: Value | None = None,
    *,
    result_type: DType,
) -> Value:
    x = b.Concat(*(b.cast(part, result_type) for part in (before, x, after) if part), axis=dim)
    for _ in range(min(order, limits.MOST_UNROLLED_STEPS)):
        x = (b.Xor if x.dtype == bool else b.Sub)(sliced(b, x, dim, 1), sliced(b, x, dim, 0, -1))
    return x


@aten("topk")
def top_k(b: Builder, x: Value, k: Size, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> list[Value]:
    numbers = b.cast(x, INT32) if x.dtype == bool else x
    values, places = b.add("TopK", [numbers, as_vector(b, [k])], {"axis": dim, "largest": int(largest)}, 2)
    return [b.cast(values, x.dtype), places]


@aten("sort")
def sort(b: Builder, x: Value, dim: int = -1, descending: bool = False) -> list[Value]:
    """Equal elements keep their order."""
    return top_k(b, x, size_of(b, x, dim), dim, descending)


aten("sort.stable")(lambda b, x, *, stable, dim=-1, descending=False: sort(b, x, dim, descending))
aten("argsort")(lambda b, x, dim=-1, descending=False: sort(b, x, dim, descending)[1])
aten("argsort.stable")(lambda b, x, *, stable, dim=-1, descending=False: sort(b, x, dim, descending)[1])


@aten("kthvalue")
def kth_smallest(b: Builder, x: Value, k: int, dim: int = -1, keepdim: bool = False) -> list[Value]:
    return [b.Gather(found, [k - 1] if keepdim else k - 1, axis=dim) for found in top_k(b, x, k, dim, False)]


@aten("median.dim")
def median_along(b: Builder, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return kth_smallest(b, x, (x.size(dim) + 1) // 2, dim, keepdim)


aten("median")(lambda b, x: median_along(b, b.reshape(x, (-1,)), 0)[0])
