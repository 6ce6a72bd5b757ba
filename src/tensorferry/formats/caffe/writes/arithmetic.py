"""Activations and element-wise arithmetic. Each layer takes in the scales and shifts that lead up to it."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.caffe.prototxt import Word
from tensorferry.formats.caffe.reads.arithmetic import PLAIN
from tensorferry.formats.caffe.writes.table import caffe_layer, reshaped, unless, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite.affine import Affine, affine_of, along_axis

_LAYERS = {op: layer for layer, op in PLAIN.items()}
_LARGEST_EXP_SHIFT = 20
"""Caffe multiplies by exp(shift) afterwards, so a large one overflows where the sum would not."""
_LONGEST_CHAIN = 8


@writes(*_LAYERS)
def plain(node: Node) -> Emit:
    return caffe_layer(_LAYERS[node.op], node.inputs)


@writes("Relu", "LeakyRelu")
def relu(node: Node) -> Emit:
    return caffe_layer("ReLU", node.inputs, {"negative_slope": node.attrs.get("alpha")})


@writes("Clip")
def relu6(node: Node) -> Emit:
    require(arguments.clamp_bounds(node) == (0, 6), "it clips only to [0, 6]")
    return caffe_layer("ReLU6", node.inputs[:1])


@writes("Elu")
def elu(node: Node) -> Emit:
    return caffe_layer("ELU", node.inputs, {"alpha": unless(node.attrs["alpha"], 1)})


@writes("PRelu")
def prelu(node: Node) -> Emit:
    x, slopes = node.inputs
    if x.rank < 2 or (by_channel := along_axis(slopes.array, x, 1)) is None:
        raise UnsupportedError("its slopes can vary only by channel")
    return caffe_layer("PReLU", [x], blobs=[by_channel])


def _threshold(comparison: Node) -> Emit:
    x, limit = comparison.inputs[:: 1 if comparison.op == "Greater" else -1]
    if limit.scalar is not None and limit.rank <= x.rank:
        return caffe_layer("Threshold", [x], {"threshold": limit.scalar})
    if x.scalar is not None and x.rank <= limit.rank:
        return caffe_layer("Threshold", [caffe_layer("Power", [limit], {"scale": -1.0})], {"threshold": -x.scalar})
    raise UnsupportedError("it compares only with a number")


@writes("Cast")
def cast(node: Node) -> Emit:
    if compared := node.inputs[0].produced_by("Greater", "Less"):
        return _threshold(compared)
    raise UnsupportedError("Caffe has only float32")


@writes("Greater", "Less")
def comparison(node: Node) -> Emit:
    """It is written as part of the Casts that read it."""
    is_cast = not node.output.is_output and all(reader.op == "Cast" for reader in node.output.uses)
    require(is_cast, "Caffe has no truth values")
    return _threshold(node)


def _is_uniform(affine: Affine) -> bool:
    return affine.scale.size == affine.shift.size == 1


def _is_by_channel(affine: Affine) -> bool:
    return affine.x.rank > 1 and affine.per_channel(1) is not None


def _extended(affine: Affine, *, by_channel: bool) -> Affine:
    """With the scales and shifts before it that nothing else reads."""
    for _ in range(_LONGEST_CHAIN):
        node = affine.x.producer
        inner = node and affine.x.sole_consumer and node.op != "BatchNormalization" and affine_of(node)
        if not inner or not (_is_uniform(inner) or (by_channel and _is_by_channel(inner))):
            break
        affine = affine.after(inner)
    return affine


def _scale_and_shift(layer: str, affine: Affine, **more: float | None) -> Emit:
    numbers = {"scale": unless(float(affine.scale.item()), 1), "shift": unless(float(affine.shift.item()), 0)}
    return caffe_layer(layer, [affine.x], {**more, **numbers})


def _before(x: Value) -> Affine:
    return _extended(Affine(x, np.ones(()), np.zeros(())), by_channel=False)


def _power(x: Value, exponent: float) -> Emit:
    return _scale_and_shift("Power", _before(x), power=float(exponent))


@writes("Pow", "Sqrt", "Reciprocal")
def power(node: Node) -> Emit:
    exponent = {"Sqrt": 0.5, "Reciprocal": -1}.get(node.op) or node.inputs[1].scalar
    if exponent is None or node.output.shape != node.inputs[0].shape:
        raise UnsupportedError("its exponent must be one constant number")
    return _power(node.inputs[0], exponent)


@writes("Exp")
def exp(node: Node) -> Emit:
    inner = _before(node.inputs[0])
    return _scale_and_shift("Exp", inner) if abs(inner.shift) <= _LARGEST_EXP_SHIFT else caffe_layer("Exp", node.inputs)


@writes("Log")
def log(node: Node) -> Emit:
    """OpenCV ignores this layer's own scale and shift."""
    return caffe_layer("Log", node.inputs)


def _affine(affine: Affine) -> Emit:
    require(_is_uniform(affine) or _is_by_channel(affine), "its constant can vary only by channel")
    affine = _extended(affine, by_channel=True)
    if _is_uniform(affine) or not (factors := affine.per_channel(1)):
        return _scale_and_shift("Power", affine)
    has_bias = bool(affine.shift.any())
    return caffe_layer("Scale", [affine.x], {"bias_term": has_bias or None}, factors[: 1 + has_bias])


@writes("Add", "Sub", "Neg", "Div", "Max")
def eltwise(node: Node) -> Emit:
    if affine := affine_of(node):
        return _affine(affine)
    require(node.op not in ("Div", "Neg"), "it divides only by constants")
    require(len(node.inputs) > 1 and len({value.shape for value in node.inputs}) == 1, "its inputs need one shape")
    operation = Word({"Max": "MAX", "Mul": "PROD"}.get(node.op, "SUM"))
    return caffe_layer(
        "Eltwise", node.inputs, {"operation": operation, "coeff": (1.0, -1.0) if node.op == "Sub" else None}
    )


@writes("Mul")
def mul(node: Node) -> Emit:
    x, factor = sorted(node.inputs, key=lambda value: (-value.elements, -value.rank))
    if x is factor:
        return _power(x, 2)
    if x.shape == factor.shape or x.is_constant or factor.is_constant:
        return eltwise(node)
    shape, sizes = node.output.static_shape, (1,) * (x.rank - factor.rank) + factor.static_shape
    for first in range(x.rank):
        end = max([first + 1, *(axis + 1 for axis, size in enumerate(sizes) if size > 1)])
        if x.shape == shape and sizes[first:end] == shape[first:end] and math.prod(shape[first:end]) == factor.elements:
            return caffe_layer("Scale", [x, reshaped(factor, shape[first:end])], {"axis": first})
    raise UnsupportedError("one input must match a run of the other's axes")


@writes("BatchNormalization")
def batch_norm(node: Node) -> Emit:
    require(not node.attrs["training_mode"], "it is set to training")
    gain, offset, mean, variance = (value.array for value in node.inputs[1:])
    parameters = {"use_global_stats": True, "eps": node.attrs["epsilon"]}
    normalized = caffe_layer("BatchNorm", node.inputs[:1], parameters, [mean, variance, np.ones(1)])
    return caffe_layer("Scale", [normalized], {"bias_term": True}, [gain, offset])


@writes("Softmax")
def softmax(node: Node) -> Emit:
    return caffe_layer("Softmax", node.inputs, {"axis": unless(node.attrs["axis"], 1)})


@writes("LRN")
def local_response(node: Node) -> Emit:
    """OpenCV ignores k, so that is moved into alpha and a factor."""
    size, alpha, beta, k = (node.attrs[name] for name in ("size", "alpha", "beta", "bias"))
    require(size % 2 and k > 0 and node.output.rank == 4, "it takes images, an odd size and a positive bias")
    step = caffe_layer("LRN", node.inputs, {"local_size": size, "alpha": alpha / k, "beta": beta})
    return step if k == 1 else caffe_layer("Power", [step], {"scale": k**-beta})
