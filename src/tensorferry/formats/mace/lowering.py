"""From the simplified graph to one whose every node is an operator of MACE's."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.formats.mace.integers import conform, runs_quantized, store_bias_in_int32
from tensorferry.formats.mace.writes import writes
from tensorferry.ir import Builder, Graph, Node, Quantization, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.semantics.families import BROADCASTING
from tensorferry.ir.types import inverse
from tensorferry.rewrite import apply_rules, op, optional, rule, rules_in, var, weight
from tensorferry.rewrite.boundary import wrap_output
from tensorferry.rewrite.layout.images import LAYOUTS, image_layouts, transpose_boundary
from tensorferry.rewrite.lower.integers import align_operands
from tensorferry.rewrite.lower.legalize import fall_back_to_float, lower, lower_to_channels_last
from tensorferry.rewrite.rules import quantized
from tensorferry.rewrite.simplify import CLEAN_UP, settle

_CLAMPS = ("Clip", "Relu")


def _is_rounded(y: Value) -> bool:
    return bool(y.quant or ((after := y.sole_consumer) and after.op in _CLAMPS and after.output.quant))


@rule(op.Dense(var.x.where(lambda x: x.quant), weight.w, optional(weight.bias)))
def dense_as_conv(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """Dense(Flatten(x)) -> Conv2D(x, a kernel that covers x), since no other integer kernel is right everywhere"""
    if not _is_rounded(root.output):
        return None
    flatten = x.produced_by("Reshape")
    image = flatten.inputs[0] if flatten and flatten.inputs[0].quant == x.quant else x
    if image.rank != 4 or math.prod(image.static_shape[1:]) != w.size(1):
        image = x if x.rank == 4 else b.reshape(x, (x.elements // w.size(1), 1, 1, w.size(1)))
    kernel = (1, 1, w.size(1)) if image is x else image.shape[1:]
    y = b.Conv2D(image, b.reshape(w, (w.size(0), *kernel)), bias, clamp=root.attrs["clamp"])
    return b.reshape(y, root.output.shape)


@rule(op[_CLAMPS](var.x.where(lambda x: x.quant or (x.producer and x.producer.inputs[0].quant)), ...))
def clamp_by_ranges(b: Builder, root: Node, x: Value) -> Value | None:
    """Relu(x) -> Requantize(Requantize(x, the same steps from 0 up)), since 8 bits clip only at the ends of a range"""
    quant, bounds = root.output.quant, arguments.clamp_bounds(root)
    if not quant or quant.axis is not None or not bounds:
        return None
    if quant.bits != 8 or not bounds[0] <= 0 <= bounds[1]:
        return None if x.quant else b.rebuild(root, [b.requantize(x, quant), *root.arguments[1:]])[0]
    for shift in filter(None, np.subtract(quant.limits, quant.quantize(bounds))):
        x = b.requantize(x, Quantization(quant.scale, quant.zero_point + shift, quant.dtype))
    return b.requantize(x, quant)


@rule(op.Reshape(op.Requantize(var.x.where(lambda x: not x.quant)), var.shape))
def reshape_before_rounding(b: Builder, root: Node, x: Value, shape: Value) -> Value:
    """Reshape(Requantize(x)) -> Requantize(Reshape(x)), since uint8 has no Reshape"""
    return b.requantize(b.rebuild(root, [x, shape])[0], root.output.quant)


@rule(op["Conv2D", "ConvTranspose2D", "DepthwiseConv2D"](...))
def separate_clamp(b: Builder, root: Node) -> Value | None:
    """Conv2D(x, clamp) -> Clip(Conv2D(x))"""
    bounds = root.attrs["clamp"]
    return None if bounds == NO_CLAMP else b.clamp(b.rebuild(root, clamp=NO_CLAMP)[0], bounds)


@rule(op.ConvTranspose2D(var.x, ..., pads=(0, 0, 0, 0)))
def output_padding_as_rows(b: Builder, root: Node, x: Value) -> Value | None:
    """ConvTranspose2D(x, output_padding) -> ConvTranspose2D(x with one more row and column of zeros), cropped"""
    extra, strides = root.attrs["output_padding"], root.attrs["strides"]
    if not any(extra):
        return None
    grown, surplus = b.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)]), [strides[i] - extra[i] for i in range(2)]
    return b.rebuild(root, [grown, *root.arguments[1:]], pads=(0, 0, *surplus), output_padding=(0, 0))[0]


@rule(op.Dense(var.x, var.w, var.bias))
def separate_bias(b: Builder, root: Node, x: Value, w: Value, bias: Value) -> Value | None:
    """Dense(x, w, bias) -> Dense(x, w) + bias"""
    return b.clamp(b.Add(b.Dense(x, w), bias), root.attrs["clamp"]) if x.rank > 1 else None


@rule(op["Dense", "LogSoftmax", "Softmax"](var.x.where(lambda x: x.rank == 1), ...))
def vector_as_row(b: Builder, root: Node, x: Value) -> Value:
    """f(vector) -> f(a matrix of one row)"""
    axis = {"axis": 1} if "axis" in root.attrs else {}
    return b.reshape(b.rebuild(root, [b.with_rank(x, 2), *root.arguments[1:]], **axis)[0], root.output.shape)


@rule(op[BROADCASTING](...))
def broadcast_with_equal_ranks(b: Builder, root: Node) -> Value | None:
    """x + y -> x + Reshape(y), since Eltwise has its own ideas of which axes belong together"""
    rank = root.output.rank
    operands = [value if value.is_constant else b.with_rank(value, rank) for value in root.inputs]
    return None if operands == root.inputs else b.rebuild(root, operands)[0]


@rule(op.MatMul(var.x, var.y))
def matmul_with_equal_batches(b: Builder, root: Node, x: Value, y: Value) -> Value | None:
    """x @ y -> Expand(x) @ Expand(y)"""
    if min(x.rank, y.rank) < 3 or x.shape[:-2] == y.shape[:-2]:
        return None
    shapes = [[*root.output.static_shape[:-2], *value.static_shape[-2:]] for value in (x, y)]
    return b.MatMul(b.Expand(x, shapes[0]), b.Expand(y, shapes[1]))


@rule(op.Pad(var.x.where(lambda x: x.rank < 4), ...))
def pad_as_image(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x) -> Pad(x with four axes)"""
    widths, mode = arguments.pad_widths(root), root.attrs["mode"]
    if widths is None or mode != "constant":
        return None
    padded = b.pad(b.with_rank(x, 4), [*[(0, 0)] * (4 - x.rank), *widths], root.argument(2))
    return b.reshape(padded, root.output.shape)


@rule(op.ThresholdedRelu(var.x))
def threshold_as_sign(b: Builder, root: Node, x: Value) -> Value:
    """ThresholdedRelu(x) -> x * Relu(Sign(x - alpha))"""
    return b.Mul(x, b.Relu(b.Sign(b.Sub(x, root.attrs["alpha"]))))


_OWN = [
    output_padding_as_rows,
    separate_clamp,
    separate_bias,
    vector_as_row,
    broadcast_with_equal_ranks,
    matmul_with_equal_batches,
    pad_as_image,
    threshold_as_sign,
]


def lower_for_mace(graph: Graph, scheme: str | None) -> None:
    if graph.state:
        raise UnsupportedError("MACE keeps no state between calls")
    conform(graph, scheme)
    # The engine transposes images at the ends by itself, so inside they can be NHWC from end to end.
    planar = {value for value, layout in image_layouts(graph).items() if layout == LAYOUTS["nchw"]}
    places = [place for place, value in enumerate(_ends(graph)) if value in planar]
    for place in places:
        transpose_boundary(graph, _ends(graph)[place], LAYOUTS["nhwc"])
    settle(graph, CLEAN_UP)
    _lower_operators(graph)
    _protect_outputs(graph)
    for place in places:
        transpose_boundary(graph, _ends(graph)[place], inverse(LAYOUTS["nhwc"]))


def _ends(graph: Graph) -> list[Value]:
    return [*graph.inputs, *graph.outputs]


def _lower_operators(graph: Graph) -> None:
    lower_to_channels_last(graph, writes.is_legal, _OWN)
    # Only now has the order in which an image is flattened gone into the weights.
    if apply_rules(graph, [dense_as_conv]):
        lower_to_channels_last(graph, writes.is_legal, _OWN)
    writes.require_legal(graph)
    types = {value.stored_dtype.name for value in graph.values if value.quant and not value.is_constant}
    if len(types) > 1:
        raise UnsupportedError(f"a MACE model has one integer type, and this one mixes {' and '.join(sorted(types))}")
    if not graph.is_quantized:
        return
    apply_rules(graph, [clamp_by_ranges, reshape_before_rounding, *rules_in(quantized)])
    align_operands(graph)
    for node in graph.nodes:
        if node.op in ("Conv2D", "DepthwiseConv2D"):
            store_bias_in_int32(node)
    in_float = Counter(node.op for node in fall_back_to_float(graph, runs_quantized))
    if not types:
        graph.notes.append("MACE's float kernels take no quantized weights, so they are stored as floats")
    elif in_float:
        listed = ", ".join(f"{count} {name}" for name, count in in_float.most_common())
        graph.notes.append(
            f"MACE has no integer kernel for these as they are quantized, so they run in float: {listed}"
        )
    lower(graph, writes.is_legal, _OWN)
    writes.require_legal(graph)


def _protect_outputs(graph: Graph) -> None:
    """The engine reuses a buffer after its last reader, even if an output is in it. A copy has a buffer of its own."""
    for value in graph.outputs if len(graph.outputs) > 1 else ():
        if value.uses or value.produced_by("Reshape"):
            wrap_output(graph, value, lambda b, y: b.Identity(y))
