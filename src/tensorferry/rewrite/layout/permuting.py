"""The operators that work in any layout, and how each is rebuilt on transposed inputs."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import BROADCASTING, REDUCTIONS, UNARY
from tensorferry.ir.types import Perm, inverse, permuted
from tensorferry.rewrite.affine import affine_of

_ALONG_AN_AXIS = frozenset(
    {
        "ArgMax",
        "ArgMin",
        "ChannelShuffle",
        "Concat",
        "Gather",
        "Hardmax",
        "L2Normalization",
        "LogSoftmax",
        "LpNormalization",
        "Softmax",
        "Split",
    }
)
_WITH_CONSTANT_ARGUMENTS = REDUCTIONS | {
    "BatchNormalization",
    "CumSum",
    "Pad",
    "Slice",
    "SymmetricPad",
    "Tile",
}


def data_inputs(node: Node) -> list[Value]:
    """The inputs that have the node's layout."""
    return node.inputs if node.op in BROADCASTING or node.op == "Concat" else node.inputs[:1]


def is_flexible(node: Node) -> bool:
    if node.op in _WITH_CONSTANT_ARGUMENTS:
        if not all(value.is_constant for value in node.inputs[1:]):
            return False
    elif not (node.op in UNARY or node.op in BROADCASTING or node.op in _ALONG_AN_AXIS):
        return False
    if any(value.dims is None for value in (*node.inputs, *node.outputs)):
        return False
    if (node.op == "Gather" and node.inputs[1].rank != 1) or (node.op == "BatchNormalization" and not affine_of(node)):
        return False
    return any(
        not value.is_constant and value.rank == max(v.rank for v in data_inputs(node)) > 1
        for value in data_inputs(node)
    )


def result_perm(node: Node, perm: Perm) -> Perm:
    """How the result is transposed when the inputs are by `perm`."""
    if node.output.rank == len(perm):
        return perm
    return tuple(axis.to for axis in permuted(axes(node), perm) if axis.to is not None)


def permute_node(b: Builder, node: Node, data: Sequence[Value], perm: Perm) -> list[Value]:
    """`node` on `data`, which is its data inputs transposed by `perm`."""
    moved, x, rank = inverse(perm), data[0], len(perm)
    operands = [*data, *node.arguments[len(data) :]]
    if node.op == "Requantize":
        return [b.requantize(x, node.output.quant and node.output.quant.transposed(perm))]
    if node.op in _ALONG_AN_AXIS:
        return b.rebuild(node, operands, axis=moved[node.attrs["axis"]])
    if node.op in REDUCTIONS:
        reduced = sorted(moved[axis] for axis in arguments.reduced_axes(node) or ())
        return b.rebuild(node, [x, reduced or None])
    if node.op == "Pad":
        widths = permuted(arguments.pad_widths(node) or (), perm)
        return b.rebuild(node, [x, [pair[side] for side in (0, 1) for pair in widths], node.argument(2)])
    if node.op == "SymmetricPad":
        pads = node.attrs["pads"]
        return b.rebuild(node, [x], pads=permuted(pads[:rank], perm) + permuted(pads[rank:], perm))
    if node.op == "Slice":
        sliced = b.slice(x, dict(enumerate(permuted(arguments.slices(node) or (), perm))))
        return [b.Identity(x) if sliced is x else sliced]
    if node.op == "Tile":
        return [b.Tile(x, list(permuted(node.inputs[1].ints(), perm)))]
    if node.op == "CumSum":
        return b.rebuild(node, [x, moved[node.inputs[1].ints()[0]]])
    if node.op == "BatchNormalization" and moved[1] != 1 and (affine := affine_of(node)):
        scale, shift = (b.transpose(b.with_rank(Value.constant(a.astype(x.dtype)), rank), perm) for a in affine[1:])
        return [b.Add(b.Mul(x, scale), shift)]
    return b.rebuild(node, operands)
