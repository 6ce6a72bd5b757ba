"""The layout pass: moves Transposes through the operators that work in any layout, until they cancel.

A region is a connected set of such operators. It is rebuilt in the layout of a Transpose at its border whenever that
leaves fewer Transposes. The pass knows permutations only, so it serves both directions and guesses nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorferry.ir import Builder, Graph, Node, Shape, Value
from tensorferry.ir.graph import discard
from tensorferry.ir.types import Perm, fixed_product, inverse, is_identity, moves_data, permuted
from tensorferry.rewrite.engine.driver import NodeTest
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.layout.permuting import data_inputs, is_flexible, permute_node, result_perm

_AS_RESHAPE = 0.01
"""The cost of a Transpose that moves no data, where one that does costs 1."""
_LIKELY_TO_MERGE = 0.5
_UPSTREAM = 1e-5
"""Between equal costs, a Transpose goes toward the outputs, where it may meet another."""
_MOST_ROUNDS = 20


@graph_pass
def move_transposes(graph: Graph, is_legal: NodeTest = lambda node: True) -> Iterator[str]:
    """A node that is legal stays so."""
    anchors: set[Node] = set()
    for _ in range(_MOST_ROUNDS):
        has_moved, known_anchors = False, len(anchors)
        for region in list(_regions(graph, anchors)):
            perm = region.best_perm()
            if perm and region.rebuild(graph, perm, is_legal, anchors):
                has_moved = True
                yield region.nodes[0].name
        if not has_moved and len(anchors) == known_anchors:
            return


def _regions(graph: Graph, anchors: set[Node]) -> Iterator[_Region]:
    nodes = graph.nodes
    if not any(node.op == "Transpose" for node in nodes):
        return
    order = {node: place for place, node in enumerate(nodes) if node not in anchors and is_flexible(node)}
    unseen = dict(order)
    for seed in order:
        if unseen.pop(seed, None) is None:
            continue
        members, rank = [seed], _rank(seed)
        for node in members:
            # Readers of one input belong together too: they share the Transpose that feeds them.
            linked = [v for v in (*data_inputs(node), *node.outputs) if not v.is_constant and v.rank == rank]
            for other in (other for value in linked for other in (value.producer, *value.uses)):
                if other and other in unseen and _rank(other) == rank:
                    del unseen[other]
                    members.append(other)
        yield _Region(sorted(members, key=order.__getitem__), rank)


def _rank(node: Node) -> int:
    return max(value.rank for value in data_inputs(node))


class _Region:
    def __init__(self, nodes: list[Node], rank: int) -> None:
        self.nodes, self.rank = nodes, rank
        self.members = set(nodes)

    def _is_inside(self, value: Value) -> bool:
        return value.producer in self.members and value.rank == self.rank

    def _entries(self) -> list[Value]:
        found = (value for node in self.nodes for value in data_inputs(node))
        return [value for value in dict.fromkeys(found) if not value.is_constant and not self._is_inside(value)]

    def _readers_outside(self, value: Value) -> list[Node]:
        return [node for node in value.uses if node not in self.members]

    def _exits(self) -> list[Value]:
        results = (value for node in self.nodes for value in node.outputs)
        return [value for value in results if value.is_output or self._readers_outside(value)]

    def best_perm(self) -> Perm | None:
        entries, exits = self._entries(), self._exits()
        before = [inverse(t.attrs["perm"]) for value in entries if (t := value.produced_by("Transpose"))]
        after = [node.attrs["perm"] for value in exits for node in value.uses if node.op == "Transpose"]
        candidates = [perm for perm in dict.fromkeys([*before, *after]) if len(perm) == self.rank]

        def cost(perm: Perm) -> float:
            entering = sum(self._entry_cost(value, perm) for value in entries)
            return entering + sum(self._exit_cost(value, perm) for value in exits)

        best = min(candidates, key=cost, default=None)
        return best if best and cost(best) < cost(tuple(range(self.rank))) - _UPSTREAM / 10 else None

    def _entry_cost(self, value: Value, perm: Perm) -> float:
        transpose = value.produced_by("Transpose") if value.rank == self.rank else None
        if transpose:
            if is_identity(perm) and (value.is_output or self._readers_outside(value)):
                return 0
            value, perm = transpose.inputs[0], permuted(transpose.attrs["perm"], perm)
        reshape = value.produced_by("Reshape")
        merges = bool(reshape and reshape.inputs[0].produced_by("Transpose"))
        cost = _cost((1,) * (self.rank - value.rank) + value.shape, perm, bool(reshape), merges)
        return cost and cost + _UPSTREAM

    def _exit_cost(self, value: Value, perm: Perm) -> float:
        assert value.producer is not None
        held = result_perm(value.producer, perm)
        shape, back, unchanged = permuted(value.shape, held), inverse(held), tuple(range(value.rank))
        # Who finally reads each layout of the value; None is the caller.
        readers: dict[Perm, list[Node | None]] = {unchanged: [None]} if value.is_output else {}
        for node in self._readers_outside(value):
            if node.op == "Transpose":
                readers.setdefault(node.attrs["perm"], []).extend([*node.output.uses, *[None] * node.output.is_output])
            else:
                readers.setdefault(unchanged, []).append(node)
        cost = 0.0
        for wanted, nodes in readers.items():
            reshaped = all(node and node.op == "Reshape" for node in nodes)
            following = (after.op for node in nodes if node for after in node.output.uses)
            merges = reshaped and not {"Dense", "Transpose"}.isdisjoint(following)
            cost += _cost(shape, permuted(back, wanted), reshaped, merges)
        return cost

    def rebuild(self, graph: Graph, perm: Perm, is_legal: NodeTest, anchors: set[Node]) -> bool:
        b = Builder()
        twins: dict[Value, Value] = {}
        replacements: list[tuple[Value, Value]] = []

        def twin(value: Value) -> Value:
            if value.is_constant and value.elements == 1:
                return b.reshape(value, ()) if value.rank > 1 else value
            if value not in twins:
                twins[value] = _transposed(b, b.with_rank(value, self.rank), perm)
            return twins[value]

        for node in self.nodes:
            b.name, held = node.name, result_perm(node, perm)
            results = permute_node(b, node, [twin(value) for value in data_inputs(node)], perm)
            if results[0].producer and not is_legal(results[0].producer) and is_legal(node):
                anchors.add(node)
                discard(b.created)
                return False
            for old, new in zip(node.outputs, results, strict=True):
                new = b.stored_as(new, old.quant and old.quant.transposed(held))
                if new.producer in b.created:
                    new.dims, new.origin = permuted(old.shape, held), old.origin and old.origin.transposed(held)
                    new.name = "" if old.is_output else old.name
                if old.rank == self.rank:
                    twins[old] = new
                replacements.append((old, new))
        exits = set(self._exits())
        for old, new in replacements:
            if old in exits:
                assert old.producer is not None
                b.name, back = old.producer.name, inverse(result_perm(old.producer, perm))
                for reader in [node for node in old.uses if node.op == "Transpose"]:
                    if reader.is_live:
                        graph.replace(reader.output, b.transpose(new, permuted(back, reader.attrs["perm"])))
                if old.is_output or old.uses:
                    graph.replace(old, b.transpose(new, back))
        discard([*self.nodes, *b.created])
        return True


def _transposed(b: Builder, x: Value, perm: Perm) -> Value:
    if earlier := x.produced_by("Transpose"):
        x, perm = earlier.inputs[0], permuted(earlier.attrs["perm"], perm)
    return b.transpose(x, perm)


def _cost(shape: Shape, perm: Perm, beside_reshape: bool, merges: bool) -> float:
    if is_identity(perm):
        return 0
    if not moves_data(shape, perm):
        return 0 if beside_reshape else _AS_RESHAPE
    return (_LIKELY_TO_MERGE if merges else 1) + math.log2(fixed_product(shape) + 1) / 1000
