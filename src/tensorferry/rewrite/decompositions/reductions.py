"""Reductions and searches in simpler ones."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import REDUCTIONS
from tensorferry.rewrite import const, op, rule, var
from tensorferry.rewrite.decompositions.axes import along_last_axis

_OF_NOTHING = {
    "ReduceLogSum": -math.inf,
    "ReduceLogSumExp": -math.inf,
    "ReduceMax": -math.inf,
    "ReduceMin": math.inf,
    "ReduceProd": 1,
}


@rule(op[REDUCTIONS](var.x.where(lambda x: 0 in x.shape and x.dtype.kind == "f"), ...))
def reduce_nothing(b: Builder, root: Node, x: Value) -> Value:
    """A reduction of an empty tensor -> its neutral element"""
    return Value.constant(np.full(root.output.static_shape, _OF_NOTHING.get(root.op, 0), x.dtype))


@rule(op["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"](var.x, ...))
def reduction_as_sum(b: Builder, root: Node, x: Value) -> Value:
    """ReduceL2(x) -> Sqrt(ReduceSum(x * x)), and its kin"""
    terms = b.Abs(x) if root.op == "ReduceL1" else x if root.op == "ReduceLogSum" else b.Mul(x, x)
    total = b.ReduceSum(terms, root.argument(1), **root.attrs)
    if root.op == "ReduceL2":
        return b.Sqrt(total) if x.dtype.kind == "f" else b.cast(b.Sqrt(b.cast(total, "float32")), x.dtype)
    return b.Log(total) if root.op == "ReduceLogSum" else total


@rule(op.ReduceLogSumExp(var.x, ...))
def log_sum_exp_as_sum(b: Builder, root: Node, x: Value) -> Value:
    """ReduceLogSumExp(x) -> max + Log(ReduceSum(Exp(x - max)))"""
    axes = root.argument(1)
    shifted = b.Sub(x, b.ReduceMax(x, axes, **{**root.attrs, "keepdims": 1}))
    return b.Add(b.Log(b.ReduceSum(b.Exp(shifted), axes, **root.attrs)), b.ReduceMax(x, axes, **root.attrs))


@rule(op[REDUCTIONS](var.x, ...))
def reduce_no_axis(b: Builder, root: Node, x: Value) -> Value | None:
    """A reduction over no axis -> x"""
    return x if arguments.reduced_axes(root) == () else None


@rule(op[REDUCTIONS | {"ArgMax", "ArgMin"}](var.x, ..., keepdims=0))
def reduction_keeping_axes(b: Builder, root: Node) -> Value | None:
    """A reduction that drops its axes -> Squeeze(one that keeps them)"""
    axes = arguments.reduced_axes(root) if root.op in REDUCTIONS else (root.attrs["axis"],)
    return b.Squeeze(b.rebuild(root, keepdims=1)[0], list(axes)) if axes else None


@rule(op["ArgMax", "ArgMin"](var.x, select_last_index=1))
def last_arg_max_as_first(b: Builder, root: Node, x: Value) -> Value:
    """The last of equal maxima -> the first of the reversed tensor"""
    axis = root.attrs["axis"]
    return b.Sub(x.size(axis) - 1, b.rebuild(root, [b.slice(x, {axis: slice(None, None, -1)})], select_last_index=0)[0])


@rule(op.ReduceMean(var.x, ...))
def mean_as_sum(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceMean(x) -> ReduceSum(x) / n"""
    axes = arguments.reduced_axes(root)
    return b.Div(b.ReduceSum(x, list(axes), **root.attrs), math.prod(map(x.size, axes))) if axes else None


@rule(op.TopK(var.x, var.k))
def top_k_on_last_axis(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """TopK(x, axis) -> Transpose(TopK(Transpose(x), last axis))"""
    return along_last_axis(b, root, x)


@rule(op.TopK(var.x, var.k, largest=0))
def smallest_as_largest(b: Builder, root: Node, x: Value, k: Value) -> list[Value]:
    """The smallest of x -> the largest of -x, or of its complement for integers, which cannot overflow"""
    mirror = 0 if x.dtype.kind == "f" else -1 if x.dtype.kind == "i" else np.iinfo(x.dtype).max
    values, indices = b.rebuild(root, [b.Sub(mirror, x), k], largest=1)
    return [b.Sub(mirror, values), indices]


_LARGEST_TRIANGLE = 1024


def _is_finite(x: Value) -> bool:
    cast = x.produced_by("Cast")
    return bool(x.quant or (cast and cast.inputs[0].dtype.kind in "biu"))


@rule(op.CumSum(var.x.where(_is_finite), const.which))
def cumulative_sum_as_product(b: Builder, root: Node, x: Value, which: Value) -> Value | None:
    """CumSum(x) -> x times a triangle of ones, whose zeros would turn an infinity into NaN"""
    axis = which.ints()[0] % x.rank
    if x.dtype.kind != "f" or x.size(axis) > _LARGEST_TRIANGLE:
        return None
    triangle = np.tril(np.ones((x.size(axis),) * 2, x.dtype), -root.attrs["exclusive"])
    swap = [axis if other == x.rank - 1 else x.rank - 1 if other == axis else other for other in range(x.rank)]
    total = b.Dense(b.with_rank(b.transpose(x, swap), 2), triangle.T if root.attrs["reverse"] else triangle)
    return b.Squeeze(total, [0]) if x.rank == 1 else b.transpose(total, swap)


@rule(op.CumSum(var.x, const.which))
def cumulative_sum_by_doubling(b: Builder, root: Node, x: Value, which: Value) -> Value:
    """CumSum(x) -> x plus itself shifted by 1, that plus itself shifted by 2, and so on"""
    axis = which.ints()[0] % x.rank
    count, is_reversed = x.size(axis), root.attrs["reverse"]

    def shifted(y: Value, by: int) -> Value:
        kept = b.slice(y, {axis: slice(by, count) if is_reversed else slice(0, count - by)})
        zeros = (0, by) if is_reversed else (by, 0)
        return b.pad(kept, [zeros if other == axis else (0, 0) for other in range(x.rank)])

    total = shifted(x, 1) if root.attrs["exclusive"] and count else x
    for level in range(max(count - 1, 0).bit_length()):
        total = b.Add(total, shifted(total, 2**level))
    return total


@rule(op["ArgMax", "ArgMin"](var.x.where(lambda x: x.dtype == "int64")))
def arg_max_by_comparison(b: Builder, root: Node, x: Value) -> Value:
    """ArgMax(x) in int64 -> ArgMax(x == ReduceMax(x)) in int32"""
    extreme = b.add(root.op.replace("Arg", "Reduce"), [x, [root.attrs["axis"]]])[0]
    return b.ArgMax(b.cast(b.Equal(x, extreme), "int32"), **root.attrs)
