"""The graph that is quantized, and the scheme of each of its operators before any sample is seen."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from tensorferry.data import Dataset
from tensorferry.ir import Graph, Node
from tensorferry.ir.naming import assign_names
from tensorferry.ir.semantics.families import NORMS
from tensorferry.quantization.plan.features import first_layers, scales_by_feature, standardize
from tensorferry.quantization.plan.masks import raise_masks
from tensorferry.quantization.plan.norms import spell_norms
from tensorferry.quantization.plan.placement import Placement
from tensorferry.quantization.plan.regions import float_regions
from tensorferry.quantization.schemes import Scheme


class Forms(NamedTuple):
    placement: Placement
    norm_inputs: set[str]
    """The names of the tensors that normalizations read."""
    notes: list[str]


def first_forms(graph: Graph, scheme: Scheme, whole: Collection[str], samples: Dataset | None) -> Forms:
    """For a prepared graph, which it changes. The layers in `whole` are not spelled out."""
    chosen: dict[Node, Scheme | None] = {}
    norm_inputs, notes = {node.inputs[0].name for node in graph.nodes if node.op in NORMS}, []
    is_narrow = scheme.activations and scheme.activations.bits <= 8
    for layer in first_layers(graph, samples) if samples and is_narrow and not graph.state else ():
        if not scheme.needs_integer_outputs:
            chosen |= dict.fromkeys(standardize(layer))
        elif layer.is_uneven or any(map(scales_by_feature, layer.before)):
            notes.append(
                "warning: the input's features differ widely in size, and one integer scale loses the small ones; "
                "standardize them before the model, or let its input be float"
            )
    if chosen:
        notes.append("the input's features differ widely in size, so they are standardized in float before rounding")
    if scheme.spells_norms:
        wide = scheme.wider or scheme
        chosen |= dict.fromkeys([*spell_norms(graph, whole, wide), *raise_masks(graph)], wide)
    assign_names(graph)
    exceptions = float_regions(graph, scheme) if scheme.float_regions != "none" else {}
    exceptions |= {node.output.name: own for node, own in chosen.items()}
    return Forms(Placement(graph, dataclasses.replace(scheme, exceptions=exceptions), {}), norm_inputs, notes)
