"""Element-wise operators, reductions and changes of type."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tensorflow.operators import PLAIN, REDUCERS
from tensorferry.formats.tensorflow.writes.table import (
    FLOATS,
    NUMBERS,
    Op,
    as_int32,
    cast,
    ints,
    require_kernel,
    reshaped,
    shape_of,
    writes,
)
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import INT32, INT64

_MOST_BROADCAST_AXES = 5
_LOGICAL = ("And", "Not", "Or")
_ONLY_WIDE = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")


@writes(*PLAIN)
def plain(node: Node) -> Op:
    op, data = node.op, int(node.op == "Where")
    require(len(node.inputs) == 2 or op not in ("Max", "Min"), "it takes two inputs")
    require(len({value.dtype for value in node.inputs[data:]}) == 1, "its inputs must have one type")
    takes_any = op in (*_LOGICAL, "Where") or op.startswith("Bitwise")
    types = None if takes_any else FLOATS[1:] if op in _ONLY_WIDE else FLOATS if op == "Erf" else NUMBERS
    require_kernel(node, types, _MOST_BROADCAST_AXES if len(node.inputs) > 1 else 32, data)
    name = "TruncateDiv" if op == "Div" and node.output.dtype.kind == "i" else PLAIN[op]
    return Op(name, node.inputs, data=None if op in _LOGICAL else data, dtype=node.output.dtype)


@writes("Clip")
def clip(node: Node) -> Op:
    require_kernel(node, NUMBERS, 32)
    bounds, x = arguments.clamp_bounds(node), node.inputs[0]
    require(bounds == (0, 6), "only ReLU6 is one operator")
    return Op("Relu6", [x])


@writes("LeakyRelu")
def leaky_relu(node: Node) -> Op:
    require(0 <= node.attrs["alpha"] <= 1, "some kernels take only a slope from 0 to 1")
    return Op("LeakyRelu", node.inputs, {"alpha": float(node.attrs["alpha"])})


@writes("Elu")
def elu(node: Node) -> Op:
    require(node.attrs["alpha"] == 1, "alpha must be 1")
    return Op("Elu", node.inputs)


@writes("Selu")
def selu(node: Node) -> Op:
    pairs = ((node.attrs["alpha"], 1.67326324), (node.attrs["gamma"], 1.05070098))
    require(all(math.isclose(*pair, rel_tol=1e-6) for pair in pairs), "its constants must be the usual ones")
    return Op("Selu", node.inputs)


@writes("Mod")
def modulo(node: Node) -> Op:
    require_kernel(node, NUMBERS[1:], _MOST_BROADCAST_AXES)
    return Op("TruncateMod" if node.attrs["fmod"] else "FloorMod", node.inputs)


@writes("Cast")
def change_type(node: Node) -> Op:
    written = cast(node.inputs[0], node.output.dtype)
    return written if isinstance(written, Op) else Op("Identity", node.inputs)


@writes(*REDUCERS)
def reduction(node: Node) -> Op:
    require_kernel(node, NUMBERS)
    x, axes = node.inputs[0], arguments.reduced_axes(node)
    is_listed = axes is not None or node.attrs["noop_with_empty_axes"] or node.inputs[1].size(0)
    listed = ints(range(x.rank)) if not is_listed else as_int32(node.inputs[1]) if axes is None else ints(axes)
    return Op(REDUCERS[node.op], [x, listed], {"keep_dims": bool(node.attrs["keepdims"])})


@writes("ArgMax", "ArgMin")
def search(node: Node) -> Op:
    require_kernel(node, NUMBERS, 7)
    require(not node.attrs["select_last_index"], "it finds the first of equals")
    axis = ints(node.attrs["axis"])
    found = Op(node.op, [node.inputs[0], axis], {"output_type": INT64}, dtype=INT64)
    return Op("ExpandDims", [found, axis]) if node.attrs["keepdims"] else found


@writes("TopK")
def top_k(node: Node) -> list[Op]:
    require_kernel(node, NUMBERS)
    x, k = node.inputs
    require(node.attrs["axis"] == x.rank - 1 and node.attrs["largest"], "it finds the largest on the last axis only")
    found = Op("TopKV2", [x, ints(k.ints()[0]) if k.is_constant else reshaped(as_int32(k), ())])
    return [found, Op("Identity", [cast(found.result(1, INT32), INT64)])]


@writes("CumSum")
def cumulative_sum(node: Node) -> Op:
    require_kernel(node, NUMBERS)
    x, axis = node.inputs
    attrs = {name: bool(node.attrs[name]) for name in ("exclusive", "reverse")}
    return Op("Cumsum", [x, ints(axis.ints()[0]) if axis.is_constant else reshaped(as_int32(axis), ())], attrs)


@writes("RandomNormalLike", "RandomUniformLike")
def random(node: Node) -> Op:
    attrs, dtype = node.attrs, node.output.dtype
    is_normal = node.op == "RandomNormalLike"
    scale, shift = (attrs["scale"], attrs["mean"]) if is_normal else (attrs["high"] - attrs["low"], attrs["low"])
    name = "RandomStandardNormal" if is_normal else "RandomUniform"
    noise = Op(name, [shape_of(node.inputs[0])], {"dtype": dtype}, dtype=dtype)
    return Op("AddV2", [Op("Mul", [noise, np.asarray(scale, dtype)]), np.asarray(shift, dtype)])
