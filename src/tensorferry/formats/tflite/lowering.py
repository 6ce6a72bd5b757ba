"""From the simplified graph to one whose every node is a TFLite operator."""

from __future__ import annotations

from collections import Counter

from tensorferry.formats.tflite.integers import runs_quantized
from tensorferry.formats.tflite.suppression import suppress_each_class
from tensorferry.formats.tflite.writes import writes
from tensorferry.formats.tflite.writes.movement import MOST_JOINED
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.ops.composites import UPSAMPLING
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.rewrite import apply_rules, op, rule
from tensorferry.rewrite.lower.indices import wrap_indices
from tensorferry.rewrite.lower.integers import align_operands, to_signed
from tensorferry.rewrite.lower.legalize import decompose, fall_back_to_float, lower, lower_to_channels_last
from tensorferry.rewrite.rules.rescaling_pools import rescaling_pool


@rule(op.Concat(...))
def concat_in_batches(b: Builder, root: Node) -> Value | None:
    """Concat(many) -> Concat(Concat(some), Concat(some), ...)"""
    parts, axis = root.inputs, root.attrs["axis"]
    if len(parts) <= MOST_JOINED:
        return None
    batches = [parts[start : start + MOST_JOINED] for start in range(0, len(parts), MOST_JOINED)]
    joined = [
        b.stored_as(b.Concat(*batch, axis=axis), root.output.quant) if len(batch) > 1 else batch[0] for batch in batches
    ]
    return b.Concat(*joined, axis=axis)


_OWN_RULES = [concat_in_batches, suppress_each_class]


def lower_for_tflite(graph: Graph) -> None:
    graph.half_weights |= any(value.is_constant and value.dtype == "float16" for value in graph.values)
    wrap_indices(graph)
    if graph.is_hybrid:  # The check must see the layers, and LiteRT shows none beside a custom operator.
        decompose(graph, lambda node: node.op != UPSAMPLING)
    if graph.is_quantized:
        apply_rules(graph, [rescaling_pool])
    lower_to_channels_last(graph, writes.is_legal, _OWN_RULES)
    writes.require_legal(graph)
    if not graph.is_quantized:
        return
    if any(map(_needs_signed_kernel, graph.nodes)):
        to_signed(graph)
    align_operands(graph)
    if in_float := Counter(node.op for node in fall_back_to_float(graph, runs_quantized)):
        listed = ", ".join(f"{count} {name}" for name, count in in_float.most_common())
        graph.notes.append(
            f"TFLite has no integer kernel for these as they are quantized, so they run in float: {listed}"
        )
    lower(graph, writes.is_legal, _OWN_RULES)
    writes.require_legal(graph)


def _needs_signed_kernel(node: Node) -> bool:
    if node.op not in WEIGHTED or not (x := node.inputs[0].quant) or not (w := node.inputs[1].quant):
        return False
    return "uint8" in (x.dtype, w.dtype) and (
        x.dtype != w.dtype or w.axis is not None or node.attrs.get("group", 1) > 1
    )
