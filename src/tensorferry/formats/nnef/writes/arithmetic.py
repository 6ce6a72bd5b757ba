"""Element-wise operations, reductions and products."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.nnef.reads.arithmetic import ELEMENTWISE, REDUCTIONS
from tensorferry.formats.nnef.writes.table import (
    TYPE_NAMES,
    broadcast,
    invocation,
    is_literal,
    require_floats,
    row,
    with_axes,
    writes,
)
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import BROADCASTING

# tract has neither rcp nor silu, and the standard's softplus overflows.
_ELEMENTWISE = {op: name for name, op in ELEMENTWISE.items() if name not in ("rcp", "silu", "softplus")}
_REDUCTIONS = {op: name for name, op in REDUCTIONS.items() if name not in ("all_reduce", "any_reduce")}
_OF_ANY_TYPE = ("And", "Identity", "Not", "Or", "Where")


@writes(*_ELEMENTWISE)
def elementwise(node: Node) -> Emit:
    require(node.op not in ("Max", "Min") or len(node.inputs) == 2, "it takes two inputs")
    if node.op not in _OF_ANY_TYPE:
        require_floats(*node.inputs)
    operands = [broadcast(value, node.output.rank) if node.op in BROADCASTING else value for value in node.inputs]
    return invocation(_ELEMENTWISE[node.op], *operands)


@writes("Requantize")
def requantize(node: Node) -> Emit:
    return invocation("copy", node.inputs[0])


@writes("Cast")
def cast(node: Node) -> Emit:
    x = node.inputs[0]
    kinds = TYPE_NAMES.get(x.dtype.name), TYPE_NAMES.get(node.output.dtype.name)
    if kinds[0] == kinds[1]:
        return invocation("copy", x)
    if kinds == ("logical", "scalar"):
        return invocation("select", x, 1.0, 0.0)
    return invocation("ne", x, 0.0) if kinds == ("scalar", "logical") else invocation(f"cast<{kinds[1]}>", x)


@writes("Clip")
def clamp(node: Node) -> Emit:
    bounds = arguments.clamp_bounds(node)
    if not bounds or not all(map(is_literal, bounds)) or bounds[0] > bounds[1]:
        raise UnsupportedError("its bounds must be two finite numbers")
    require_floats(node.output)
    return invocation("clamp", node.inputs[0], *bounds)


@writes("LeakyRelu")
def leaky_relu(node: Node) -> Emit:
    return invocation("leaky_relu", node.inputs[0], alpha=float(node.attrs["alpha"]))


@writes("Elu")
def elu(node: Node) -> Emit:
    require(node.attrs["alpha"] == 1, "tract ignores its alpha")
    return invocation("elu", node.inputs[0])


@writes("Softmax")
def softmax(node: Node) -> Emit:
    return invocation("softmax", node.inputs[0], axes=[node.attrs["axis"]])


@writes(*_REDUCTIONS)
def reduction(node: Node) -> Emit:
    axes = arguments.reduced_axes(node)
    require(axes and node.attrs["keepdims"], "it needs constant axes, and keeps them")
    require_floats(node.output)
    return invocation(_REDUCTIONS[node.op], node.inputs[0], axes=axes)


@writes("ArgMax", "ArgMin")
def search(node: Node) -> Emit:
    require(node.attrs["keepdims"] and not node.attrs["select_last_index"], "it keeps its axis, and finds the first")
    require_floats(node.inputs[0])
    return invocation(f"{node.op.lower()}_reduce", node.inputs[0], axes=[node.attrs["axis"]])


@writes("BatchNormalization")
def batch_normalization(node: Node) -> Emit:
    x, gain, offset, mean, variance = node.inputs
    require(not node.attrs["training_mode"] and x.rank > 1, "it is set to training, or has no channels")
    require_floats(*node.inputs)
    parameters = [operand for value in (mean, variance, offset, gain) for operand in row(value)]
    return invocation("batch_normalization", x, *parameters, epsilon=float(node.attrs["epsilon"]))


@writes("Dense")
def linear(node: Node) -> Emit:
    x, w, bias = node.inputs[0], node.inputs[1], node.argument(2)
    require(x.rank == 2 and (not bias or bias.shape == w.shape[:1]), "it takes a matrix, and one bias a column")
    require_floats(x)
    return invocation("linear", x, w, *row(bias))


@writes("MatMul")
def matmul(node: Node) -> Emit:
    require(min(value.rank for value in node.inputs) > 1, "it takes no vectors")
    require_floats(node.output)
    return invocation("matmul", *(with_axes(value, node.output.rank) for value in node.inputs))
