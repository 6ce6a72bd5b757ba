"""From the simplified graph to one that a target can hold. The target says what is legal; shared rules do the rest."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.ir import Graph
from tensorferry.rewrite import Rule, apply_rules, rules_in
from tensorferry.rewrite.decompositions import decompositions
from tensorferry.rewrite.engine.driver import NodeTest
from tensorferry.rewrite.lower import channels_last, fusion, hybrid
from tensorferry.rewrite.rules import identities, linear, quantized, shapes
from tensorferry.rewrite.simplify import CLEAN_UP, settle

_TIDY = [*CLEAN_UP, quantized.drop_requantize, quantized.skip_dequantize]
_STARTING_AFFINE = ("Celu", "HardSigmoid")
_RESHAPES = [shapes.reshape_by_constant]


def decompose(graph: Graph, is_legal: NodeTest, own_rules: Sequence[Rule] = ()) -> bool:
    """Spell illegal operators in others, trying `own_rules` before the shared ones. What cannot be spelled stays."""
    illegal = {node.op for node in graph.nodes if not is_legal(node)}
    if not illegal:
        return False
    if "DynamicQuantizeLinear" in illegal:
        apply_rules(graph, [hybrid.dynamic_product_as_hybrid, linear.fold_bias])
    return apply_rules(graph, (), repairs=[*own_rules, *_RESHAPES, *decompositions()], is_legal=is_legal)


def lower(graph: Graph, is_legal: NodeTest, own_rules: Sequence[Rule] = ()) -> None:
    """Decompose, and tidy up without leaving what is legal."""
    if decompose(graph, is_legal, own_rules):
        settle(graph, _TIDY, is_legal)
        decompose(graph, is_legal, own_rules)


def lower_to_channels_last(graph: Graph, is_legal: NodeTest, own_rules: Sequence[Rule] = ()) -> None:
    """`lower` for a target whose table has the lowered operators. Activations are fused where that is legal."""
    repairs = [*own_rules, *rules_in(channels_last)]
    # A scale or a shift that a decomposition starts with can still go into the weights before it.
    if decompose(graph, lambda node: node.op not in _STARTING_AFFINE or is_legal(node), repairs):
        apply_rules(graph, [identities.drop_neutral_operand, linear.fold_affine_into_weights])
    lower(graph, is_legal, repairs)
    if apply_rules(graph, rules_in(fusion), is_legal=is_legal, stay_legal=True):
        settle(graph, _TIDY, is_legal)
