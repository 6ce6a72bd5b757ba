"""The graph: ONNX's operators at opset 21, a few of our own, and quantization on values."""

from tensorferry.ir import ops
from tensorferry.ir.builder import Builder
from tensorferry.ir.dims import Dim, Shape
from tensorferry.ir.graph import Graph, State
from tensorferry.ir.nodes import Node, Origin, Value
from tensorferry.ir.quantization import Quantization
from tensorferry.ir.types import Array, DType

__all__ = [
    "Array",
    "Builder",
    "DType",
    "Dim",
    "Graph",
    "Node",
    "Origin",
    "Quantization",
    "Shape",
    "State",
    "Value",
    "ops",
]
