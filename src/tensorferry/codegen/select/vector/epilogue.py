"""The element-wise layers after a float product, which its kernel applies while its results are in the cache."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorferry.codegen.select.portable.arithmetic import function_name
from tensorferry.codegen.select.steps import Operand, Placeholders, Scratch
from tensorferry.codegen.select.structs import Function, Interval
from tensorferry.errors import Declined
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.semantics.families import RESHAPES, op_names
from tensorferry.ir.walks import source_of

ACTIVATIONS = op_names("Clip Gelu HardSigmoid HardSwish LeakyRelu Relu Sigmoid Swish Tanh")
JOINS = op_names("Add ClampedAdd ClampedMul Mul")
PRODUCTS = ("Conv2D", "Dense", "DepthwiseConv2D")
UNBOUNDED = Interval(*NO_CLAMP)
_NO_FUNCTION = Function(0, 0, UNBOUNDED)


@dataclass(frozen=True)
class Epilogue:
    """In the order in which they are applied."""

    activates: bool = False
    function: Function = _NO_FUNCTION
    adds: bool = False
    multiplies: bool = False
    interval: Interval = UNBOUNDED


class Ending(NamedTuple):
    """What becomes of a layer's sums."""

    layer: Node
    epilogue: Epilogue
    y: Value
    other: Value
    """The second operand of a sum or a product. Without one it is `y`, and is not read."""
    activation: str = "clip"

    @classmethod
    def of(cls, layer: Node) -> Ending:
        return cls(layer, Epilogue(), layer.output, layer.output)

    def operands(self, w: Array, channels: Array, scratch: int) -> dict[str, Operand]:
        """As the kernels take them."""
        x = self.layer.inputs[0]
        return {"x": x, "w": w, "channels": channels, "other": self.other, "scratch": Scratch(scratch), "y": self.y}

    @property
    def placeholders(self) -> Placeholders:
        return {"ACTIVATION": self.activation}


def ending_at(root: Node) -> Ending:
    """For `layer`, `activation(layer)`, and either of them plus or times another tensor."""
    if root.output.stored_dtype != "float32" or any(x.quant for x in root.inputs):
        raise Declined("an epilogue is for floats")
    if root.op in PRODUCTS:
        return Ending.of(root)
    if root.op in ACTIVATIONS:
        layer = _sole_source(root.inputs[0], *PRODUCTS)
        epilogue = Epilogue(activates=True, function=Function.of(root))
        return Ending(layer, epilogue, root.output, root.output, function_name(root))
    if root.op not in JOINS or len({x for x in root.inputs if x.elements == root.output.elements}) != 2:
        raise Declined("it does not join two whole tensors")
    for x, other in (root.inputs[::-1], root.inputs):
        try:
            before = ending_at(_sole_source(x, *PRODUCTS, *ACTIVATIONS))
        except Declined:
            continue
        adds = function_name(root) == "add"
        epilogue = replace(before.epilogue, adds=adds, multiplies=not adds, interval=Interval.of(root))
        return before._replace(epilogue=epilogue, y=root.output, other=other)
    raise Declined("it does not follow a product")


def _sole_source(x: Value, *ops: str) -> Node:
    source = source_of(x, lambda node: node.op in RESHAPES and node.output.sole_consumer)
    if not (node := source.produced_by(*ops)) or not source.sole_consumer:
        raise Declined("what it reads is needed elsewhere, or does not come from a product")
    return node
