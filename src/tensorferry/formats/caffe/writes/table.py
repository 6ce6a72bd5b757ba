"""The writer's table, and what its entries share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.tables import Emit, WriterTable
from tensorferry.ir import Array, Node, Value


@dataclass(eq=False)
class Step:
    """A layer. As a bottom of another, it stands for its top.

    A bottom may lie before the node's own input, and then what only led from there to the node is not written.
    """

    type: str
    bottoms: Sequence[Value | Step]
    parameters: dict[str, Any] = field(default_factory=dict)
    blobs: Sequence[Array] = ()

    @classmethod
    def emitted(cls, emit: Emit) -> Step:
        """The constants among the inputs are its weights."""
        inputs = list(filter(None, emit.inputs))
        blobs = [value.array for value in inputs if value.is_constant]
        return cls(emit.op, [value for value in inputs if not value.is_constant], dict(emit.attrs), blobs)

    @property
    def values(self) -> list[Value]:
        """What it reads of the graph, also through other steps."""
        return [value for item in self.bottoms for value in (item.values if isinstance(item, Step) else [item])]


class _Table(WriterTable[Step]):
    def translate(self, node: Node) -> Step:
        step = super().translate(node)
        tensors = step.values if node.op in ("Greater", "Less") else [*step.values, node.output]
        is_reshape = step.type in ("Reshape", "Split")
        require(is_reshape or node.output.rank > 1, "OpenCV mistakes tensors of fewer than two axes")
        for value in tensors:
            require(value.dtype == "float32", f"Caffe has only float32, not {value.dtype}")
            require(not value.is_constant, "its data is a constant")
            require(value.is_static and value.elements, "Caffe needs fixed sizes above 0")
        return step


writes = _Table("Caffe")


def reshaped(x: Value | Step, shape: Sequence[int]) -> Value | Step:
    if isinstance(x, Value) and x.shape == tuple(shape):
        return x
    return Step("Reshape", [x], {"shape": {"dim": tuple(shape)}})


def unless(value: Any, default: Any) -> Any:
    """A parameter, which is left out if it has its default."""
    return None if value == default else value
