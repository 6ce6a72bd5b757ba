"""The graph: ONNX's operators at opset 21, a few of our own, and quantization on values."""

from tensorferry.ir.builder import Builder
from tensorferry.ir.graph import Graph, State
from tensorferry.ir.nodes import Node, Origin, Value
from tensorferry.ir.ops import channels_last, vocabulary
from tensorferry.ir.quantization import Quantization
from tensorferry.ir.types import Array, Dim, DType, Shape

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
    "channels_last",
    "vocabulary",
]
