"""Rules, each a pattern and a function that builds what replaces its match, and the registry of their names."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar

from tensorferry.errors import Declined, UnknownOperatorError, UnsupportedError, UsageError
from tensorferry.ir import Builder, Value
from tensorferry.rewrite.engine.patterns import Match, Pattern, captured_names

Replacement = Value | Sequence[Value] | None

_F = TypeVar("_F", bound=Callable[..., Any])
_SHARED_PACKAGES = ("tensorferry.rewrite", "tensorferry.quantization")
_FORMATS = "tensorferry.formats."


@dataclass(frozen=True, eq=False)
class Rule:
    """A pattern, and the function that builds what replaces its match."""

    pattern: Pattern
    function: Callable[..., Replacement]
    shared: bool
    parameters: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("tensorferry.")

    def build(self, b: Builder, match: Match) -> Sequence[Value] | None:
        """What replaces the results of the matched root; None if the rule declines."""
        try:
            result = self.function(b, *map(match.captures.get, self.parameters))
        except UnknownOperatorError as error:
            raise UnknownOperatorError(f"the rule {self.name} is wrong: {error.message}") from error
        except UnsupportedError as error:
            # Plugins may decline with the plain error too.
            if self.is_built_in and not isinstance(error, Declined):
                raise
            return None
        return [result] if isinstance(result, Value) else result


@dataclass(eq=False)
class Registry:
    """The names of all rules and passes, and what plugins have added."""

    modules: dict[str, set[str]] = field(default_factory=dict)
    """The modules that define a rule or a pass of each name. These are the names that `--skip-rule` takes."""
    user_rules: list[Rule] = field(default_factory=list)
    """What plugins have added for every model."""
    written_operators: set[str] = field(default_factory=set)
    """Those that plugins write. They may be defined later, so they are looked up when a graph is lowered."""

    def add(self, function: _F) -> _F:
        self.modules.setdefault(function.__name__, set()).add(function.__module__)
        return function

    def names_for(self, package: str) -> set[str]:
        """Those that all formats share, users' own, and those in one format's `package`, which must be loaded."""
        import pkgutil

        for shared in _SHARED_PACKAGES:
            for module in pkgutil.walk_packages(importlib.import_module(shared).__path__, f"{shared}."):
                importlib.import_module(module.name)
        return {
            name
            for name, modules in self.modules.items()
            if any(module.startswith(f"{package}.") or not module.startswith(_FORMATS) for module in modules)
        }

    def require_known(self, names: Collection[str], package: str) -> None:
        known = self.names_for(package) if names else set()
        for name in sorted(set(names) - known):
            import difflib

            close = difflib.get_close_matches(name, sorted(known), 1)
            hint = f"did you mean {close[0]}?" if close else "-v lists those that fire"
            raise UsageError(f"there is no rule '{name}'", hint=hint)


REGISTRY = Registry()


def rule(pattern: Pattern, *, shared: bool = False) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of `function(b, **captures)`, which builds what replaces the matched root.

    The parameter `root` receives the root node. The rule does not fire if a value inside the match is an output
    or is read from outside it, unless `shared`; nor if one is quantized, since that rounding would be lost.
    It declines by returning None or by raising `Declined`. So does `require`, and so does asking for a size that is
    open or for the content of a value that is no constant.
    """
    if not pattern.ops:
        raise ValueError("the root of a rule's pattern must be an operator")

    def make(function: Callable[..., Replacement]) -> Rule:
        code = function.__code__
        parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        required = parameters[: len(parameters) - len(function.__defaults__ or ())]
        if unknown := sorted(set(required) - {"root", *captured_names(pattern)}):
            raise UsageError(f"the rule {function.__name__} takes '{unknown[0]}', which its pattern does not capture")
        REGISTRY.add(function)
        return Rule(pattern, function, shared, parameters)

    return make


def rules_in(*modules: ModuleType) -> list[Rule]:
    """The rules that some modules define, in the order in which they are written."""
    found = [(module, item) for module in modules for item in vars(module).values() if isinstance(item, Rule)]
    return [item for module, item in found if item.function.__module__ == module.__name__]
