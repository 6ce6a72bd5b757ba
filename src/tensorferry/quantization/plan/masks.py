"""Attention masks that integers can hold, for runtimes that should use no floats."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.walks import source_of

DEEPEST_LOGIT = -1000.0
"""Anything lower stands for minus infinity."""
_SHALLOW_MASK = np.float32(-256)
"""Far more than scores differ by, and yet 16 bits hold it in fine steps."""
_MASKING = MOVEMENT | {"Add", "Mul", "Sub", "Where"}


def raise_masks(graph: Graph) -> list[Node]:
    """Gives the nodes from each mask's sum to its softmax, which need 16 bits."""
    wide: list[Node] = []
    raised: dict[Value, Value] = {}
    for softmax in (node for node in graph.nodes if node.op == "Softmax"):
        path, x = [softmax], source_of(softmax.inputs[0])
        while (node := x.produced_by("Add", "Where")) and len(x.uses) == 1 and not x.is_output:
            terms = [term for term in node.inputs if term.dtype == "float32"]
            masks = [term for term in terms if _is_mask(term)]
            if len(masks) != 1:
                break
            mask, scores = masks[0], next(term for term in terms if term is not masks[0])
            if node.op == "Where" and node.inputs[0].is_constant and mask.is_constant:
                # A sum does the same, and the Ethos-U cannot select.
                is_seen = node.inputs[0].array == (scores is node.inputs[1])
                graph.replace(x, total := Builder(node.name).Add(scores, ~is_seen * _SHALLOW_MASK))
                path += filter(None, [total.producer])
            else:
                raised[mask] = raised.get(mask) or _shallow(mask)
                node.replace_input(mask, raised[mask])
                path.append(node)
            x = source_of(scores)
        wide += path if len(path) > 1 else []
    return wide


def _shallow(mask: Value) -> Value:
    if mask.is_constant:
        return Value.constant(np.maximum(mask.array, _SHALLOW_MASK), mask.name)
    return Builder(mask.label).Max(mask, _SHALLOW_MASK)


def _is_mask(value: Value) -> bool:
    """Whether it is made from minus infinity, and from no layer's result."""
    ends, pending = [], [value]
    for x in pending:
        if x.producer and x.producer.op in _MASKING:
            pending += [other for other in x.producer.inputs if other.dtype == "float32" and other not in pending]
        else:
            ends.append(x)
    is_deep = any(x.is_constant and x.array.min(initial=0) < DEEPEST_LOGIT for x in ends)
    return is_deep and not any(x.producer and x.producer.op != "Cast" for x in ends)
