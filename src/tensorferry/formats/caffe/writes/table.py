"""The writer's table, and what its entries share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.ir import Array, Node, Value


def caffe_layer(
    kind: str, bottoms: Sequence[Value | Emit], parameters: Mapping[str, Any] = {}, blobs: Sequence[Array] = ()
) -> Emit:
    """The arrays among its inputs are its weights."""
    return Emit(kind, [*bottoms, *blobs], parameters)


def with_blobs(emit: Emit) -> Emit:
    """A plugin's layer, whose constant inputs are its weights."""
    inputs = [item.array if isinstance(item, Value) and item.is_constant else item for item in emit.inputs if item]
    return Emit(emit.op, inputs, emit.attrs)


class _Table(WriterTable):
    def translate(self, node: Node) -> Emit:
        step = super().translate(node)
        tensors = step.values_read() if node.op in ("Greater", "Less") else [*step.values_read(), node.output]
        is_reshape = step.op in ("Reshape", "Split")
        require(is_reshape or node.output.rank > 1, "OpenCV mistakes tensors of fewer than two axes")
        for value in tensors:
            require(value.dtype == "float32", f"Caffe has only float32, not {value.dtype}")
            require(not value.is_constant, "its data is a constant")
            require(value.is_static and value.elements, "Caffe needs fixed sizes above 0")
        return step


writes = _Table("Caffe")


def reshaped(x: Value | Emit, shape: Sequence[int]) -> Value | Emit:
    if isinstance(x, Value) and x.shape == tuple(shape):
        return x
    return caffe_layer("Reshape", [x], {"shape": {"dim": tuple(shape)}})


def unless(value: Any, default: Any) -> Any:
    """A parameter, which is left out if it has its default."""
    return None if value == default else value
