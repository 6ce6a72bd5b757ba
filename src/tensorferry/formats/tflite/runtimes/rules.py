"""Operators spelled in those that a runtime has. They are tried on the nodes that it does not take."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensorferry.formats.tflite.narrowing import fits_int32, is_wide
from tensorferry.formats.tflite.runtimes import xnnpack
from tensorferry.formats.tflite.target import concat_batches
from tensorferry.formats.tflite.writes import writes
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import may_count_from_end
from tensorferry.ir.semantics.families import BROADCASTING, COMMUTATIVE, REDUCTIONS
from tensorferry.ir.types import INT32
from tensorferry.rewrite import const, op, optional, rule, var
from tensorferry.rewrite.lower.indices import indexed_sizes, with_indices_from_start


def _as_it_was(b: Builder, node: Node, results: Sequence[Value]) -> list[Value]:
    pairs = zip(results, node.outputs, strict=True)
    return [b.reshape(b.stored_as(new, old.quant), old.shape) for new, old in pairs]


@rule(op["Gather", "GatherND"](var.x, var.indices).where(may_count_from_end))
def wrap_indices_by_adding(b: Builder, root: Node, x: Value, indices: Value) -> Value:
    """Gather(x, i) -> Gather(x, i + size where i < 0), for runtimes without a remainder of integers"""
    sizes = indexed_sizes(b, root, x, indices)
    return with_indices_from_start(b, root, b.Sub(indices, b.Mul(b.Max(b.Min(indices, 0), -1), sizes)))


@rule(op[BROADCASTING | REDUCTIONS | {"Abs", "Clip", "Neg", "Sign"}](...))
def compute_int64_in_int32(b: Builder, root: Node) -> Value | None:
    """f(int64) -> Cast(f(Cast(x, int32)), int64), as the file will have it, where LiteRT lacks only the former"""
    data = root.inputs[:1] if root.op in REDUCTIONS else root.inputs
    if not any(map(is_wide, data)) or not all(map(fits_int32, data)):
        return None
    operands = [b.cast(x, INT32) if x and x in data and is_wide(x) else x for x in root.arguments]
    return b.cast(b.rebuild(root, operands)[0], root.output.dtype)


@rule(op.Mod(var.x, var.y, fmod=0))
def floor_mod_as_division(b: Builder, x: Value, y: Value) -> Value:
    """x mod y -> x - y * Floor(x / y); for integers, what a division leaves, plus y where that has the other sign"""
    if x.dtype.kind == "f":
        return b.Sub(x, b.Mul(b.Floor(b.Div(x, y)), y))
    rest = b.Sub(x, b.Mul(b.Div(x, y), y))
    if x.dtype.kind == "u":
        return rest
    signs = b.Mul(*(b.Max(b.Min(value, 1), -1) for value in (rest, y)))
    return b.Sub(rest, b.Mul(b.Min(signs, 0), y))


@rule(op.Where(var.condition, var.x.where(lambda x: x.dtype.kind in "iu"), var.y))
def select_integers_by_product(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Where(c, x, y) -> c * x + (1 - c) * y"""
    chosen = b.cast(condition, x.dtype)
    return b.Add(b.Mul(chosen, x), b.Mul(b.Sub(1, chosen), y))


@rule(op.Pow(var.x.where(lambda x: x.dtype == "float32"), var.exponent))
def power_as_exp(b: Builder, root: Node, x: Value, exponent: Value) -> Value | None:
    """x ** y -> products for a small whole y, a root for a half, and otherwise Exp(y * Log(x)) with the sign of x"""
    if exponent.dtype != x.dtype or x.is_constant:
        return None
    if (fixed := exponent.scalar) and abs(fixed) <= 8 and (fixed.is_integer() or abs(fixed) == 0.5):
        y = functools.reduce(b.Mul, [x] * int(abs(fixed))) if fixed.is_integer() else b.Sqrt(x)
        return b.reshape(y if fixed > 0 else b.Reciprocal(y), root.output.shape)
    if exponent.is_constant and (exponent.array % 1).all():
        return b.Exp(b.Mul(b.Log(x), exponent))
    is_whole, odd = b.Equal(b.Floor(exponent), exponent), b.Sub(exponent, b.Mul(b.Floor(b.Mul(exponent, 0.5)), 2))
    size = b.Exp(b.Mul(b.Log(b.Where(is_whole, b.Abs(x), x)), exponent))
    sign = b.Sub(1, b.Mul(b.Mul(b.cast(b.Less(x, 0), x.dtype), odd), 2))
    return b.Where(b.Equal(exponent, 0), 1, b.Mul(size, sign))


@rule(op["ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"](var.x, ...))
def reduce_by_halves(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceProd(x) -> the first half times the second, and so on; and the same for the others on integers"""
    if (x.dtype == "float32" and root.op != "ReduceProd") or x.dtype.kind == "b" or 0 in x.shape:
        return None
    combine = getattr(b, {"ReduceProd": "Mul", "ReduceSum": "Add"}.get(root.op) or root.op.removeprefix("Reduce"))
    for axis in arguments.reduced_axes(root) or ():
        while (size := x.size(axis)) > 1:
            first, second, odd = (slice(0, size // 2), slice(size // 2, size - size % 2), slice(size - 1, size))
            pairs = combine(b.slice(x, {axis: first}), b.slice(x, {axis: second}))
            x = b.Concat(pairs, b.slice(x, {axis: odd}), axis=axis) if size % 2 else pairs
    return None if x is root.inputs[0] else b.reshape(x, root.output.shape)


_MOVING_INTEGERS = ("DepthToSpace", "Gather", "GatherND", "Pad", "SpaceToDepth", "Transpose")
_HALF_WORD = 2**16


@rule(op[_MOVING_INTEGERS](var.x.where(lambda x: x.dtype.kind in "biu"), ...))
def move_integers_as_floats(b: Builder, root: Node, x: Value) -> Value | None:
    """Transpose(integers) -> Cast(Transpose(Cast(x, float32))), of each half of their bits where they have too many"""
    if root.op == "Pad" and root.attrs["mode"] == "constant":
        return None

    def moved(part: Value) -> Value:
        return b.cast(b.rebuild(root, [b.cast(part, "float32"), *root.arguments[1:]])[0], x.dtype)

    if x.dtype.itemsize < 4 or (x.is_constant and np.abs(x.stored).max(initial=0) < _HALF_WORD):
        return moved(x)
    high = b.Div(x, _HALF_WORD)
    return b.Add(b.Mul(moved(high), _HALF_WORD), moved(b.Sub(x, b.Mul(high, _HALF_WORD))))


@rule(op.Resize2D(var.x, const.size, mode="nearest"))
def enlarge_by_repeating(b: Builder, root: Node, x: Value) -> Value | None:
    """Resize2D(x) by whole factors -> each cell and then each row repeated"""
    mode, (height, width, depth) = root.attrs["coordinate_transformation_mode"], map(x.size, (1, 2, 3))
    (down, spare_rows), (across, spare_columns) = (
        divmod(root.output.size(1), height),
        divmod(root.output.size(2), width),
    )
    is_exact = all(factor & (factor - 1) == 0 for factor in (down, across)) or mode == "half_pixel"
    if spare_rows or spare_columns or not is_exact or mode == "align_corners":
        return None
    wide = b.Tile(b.reshape(x, (-1, width, depth)), [1, 1, across])
    tall = b.Tile(b.reshape(wide, (-1, 1, across * width * depth)), [1, down, 1])
    return b.reshape(tall, (-1, *root.output.shape[1:]))


@rule(op["ArgMax", "ArgMin"](var.x))
def search_last_axis(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """ArgMax(x, axis) -> ArgMax(x with that axis last and the others joined)"""
    axis = root.attrs["axis"]
    if x.rank == 3 and axis == 2:
        return None
    rows = b.reshape(b.transpose(x, (*range(axis), *range(axis + 1, x.rank), axis)), (1, -1, x.size(axis)))
    return _as_it_was(b, root, b.rebuild(root, [rows], axis=2, keepdims=0))


@rule(op.ReduceMean(var.x, ...))
def mean_over_the_image(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """ReduceMean(x, neighbouring axes) -> the same of one image, over its width, or over its height and width"""
    axes, shape = arguments.reduced_axes(root), x.static_shape
    if not axes or axes != tuple(range(axes[0], axes[-1] + 1)):
        return None
    outer, count, inner = map(math.prod, (shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]))
    width = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    if outer == 1:
        image, over = (1, count // width, width, inner), [1, 2]
    elif inner == 1 and len(axes) == 1:
        image, over = (1, 1, outer, count), [3]
    elif inner == 1:
        x, image, over = b.transpose(b.reshape(x, (outer, count)), (1, 0)), (1, count // width, width, outer), [1, 2]
    else:
        image, over = (1, outer, count, inner), [2]
    if (image, tuple(over)) == (shape, axes):
        return None
    return _as_it_was(b, root, [b.ReduceMean(b.reshape(x, image), over)])


@rule(op.ArgMin(var.x.where(lambda x: x.dtype == "float32")))
def least_as_greatest(b: Builder, root: Node, x: Value) -> Value:
    """ArgMin(x) -> ArgMax(-x)"""
    return b.ArgMax(b.Neg(x), **root.attrs)


@rule(op["Concat", "Pad"](...).where(writes.is_legal))
def part_padding_from_a_pool(b: Builder, root: Node) -> Value | None:
    """Pad(x) before a pool -> Max(Pad(x), the lowest float), which the GPU delegate does not merge with it"""
    reader = root.output.sole_consumer
    if not reader or reader.op not in ("AveragePool2D", "MaxPool2D"):
        return None
    return b.Max(b.stored_as(b.rebuild(root)[0], root.output.quant), np.finfo(np.float32).min)


_BY_AXIS = ("CumSum", "Pad", "Softmax", "TopK")


@rule(
    op[BROADCASTING | {"Atan", "Dense", *_BY_AXIS}](...).where(
        lambda node: node.output.rank < 4 and writes.is_legal(node)
    )
)
def on_four_axes(b: Builder, root: Node) -> list[Value] | None:
    """f(x) -> Reshape(f(x with axes of size 1 in front)), which the GPU delegate cannot take for a batch"""
    x, added = root.inputs[0], 4 - root.output.rank
    if root.op in BROADCASTING:
        if not any(value.is_constant or not value.rank for value in root.inputs):
            return None
        operands = [value if value.scalar is not None else b.with_rank(value, 4) for value in root.inputs]
        operands = [value if value.scalar is None else b.reshape(value, ()) for value in operands]
        return _as_it_was(b, root, b.rebuild(root, operands))
    x = b.with_rank(x, 4)
    if root.op == "Pad":
        widths = arguments.pad_widths(root)
        if widths is None:
            return None
        return _as_it_was(b, root, [b.pad(x, [(0, 0)] * added + widths, root.argument(2), root.attrs["mode"])])
    if root.op == "CumSum":
        return _as_it_was(b, root, b.rebuild(root, [x, root.inputs[1].ints()[0] % root.output.rank + added]))
    moved = {"axis": root.attrs["axis"] + added} if "axis" in root.attrs else {}
    return _as_it_was(b, root, b.rebuild(root, [x, *root.arguments[1:]], **moved))


@rule(op[BROADCASTING - {"PRelu"} | {"MatMul"}](...).where(writes.is_legal))
def broadcast_first(b: Builder, root: Node) -> Value | None:
    """f(x, y) -> f(Expand(x), Expand(y)), as far as the GPU delegate does not broadcast them itself"""
    shape, first = root.output.static_shape, root.inputs[0]

    def wanted(value: Value) -> tuple[int, ...]:
        own = (1,) * (len(shape) - value.rank) + value.static_shape
        if root.op == "MatMul":
            return (*shape[:-2], *own[-2:])
        if root.op == "Where":
            return shape if value is first or value.scalar is None else ()
        return own if value.is_constant else (*shape[:1], *own[1:])

    def fitted(value: Value) -> Value:
        if math.prod(wanted(value)) == value.elements:
            return b.reshape(value, wanted(value))
        return b.Expand(b.with_rank(value, len(shape)), list(wanted(value)))

    operands = list(map(fitted, root.inputs))
    return None if operands == root.inputs else b.rebuild(root, operands)[0]


@rule(op.MatMul(const.w, var.x))
def constant_factor_last(b: Builder, w: Value, x: Value) -> Value | None:
    """w @ x -> Transpose(Transpose(x) @ Transpose(w))"""

    def swapped(y: Value) -> Value:
        return b.transpose(y, (*range(y.rank - 2), y.rank - 1, y.rank - 2))

    return swapped(b.MatMul(swapped(x), swapped(w))) if min(w.rank, x.rank) > 1 else None


@rule(op[BROADCASTING - {"Add", "Mul", "Where"}](...).where(lambda node: len(set(node.inputs)) < len(node.inputs)))
def copy_one_operand(b: Builder, root: Node) -> Value | None:
    """f(x, x) -> f(x, x + 0)"""
    x = root.inputs[0]
    return None if x.dtype.kind == "b" or len(root.inputs) != 2 else b.rebuild(root, [x, b.Add(x, 0)])[0]


@rule(op[BROADCASTING - COMMUTATIVE - {"Where"}](const.first, var.x.where(lambda x: x.dtype.kind == "i")))
def compute_the_first_operand(b: Builder, root: Node, first: Value, x: Value) -> Value | None:
    """f(constant, integers) -> f(integers * 0 + constant, integers), or the GPU delegate would swap them"""
    return b.rebuild(root, [b.Add(b.Mul(x, 0), first), x])[0] if first.elements > 1 and writes.is_legal(root) else None


@rule(op.Gather(var.x, var.indices.where(lambda indices: indices.rank != 1)))
def gather_by_a_vector(b: Builder, root: Node, x: Value, indices: Value) -> list[Value] | None:
    """Gather(x, i) -> Reshape(Gather(x, i flattened))"""
    if indices.is_constant and indices.elements == 1:
        return None  # That is a Slice.
    return _as_it_was(b, root, b.rebuild(root, [x, b.reshape(indices, (-1,))]))


@rule(op["Conv2D", "DepthwiseConv2D"](var.x, var.w.where(lambda w: w.shape[1:3] == (1, 1)), optional(var.bias)))
def pick_cells_before_a_pointwise_layer(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """A convolution of 1 x 1 with strides or a depth multiplier -> one without, on the cells that it would read"""
    if any(root.attrs.get("pads", (1,))):
        return None
    picked = b.slice(
        x, {axis: slice(None, None, step) for axis, step in enumerate(root.attrs["strides"], 1) if step > 1}
    )
    if root.op == "DepthwiseConv2D" and w.size(3) > x.size(3):
        picked = b.Gather(picked, np.arange(w.size(3)) // (w.size(3) // x.size(3)), axis=3)
    return None if picked is x else b.rebuild(root, [picked, w, bias], strides=(1, 1))[0]


@rule(op.PRelu(var.x, const.slope))
def one_slope_as_leaky_relu(b: Builder, x: Value, slope: Value) -> Value | None:
    """PRelu(x, one number) -> LeakyRelu(x)"""
    return None if slope.scalar is None else b.LeakyRelu(x, alpha=slope.scalar)


@rule(op.Concat(...))
def concat_in_small_batches(b: Builder, root: Node) -> Value | None:
    """Concat(many) -> Concat(Concat(few), Concat(few), ...)"""
    return concat_batches(b, root, xnnpack.MOST_JOINED)
