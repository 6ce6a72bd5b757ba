"""A writer's table, which is its target's definition of what is legal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence

from tensorferry.errors import Declined, UnknownOperatorError, UnsupportedError
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.nodes import REFUSAL, UNTYPED_INPUT
from tensorferry.ir.onnx.protos import IF, STANDARD_DOMAIN

Entry = Callable[[Node], Emit]


class Legality(ABC):
    """Which nodes a target takes."""

    title: str

    @abstractmethod
    def check(self, node: Node) -> None:
        """Raise `UnsupportedError`, with the reason, unless the node is legal."""

    def no_such_operator(self, node: Node) -> UnsupportedError:
        hint = "if an input decides which branch is taken, fix it with --constant" if node.op == IF else None
        return Declined(node.attrs.get(REFUSAL) or f"{self.title} has no such operator", hint=hint)

    def problem(self, node: Node) -> UnsupportedError | None:
        try:
            self.check(node)
        except UnknownOperatorError:
            raise
        except UnsupportedError as error:
            return error
        return None

    def is_legal(self, node: Node) -> bool:
        return self.problem(node) is None

    def require_legal(self, graph: Graph) -> None:
        """Refuse the graph, with every node that is in the way, unless all of them are legal."""
        nodes = graph.nodes
        if errors := _first_causes({node: error for node in nodes if (error := self.problem(node))}, nodes):
            count = f"{len(errors)} of {len(nodes)} operators {'has' if len(errors) == 1 else 'have'}"
            problems = dict.fromkeys(f"{node}: {error.message}" for node, error in errors.items())
            hint = next((error.hint for error in errors.values() if error.hint), None) or _hint(graph, errors)
            raise UnsupportedError(f"{count} no {self.title.removeprefix('the ')} form", problems=problems, hint=hint)


class WriterTable(Legality):
    """`@table("Relu")` enters a function that gives what to write for a node, or refuses it through `require`."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.entries: dict[str, Entry] = {}

    def __call__(self, *ops: str) -> Callable[[Entry], Entry]:
        def register(function: Entry) -> Entry:
            self.entries.update(dict.fromkeys(ops, function))
            return function

        return register

    @property
    def ops(self) -> list[str]:
        return sorted(self.entries)

    def translate(self, node: Node) -> Emit:
        if node.op not in self.entries:
            raise self.no_such_operator(node)
        return self.entries[node.op](node)

    def check(self, node: Node) -> None:
        self.translate(node)

    def translate_graph(self, graph: Graph) -> dict[Node, Emit]:
        """What to write, in order. An entry may read past a node, such as a Transpose, which is then left out."""
        needed, found = set(graph.sinks), {}
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(node.outputs):
                found[node] = self.translate(node)
                needed.update(found[node].values_read())
        return dict(reversed(found.items()))


def _first_causes(errors: Mapping[Node, UnsupportedError], nodes: Sequence[Node]) -> dict[Node, UnsupportedError]:
    """Nothing can be said of a known operator that reads what an unknown one gives, if its type is not stated."""
    untold: set[Value] = set()
    causes = {}
    for node in nodes:
        is_hidden = not untold.isdisjoint(node.inputs)
        if is_hidden or (node.is_opaque and node in errors):
            untold.update(value for value in node.outputs if value.dims is None)
        if node in errors and not (is_hidden and _is_known(node)):
            causes[node] = errors[node]
    return causes


def _is_known(node: Node) -> bool:
    return not node.is_opaque or node.op.startswith(f"{STANDARD_DOMAIN}::") or node.attrs.get(REFUSAL) == UNTYPED_INPUT


def _hint(graph: Graph, illegal: Collection[Node]) -> str | None:
    """Stop at the last tensors with a name of the source's that no illegal node leads to."""
    lost: set[Value] = set()
    for node in graph.nodes:
        if node in illegal or not lost.isdisjoint(node.inputs):
            lost.update(node.outputs)
    names, seen, stack = [], set(), graph.outputs[::-1]
    while stack:
        value = stack.pop()
        if value not in seen and value.producer:
            seen.add(value)
            if value.origin and value not in lost:
                names.append(value.origin.name)
            else:
                stack += value.producer.inputs[::-1]
    return stop_hint(names)


def stop_hint(names: Sequence[str]) -> str | None:
    unique = list(dict.fromkeys(names))
    return f"to convert the part before that, add --outputs {','.join(unique)}" if 0 < len(unique) <= 16 else None
