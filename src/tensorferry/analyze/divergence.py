"""Where two models part. Each layer of ours is computed from their tensors before it, so that its own error shows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorferry.analyze.agreement import check_layers, largest
from tensorferry.analyze.closeness import Closeness
from tensorferry.analyze.matching import Match, Seen
from tensorferry.analyze.sides import Side
from tensorferry.execute.floating import ExecutionError
from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.families import MOVEMENT
from tensorferry.ir.graph import nodes_between
from tensorferry.ir.replay import extract

_SAME = 1e-5
_ROUNDING = {4: 0.3, 8: 0.03, 16: 0.005}
"""For weights or activations of so many bits: the error of a channel, over the tensor's largest number, that
rounding explains."""
_UNSEEN_LAYER = 0.05
_FEWEST_IN_A_CHANNEL = 16
_CLIPPED_DB = 10
_LONGEST_DETOUR = 12


@dataclass
class Finding:
    match: Match
    nodes: list[Node]
    """Ours, since the tensors that were matched before."""
    total: Closeness
    """With all the error of the layers before."""
    own: Closeness | None = None
    reason: str | None = None
    """Why it diverges, if it does."""
    is_in_the_file: bool = False
    """Whether the constants themselves show it."""
    arrays: tuple[Sequence[Array], Sequence[Array]] = field(default=((), ()), repr=False)

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(node.name for node in self.nodes if node.name)) or [self.match.ours.label]


def precision(graph: Graph) -> tuple[int, int, bool]:
    """The fewest bits of any activation and of any weight, and whether the runtime quantizes as it goes."""

    def bits(value: Value) -> int:
        return min(value.quant.bits if value.quant else 8 * value.dtype.itemsize, 32)

    values = [value for value in graph.values if value.dtype.kind in "fV"]
    activations = min((bits(value) for value in values if not value.is_constant), default=32)
    weights = min((bits(value) for value in values if value.is_constant), default=32)
    return activations, min(weights, 16 if graph.half_weights else 32), graph.is_hybrid


class Examination:
    """Models of one precision are held to the bounds of a conversion's check, and others to what rounding explains."""

    def __init__(self, sides: tuple[Side, Side], ours: Seen, theirs: Seen, is_real_data: bool) -> None:
        self._graph, self._other = sides[0].graph, sides[1].graph
        self._ours, self._theirs, self._is_real_data = ours, theirs, is_real_data
        self._tolerance = sides[0].runtime.tolerance + sides[1].runtime.tolerance
        precisions = precision(self._graph), precision(self._other)
        fewest = min(*precisions[0][:2], *precisions[1][:2])
        is_strict = precisions[0] == precisions[1]
        self._rounding = None if is_strict else _ROUNDING[4 if fewest < 8 else 8 if fewest < 16 else 16]
        self._found: dict[Value, Finding] = {}

    def findings(self, matches: Sequence[Match]) -> list[Finding]:
        """For `matches` in our order, without those that prove false."""
        for match in matches:
            finding = self._examine(match, self._found)
            if finding.reason and not finding.is_in_the_file:
                finding = self._past_false_matches(finding) or self._after_a_missing_step(finding) or finding
            self._found[match.ours] = finding
        order = {node: place for place, node in enumerate(self._graph.nodes)}
        return sorted(self._found.values(), key=lambda finding: order[finding.nodes[-1]])

    def _past_false_matches(self, finding: Finding) -> Finding | None:
        """Differences that cancel are none: a converter may scale channels in one layer and undo it in a later one."""
        sound = {value: old for value, old in self._found.items() if not old.reason or old.is_in_the_file}
        nodes = nodes_between(sound, [finding.match.ours])
        doubted = [value for node in nodes for value in node.outputs if value in self._found and value not in sound]
        if not 0 < len(doubted) <= _LONGEST_DETOUR or (trial := self._examine(finding.match, sound)).reason:
            return None
        for value in doubted:
            del self._found[value]
        return trial

    def _after_a_missing_step(self, finding: Finding) -> Finding | None:
        """Without an activation, their tensor equals our earlier one, and the next layer would take the blame."""
        if any(old.reason for old in self._found.values()):
            return None
        for hidden in [value for node in finding.nodes[:-1] for value in node.outputs if value in self._ours]:
            starts = self._frontier(nodes_between(self._found, [hidden]), self._found)
            if len(starts) != 1 or starts[0] not in self._found:
                continue
            if self._ours[starts[0]][0].shape == self._ours[hidden][0].shape:
                rest = {value: old for value, old in self._found.items() if value is not starts[0]}
                moved = self._examine(self._found[starts[0]].match._replace(ours=hidden), rest)
                if moved.reason and not (trial := self._examine(finding.match, {**rest, hidden: moved})).reason:
                    self._found = {**rest, hidden: moved}
                    return trial
        return None

    def _frontier(self, nodes: Sequence[Node], known: Collection[Value]) -> list[Value]:
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        return [value for value in read if value in known or value in self._graph.inputs]

    def _examine(self, match: Match, known: dict[Value, Finding]) -> Finding:
        value = match.ours
        observed = list(map(match.arranged, self._theirs[match.theirs], self._ours[value]))
        nodes = nodes_between(known, [value])
        finding = Finding(match, nodes, _closeness(self._ours[value], observed), arrays=(self._ours[value], observed))
        starts = [*self._graph.inputs, *known] if self._graph.state else self._frontier(nodes, known)
        columns = [known[start].arrays[1] if start in known else self._ours[start] for start in starts]
        samples = [[column[number] for column in columns] for number in range(len(observed))]
        part = extract(self._graph, starts, [value])
        try:
            expected = [outputs[0] for outputs in Side.simulated(part).outputs(samples)]
        except ExecutionError:
            if finding.total.error > _UNSEEN_LAYER and not any(old.reason for old in known.values()):
                finding.reason = f"it is off by {finding.total.error:.3g} of its largest number"
            return finding
        finding.own = _closeness(expected, observed)
        if self._rounding:
            finding.reason = self._beyond_rounding(match, expected, observed, self._rounding)
        elif reason := self._in_the_file(match, nodes, known):
            finding.reason, finding.is_in_the_file = reason, True
        elif finding.own.error > _SAME:
            traces = [{value.label: array} for array in observed]
            mismatch = check_layers(part, samples, traces, self._tolerance).mismatch
            finding.reason = mismatch and mismatch.reason
        return finding

    def _in_the_file(self, match: Match, nodes: Sequence[Node], known: dict[Value, Finding]) -> str | None:
        """A changed scale or integer weight may move no result by more than right kernels differ."""
        ours, theirs = match.ours.quant, match.theirs.quant
        is_comparable = ours and theirs and ours.bits == theirs.bits and ours.axis is None and theirs.axis is None
        if ours and theirs and is_comparable and not np.isclose(ours.scale, theirs.scale, rtol=1e-3, atol=0):
            return f"its scale is {theirs.scale:.6g}, not {ours.scale:.6g}"
        their_nodes = nodes_between([old.match.theirs for old in known.values()], [match.theirs])
        weights = [
            [v for node in each for v in node.inputs if v.is_constant and v.quant and v.quant.bits <= 8 and v.rank > 1]
            for each in (nodes, their_nodes)
        ]
        if len(weights[0]) == len(weights[1]) == 1 and weights[0][0].elements == weights[1][0].elements:
            # Sorted, they can be compared in any layout.
            a, z = (np.sort(found[0].array, axis=None) for found in weights)
            if not np.allclose(a, z, rtol=1e-3, atol=0):
                return "its quantized weights differ"
        return None

    def _beyond_rounding(
        self, match: Match, expected: Sequence[Array], observed: Sequence[Array], bound: float
    ) -> str | None:
        pairs = [(a, z) for a, z in zip(expected, observed, strict=True) if a.shape == z.shape == expected[0].shape]
        if any(a.shape != z.shape for a, z in zip(expected, observed, strict=True)):
            return "its shape differs"
        a, z = (np.stack(arrays).astype(np.float64) for arrays in zip(*pairs, strict=True))
        step = 0.0
        for quant in filter(None, (match.ours.quant, match.theirs.quant)):
            low, high = ((limit - quant.zero_point) * quant.scale for limit in quant.limits)
            a, z = (np.clip(each, low.min(), high.max()) for each in (a, z))
            step = max(step, float(quant.scale.max()))
        worst, size = _worst_channel(a - z), largest(a)
        if not worst <= bound * size + step:
            return f"a channel is off by {worst / (size or 1):.1%} of the largest number, more than rounding explains"
        is_clipped = self._is_real_data and step and _closeness(expected, observed).sqnr < _CLIPPED_DB
        if is_clipped and not _is_logit(match.ours):
            return "its quantized range does not suit this data"
        return None


def _closeness(expected: Sequence[Array], got: Sequence[Array]) -> Closeness:
    closeness = Closeness()
    for pair in zip(expected, got, strict=True):
        closeness.add(*pair)
    return closeness


def _worst_channel(errors: Array) -> float:
    """The root mean square, for channels on either end. The first axis is the sample's."""
    squares = np.square(errors)
    means = [squares.sum() / max(squares.size, 1)]
    for axis in {2, squares.ndim - 1} if squares.ndim > 2 else ():
        if squares.size >= _FEWEST_IN_A_CHANNEL * squares.shape[axis] > 0:
            means.append(np.moveaxis(squares, axis, 0).reshape(squares.shape[axis], -1).mean(1).max())
    return float(np.sqrt(np.max(means)))


def _is_logit(value: Value) -> bool:
    """Those may be clipped on purpose, where it changes no probability."""
    while (reader := value.sole_consumer) and reader.op in MOVEMENT:
        value = reader.output
    return bool(reader and reader.op in ("Sigmoid", "Softmax"))
