"""The last resort: an operator's own definition."""

from __future__ import annotations

import onnx

from tensorferry.errors import InvalidModelError
from tensorferry.ir import Builder, Node, Value, folding
from tensorferry.ir.limits import check_tensor_size
from tensorferry.ir.onnx.functions import inline_definition
from tensorferry.ir.onnx.protos import STANDARD_DOMAIN
from tensorferry.ir.semantics.registry import OPERATORS
from tensorferry.rewrite import op, rule
from tensorferry.rewrite.folding import fold_built
from tensorferry.rewrite.subgraphs import CONTROL_FLOW, unrolled

_ANY = op.anything()
_FILLING = ("ConstantOfShape", "Expand", "Gather", "Range", "Tile")


@rule(_ANY)
def expand_operator(b: Builder, root: Node) -> list[Value] | None:
    """One of our own operators -> its expansion. A lowered one would only be lowered again."""
    own = OPERATORS.get(root.op)
    return b.expand(root) if own and not own.channels_last and root.op != "Requantize" else None


@rule(_ANY)
def inline_function(b: Builder, root: Node) -> list[Value] | None:
    """An operator that ONNX defines as a function -> its body"""
    if root.op in _SPELLED_BY_US or root.op.rpartition("::")[0] not in ("", STANDARD_DOMAIN):
        return None
    if any(value.container is not None for value in root.inputs):
        return None
    try:
        results = inline_definition(b, root)
    except onnx.checker.ValidationError:
        return None
    return results and fold_built(b, results)


@rule(op[CONTROL_FLOW](...))
def unroll_control_flow(b: Builder, root: Node) -> list[Value] | None:
    """Loop, Scan -> the body for each step; If(condition, f, g) -> Where(condition, f(), g())"""
    try:
        return unrolled(b, root, root.arguments)[: len(root.outputs)]
    except InvalidModelError:
        return None  # A branch may be meant for other shapes.


_SPELLED_BY_US = frozenset({"Clip", "Identity", "Relu"})


@rule(op[_FILLING](...))
def store_filled_tensor(b: Builder, root: Node) -> Value | None:
    """Expand(constant) -> a constant, however large, since the target cannot make it at run time"""
    if not all(value.is_constant for value in root.inputs) or not root.output.is_static:
        return None
    check_tensor_size(root.output.static_shape, root.output.dtype)
    results = folding.fold_constants(root)
    return results[0] if results else None
