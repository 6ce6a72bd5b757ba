"""Element-wise operators, reductions and changes of type."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tensorflow.operators import PLAIN, REDUCERS
from tensorferry.formats.tensorflow.writes.table import (
    FLOATS,
    NUMBERS,
    as_int32,
    cast,
    followed_by,
    ints,
    later_result,
    require_kernel,
    reshaped,
    shape_of,
    tf_node,
    writes,
)
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import INT32, INT64

_MOST_BROADCAST_AXES = 5
_LOGICAL = ("And", "Not", "Or")
_ONLY_WIDE = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")


@writes(*PLAIN)
def plain(node: Node) -> Emit:
    op, data = node.op, int(node.op == "Where")
    require(len(node.inputs) == 2 or op not in ("Max", "Min"), "it takes two inputs")
    require(len({value.dtype for value in node.inputs[data:]}) == 1, "its inputs must have one type")
    takes_any = op in (*_LOGICAL, "Where") or op.startswith("Bitwise")
    types = None if takes_any else FLOATS[1:] if op in _ONLY_WIDE else FLOATS if op == "Erf" else NUMBERS
    require_kernel(node, types, _MOST_BROADCAST_AXES if len(node.inputs) > 1 else 32, data)
    name = "TruncateDiv" if op == "Div" and node.output.dtype.kind == "i" else PLAIN[op]
    return tf_node(name, node.inputs, data=None if op in _LOGICAL else data, dtype=node.output.dtype)


@writes("Clip")
def clip(node: Node) -> Emit:
    require_kernel(node, NUMBERS, 32)
    bounds, x = arguments.clamp_bounds(node), node.inputs[0]
    require(bounds == (0, 6), "only ReLU6 is one operator")
    return tf_node("Relu6", [x])


@writes("LeakyRelu")
def leaky_relu(node: Node) -> Emit:
    require(0 <= node.attrs["alpha"] <= 1, "some kernels take only a slope from 0 to 1")
    return tf_node("LeakyRelu", node.inputs, {"alpha": float(node.attrs["alpha"])})


@writes("Elu")
def elu(node: Node) -> Emit:
    require(node.attrs["alpha"] == 1, "alpha must be 1")
    return tf_node("Elu", node.inputs)


@writes("Selu")
def selu(node: Node) -> Emit:
    pairs = ((node.attrs["alpha"], 1.67326324), (node.attrs["gamma"], 1.05070098))
    require(all(math.isclose(*pair, rel_tol=1e-6) for pair in pairs), "its constants must be the usual ones")
    return tf_node("Selu", node.inputs)


@writes("Mod")
def modulo(node: Node) -> Emit:
    require_kernel(node, NUMBERS[1:], _MOST_BROADCAST_AXES)
    return tf_node("TruncateMod" if node.attrs["fmod"] else "FloorMod", node.inputs)


@writes("Cast")
def change_type(node: Node) -> Emit:
    written = cast(node.inputs[0], node.output.dtype)
    return written if isinstance(written, Emit) else tf_node("Identity", node.inputs)


@writes(*REDUCERS)
def reduction(node: Node) -> Emit:
    require_kernel(node, NUMBERS)
    x, axes = node.inputs[0], arguments.reduced_axes(node)
    is_listed = axes is not None or node.attrs["noop_with_empty_axes"] or node.inputs[1].size(0)
    listed = ints(range(x.rank)) if not is_listed else as_int32(node.inputs[1]) if axes is None else ints(axes)
    return tf_node(REDUCERS[node.op], [x, listed], {"keep_dims": bool(node.attrs["keepdims"])})


@writes("ArgMax", "ArgMin")
def search(node: Node) -> Emit:
    require_kernel(node, NUMBERS, 7)
    require(not node.attrs["select_last_index"], "it finds the first of equals")
    axis = ints(node.attrs["axis"])
    found = tf_node(node.op, [node.inputs[0], axis], {"output_type": INT64}, dtype=INT64)
    return tf_node("ExpandDims", [found, axis]) if node.attrs["keepdims"] else found


@writes("TopK")
def top_k(node: Node) -> Emit:
    require_kernel(node, NUMBERS)
    x, k = node.inputs
    require(node.attrs["axis"] == x.rank - 1 and node.attrs["largest"], "it finds the largest on the last axis only")
    found = tf_node("TopKV2", [x, ints(k.ints()[0]) if k.is_constant else reshaped(as_int32(k), ())])
    return followed_by(found, [tf_node("Identity", [cast(later_result(found, 1, INT32), INT64)])])


@writes("CumSum")
def cumulative_sum(node: Node) -> Emit:
    require_kernel(node, NUMBERS)
    x, axis = node.inputs
    attrs = {name: bool(node.attrs[name]) for name in ("exclusive", "reverse")}
    return tf_node("Cumsum", [x, ints(axis.ints()[0]) if axis.is_constant else reshaped(as_int32(axis), ())], attrs)


@writes("RandomNormalLike", "RandomUniformLike")
def random(node: Node) -> Emit:
    attrs, dtype = node.attrs, node.output.dtype
    is_normal = node.op == "RandomNormalLike"
    scale, shift = (attrs["scale"], attrs["mean"]) if is_normal else (attrs["high"] - attrs["low"], attrs["low"])
    name = "RandomStandardNormal" if is_normal else "RandomUniform"
    noise = tf_node(name, [shape_of(node.inputs[0])], {"dtype": dtype}, dtype=dtype)
    return tf_node("AddV2", [tf_node("Mul", [noise, np.asarray(scale, dtype)]), np.asarray(shift, dtype)])
