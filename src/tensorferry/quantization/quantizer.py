"""Quantizes a simplified graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tensorferry.errors import UnsupportedError
from tensorferry.execute.samples import Sample
from tensorferry.ir import Graph
from tensorferry.quantization.options import QuantizeOptions


@dataclass
class Quantized:
    graph: Graph
    """With float inputs and outputs, where the source had them."""
    samples: list[Sample] = field(default_factory=list)
    """A few calibration samples, for the check."""
    facts: dict[str, Any] = field(default_factory=dict)
    """The summary's `quantization` key."""
    rows: dict[str, str] = field(default_factory=dict)
    """The same for people."""


def quantize_graph(graph: Graph, scheme: str, options: QuantizeOptions, target: str | None = None) -> Quantized:
    """`graph` is left as it is. `target` names the format that the result is for, if that is known."""
    raise UnsupportedError(f"there is no quantization scheme '{scheme}'")
