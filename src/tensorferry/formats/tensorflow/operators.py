"""Operators that mean the same in the graph's vocabulary and in TensorFlow, by their names in each."""

from __future__ import annotations

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Equal Erf Erfc Exp
    Expm1 Floor Greater Less Log Log1p Mul Neg Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Sub Tan Tanh"""

PLAIN = {
    **{name: name for name in _SAME_NAME.split()},
    "Add": "AddV2",
    "And": "LogicalAnd",
    "BitwiseNot": "Invert",
    "Div": "RealDiv",
    "GreaterOrEqual": "GreaterEqual",
    "IsNaN": "IsNan",
    "LessOrEqual": "LessEqual",
    "Max": "Maximum",
    "Min": "Minimum",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Where": "SelectV2",
}

REDUCERS = {f"Reduce{name}": name for name in ("Max", "Mean", "Min", "Prod", "Sum")}


DOMAIN = "tensorflow::"
"""Of an opaque node, which goes back to TensorFlow with the messages in its attribute `STORED`."""
STORED = "stored attributes"
