"""Every change of a graph is a named rule or pass."""

from tensorferry.rewrite.engine.driver import apply_rules
from tensorferry.rewrite.engine.passes import applying, graph_pass
from tensorferry.rewrite.engine.patterns import Pattern, const, op, optional, var, weight
from tensorferry.rewrite.engine.rules import Rule, rule, rules_in

__all__ = [
    "Pattern",
    "Rule",
    "apply_rules",
    "applying",
    "const",
    "graph_pass",
    "op",
    "optional",
    "rule",
    "rules_in",
    "var",
    "weight",
]
