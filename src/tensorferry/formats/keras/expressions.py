"""The language of `--define`. Python's parser gives a tree, whose nodes become `keras.ops`. Nothing is evaluated."""

from __future__ import annotations

import ast
import difflib
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensorferry.errors import UsageError
from tensorferry.formats.keras.layers import reads
from tensorferry.formats.keras.layers.ops.operands import tensor
from tensorferry.ir import Builder, Value, limits

_LONGEST = 2000
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "Add",
    ast.Sub: "Subtract",
    ast.Mult: "Multiply",
    ast.Div: "Divide",
    ast.FloorDiv: "FloorDivide",
    ast.Mod: "Mod",
    ast.Pow: "Power",
    ast.MatMult: "Matmul",
    ast.BitAnd: "LogicalAnd",
    ast.BitOr: "LogicalOr",
    ast.USub: "Negative",
    ast.UAdd: "Copy",
    ast.Invert: "LogicalNot",
    ast.Eq: "Equal",
    ast.NotEq: "NotEqual",
    ast.Lt: "Less",
    ast.LtE: "LessEqual",
    ast.Gt: "Greater",
    ast.GtE: "GreaterEqual",
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
_TYPES = ("bool", "float32", "int32", "int64", "uint8")
_MODULE = re.compile(r"((tf|tensorflow|keras|ops|K|backend|np|numpy|math|nn|activations)\.)*")


class _Function(NamedTuple):
    op: str
    operands: int = 1
    settings: Sequence[str] = ()
    """In the order in which they may follow the operands without their names."""


def _each(names: str, operands: int = 1, settings: str = "") -> dict[str, _Function]:
    return {name: _Function(name.title().replace("_", ""), operands, settings.split()) for name in names.split()}


FUNCTIONS = {
    **_each("abs ceil cos cosh erf exp expm1 floor log log1p log2 log10 negative reciprocal round rsqrt sign sin sinh"),
    **_each("sqrt square tan tanh arcsin arccos arctan stop_gradient zeros_like ones_like"),
    **_each("elu gelu hard_silu log_sigmoid mish relu relu6 selu sigmoid silu softplus softsign"),
    **_each("leaky_relu", settings="negative_slope"),
    **_each("add subtract multiply divide maximum minimum power matmul arctan2", 2),
    **_each("where", 3),
    **_each("clip", settings="x_min x_max"),
    **_each("sum mean max min prod std var logsumexp", settings="axis keepdims"),
    **_each("softmax log_softmax argmax argmin expand_dims squeeze concatenate stack flip", settings="axis"),
    **_each("cast", settings="dtype"),
    **_each("reshape", settings="newshape"),
    **_each("transpose", settings="axes"),
    "l2_normalize": _Function("Normalize", 1, ["axis", "epsilon"]),
    "identity": _Function("Copy"),
}
_SYNONYMS = {
    "pow": "power",
    "swish": "silu",
    "hard_swish": "hard_silu",
    "clip_by_value": "clip",
    "concat": "concatenate",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "atan2": "arctan2",
    "permute_dimensions": "transpose",
    **{f"reduce_{name}": name for name in ("sum", "mean", "max", "min", "prod", "std", "logsumexp")},
}
_KEYWORDS = {"perm": "axes", "shape": "newshape", "min": "x_min", "max": "x_max"}
_L2_EPSILON = 1e-12
"""TensorFlow's least sum of squares."""


class Expression:
    """Malformed text is refused here, and a name that a layer does not have when it is built."""

    def __init__(self, text: str) -> None:
        self._text = text.strip()
        if len(text) > _LONGEST:
            raise UsageError(f"a definition has at most {_LONGEST:,} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self._text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise UsageError(f"cannot parse the definition {self._text}", hint="write it like x/127.5-1") from None
        self._parameters = [item.arg for item in tree.args.args] if isinstance(tree, ast.Lambda) else None
        self._tree = tree.body if isinstance(tree, ast.Lambda) else tree
        self._check(self._tree, 0)
        self.names = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}

    def _check(self, node: ast.AST, depth: int) -> None:
        if depth > limits.DEEPEST_NESTING:
            raise UsageError(f"a definition is nested at most {limits.DEEPEST_NESTING} deep")
        for part in self._parts(node):
            self._check(part, depth + 1)

    def _parts(self, node: ast.AST) -> Sequence[ast.AST]:
        """Of a node that the language has."""
        match node:
            case ast.Constant(value=item) if (
                item is None or item is ... or isinstance(item, int | float) or (item in _TYPES)
            ):
                return []
            case ast.Name():
                return []
            case ast.Attribute() if _bare_name(node) in (*_CONSTANTS, *_TYPES, "newaxis"):
                return []
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return [node.left, node.right]
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return [node.operand]
            case ast.Compare(ops=[op]) if type(op) in _OPERATORS:
                return [node.left, *node.comparators]
            case ast.Tuple() | ast.List():
                return node.elts
            case ast.Subscript():
                return [node.value, node.slice]
            case ast.Slice():
                return list(filter(None, (node.lower, node.upper, node.step)))
            case ast.Call() if all(item.arg for item in node.keywords):
                _function(node)
                return [*node.args, *(item.value for item in node.keywords)]
        hint = "a power is written **" if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor) else None
        raise UsageError(f"a definition cannot have {ast.get_source_segment(self._text, node)}", hint=hint)

    def build(self, b: Builder, inputs: Sequence[Value], known: Mapping[str, Any]) -> list[Value]:
        """`known` has the layer's settings and weights by name."""
        result = _Building(b, {**_CONSTANTS, **known, **self._inputs_by_name(inputs)}).value(self._tree)
        results = result if isinstance(result, list) else [result]
        if not all(isinstance(item, Value) and not item.is_constant for item in results):
            raise UsageError(f"{self._text} does not depend on the layer's input", hint="that is called x")
        return results

    def _inputs_by_name(self, inputs: Sequence[Value]) -> dict[str, Any]:
        whole = inputs[0] if len(inputs) == 1 else list(inputs)
        if self._parameters is None:
            is_lettered = len(inputs) > 1 and "y" in self.names
            lettered = dict(zip("xyz", inputs, strict=False)) if is_lettered else {"x": whole}
            return {**lettered, **{f"x{place}": x for place, x in enumerate(inputs)}}
        if len(self._parameters) == 1:
            return {self._parameters[0]: whole}
        if len(self._parameters) != len(inputs):
            raise UsageError(f"it has {len(inputs)} inputs, and its definition takes {len(self._parameters)}")
        return dict(zip(self._parameters, inputs, strict=True))


def _dotted_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "(...)"


def _bare_name(node: ast.AST) -> str:
    """Without the module of a framework, so that code can be pasted as it is."""
    return _MODULE.sub("", _dotted_name(node), count=1)


def _function(call: ast.Call) -> _Function:
    name = _bare_name(call.func)
    if isinstance(call.func, ast.Name) and name in ("max", "min") and len(call.args) == 2:
        name += "imum"  # As in Python. In a framework's max, the second argument is an axis.
    if not (found := FUNCTIONS.get(_SYNONYMS.get(name, name))):
        close = difflib.get_close_matches(name, FUNCTIONS, 1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(sorted(FUNCTIONS))}"
        raise UsageError(f"a definition has no function {name}", hint=hint)
    if not found.operands <= len(call.args) <= found.operands + len(found.settings):
        raise UsageError(f"{name} does not take {len(call.args)} arguments without names")
    return found


class _Building(NamedTuple):
    b: Builder
    names: Mapping[str, Any]

    def value(self, node: ast.AST | None) -> Any:
        """A tensor, a number, a list of those, or a part of an index."""
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name) if name not in (*self.names, *_TYPES):
                raise UsageError(f"its definition has the unknown name {name}", hint=f"it has {', '.join(self.names)}")
            case ast.Name(id=name):
                return self.names.get(name, name)
            case ast.Attribute(attr=name):
                return None if name == "newaxis" else _CONSTANTS.get(name, name)
            case ast.Tuple() | ast.List():
                return list(map(self.value, node.elts))
            case ast.Slice():
                return slice(*map(self.value, (node.lower, node.upper, node.step)))
            case ast.Subscript():
                whole, key = self.value(node.value), self.value(node.slice)
                return whole[key] if isinstance(whole, list) else self._apply("GetItem", [whole, key], {})
            case ast.UnaryOp():
                return self._operate(node.op, node.operand)
            case ast.BinOp():
                return self._operate(node.op, node.left, node.right)
            case ast.Compare():
                return self._operate(node.ops[0], node.left, *node.comparators)
            case ast.Call():
                return self._call(node)
        return None

    def _operate(self, op: ast.AST, *parts: ast.AST) -> Any:
        operands = list(map(self.value, parts))
        if isinstance(op, ast.Pow) and not isinstance(operands[0], Value):
            operands[0] = self.b.cast(tensor(self.b, operands[0]), "float32")
        result = self._apply(_OPERATORS[type(op)], operands, {})
        # Numbers stay numbers, so that they can be axes, and take the type of the tensor that they meet.
        is_number = result.is_constant and not any(isinstance(item, Value) and item.rank for item in operands)
        return result.array.tolist() if is_number else result

    def _call(self, call: ast.Call) -> Any:
        function, given = _function(call), list(map(self.value, call.args))
        settings = dict(zip(function.settings, given[function.operands :], strict=False))
        for item in call.keywords:
            key = "negative_slope" if item.arg == "alpha" and function.op.endswith("Relu") else str(item.arg)
            settings[_KEYWORDS.get(key, key)] = self.value(item.value)
        if function.op == "Gelu":  # Only keras.ops approximates it by default.
            settings.setdefault("approximate", "ops." in _dotted_name(call.func))
        if function.op == "Normalize":
            settings = {"axis": None, **settings, "epsilon": math.sqrt(settings.get("epsilon", _L2_EPSILON))}
        if function.op in ("Concatenate", "Argmax", "Argmin") and "axis" not in settings:
            raise UsageError(f"{_bare_name(call.func)} needs an axis, since the frameworks have different defaults")
        return self._apply(function.op, given[: function.operands], settings)

    def _apply(self, op: str, operands: Sequence[Any], settings: Mapping[str, Any]) -> Value:
        is_list = any(isinstance(x, Value) for item in operands if isinstance(item, list) for x in item)
        if is_list and op not in ("Concatenate", "Stack", "GetItem"):
            raise UsageError(
                "its definition computes with a list of tensors", hint="several inputs are x0, x1 and so on"
            )
        result: Value = reads.translate(self.b, f"ops.{op}", operands, settings)[0]
        return result
