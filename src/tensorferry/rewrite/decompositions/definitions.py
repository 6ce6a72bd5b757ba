"""The last resort: an operator's own definition."""

from __future__ import annotations

import onnx

from tensorferry.errors import InvalidModelError
from tensorferry.ir import Builder, Node, Value, constants
from tensorferry.ir.functions import inline_branches, inline_definition
from tensorferry.ir.limits import check_tensor_size
from tensorferry.ir.operators import OPERATORS
from tensorferry.ir.protos import CAPTURES, IF, STANDARD_DOMAIN
from tensorferry.rewrite import op, rule
from tensorferry.rewrite.folding import fold_built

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
    try:
        results = inline_definition(b, root)
    except onnx.checker.ValidationError:
        return None
    return results and fold_built(b, results)


@rule(op[IF](...))
def compute_both_branches(b: Builder, root: Node) -> list[Value] | None:
    """If(condition, f, g) -> Where(condition, f(), g())"""
    outer = dict(zip(root.attrs.get(CAPTURES, ()), root.inputs[1:], strict=True))
    try:
        return fold_built(b, inline_branches(b, root.inputs[0], root.attrs, outer))
    except InvalidModelError:
        return None  # One branch is meant for other shapes.


_SPELLED_BY_US = frozenset({"Clip", "Identity", "Relu"})


@rule(op[_FILLING](...))
def store_filled_tensor(b: Builder, root: Node) -> Value | None:
    """Expand(constant) -> a constant, however large, since the target cannot make it at run time"""
    if not all(value.is_constant for value in root.inputs) or not root.output.is_static:
        return None
    check_tensor_size(root.output.static_shape, root.output.dtype)
    results = constants.fold_constants(root)
    return results[0] if results else None
