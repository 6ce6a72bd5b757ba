"""What MACE asks of a graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.formats.mace.integers import conform, runs_quantized, store_bias_in_int32
from tensorferry.formats.mace.schemes import MACE_SCHEMES
from tensorferry.formats.mace.writes import writes
from tensorferry.formats.writing.target import IntegerKernels, Target
from tensorferry.ir import Builder, Graph, Node, Quantization, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.semantics.families import BROADCASTING
from tensorferry.rewrite import op, optional, rule, rules_in, var, weight
from tensorferry.rewrite.boundary import wrap_output
from tensorferry.rewrite.decompositions.vectors import layer_on_vector_as_row
from tensorferry.rewrite.engine.passes import applying, graph_pass
from tensorferry.rewrite.lower.integers import align_operands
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


@rule(op.LogSoftmax(var.x))
def log_softmax_from_its_peak(b: Builder, root: Node, x: Value) -> Value | None:
    """LogSoftmax(x) -> x - ReduceMax(x) + ReduceMax(LogSoftmax(x)), since the kernel is right only for large shares"""
    axes = [root.attrs["axis"]]
    if axes != [x.rank - 1] or x.rank < 2:
        return None
    return b.Add(b.Sub(x, b.ReduceMax(x, axes)), b.ReduceMax(b.rebuild(root)[0], axes))


_OWN = [
    log_softmax_from_its_peak,
    output_padding_as_rows,
    separate_clamp,
    separate_bias,
    layer_on_vector_as_row,
    broadcast_with_equal_ranks,
    matmul_with_equal_batches,
    pad_as_image,
    threshold_as_sign,
]


def _require_one_integer_type(graph: Graph) -> None:
    types = {value.stored_dtype.name for value in graph.values if value.quant and not value.is_constant}
    if len(types) > 1:
        raise UnsupportedError(f"a MACE model has one integer type, and this one mixes {' and '.join(sorted(types))}")


@graph_pass
def store_biases_in_int32(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        if node.op in ("Conv2D", "DepthwiseConv2D"):
            bias = node.argument(2)
            store_bias_in_int32(node)
            if node.argument(2) is not bias:
                yield node.name


@graph_pass
def protect_outputs(graph: Graph) -> Iterator[str]:
    """The engine reuses a buffer after its last reader, even if an output is in it. A copy has a buffer of its own."""
    for value in graph.outputs if len(graph.outputs) > 1 else ():
        if value.uses or value.produced_by("Reshape"):
            wrap_output(graph, value, lambda b, y: b.Identity(y))
            yield value.label


def target_for(scheme: str | None) -> Target:
    into_ranges = applying(clamp_by_ranges, reshape_before_rounding, *rules_in(quantized))
    return Target(
        writes,
        rules=_OWN,
        is_channels_last=True,
        keeps_state=False,
        image_layout="nhwc",
        converts_images=True,
        schemes=MACE_SCHEMES,
        prepare=[functools.partial(conform, scheme=scheme), functools.partial(settle, rules=CLEAN_UP)],
        # Only now has the order in which an image is flattened gone into the weights.
        refine=[applying(dense_as_conv)],
        integers=IntegerKernels(
            runs_quantized, [_require_one_integer_type, into_ranges, align_operands, store_biases_in_int32]
        ),
        finish=[protect_outputs],
    )
