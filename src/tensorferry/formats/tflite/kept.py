"""What a TFLite file holds beside its graph, kept for writing it back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorferry.ir import Graph


@dataclass(eq=False)
class Kept:
    """What a file holds beside the graph that was read, for writing it back."""

    path: Path
    model: Any
    subgraph: int
    buffers: list[memoryview | None]
    signature: Any = None
    boundary: list[tuple[Any, ...]] = field(default_factory=list)
    default_shapes: dict[str, list[int]] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    """The signature's name for each input and output."""
    handles: dict[str, Any] = field(default_factory=dict)
    """The options of each variable's VAR_HANDLE."""
    initializers: list[int] = field(default_factory=list)
    """The subgraphs that CALL_ONCE runs."""


@dataclass(eq=False)
class Verbatim:
    """An operator as the file has it. Its last results are what it leaves in its variable inputs."""

    code: Any
    operator: Any
    intermediates: list[Any]
    variables: int
    types: list[int]


def boundary_of(graph: Graph) -> list[tuple[Any, ...]]:
    return [(value.name, value.stored_dtype, value.quant, value.origin) for value in (*graph.inputs, *graph.outputs)]


def signature_key(kept: Kept | None) -> str:
    """Of the graph that is converted."""
    return str(kept.signature.signatureKey.decode(errors="replace")) if kept and kept.signature else "serving_default"
