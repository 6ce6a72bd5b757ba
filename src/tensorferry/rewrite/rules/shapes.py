"""Reshapes, Transposes, slices and the arithmetic that feeds them."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.builder import END
from tensorferry.ir.dims import product
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES, UNARY
from tensorferry.ir.semantics.inference import known_sizes
from tensorferry.ir.types import moves_data, permuted, reshape_target
from tensorferry.ir.walks import readers_of, source_of
from tensorferry.rewrite import const, op, rule, var, weight
from tensorferry.rewrite.affine import AFFINE, affine_of
from tensorferry.rewrite.layout.factoring import as_one_transpose, constant_reshape


@rule(op.Transpose(op.Transpose(var.x).named("inner")), shared=True)
def merge_transposes(b: Builder, root: Node, inner: Node, x: Value) -> Value | None:
    """Transpose(Transpose(x)) -> Transpose(x)"""
    return b.transpose(x, permuted(inner.attrs["perm"], root.attrs["perm"])) if x.dims is not None else None


@rule(op[RESHAPES](op[RESHAPES](var.x, ...), ...), shared=True)
def merge_reshapes(b: Builder, root: Node, x: Value) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x)"""
    return constant_reshape(b, x, root.output.shape)


@rule(op[RESHAPES - {"Reshape"}](var.x, ...) | op.Reshape(var.x, var.shape.where(lambda v: not v.is_constant)))
def reshape_by_constant(b: Builder, root: Node, x: Value) -> Value | None:
    """Flatten, Squeeze, Unsqueeze, or a Reshape to a computed shape -> Reshape(x, constant)"""
    if root.op == "Reshape" and root.inputs[1].symbolic is None:
        return None
    return constant_reshape(b, x, root.output.shape)


@rule(op.Reshape(var.x, const.shape))
def spell_out_shape(b: Builder, root: Node, x: Value, shape: Value) -> Value | None:
    """Reshape(x, [0, -1]) -> Reshape(x, [1, 64]), so that equal reshapes look equal"""
    target = reshape_target(x.dims, root.output.shape)
    return constant_reshape(b, x, root.output.shape) if target not in (None, shape.ints()) else None


@rule(op.Transpose(op.Reshape(op.Transpose(var.x).named("inner"), ...).named("reshape")))
def merge_transposes_across_reshape(b: Builder, root: Node, reshape: Node, inner: Node, x: Value) -> Value | None:
    """Transpose(Reshape(Transpose(x))) -> Reshape(Transpose(Reshape(x))), or only a Reshape"""
    return as_one_transpose(b, x, inner.attrs["perm"], reshape.output.shape, root.attrs["perm"])


_ELEMENTWISE = UNARY - {"Requantize"} | AFFINE - {"BatchNormalization"}


@rule(op.Reshape(op[_ELEMENTWISE](op.Reshape(var.x, ...), ...).named("between"), ...))
def merge_reshapes_across_elementwise(b: Builder, root: Node, between: Node, x: Value) -> Value | None:
    """Reshape(f(Reshape(x))) -> Reshape(f(x))"""
    others = between.arguments[1:]
    if between.op in UNARY:
        return constant_reshape(b, b.rebuild(between, [x, *others])[0], root.output.shape)
    inner = between.inputs[0].shape if affine_of(between) and not between.inputs[0].is_constant else None
    if inner is None or not x.rank or any(v and v.elements != 1 and v.shape[-1:] != (v.elements,) for v in others):
        return None
    if any(value and value.elements != 1 for value in others) and inner[-1] != x.shape[-1]:
        return None
    flat = [value and b.reshape(value, (value.elements,)) for value in others]
    return constant_reshape(b, b.rebuild(between, [x, *flat])[0], root.output.shape)


@rule(op.Reshape(op["Softmax", "LogSoftmax"](op.Reshape(var.x, ...)).named("softmax"), ...))
def merge_reshapes_across_softmax(b: Builder, root: Node, softmax: Node, x: Value) -> Value | None:
    """Reshape(Softmax(Reshape(x))) -> Reshape(Softmax(x)), where it runs over the last axis of x"""
    if softmax.output.shape[softmax.attrs["axis"] :] != x.shape[-1:]:
        return None
    y = b.stored_as(b.rebuild(softmax, [x], axis=-1)[0], softmax.output.quant)
    return constant_reshape(b, y, root.output.shape)


@rule(op.Dense(op.Reshape(op.Transpose(var.x).named("transpose"), ...).named("flatten"), weight.w, ...))
def fold_transpose_into_dense(
    b: Builder, root: Node, flatten: Node, transpose: Node, x: Value, w: Value
) -> Value | None:
    """Dense(Flatten(Transpose(x)), w) -> Dense(Flatten(x), w with its columns reordered)"""
    perm, shape = transpose.attrs["perm"], transpose.output.shape
    kept = next((place for place, axis in enumerate(perm) if axis != place), 0)
    while kept and product(shape[kept:]) != w.size(1):
        kept -= 1
    if product(shape[kept:]) != w.size(1):
        return None
    order = [0, *(perm.index(axis) - kept + 1 for axis in range(kept, x.rank))]
    reordered = b.reshape(b.transpose(b.reshape(w, (w.size(0), *shape[kept:])), order), w.shape)
    flat = constant_reshape(b, x, flatten.output.shape)
    return b.rebuild(root, [flat, reordered, root.argument(2)])[0] if flat and reordered.is_constant else None


@rule(op.Concat(...))
def flatten_concat(b: Builder, root: Node) -> Value | None:
    """Concat(Concat(a, b), c, empty) -> Concat(a, b, c)"""
    axis, parts = root.attrs["axis"], []
    for value in root.inputs:
        inner = value.produced_by("Concat")
        if inner and inner.attrs["axis"] == axis and value.sole_consumer and value.quant == root.output.quant:
            parts += inner.inputs
        elif value.shape[axis] != 0:
            parts.append(value)
    return b.Concat(*parts, axis=axis) if parts and parts != root.inputs else None


@rule(op.Slice(var.x, const.starts, var.ends.where(lambda ends: ends.symbolic is not None), const.axes, ...))
def slice_by_constants(b: Builder, root: Node, x: Value, starts: Value, ends: Value, axes: Value) -> Value | None:
    """x[:len(x), :8] -> x[:, :8], where that length is open"""
    steps = root.argument(4)
    if starts.dtype != "int64" or (steps and min(steps.ints()) < 0):
        return None
    sizes = zip(known_sizes(ends) or (), axes.ints(), strict=True)
    bounds = [END if end == x.shape[axis] else end for end, axis in sizes]
    return b.Slice(x, starts, bounds, axes, steps) if all(isinstance(end, int) for end in bounds) else None


@rule(op.Slice(op.Slice(var.x, ...).named("inner"), ...))
def merge_slices(b: Builder, root: Node, inner: Node, x: Value) -> Value | None:
    """x[a][:, b] -> x[a, b]"""
    first, second = arguments.slices(inner), arguments.slices(root)
    if first is None or second is None:
        return None
    parts = {}
    for axis, (one, two) in enumerate(zip(first, second, strict=True)):
        if slice(None) in (one, two):
            parts[axis] = two if one == slice(None) else one
        elif taken := range(x.size(axis))[one][two]:
            parts[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step)
        else:
            return None
    return b.slice(x, parts)


@rule(op.Slice(op.Concat(...).named("concat"), ...), shared=True)
def take_part_of_concat(b: Builder, root: Node, concat: Node) -> Value | None:
    """Concat(a, b)[where b lies] -> b"""
    axis, parts, start = concat.attrs["axis"], arguments.slices(root), 0
    if parts is None or any(part != slice(None) for other, part in enumerate(parts) if other != axis):
        return None
    past = source_of(concat.inputs[0])
    if not (past.producer or past.is_constant or concat.output.sole_consumer) and readers_of(root.output) == [None]:
        return None  # It may be a ring of state, which then keeps one scale and one buffer.
    taken = range(concat.output.size(axis))[parts[axis]]
    for value in concat.inputs:
        if taken == range(start, start := start + value.size(axis)) and value.quant == root.output.quant:
            return value if taken else None
    return None


@rule(op.Pad(op.Pad(var.x, ...).named("inner"), ...))
def merge_pads(b: Builder, root: Node, inner: Node, x: Value) -> Value | None:
    """Pad(Pad(x)) -> Pad(x), with one fill"""
    first, second, fill = arguments.pad_widths(inner), arguments.pad_widths(root), arguments.pad_fill(root)
    if (
        not first
        or not second
        or fill is None
        or fill != arguments.pad_fill(inner)
        or min(map(min, first + second)) < 0
    ):
        return None
    return b.pad(x, [(a + c, z + y) for (a, z), (c, y) in zip(first, second, strict=True)], root.argument(2))


@rule(op.Shape(var.x))
def read_shape_earlier(b: Builder, root: Node, x: Value) -> Value | None:
    """Shape(f(x)) -> Shape(x), where f keeps the shape and x is needed anyway, so that f may fuse with its reader"""
    earlier: Value | None = x
    while earlier and (earlier is x or (earlier.producer and earlier.sole_consumer)):
        before = earlier.producer.inputs if earlier.producer else []
        earlier = next((value for value in before if value.dims == x.shape), None)
    return earlier and b.rebuild(root, [earlier])[0]


@rule(op.Shape(op.Transpose(var.x).named("transpose")), shared=True)
def read_shape_before_transpose(b: Builder, root: Node, transpose: Node, x: Value) -> Value | None:
    """Shape(Transpose(x)) -> Gather(Shape(x)), so that the Transpose can go"""
    axes = transpose.attrs["perm"][root.attrs["start"] : root.attrs.get("end")] if x.dims else ()
    return b.Gather(b.Shape(x), list(axes)) if axes else None


@rule(op.GlobalAveragePool(var.x) | op.GlobalMaxPool(var.x))
def global_pool_as_reduction(b: Builder, root: Node, x: Value) -> Value:
    """GlobalAveragePool(x) -> ReduceMean(x), which works in any layout"""
    reduce = b.ReduceMean if root.op == "GlobalAveragePool" else b.ReduceMax
    return reduce(x, list(range(2, x.rank)))


@rule(op.Reshape(op["ReduceMean", "ReduceMax", "ReduceSum"](var.x, ...).named("reduction"), ...))
def fold_reshape_into_reduction(b: Builder, root: Node, reduction: Node, x: Value) -> Value | None:
    """Reshape(ReduceMean(x)) -> ReduceMean(x), where the Reshape only drops or restores the reduced axes"""
    y = b.rebuild(reduction, keepdims=1 - reduction.attrs["keepdims"])[0]
    return y if y.dims == root.output.shape else None


@rule(op.Transpose(var.x))
def transpose_as_reshape(b: Builder, root: Node, x: Value) -> Value | None:
    """Transpose(x) -> Reshape(x), where only axes of size 1 move"""
    return None if moves_data(x.shape, root.attrs["perm"]) else constant_reshape(b, x, root.output.shape)


@rule(op.Split(op.Transpose(op.Concat(...).named("concat")).named("transpose"), ...))
def split_what_was_joined(b: Builder, root: Node, concat: Node, transpose: Node) -> list[Value] | None:
    """Split(Transpose(Concat(x, y))) -> Transpose(x), Transpose(y), as a detector parts its boxes from its scores"""
    perm, axis = transpose.attrs["perm"], root.attrs["axis"]
    sizes = [x.size(perm[axis]) for x in concat.inputs]
    if perm[axis] != concat.attrs["axis"] or sizes != [y.size(axis) for y in root.outputs]:
        return None
    return [b.transpose(x, perm) for x in concat.inputs]
