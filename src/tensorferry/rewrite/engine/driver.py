"""The driver, which alone applies rules to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tensorferry.errors import Declined, TensorferryError
from tensorferry.ir import Builder, Graph, Node, Value, limits
from tensorferry.ir.graph import discard
from tensorferry.ir.replay import replay
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.types import compatible
from tensorferry.rewrite.engine.journal import current_journal
from tensorferry.rewrite.engine.patterns import ANY, Match, require_known_operators
from tensorferry.rewrite.engine.rules import REGISTRY, Rule
from tensorferry.rewrite.folding import folded

NodeTest = Callable[[Node], bool]

_MOST_GENERATIONS = 5000
"""How often the result of a rewrite may be rewritten in turn, beyond once for each node, before that is a loop."""
_MOST_REPAIRS = 200
"""How often an illegal node may be spelled anew. Beyond that the spellings go in a circle, and it stays illegal."""


def apply_rules(
    graph: Graph,
    rules: Iterable[Rule],
    *,
    repairs: Iterable[Rule] = (),
    is_legal: NodeTest = lambda node: True,
    stay_legal: bool = False,
) -> bool:
    """Rewrite until no rule fires, folding constants on the way. Says whether anything changed.

    `repairs` are tried after `rules`, and only on nodes that are not legal.
    With `stay_legal`, a rewrite that would make an illegal node is not made.
    """
    return _Driver(graph, rules, repairs, is_legal, stay_legal).run()


class _Driver:
    def __init__(
        self, graph: Graph, rules: Iterable[Rule], repairs: Iterable[Rule], is_legal: NodeTest, stay_legal: bool
    ) -> None:
        self.graph, self.is_legal, self.stay_legal = graph, is_legal, stay_legal
        self.journal = current_journal()
        self.rules, self.repairs = self._by_root(rules), self._by_root(repairs)
        self.stale: set[Node] = set()
        """Nodes of whose inputs more is known than when they were built."""
        self.settled: set[Node] = set()
        """Nodes on constants that would not fold."""
        self.legal: set[Node] = set()
        self.generation: dict[Node, int] = {}
        self.generation_limit = _MOST_GENERATIONS

    def _by_root(self, rules: Iterable[Rule]) -> dict[str, list[Rule]]:
        index: dict[str, list[Rule]] = {ANY: []}
        for item in rules:
            if not item.is_built_in:
                require_known_operators(item.pattern, f"the rule {item.name}")
            if item.name not in self.journal.skip:
                for op in list(index) if ANY in item.pattern.ops else item.pattern.ops:
                    index.setdefault(op, list(index[ANY])).append(item)
        return index

    def run(self) -> bool:
        self.graph.prune()
        start = self.journal.steps
        while True:
            before, work = self.journal.steps, self.graph.nodes[::-1]
            self.generation_limit = self.generation_limit if self.generation else _MOST_GENERATIONS + len(work)
            while work:
                node = work.pop()
                if node.is_live:
                    work += reversed(self._visit(node))
            if self.journal.steps == before:
                return before != start

    def _visit(self, node: Node) -> list[Node]:
        """Make one rewrite at `node`, if there is any, and return the nodes that it built."""
        b = Builder(node.name)
        if node not in self.settled and (constants := self._built_in(fold_constants, b, node)):
            if self._commit(node, constants, b, fold_constants.__name__):
                return []
        elif all(value.is_constant for value in node.inputs):
            self.settled.add(node)
        if node in self.stale and not node.is_opaque:
            self.stale.remove(node)
            results = self._built_in(infer_shapes, b, node)
            if results and self._commit(node, results, b, infer_shapes.__name__):
                return list(b.created)
            discard(b.created)
        built = self._try(self.rules.get(node.op) or self.rules[ANY], node)
        repairs = self.repairs.get(node.op) or self.repairs[ANY]
        if built is None and repairs and node not in self.legal:
            if self.is_legal(node):
                self.legal.add(node)
            elif self.generation.get(node, 0) < _MOST_REPAIRS:
                built = self._try(repairs, node)
        return built or []

    def _built_in(
        self, step: Callable[[Builder, Node], list[Value] | None], b: Builder, node: Node
    ) -> list[Value] | None:
        return None if step.__name__ in self.journal.skip else step(b, node)

    def _try(self, rules: Iterable[Rule], node: Node) -> list[Node] | None:
        b, start = Builder(node.name), Match({"root": node}, ())
        for item in rules:
            try:
                for match in item.pattern.matches(node.output, start):
                    if len(match.nodes) > 1 and not _may_fuse(match.nodes, item.shared):
                        continue
                    # Moving data is not a layer's work, so what is built is named after the node that does some.
                    b.name = next((each.name for each in (node, *match.nodes) if each.op not in MOVEMENT), node.name)
                    results = item.build(b, match)
                    if results is not None and self._commit(node, results, b, item.name):
                        return list(b.created)
            except Declined:  # A pattern's conditions may decline too.
                pass
            if b.created:
                discard(b.created)
                b = Builder(node.name)
        return None

    def _commit(self, node: Node, results: Sequence[Value], b: Builder, name: str) -> bool:
        wanted = [(old, new) for old, new in zip(node.outputs, results, strict=False) if old.uses or old.is_output]
        if any(old.uses or old.is_output for old in node.outputs[len(results) :]):
            return False
        if any(old.dims is not None and new.dims is not None and old.rank < new.rank for old, new in wanted):
            return False  # The pattern held a constant of one element but many axes.
        for old, new in wanted:
            if old.container is None and (old.dtype != new.dtype or not compatible(old.dims, new.dims)):
                raise TensorferryError(f"the rule {name} would replace {old} of {node} by {new}")
        pairs = [(old, b.stored_as(new, old.quant)) for old, new in wanted]
        if all(_is_no_progress(node, old, new) for old, new in pairs):
            return False
        if self.stay_legal and not all(map(self.is_legal, b.created)):
            return False
        generation = self.generation.pop(node, 0) + 1
        if generation > self.generation_limit:
            raise TensorferryError(f"the rule {name} never stops rewriting {node}", hint=f"try --skip-rule {name}")
        if len(self.generation) > limits.MOST_NODES:
            raise TensorferryError(f"rewriting {node} takes the graph beyond {limits.MOST_NODES:,} operators")
        self.generation.update(dict.fromkeys(b.created, generation))
        for old, new in pairs:
            self.legal.difference_update(old.uses)
            if _tells_more(new, old):
                self.stale.update(old.uses)
            if new.producer in b.created and old.dims is not None:
                # Consumers know open dimensions by their old names.
                known = zip(old.dims, old.dims if new.dims is None else new.dims, strict=True)
                new.dims = tuple(mine if isinstance(mine, int) else theirs for theirs, mine in known)
            self.graph.replace(old, new)
        before = [value.producer for value in node.inputs if value.producer]
        discard([node, *b.created])
        self._record_absorbed(node, before, pairs[0][1].producer if pairs else None)
        self.journal.record(self.graph, name, node.name)
        return True

    def _record_absorbed(self, root: Node, before: list[Node], heir: Node | None) -> None:
        """Of the root and the nodes `before` it that went with it. Moving data is not a layer's work."""
        if heir is None or (root.op in MOVEMENT and heir.op in MOVEMENT):
            return
        gone = {root: None}
        for node in before:
            if not node.is_live and node not in gone:
                gone[node] = None
                before += [value.producer for value in node.inputs if value.producer]
        for node in gone:
            if node.name and node.name != heir.name and node.op not in MOVEMENT:
                self.graph.absorbed[node.name] = heir.name


@REGISTRY.add
def fold_constants(b: Builder, node: Node) -> list[Value] | None:
    """f(constants) -> a constant"""
    return folded(node)


@REGISTRY.add
def infer_shapes(b: Builder, node: Node) -> list[Value] | None:
    """The node again, if what has since become known of its inputs tells more about its results."""
    results = replay(b, node, node.arguments)
    return results if any(map(_tells_more, results, node.outputs)) else None


def _may_fuse(nodes: Sequence[Node], shared: bool) -> bool:
    for node in nodes[1:]:
        if node.output.quant and not (keeps_quantization(node) and node.inputs[0].quant == node.output.quant):
            return False
        if not shared and any(v.is_output or any(user not in nodes for user in v.uses) for v in node.outputs):
            return False
    return True


def _is_no_progress(node: Node, old: Value, new: Value) -> bool:
    """An output needs a node of its own, and a change of quantization needs one too."""
    if node.op == "Requantize" and (twin := new.produced_by("Requantize")):
        return twin.inputs[0] is node.inputs[0] and not new.uses and not new.is_output
    needs_alias = old.is_output and (new.producer is None or new.is_output)
    return new is old or (node.op == "Identity" and needs_alias)


def _tells_more(new: Value, old: Value) -> bool:
    def knowledge(value: Value) -> tuple[bool, int, bool]:
        fixed = -1 if value.dims is None else sum(isinstance(dim, int) for dim in value.dims)
        return value.is_constant, fixed, value.symbolic is not None

    return knowledge(new) > knowledge(old)
