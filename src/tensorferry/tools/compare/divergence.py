"""Where two models part. Each layer of ours is computed from their tensors before it, so that its own error shows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorferry.check.layers import check_layers
from tensorferry.check.sides import Side
from tensorferry.execute.floating import ExecutionError
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.graph import extract, nodes_between
from tensorferry.ir.semantics.families import UNARY
from tensorferry.ir.walks import is_read_only_by
from tensorferry.tools.compare import explanations
from tensorferry.tools.compare.matching import Match, Seen
from tensorferry.tools.compare.metrics import Closeness

_FUSED = UNARY | {"BatchNormalization", "Transpose"}
_SAME = 1e-5
_UNSEEN_LAYER = 0.05
_CLIPPED_DB = 10
_CONVINCING_DB = 8
_NO_FACTOR = 1.1
_LONGEST_DETOUR = 12
_SEARCHED_OCTAVES = (1, 1 / 4, 1 / 16)
_NOISE_ALLOWANCE = 2
"""A quantizer spends its precision on real data, so it does worse on random inputs."""


@dataclass
class Finding:
    match: Match
    nodes: list[Node]
    """Ours, since the tensors that were matched before."""
    arrays: tuple[Sequence[Array], Sequence[Array]] = field(repr=False)
    """Ours and theirs for each sample, in our layout and at our scale."""
    own: Closeness | None = None
    reason: str | None = None
    """Why it diverges, if it does."""
    is_certain: bool = False
    """Whether more than its numbers speaks against it, so that no later layer can clear it."""
    is_rescaled: bool = False

    @functools.cached_property
    def total(self) -> Closeness:
        """With all the error of the layers before."""
        return Closeness.of(*self.arrays)

    @property
    def own_sqnr(self) -> float | None:
        return self.own.sqnr if self.own else None

    @property
    def sqnr(self) -> float:
        """Its own, if that is known."""
        return (self.own or self.total).sqnr

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(node.name for node in self.nodes if node.name)) or [self.match.ours.label]


def find_divergences(
    sides: tuple[Side, Side], ours: Seen, theirs: Seen, matches: Sequence[Match], is_real_data: bool
) -> list[Finding]:
    """For `matches` in our order, without those that prove false. `ours` has the inputs too.

    A factor on each channel may be a fault, or a converter's doing that a later layer undoes. Whichever reading
    leaves fewer layers to blame is taken.
    """
    forgiving = _Examination(sides, ours, theirs, is_real_data, forgives_gains=True).findings(matches)
    faults = sum(bool(finding.reason) for finding in forgiving)
    if not (faults and any(finding.is_rescaled for finding in forgiving)):
        return forgiving
    literal = _Examination(sides, ours, theirs, is_real_data, forgives_gains=False).findings(matches)
    return literal if sum(bool(finding.reason) for finding in literal) <= faults else forgiving


class _Examination:
    def __init__(self, sides: tuple[Side, Side], ours: Seen, theirs: Seen, is_real_data: bool, forgives_gains: bool):
        self._graph, self._ours, self._theirs = sides[0].graph, ours, theirs
        self._is_real_data, self._forgives_gains = is_real_data, forgives_gains
        self._tolerance = sides[0].runtime.tolerance + sides[1].runtime.tolerance
        self._rounding = explanations.rounding_between(sides[0].graph, sides[1].graph)
        self._found: dict[Value, Finding] = {}
        self._their_found: set[Value] = set()

    def findings(self, matches: Sequence[Match]) -> list[Finding]:
        matched = {match.ours for match in matches}
        for match in matches:
            finding = self._examine(match, self._found)
            if finding.reason and not finding.is_certain:
                second_looks = (self._past_false_matches, self._after_a_missing_step, self._after_a_changed_scale)
                finding = next(filter(None, (look(finding) for look in second_looks)), finding)
            elif self._rounding and finding.nodes[0].op == "Add":  # A quantizer corrects a sum in one branch's bias.
                finding = self._past_false_matches(finding) or finding
            if finding.reason and (end := self._end_of_fused(match.ours, matched)):
                finding = self._examine(match._replace(ours=end), self._found)
            self._found[finding.match.ours] = finding
            self._their_found.add(finding.match.theirs)
        order = {node: place for place, node in enumerate(self._graph.nodes)}
        return sorted(self._found.values(), key=lambda finding: order[finding.nodes[-1]])

    def _end_of_fused(self, value: Value, matched: Collection[Value]) -> Value | None:
        """A wrong tensor may resemble any step of a layer that they have fused, and stands for the last."""
        shape, end = self._ours[value][0].shape, None
        while (reader := value.sole_consumer) and reader.op in _FUSED and reader.output not in matched:
            value = reader.output
            end = value if value in self._ours and self._ours[value][0].shape == shape else end
        return end

    def _past_false_matches(self, finding: Finding) -> Finding | None:
        """Differences that cancel are none: the tensors between were not the same ones."""
        sound = {value: old for value, old in self._found.items() if not old.reason or old.is_certain}
        nodes = nodes_between(sound, [finding.match.ours])
        doubted = [value for node in nodes for value in node.outputs if value in self._found and value not in sound]
        if not 0 < len(doubted) <= _LONGEST_DETOUR or (trial := self._examine(finding.match, sound)).reason:
            return None
        for value in doubted:
            self._their_found.discard(self._found.pop(value).match.theirs)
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

    def _after_a_changed_scale(self, finding: Finding) -> Finding | None:
        """A wrong scale can pass for rounding or rescaling in its own layer, and then shows in the next one."""
        if not self._rounding or any(old.reason for old in self._found.values()):
            return None
        earlier = [self._found[value] for value in self._frontier(finding.nodes, self._found) if value in self._found]
        trials = [(*self._best_factor(finding.match, old), old) for old in earlier if old.match.theirs.quant]
        least = finding.sqnr + _CONVINCING_DB
        for factor, trial, old in sorted(trials, key=lambda found: found[1].is_rescaled):
            is_explained = not trial.reason and trial.sqnr > least
            if (
                is_explained
                and (ratio := max(factor, 1 / factor)) > _NO_FACTOR
                and (old.is_rescaled or trial.is_rescaled)
            ):
                old.reason = f"its scale is off by a factor of {ratio:.2g} from what the next layer takes"
                old.is_certain, finding.reason = True, None
                return trial if old.is_rescaled else finding
        return None

    def _best_factor(self, match: Match, old: Finding) -> tuple[float, Finding]:
        """What `old` must be multiplied by for the layer after it to agree best."""
        tried: dict[float, Finding] = {}
        best = 0.0
        for width in _SEARCHED_OCTAVES:
            for power in {best + width * step for step in range(-2, 3)} - tried.keys():
                scaled = dataclasses.replace(old, arrays=(old.arrays[0], [x * 2**power for x in old.arrays[1]]))
                tried[power] = self._examine(match, {**self._found, old.match.ours: scaled}, forgives_gains=True)
            best = max(sorted(tried), key=lambda power: tried[power].sqnr)
        return 2**best, tried[best]

    def _frontier(self, nodes: Sequence[Node], known: Collection[Value]) -> list[Value]:
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        return [value for value in read if value in known or value in self._graph.inputs]

    def _examine(self, match: Match, known: Mapping[Value, Finding], forgives_gains: bool = False) -> Finding:
        value = match.ours
        observed = list(map(match.arranged, self._theirs[match.theirs], self._ours[value]))
        finding = Finding(match, nodes_between(known, [value]), (self._ours[value], observed))
        starts = [*self._graph.inputs, *known] if self._graph.state else self._frontier(finding.nodes, known)
        columns = [known[start].arrays[1] if start in known else self._ours[start] for start in starts]
        samples = [[column[number] for column in columns] for number in range(len(observed))]
        part = extract(self._graph, starts, [value])
        try:
            expected = [outputs[0] for outputs in Side.simulated(part).outputs(samples)]
        except ExecutionError:
            if finding.total.error > _UNSEEN_LAYER and not any(old.reason for old in known.values()):
                finding.reason = f"it is off by {finding.total.error:.3g} of its largest number"
            return finding
        finding.own = Closeness.of(expected, observed)
        if not self._rounding:
            ends = self._their_found if known is self._found else {old.match.theirs for old in known.values()}
            theirs = nodes_between(ends, [match.theirs])
            finding.reason = explanations.changed_constants(finding.nodes, theirs, (value, match.theirs))
            finding.is_certain = bool(finding.reason)
        if finding.reason or finding.own.error <= _SAME:
            return finding
        if any(a.shape != z.shape for a, z in zip(expected, observed, strict=True)):
            finding.reason = "its shape differs"
            return finding
        alike = [(a, z) for a, z in zip(expected, observed, strict=True) if a.shape == expected[0].shape]
        a, z = (np.stack(arrays).astype(np.float64) for arrays in zip(*alike, strict=True))
        may_be_rescaled = forgives_gains or (self._forgives_gains and not value.is_output)
        fewest = 1 if self._rounding else 2  # Between float models, a factor on one channel is taken for a fault.
        gains = explanations.channel_gains(a, z, fewest) if may_be_rescaled else None
        if gains is not None and len(alike) == len(observed):
            a, finding.is_rescaled = a * gains, True
            finding.arrays = (self._ours[value], [(array / gains).astype(array.dtype) for array in observed])
            finding.own = Closeness.of([a], [z])
        if self._rounding:
            finding.reason = self._beyond_rounding(finding, a, z, self._rounding)
        else:
            traces = [{value.label: array} for array in finding.arrays[1]]
            mismatch = check_layers(part, samples, traces, self._tolerance).mismatch
            finding.reason = mismatch.reason if mismatch else None
        return finding

    def _beyond_rounding(self, finding: Finding, expected: Array, got: Array, bound: float) -> str | None:
        ours, theirs = None if finding.is_rescaled else finding.match.ours.quant, finding.match.theirs.quant
        step = max((float(quant.scale.max()) for quant in (ours, theirs) if quant), default=0)
        error = explanations.channel_error(
            explanations.clipped(expected, theirs), explanations.clipped(got, ours), step
        )
        if not error <= bound * (1 if self._is_real_data else _NOISE_ALLOWANCE):
            return f"a channel is off by {error:.1%} of the largest number, more than rounding explains"
        if self._is_real_data and step and finding.sqnr < _CLIPPED_DB and not _may_be_clipped(finding.match.ours):
            return "its quantized range does not suit this data"
        return None


def _may_be_clipped(value: Value) -> bool:
    """A quantizer leaves out the range in which the next function is flat."""
    return is_read_only_by(value, "Clip", "Relu", "Sigmoid", "Softmax")
