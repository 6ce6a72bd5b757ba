"""An exported graph as one list of calls, with the graphs inside it inlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import InvalidModelError
from tensorferry.formats.pytorch.schema import Call, Reference, Subgraph, TensorType, decode, flattened, substituted
from tensorferry.ir import limits
from tensorferry.ir.naming import Namer

CHOICE = "higher_order.cond"
"""In the list, it chooses between two results that are both computed."""
_WRAPPERS = {"higher_order.wrap_with_set_grad_enabled": 1, "higher_order.wrap_with_autocast": 4}
"""They only run a graph, which is the argument at this place."""
_KEYWORD = 2
_NO_MODULE = "_empty_nn_module_stack"


class Program:
    def __init__(self, graph: Mapping[str, Any]) -> None:
        self.calls: list[Call] = []
        self.types: dict[str, TensorType] = {}
        """Of tensors. Any other name is a number."""
        self.branches: dict[str, str] = {}
        """For each result within `torch.cond`, which branch it belongs to."""
        self._scopes = Namer()
        self._inline(graph, {}, "", "", depth=0)

    def _inline(
        self, graph: Mapping[str, Any], given: dict[str, Any], scope: str, module: str, depth: int
    ) -> list[Any]:
        """`scope` keeps the graph's own names apart from those around it."""
        if depth > limits.DEEPEST_NESTING:
            raise InvalidModelError(f"its graphs are nested more than {limits.DEEPEST_NESTING} deep")

        def lookup(name: str) -> Any:
            return given.get(name, Reference(scope + name))

        self.types |= {scope + name: TensorType.parse(meta) for name, meta in graph["tensor_values"].items()}
        for node in graph["nodes"]:
            call = _call(node, scope, module).mapped(lookup)
            if call.op in _WRAPPERS:
                body, *operands = call.args[_WRAPPERS[call.op] :]
                found = self._run(body, operands, call, f"{self._scopes(call.name)}/", depth)
                parts = [("aten.alias", [result]) for result in found]
            elif call.op == CHOICE:
                condition, *bodies, operands = call.args
                sides = [
                    self._branch(body, operands, call, side, depth)
                    for side, body in zip(("true", "false"), bodies, strict=True)
                ]
                parts = [(CHOICE, [condition, *pair]) for pair in zip(*sides, strict=True)]
            else:
                self.calls.append(call)
                continue
            for (op, args), result in zip(parts, call.results, strict=bool(parts)):
                self.calls += [Call(op, args, {}, [result], result, call.module)] if result else []
        return flattened(substituted([decode(item) for item in graph["outputs"]], lookup))

    def _run(self, body: Subgraph, operands: Sequence[Any], call: Call, scope: str, depth: int) -> list[Any]:
        pairs = zip(map(decode, body.json["inputs"]), operands, strict=True)
        given = {parameter.name: operand for parameter, operand in pairs if isinstance(parameter, Reference)}
        return self._inline(body.json, given, scope, call.module, depth + 1)

    def _branch(self, body: Subgraph, operands: Sequence[Any], call: Call, side: str, depth: int) -> list[Any]:
        start, scope = len(self.calls), self._scopes(f"{call.name}/{side}") + "/"
        results = self._run(body, operands, call, scope, depth)
        for inner in self.calls[start:]:
            for name in (inner.name, *inner.results):
                self.branches.setdefault(name, scope)
        return results


def _call(node: Mapping[str, Any], scope: str, module: str) -> Call:
    op = node["target"].removeprefix("torch.ops.").removesuffix(".default")
    args = [decode(item["arg"]) for item in node["inputs"] if item.get("kind") != _KEYWORD]
    keywords = {item["name"]: decode(item["arg"]) for item in node["inputs"] if item.get("kind") == _KEYWORD}
    listed = flattened([decode(item) for item in node["outputs"]])
    results = [scope + item.name if isinstance(item, Reference) else "" for item in listed]
    name = scope + node["name"] if node.get("name") else next(filter(None, results), op)
    return Call(op, args, keywords, results, name, _module(node["metadata"].get("nn_module_stack") or "") or module)


def _module(stack: str) -> str:
    """The stack lists "key,path,class" from the outside in. A key ends in "@1" for a module's second call."""
    key, _, rest = stack.rpartition(";")[2].partition(",")
    path, (_, at, count) = rest.partition(",")[0], key.rpartition("@")
    return "" if path.startswith(_NO_MODULE) else f"{path}@{count}" if path and at else path
