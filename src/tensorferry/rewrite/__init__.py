"""One matcher and one driver. Every optimization, recognition and decomposition is a rule."""

from tensorferry.rewrite.engine.driver import Rule, apply_rules, rule, rules_in
from tensorferry.rewrite.engine.patterns import Pattern, const, op, optional, var, weight

__all__ = ["Pattern", "Rule", "apply_rules", "const", "op", "optional", "rule", "rules_in", "var", "weight"]
