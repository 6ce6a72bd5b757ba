"""Operators that do nothing, or undo each other."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Builder, DType, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import POOLS, REDUCTIONS, RESHAPES
from tensorferry.ir.types import is_identity
from tensorferry.rewrite import const, op, optional, rule, var


@rule(op.Identity(var.x))
def drop_identity(b: Builder, x: Value) -> Value | None:
    """Identity(x) -> x"""
    return x if x.container is None else None


@rule(op.Dropout(var.x, optional(var.ratio), optional(const.training)))
def drop_dropout(b: Builder, x: Value, training: Value | None) -> list[Value] | None:
    """Dropout(x) -> x, at inference, with a mask that keeps everything"""
    return None if training and training.scalar else [x, b.ConstantOfShape(b.Shape(x), value=np.ones(1, bool))]


@rule(op.Cast(var.x))
def drop_cast(b: Builder, root: Node, x: Value) -> Value | None:
    """Cast(x) -> x, to its own type"""
    return x if x.dtype == root.output.dtype else None


def _holds_exactly(wide: DType, narrow: DType) -> bool:
    is_native = all(dtype.kind in "biuf" and dtype.isbuiltin == 1 for dtype in (wide, narrow))
    loses_digits = narrow.kind in "iu" and wide.kind == "f" and wide.itemsize <= narrow.itemsize
    return is_native and bool(np.can_cast(narrow, wide)) and not loses_digits


@rule(op.Cast(op.Cast(var.x).named("inner")), shared=True)
def merge_casts(b: Builder, root: Node, inner: Node, x: Value) -> Value | None:
    """Cast(Cast(x)) -> Cast(x), where the first one loses nothing"""
    through_float = x.dtype.kind != "f" and inner.output.dtype.kind == "f" and root.output.dtype.kind != "f"
    if not _holds_exactly(inner.output.dtype, x.dtype) or (through_float and root.output.dtype != x.dtype):
        return None
    return b.cast(x, root.output.dtype) if root.output.dtype.kind in "biuf" else None


@rule(op["Add", "Sub", "Mul", "Div", "Pow"](var.x, const.c))
def drop_neutral_operand(b: Builder, root: Node, x: Value, c: Value) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1, x ** 1 -> x"""
    neutral = 0 if root.op in ("Add", "Sub") else 1
    keeps_shape = all(mine in (1, theirs) for mine, theirs in zip(c.shape[::-1], x.shape[::-1], strict=False))
    return x if keeps_shape and c.rank <= x.rank and (c.stored == neutral).all() else None


@rule(op.Neg(op.Neg(var.x)) | op.Not(op.Not(var.x)), shared=True)
def drop_double_negation(b: Builder, x: Value) -> Value:
    """--x -> x"""
    return x


@rule(op["Concat", "Max", "Mean", "Min", "Sum"](var.x))
def drop_lone_operand(b: Builder, x: Value) -> Value:
    """Concat(x), Sum(x) -> x"""
    return x


@rule(op.Sum(var.x, var.y))
def sum_as_add(b: Builder, x: Value, y: Value) -> Value:
    """Sum(x, y) -> x + y"""
    return b.Add(x, y)


@rule(op[RESHAPES | {"Expand", "Split"}](var.x, ...))
def drop_same_shape(b: Builder, root: Node, x: Value) -> Value | None:
    """Reshape(x), Expand(x) -> x, where the shape stays"""
    changed = [(old, new) for old, new in zip(x.shape, root.output.shape, strict=False) if old != new]
    # The number of elements stays, so one open dimension cannot be the only one to change.
    is_renamed = root.op in RESHAPES and len(changed) == 1 and all(isinstance(dim, str) for dim in changed[0])
    return x if len(root.outputs) == 1 and x.rank == root.output.rank and (not changed or is_renamed) else None


@rule(op.Transpose(var.x))
def drop_transpose(b: Builder, root: Node, x: Value) -> Value | None:
    """Transpose(x, (0, 1, ...)) -> x"""
    return x if "perm" in root.attrs and is_identity(root.attrs["perm"]) else None


@rule(op.Slice(var.x, ...))
def drop_whole_slice(b: Builder, root: Node, x: Value) -> Value | None:
    """x[:] -> x"""
    return x if arguments.slices(root) == [slice(None)] * x.rank else None


@rule(op.Pad(var.x, const.amounts, ...) | op.Tile(var.x, const.amounts))
def drop_no_growth(b: Builder, root: Node, x: Value, amounts: Value) -> Value | None:
    """Pad(x, 0), Tile(x, 1) -> x"""
    return x if (amounts.stored == (root.op == "Tile")).all() else None


@rule(op[POOLS - {"LpPool"}](var.x))
def drop_unit_pool(b: Builder, root: Node, x: Value) -> Value | None:
    """Pooling over single cells -> x"""
    is_unit = set(root.attrs["kernel_shape"]) == set(root.attrs.get("strides", [1])) == {1}
    return x if is_unit and not any(root.attrs.get("pads", ())) else None


@rule(op.Resize(var.x, optional(var.roi), optional(const.scales), ...))
def drop_unit_resize(b: Builder, root: Node, x: Value, scales: Value | None) -> Value | None:
    """Resize(x) -> x, by a scale of 1"""
    is_unit = x.shape == root.output.shape and (scales is None or (scales.stored == 1).all())
    return x if is_unit and not root.attrs["coordinate_transformation_mode"].startswith("tf_") else None


@rule(op[REDUCTIONS & {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"}](var.x, ...))
def drop_unit_reduction(b: Builder, root: Node, x: Value) -> Value | None:
    """A reduction over axes of size 1 -> Reshape(x)"""
    axes = arguments.reduced_axes(root)
    if axes is None or any(x.shape[axis] != 1 for axis in axes):
        return None
    return x if root.attrs["keepdims"] or not axes else b.Squeeze(x, list(axes))


@rule(op.Where(const.condition, var.x, var.y))
def choose_branch(b: Builder, root: Node, condition: Value, x: Value, y: Value) -> Value | None:
    """Where(true, x, y) -> x"""
    chosen = x if condition.stored.all() else None if condition.stored.any() else y
    return chosen if chosen and chosen.shape == root.output.shape else None


@rule(op.Where(op.Not(var.condition), var.x, var.y))
def swap_branches(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Where(not c, x, y) -> Where(c, y, x)"""
    return b.Where(condition, y, x)


@rule(op["Clip", "Relu"](op["Clip", "Relu"](var.x, ...).named("inner"), ...))
def merge_clamps(b: Builder, root: Node, inner: Node, x: Value) -> Value | None:
    """Clip(Clip(x)) -> Clip(x)"""
    first, second = arguments.clamp_bounds(inner), arguments.clamp_bounds(root)
    if first is None or second is None or x.dtype.kind != "f":
        return None
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return b.clamp(x, (low, high)) if low <= high else None


@rule(op.Clip(var.x, ...))
def drop_open_bounds(b: Builder, root: Node, x: Value) -> Value | None:
    """Clip(x, 0, inf) -> Relu(x);  Clip(x, -inf, inf) -> x"""
    bounds = arguments.clamp_bounds(root)
    if bounds is None or x.dtype != "float32":
        return None
    largest = float(np.finfo(np.float32).max)
    low, high = (math.copysign(math.inf, bound) if abs(bound) >= largest else bound for bound in bounds)
    return b.clamp(x, (low, high)) if high == math.inf and low in (0, -math.inf) else None
