"""The types of a node's results: ONNX's inference, and our own where that loses track of open dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np
import onnx

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.ir.folding import known_elements
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.semantics import arguments, windows
from tensorferry.ir.semantics.registry import attribute_names
from tensorferry.ir.types import FLOAT32, Dim, Shape, fixed_product, format_shape, open_dim, permuted, product

_LONGEST_ARGUMENT = 1024


def infer(node: Node, schema: onnx.defs.OpSchema) -> None:
    """Set the element type and shape of each output."""
    ranked = all(value.dims is not None for value in node.inputs)
    if ranked and _is_routine(node, schema):
        node.output.dtype, node.output.dims = node.inputs[0].dtype, _SHAPES[node.op](node)
        if node.output.dims is not None:
            return
    _infer_with_onnx(node, schema)
    if ranked and node.op in _SHAPES and (shape := _SHAPES[node.op](node)) is not None:
        for output in node.outputs:
            output.dims = shape


def _is_routine(node: Node, schema: onnx.defs.OpSchema) -> bool:
    """The commonest nodes are spared the way through ONNX's messages, which takes most of a conversion's time."""
    if node.op in _ANY_TYPE:
        return len(node.inputs) == schema.min_input and node.inputs[0].container is None
    is_float = node.op in _FLOAT_ROUTINE and all(value.dtype == FLOAT32 for value in node.inputs)
    fits = is_float and schema.min_input <= len(node.inputs) <= schema.max_input and len(node.outputs) == 1
    return fits and node.attrs.keys() <= attribute_names(node.op)


def _infer_with_onnx(node: Node, schema: onnx.defs.OpSchema) -> None:
    names = {value: f"v{number}" for number, value in enumerate((*node.inputs, *node.outputs))}
    types = {names[value]: protos.type_proto(value) for value in node.inputs}
    data = {
        names[value]: onnx.numpy_helper.from_array(value.array)
        for value in node.inputs
        if value.is_constant and value.rank <= 1 and value.elements <= _LONGEST_ARGUMENT and node.op not in _IGNORE_DATA
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, protos.node_proto(node, names, schema), types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, TypeError, ValueError) as error:
        given = ", ".join(f"{value.dtype} {format_shape(value.dims)}" for value in node.inputs)
        raise InvalidModelError(f"{schema.name} cannot take {given}: {first_line(error).rpartition('] ')[2]}") from None
    for output in node.outputs:
        typed = protos.value_of_type(found.get(names[output], onnx.TypeProto()))
        output.dtype, output.dims, output.container = typed.dtype, typed.dims, typed.container


def _sizes(value: Value) -> list[Dim | None] | None:
    known = known_elements(value)
    return None if known is None else list(known.reshape(-1))


def _reshape(node: Node) -> Shape | None:
    old, target = node.inputs[0].shape, _sizes(node.inputs[1])
    if target is None:
        return None
    copies = [] if node.attrs["allowzero"] else [place for place, dim in enumerate(target) if dim == 0]
    if max(copies, default=-1) >= len(old) or target.count(-1) > 1:
        raise InvalidModelError(f"{format_shape(old)} cannot be reshaped to {target}")
    target = [old[place] if place in copies else dim for place, dim in enumerate(target)]
    given = [dim for dim in target if dim is not None and dim != -1]
    missing = product(old, given) if len(target) - len(given) <= 1 else None
    is_fixed = all(isinstance(dim, int) for dim in (*old, *given))
    if (
        is_fixed
        and None not in target
        and (missing is None if -1 in target else fixed_product(old) != fixed_product(given))
    ):
        raise InvalidModelError(f"{format_shape(old)} cannot be reshaped to {target}")
    return tuple((open_dim() if missing is None else missing) if dim is None or dim == -1 else dim for dim in target)


def _transpose(node: Node) -> Shape:
    x, perm = node.inputs[0], node.attrs["perm"]
    if sorted(perm) != list(range(x.rank)):
        raise InvalidModelError(f"{list(perm)} is no permutation of {x.rank} axes")
    return permuted(x.shape, perm)


def _flatten(node: Node) -> Shape:
    shape, axis = node.inputs[0].shape, node.attrs["axis"]
    rows, columns = (product(part) for part in (shape[:axis], shape[axis:]))
    return (open_dim() if rows is None else rows, open_dim() if columns is None else columns)


def _filled(sizes: list[Dim | None]) -> Shape:
    return tuple(open_dim() if dim is None else dim for dim in sizes)


def _constant_of_shape(node: Node) -> Shape | None:
    sizes = _sizes(node.inputs[0])
    return None if sizes is None else _filled(sizes)


def _expand(node: Node) -> Shape | None:
    old, sizes = node.inputs[0].shape, _sizes(node.inputs[1])
    if sizes is None:
        return None
    rank = max(len(old), len(sizes))
    pairs = zip([1] * (rank - len(old)) + list(old), [1] * (rank - len(sizes)) + sizes, strict=True)
    return _filled(
        [
            b if a == 1 else a if isinstance(a, int) or b in (1, a) else b if isinstance(b, int) else None
            for a, b in pairs
        ]
    )


def _tile(node: Node) -> Shape | None:
    old, repeats = node.inputs[0].shape, _sizes(node.inputs[1])
    if repeats is None or len(repeats) != len(old):
        return None
    return _filled([None if times is None else product((dim, times)) for dim, times in zip(old, repeats, strict=True)])


def _slice(node: Node) -> Shape | None:
    old, parts = node.inputs[0].shape, arguments.slices(node)
    if parts is not None:
        return _filled([_sliced(dim, part) for dim, part in zip(old, parts, strict=True)])
    axes = node.argument(3)
    if not (axes.is_constant if axes else node.inputs[1].is_static):
        return _filled([None] * len(old))
    touched = {axis % len(old) for axis in (axes.ints() if axes else range(node.inputs[1].elements))}
    return _filled([None if axis in touched else dim for axis, dim in enumerate(old)])


def _sliced(dim: Dim, part: slice) -> Dim | None:
    if isinstance(dim, int):
        return len(range(*part.indices(dim)))
    return dim if part in (slice(None), slice(-1, None, -1)) else None


def _resize(node: Node) -> Shape | None:
    shape: list[Dim | None] = list(node.inputs[0].shape)
    axes = node.attrs.get("axes") or range(len(shape))
    scales, sizes = node.argument(2), node.argument(3)
    if sizes and sizes.shape != (0,):
        wanted = _sizes(sizes)
        if wanted is None or len(wanted) != len(axes) or node.attrs["keep_aspect_ratio_policy"] != "stretch":
            return None
        for axis, size in zip(axes, wanted, strict=True):
            shape[axis] = size
    elif scales and scales.is_constant and scales.elements == len(axes):
        for axis, scale in zip(axes, scales.array, strict=True):
            old = shape[axis]
            shape[axis] = math.floor(np.float32(old) * scale) if isinstance(old, int) else old if scale == 1 else None
    else:
        return None
    return _filled(shape)


def _range(node: Node) -> Shape | None:
    start, limit, step = node.inputs
    if start.scalar == 0 and step.scalar == 1 and limit.symbolic is not None:
        return _filled(list(limit.symbolic.reshape(-1)))
    return None


def _window(node: Node) -> Shape | None:
    """An open dimension keeps its name if it keeps its size, and pooling that rounds up drops an empty window."""
    attrs, old = node.attrs, node.inputs[0].shape
    if "pads" not in attrs or "kernel_shape" not in attrs or "dilations" not in attrs:
        return None
    shape, rank = [old[0], node.inputs[1].shape[0] if node.op == "Conv" else old[1]], len(old) - 2
    for axis, span in enumerate(windows.extents(attrs["kernel_shape"], attrs["dilations"])):
        size, stride, (begin, end) = old[2 + axis], attrs["strides"][axis], attrs["pads"][axis::rank]
        if isinstance(size, int):
            shape.append(windows.window_count(size, span, stride, begin, end, ceil=bool(attrs.get("ceil_mode"))))
        else:
            shape.append(size if stride == 1 and begin + end == span - 1 else open_dim())
    return tuple(shape)


def _broadcast(node: Node) -> Shape:
    shape: list[Dim] = []
    for sizes in itertools.zip_longest(*(value.shape[::-1] for value in node.inputs), fillvalue=1):
        others = set(sizes) - {1}
        fixed = [size for size in others if isinstance(size, int)]
        if len(fixed) > 1:
            given = " and ".join(format_shape(value.shape) for value in node.inputs)
            raise InvalidModelError(f"{given} cannot be broadcast together")
        shape.append(fixed[0] if fixed else open_dim() if len(others) > 1 else next(iter(others), 1))
    return tuple(shape[::-1])


def _same_as_input(node: Node) -> Shape:
    return node.inputs[0].shape


_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
_KEEP_SHAPE = ("Clip", "GroupNormalization", "HardSwish", "MeanVarianceNormalization", "Relu", "Sigmoid", "Tanh")
_WINDOWS = ("AveragePool", "Conv", "LpPool", "MaxPool")
_SHAPES: dict[str, Callable[[Node], Shape | None]] = {
    **dict.fromkeys(_ARITHMETIC, _broadcast),
    **dict.fromkeys((*_KEEP_SHAPE, "Identity"), _same_as_input),
    **dict.fromkeys(_WINDOWS, _window),
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
_ANY_TYPE = frozenset({"Identity", "Reshape", "Transpose"})
_FLOAT_ROUTINE = frozenset({*_ARITHMETIC, *_KEEP_SHAPE, *_WINDOWS})
_IGNORE_DATA = frozenset({"BatchNormalization", "Gemm"})
