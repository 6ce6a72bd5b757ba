"""The one sequence that takes a simplified graph to one that a target can hold."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import UnsupportedError
from tensorferry.formats.writing.float_notes import QuantizedLayers, note_float_layers
from tensorferry.formats.writing.target import IntegerKernels, Step, Target
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.arguments import keeps_quantization, may_count_from_end
from tensorferry.ir.types import Perm, inverse, permuted
from tensorferry.rewrite.layout.images import LAYOUTS, image_layouts, transpose_boundary
from tensorferry.rewrite.lower.integers import dequantize_weights, fall_back_to_float, lacking_kernels
from tensorferry.rewrite.lower.legalize import lower, lower_to_channels_last
from tensorferry.rewrite.simplify import simplify


def lower_to_target(graph: Graph, target: Target) -> None:
    """In place. Raises `UnsupportedError` with all that is in the way."""
    if graph.state and not target.keeps_state:
        raise UnsupportedError(f"{target.table.title} cannot keep state between calls")
    _run(graph, target.requirements)
    has_new_weights = _store_weights(graph, target)
    moved = _move_images(graph, target)
    if has_new_weights or moved:
        simplify(graph)
    quantized = QuantizedLayers(graph)
    _run(graph, target.prepare)
    _legalize(graph, target)
    if _run(graph, target.refine):
        _legalize(graph, target)
    _require_legal(graph, target)
    in_float = quantized.spelled_in_floats(graph)
    if not target.integers:
        in_float += quantized.run_in_float(graph)
    elif graph.is_quantized:
        in_float += _fit_integer_kernels(graph, target.integers, target.table.title)
        _legalize(graph, target)
        _require_legal(graph, target)
    note_float_layers(graph, target.table.title, in_float)
    _run(graph, target.finish)
    if target.converts_images:
        for place, perm in moved.items():
            transpose_boundary(graph, _boundary(graph)[place], inverse(perm))


def _run(graph: Graph, steps: Sequence[Step]) -> bool:
    results = [step(graph) for step in steps]
    return any(results)


def _boundary(graph: Graph) -> list[Value]:
    return [*graph.inputs, *graph.outputs]


def _store_weights(graph: Graph, target: Target) -> bool:
    """As floats, where the target cannot hold their integers."""
    title, is_float = target.table.title, target.holds == "floats"
    quantized = {value: value.quant for value in graph.values if value.quant}
    if is_float and not all(value.is_constant for value in quantized):
        raise UnsupportedError(
            f"{title} cannot hold a quantized model", hint="convert the float model that it came from"
        )
    unfit = [value for value, quant in quantized.items() if is_float or (quant.block_size and target.holds != "blocks")]
    if not unfit:
        return False
    lacking = "quantized weights" if is_float else "weights that are quantized in blocks"
    if not dequantize_weights(graph, unfit):
        raise UnsupportedError(f"{title} cannot hold {lacking}")
    graph.notes.append(f"{title} cannot hold {lacking}, so they are stored as float32")
    return True


def _move_images(graph: Graph, target: Target) -> dict[int, Perm]:
    """Gives how each input or output was transposed, by its place among them."""
    if not target.image_layout:
        return {}
    wanted, layouts = LAYOUTS[target.image_layout], image_layouts(graph)
    images = {place: value for place, value in enumerate(_boundary(graph)) if layouts.get(value, wanted) != wanted}
    if images and not target.converts_images:
        names = ", ".join(value.label for value in images.values())
        graph.notes.append(
            f"{target.table.title}'s images are {target.image_layout.upper()}, so these are too: {names}"
        )
    moved = {place: permuted(inverse(layouts[value]), wanted) for place, value in images.items()}
    for place, perm in moved.items():
        transpose_boundary(graph, _boundary(graph)[place], perm)
    return moved


def _legalize(graph: Graph, target: Target) -> None:
    """Negative indices are a matter of legality, so that those which unrolling brings to light are wrapped too."""

    def is_legal(node: Node) -> bool:
        if target.wrap_indices and may_count_from_end(node):
            return False
        return node.op in target.passing or target.table.is_legal(node)

    rules = [*filter(None, [target.wrap_indices]), *target.rules]
    (lower_to_channels_last if target.is_channels_last else lower)(graph, is_legal, rules)


def _require_legal(graph: Graph, target: Target) -> None:
    target.table.require_legal(graph)
    if target.wrap_indices and (gathers := list(filter(may_count_from_end, graph.nodes))):
        problems = [f"{node}: its indices may be negative" for node in gathers]
        raise UnsupportedError(f"{target.table.title} does not count indices from the end", problems=problems)


def _fit_integer_kernels(graph: Graph, kernels: IntegerKernels, title: str) -> list[str]:
    """Gives the operators that now compute in float."""
    _run(graph, kernels.steps)
    lacking = lacking_kernels(graph, kernels.runs)
    computing = [node.op for node in lacking if not keeps_quantization(node)]
    if lacking and not fall_back_to_float(graph, lacking):
        raise UnsupportedError(f"{title} has no integer kernel for these", problems=map(str, lacking))
    return [] if kernels.is_float_faster else computing
