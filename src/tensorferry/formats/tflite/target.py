"""What TFLite asks of a graph."""

from __future__ import annotations

import dataclasses
import math

from tensorferry.formats.tflite.blocks import note_widened
from tensorferry.formats.tflite.builtins import L2_FLOOR
from tensorferry.formats.tflite.integers import runs_quantized
from tensorferry.formats.tflite.runtimes.micro import MOST_JOINED
from tensorferry.formats.tflite.suppression import select_each_class, suppress_each_class
from tensorferry.formats.tflite.writes import writes
from tensorferry.formats.writing.target import IntegerKernels, Target
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.ops.composites import UPSAMPLING
from tensorferry.ir.semantics.arguments import is_hybrid
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.quantization.schemes import SCHEMES
from tensorferry.rewrite import op, rule, var
from tensorferry.rewrite.decompositions.axes import along_last_axis
from tensorferry.rewrite.engine.passes import applying
from tensorferry.rewrite.lower.indices import wrap_indices
from tensorferry.rewrite.lower.integers import align_operands, rescale_pools, to_signed
from tensorferry.rewrite.lower.legalize import decompose
from tensorferry.rewrite.lower.lookups import look_up_before_dequantizing
from tensorferry.rewrite.lower.while_loops import recurrent_as_loop


def concat_batches(b: Builder, concat: Node, most: int) -> Value | None:
    parts, axis = concat.inputs, concat.attrs["axis"]
    if len(parts) <= most:
        return None
    batches = [parts[start : start + most] for start in range(0, len(parts), most)]
    joined = [
        b.stored_as(b.Concat(*batch, axis=axis), concat.output.quant) if len(batch) > 1 else batch[0]
        for batch in batches
    ]
    return b.Concat(*joined, axis=axis)


@rule(op.Concat(...))
def concat_in_batches(b: Builder, root: Node) -> Value | None:
    """Concat(many) -> Concat(Concat(some), Concat(some), ...)"""
    return concat_batches(b, root, MOST_JOINED)


_LEAST_FLOOR = 1e-12


@rule(op["L2Normalization", "LpNormalization"](var.x))
def l2_norm_on_last_axis(b: Builder, root: Node, x: Value) -> list[Value] | Value | None:
    """L2Normalization(x, floor) -> the same on the last axis, of x scaled so that the floor is TFLite's"""
    floor = root.attrs.get("floor", _LEAST_FLOOR)
    if root.attrs.get("p", 2) != 2 or not _LEAST_FLOOR * 0.99 <= floor <= 1 or x.dtype != "float32":
        return None
    if moved := along_last_axis(b, root, x):
        return moved
    # A quantized vector is either zero or at least one step long.
    is_above_both = x.quant and x.quant.scale.min() >= max(floor, L2_FLOOR)
    is_same = is_above_both or math.isclose(floor, L2_FLOOR, rel_tol=1e-6)
    return b.L2Normalization(x if is_same else b.Mul(x, L2_FLOOR / floor), floor=L2_FLOOR)


@rule(op.Requantize(op.Transpose(var.x).named("moving")))
def transpose_signed_bytes(b: Builder, root: Node, moving: Node, x: Value) -> Value | None:
    """Requantize(Transpose(a uint8 input)) -> Transpose(Requantize(it)), since TFLite Micro transposes no uint8"""
    quant = root.output.quant
    if x.producer or x.stored_dtype != "uint8" or not quant or quant.axis is not None:
        return None
    return b.rebuild(moving, [b.requantize(x, quant)])[0]


def _keep_halves(graph: Graph) -> None:
    graph.half_weights |= any(value.is_constant and value.dtype == "float16" for value in graph.values)


def _show_hybrid_layers(graph: Graph) -> None:
    """The check must see such layers, and LiteRT shows none beside a custom operator."""
    if any(map(is_hybrid, graph.nodes)):
        decompose(graph, lambda node: node.op != UPSAMPLING)


def _sign_if_needed(graph: Graph) -> None:
    if any(map(_needs_signed_kernel, graph.nodes)):
        to_signed(graph)


def _needs_signed_kernel(node: Node) -> bool:
    if node.op not in WEIGHTED or not (x := node.inputs[0].quant) or not (w := node.inputs[1].quant):
        return False
    return "uint8" in (x.dtype, w.dtype) and (
        x.dtype != w.dtype or w.axis is not None or node.attrs.get("group", 1) > 1
    )


TARGET = Target(
    writes,
    rules=[concat_in_batches, l2_norm_on_last_axis, select_each_class, suppress_each_class, recurrent_as_loop],
    is_channels_last=True,
    wrap_indices=wrap_indices,
    schemes={"uint8": dataclasses.replace(SCHEMES["uint8"], has_groups=False)},
    holds="blocks",
    prepare=[applying(look_up_before_dequantizing), _keep_halves, _show_hybrid_layers, rescale_pools],
    integers=IntegerKernels(runs_quantized, [_sign_if_needed, applying(transpose_signed_bytes), align_operands]),
    finish=[note_widened],
)
