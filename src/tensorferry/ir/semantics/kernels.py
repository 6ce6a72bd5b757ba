"""NumPy forms of the simple operators. They fold constants as a graph is built, often as views that copy nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorferry.ir.nodes import Node
from tensorferry.ir.onnx.protos import dtype_of
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import Array

Kernel = Callable[..., Any]
"""Takes the node, then one array or None for each of its arguments."""


def _listed(array: Array | None) -> list[int] | None:
    return None if array is None else [int(item) for item in array.reshape(-1)]


def _reshape(node: Node, x: Array, *_: Array) -> Array:
    return x.reshape(node.output.static_shape)


def _slice(
    node: Node, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return x[tuple(arguments.slices_of(x.shape, starts.tolist(), ends.tolist(), _listed(axes), _listed(steps)))]


def _split(node: Node, x: Array, *_: Array) -> list[Array]:
    axis = node.attrs["axis"]
    return np.split(x, np.cumsum([value.size(axis) for value in node.outputs[:-1]], dtype=int), axis)


def _divide(node: Node, a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


def _fill(node: Node, shape: Array) -> Array:
    return np.full(shape.tolist(), node.attrs.get("value", np.float32(0)).reshape(()))


def _range(node: Node, start: Array, limit: Array, step: Array) -> Any:
    return start + step * np.arange(node.output.size(0), dtype=start.dtype)


def _elementwise(function: Callable[..., Any]) -> Kernel:
    return lambda node, *arrays: function(*arrays)


def _variadic(function: Callable[[Any, Any], Any]) -> Kernel:
    return lambda node, *arrays: functools.reduce(function, arrays)


def _reduction(function: Callable[..., Any]) -> Kernel:
    return lambda node, x, *_: function(x, arguments.reduced_axes(node), keepdims=bool(node.attrs["keepdims"]))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}

KERNELS: dict[str, Kernel] = {
    **{op: _elementwise(function) for op, function in _FUNCTIONS.items()},
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Cast": lambda node, x: x.astype(dtype_of(node.attrs["to"])),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Expand": lambda node, x, shape: np.broadcast_to(x, node.output.static_shape),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attrs["axis"]),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Mod": lambda node, a, b: (np.fmod if node.attrs["fmod"] else np.mod)(a, b),
    "Range": _range,
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda node, x, repeats: np.tile(x, repeats),
    "Transpose": lambda node, x: x.transpose(node.attrs["perm"]),
}


def apply_kernel(node: Node, arrays: Sequence[Array | None]) -> list[Any]:
    with np.errstate(all="ignore"):
        result = KERNELS[node.op](node, *arrays)
    return result if isinstance(result, list) else [result]
