"""A detector's last layers. Their few large numbers are what the model is for, and one scale serves those badly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.ir.walks import source_of
from tensorferry.quantization.judge.purposes import Purpose, head_of
from tensorferry.quantization.plan.placement import Placement

_MOST_SHARE, _FEW_WEIGHTS = 0.05, 2**14
"""Of the weights, that heads in float may have."""
_FEWEST_STEPS = 4


def head_nodes(placement: Placement, outputs: Sequence[Value]) -> list[Node]:
    """From these outputs back to the last layers with weights, and with them; none if those are large."""
    found: dict[Node, None] = {}
    pending = list(outputs)
    for value in pending:
        if (node := value.producer) and node not in found:
            found[node] = None
            pending += () if node.op in WEIGHTED else node.inputs

    def weights_in(nodes: Iterable[Node]) -> int:
        return sum(node.inputs[1].elements for node in nodes if node.op in WEIGHTED)

    is_small = weights_in(found) <= max(_MOST_SHARE * weights_in(placement.graph.nodes), _FEW_WEIGHTS)
    is_whole_model = weights_in(found) == weights_in(placement.graph.nodes)
    return [node for node in found if node in placement.schemes] if is_small and not is_whole_model else []


def require_scores_apart(graph: Graph, purposes: Sequence[Purpose]) -> None:
    """Refuse a quantized graph in which boxes leave the scores beside them hardly a step."""
    for value, purpose in zip(graph.outputs, purposes, strict=True):
        concat = head_of(value)
        if not (purpose.part and concat and concat.op == "Concat" and (quant := concat.output.quant)):
            continue
        if _FEWEST_STEPS * float(quant.scale) > 1:
            parts = ",".join(source_of(part, lambda node: node.op == "Requantize").label for part in concat.inputs)
            raise UnsupportedError(
                f"'{value.label}' joins boxes and scores, and in steps of {float(quant.scale):.3g} the scores are lost",
                hint=f"part them with --outputs {parts}",
            )
