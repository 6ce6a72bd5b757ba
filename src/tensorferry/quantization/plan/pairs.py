"""Inputs and outputs that look like state which the caller feeds back."""

from __future__ import annotations

import re

from tensorferry.ir import Graph, Value
from tensorferry.ir.graph import nodes_between

_DIRECTIONS = re.compile(r"in(?:put)?s?|out(?:put)?s?|new|next|prev(?:ious)?|old|past|present|updated|[^a-z0-9]|n$")
_STATE_WORDS = re.compile(r"state|hidden|cell|cache|memory|^[hc]_?\d*$")


def state_warnings(graph: Graph) -> list[str]:
    """The two sides of such a pair get scales of their own, so copying one into the other gives noise."""
    free, pairs = [y for y in graph.outputs if y.dtype == "float32"], []
    for x in graph.inputs if len(graph.inputs) > 1 else ():
        alike = [y for y in free if _has_shape_of(x, y) and any(x in node.inputs for node in nodes_between((), [y]))]
        named = [y for y in alike if _stem(x) and _stem(x) == _stem(y)]
        later = [y for y in alike if x is not graph.inputs[0] and y is not graph.outputs[0]]
        likely = later or (alike if _is_called_state(x) else [])
        if found := named or likely:
            pairs.append(f"--state {x.label}={found[0].label}")
            free.remove(found[0])
    warning = (
        "warning: some inputs and outputs look like state that is fed back, and each now has a scale of its own; "
        f"if they are, give {' '.join(pairs)}"
    )
    return [warning] if pairs else []


def _has_shape_of(x: Value, y: Value) -> bool:
    if x.dtype != y.dtype or x.dims is None or y.dims is None:
        return x.dtype == y.dtype
    sizes = zip(x.dims, y.dims, strict=False)
    return x.rank == y.rank and all(a == z or isinstance(a, str) or isinstance(z, str) for a, z in sizes)


def _stem(value: Value) -> str:
    return _DIRECTIONS.sub("", value.label.lower().removesuffix(":0"))


def _is_called_state(x: Value) -> bool:
    return bool(_STATE_WORDS.search(x.label.lower()))
