"""A detector's last layers. Their few large numbers are what the model is for, and one scale serves those badly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.ir.walks import source_of
from tensorferry.quantization.judge.purposes import head_of, joining_node
from tensorferry.quantization.plan.placement import Placement

_MOST_SHARE, _FEW_WEIGHTS = 0.05, 2**12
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


def require_scores_apart(graph: Graph) -> None:
    """Refuse a quantized graph in which boxes leave the scores beside them hardly a step."""
    for value in graph.outputs:
        concat = joining_node(value)
        if not (concat and (quant := concat.output.quant) and _FEWEST_STEPS * float(quant.scale) > 1):
            continue
        parts = _parts(concat)
        if any((head := head_of(part)) and head.op in ("Sigmoid", "Softmax") for part in parts):
            raise UnsupportedError(
                f"'{value.label}' joins boxes and scores, and in steps of {float(quant.scale):.3g} the scores are lost",
                hint=f"part them with --outputs {','.join(part.label for part in parts)}",
            )


def _parts(concat: Node) -> list[Value]:
    """What it joins, and what those join in turn, unless their parts are alike."""
    found: list[Value] = []
    for x in (x for x in concat.inputs if not x.is_constant):
        head, inner = head_of(x), joining_node(x)
        is_mixed = head and head.op == "Concat"
        found += _parts(inner) if inner and is_mixed else [source_of(x, lambda node: node.op == "Requantize")]
    return found
