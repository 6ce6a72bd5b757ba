"""The graph that is quantized, and the scheme of each of its operators before any sample is seen."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.quantization.plan.norms import spell_norms
from tensorferry.quantization.plan.placement import Placement
from tensorferry.quantization.plan.preparation import prepare
from tensorferry.quantization.plan.regions import float_regions
from tensorferry.quantization.schemes import Scheme


def first_placement(source: Graph, scheme: Scheme, whole: Collection[str]) -> Placement:
    """The layers in `whole` are not spelled out."""
    graph, exceptions = prepare(source, scheme, whole), {}
    if scheme.has_float_regions:
        exceptions = float_regions(graph, scheme)
    elif scheme.spells_norms:
        arithmetic = spell_norms(graph, whole)
        assign_names(graph)
        exceptions = {node.output.name: scheme.wider for node in arithmetic if scheme.wider}
    return Placement(graph, dataclasses.replace(scheme, exceptions=exceptions), {})
