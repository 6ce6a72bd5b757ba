"""Steps that fit a quantized graph to one runtime's kernels. None of them changes its numbers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tflite.writes.table import OperatorTable
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics.arguments import is_hybrid
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.quantization.boundary import store_boundary_as_inside
from tensorferry.rewrite import op, optional, rule, var, weight
from tensorferry.rewrite.engine.passes import graph_pass

_LEAST_WEIGHT = -127


def _has_four_bits(node: Node) -> bool:
    w = node.inputs[1].quant if node.op in WEIGHTED else None
    return bool(w and w.bits == 4 and not w.block_size and node.inputs[1].is_constant)


@rule(op.Dense(var.x.where(lambda x: x.quant), weight.w, optional(var.bias)).where(_has_four_bits))
def dense_as_convolution(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """Dense(x) -> Reshape(Conv2D(Reshape(x))), which in TFLite Micro takes 4 bits with a scale for each filter"""
    if not w.quant or w.quant.axis is None:
        return None
    filters = Value.constant(w.stored[:, None, None], w.name, quant=w.quant)
    y = b.Conv2D(b.reshape(x, (1, 1, -1, w.size(1))), filters, bias, clamp=root.attrs["clamp"])
    return b.reshape(b.stored_as(y, root.output.quant), root.output.shape, x)


@graph_pass
def store_four_bits_as_bytes(graph: Graph, table: OperatorTable) -> Iterator[str]:
    """Where the runtime has no kernel for them."""
    unfit = [node for node in graph.nodes if _has_four_bits(node) and not table.takes_node(node)]
    for w in dict.fromkeys(node.inputs[1] for node in unfit):
        w.quant = w.quant and w.quant.changed(bits=8)
        yield w.label
    if unfit:
        graph.notes.append(f"{table.title} has no 4-bit kernel for {len(unfit)} layers, whose weights take a byte each")


@graph_pass
def centre_dynamic_weights(graph: Graph) -> Iterator[str]:
    """Dense(x, w with zero points) -> Dense(x, w without) - Sum(x) * zero points, as the dynamic-range kernel needs."""
    raised = 0
    for node in (node for node in graph.nodes if node.op == "Dense" and is_hybrid(node)):
        (x, w), b = node.inputs[:2], Builder(node.name)
        if not (w.is_constant and w.quant and w.quant.bits == 8) or w.quant.block_size or w.quant.axis == 1:
            continue
        quant, integers = w.quant.as_signed(w.stored)
        if w.stored_dtype == "uint8" or not quant.is_symmetric:
            raised += int(np.count_nonzero(integers < _LEAST_WEIGHT))
            centred = Value.constant(np.maximum(integers, _LEAST_WEIGHT), w.name, quant=quant.changed(zero_point=0))
            y, offsets = b.Dense(x, centred, node.argument(2)), np.resize(quant.zero_point * quant.scale, w.size(0))
            y = b.Sub(y, b.Mul(b.ReduceSum(x, [-1]), offsets.astype(np.float32))) if offsets.any() else y
            graph.replace(node.output, b.clamp(y, node.attrs["clamp"]))
            yield node.name
    if raised:
        graph.notes.append(
            f"LiteRT's dynamic-range kernels lack the least integer, so {raised} weights are a step higher"
        )


@graph_pass
def sign_weights_of_float_layers(graph: Graph) -> Iterator[str]:
    """XNNPACK dequantizes only int8 as it loads a model."""
    for w in graph.values:
        is_of_floats = not any(x.quant and not x.is_constant for node in w.uses for x in (*node.inputs, *node.outputs))
        if w.is_constant and w.quant and w.quant.dtype == "uint8" and w.quant.bits == 8 and is_of_floats:
            w.quant, w.data = w.quant.as_signed(w.stored)
            yield w.label


def require_integers(graph: Graph) -> None:
    if not any(value.quant and not value.is_constant for value in graph.values):
        hint = "add --quantize int8 and --calibration"
        raise UnsupportedError("the Ethos-U computes on quantized integers only", hint=hint)


def give_integers_at_the_boundary(graph: Graph) -> None:
    """Converting floats would be work for the CPU."""
    if changed := store_boundary_as_inside(graph):
        graph.notes.append(
            f"the Ethos-U has no floats, so these are integers, with the scales above: {', '.join(changed)}"
        )
