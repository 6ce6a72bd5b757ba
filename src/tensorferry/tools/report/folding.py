"""A graph as nested groups: by the path in its layers' names, and where those say too little, by blocks.

A group is a run of an order of execution, so no edge leaves it and comes back, and it can be drawn as one box.
"""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tensorferry.text import shortened

_MOST_SIDE_BY_SIDE = 32
"""A group with more members than this is divided."""
_DEEPEST = 12
_SHARED_BY_ALL = 4
"""A tensor with more readers than this, such as a mask, passes between blocks and does not join them."""
_PART_OF_PATH = re.compile(r"\d+(?=[/.]|$)|[^/.]+(?:[/.]\d+(?=[/.]|$))?")
"""An index stays with its list, as in `layers.3`."""


class Group(NamedTuple):
    label: str
    members: list[Group | int]
    """In an order of execution. A number is an operator's place."""

    def operators(self) -> Iterator[int]:
        for member in self.members:
            yield from member.operators() if isinstance(member, Group) else [member]


def fold(names: Sequence[str], reads: Sequence[Sequence[int]], inputs: int) -> Group:
    """`reads` has the places whose results each one reads, which all come before it. The first places are inputs."""
    members = _Folding(names, reads).members(list(range(inputs, len(names))), 0)
    if len(members) == 1 and isinstance(members[0], Group):
        members = members[0].members
    return Group("", [*range(inputs), *members])


def _adopted(paths: list[list[str]], reads: Sequence[Sequence[int]]) -> list[list[str]]:
    """An exporter gives no path to an operator that it adds. That goes into the module around its neighbours."""
    readers: list[list[int]] = [[] for _ in paths]
    for place, sources in enumerate(reads):
        for source in sources:
            readers[source].append(place)
    above, below = ({place: path[:-1] for place, path in enumerate(paths) if len(path) > 1} for _ in range(2))
    places = [place for place, path in enumerate(paths) if len(path) <= 1]
    for modules, neighbours, order in ((above, reads, places), (below, readers, places[::-1])):
        for place in order:
            if found := [modules[other] for other in neighbours[place] if other in modules]:
                modules[place] = _common(found)
    adopted = {place: _common([above[place], below[place]]) for place in places if place in above and place in below}
    return [[*adopted.get(place, ()), *path] for place, path in enumerate(paths)]


def _common(paths: Sequence[Sequence[str]]) -> list[str]:
    return [parts[0] for parts in itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))]


class _Folding:
    def __init__(self, names: Sequence[str], reads: Sequence[Sequence[int]]) -> None:
        self._reads = reads
        firsts = (name.partition(";")[0] for name in names)  # TFLite joins the names of fused layers so.
        self._paths = _adopted([_PART_OF_PATH.findall(name)[:_DEEPEST] for name in firsts], reads)

    def members(self, places: list[int], depth: int) -> list[Group | int]:
        paths = self._paths
        keys = {place: paths[place][depth] if depth < len(paths[place]) else place for place in places}
        members: list[Group | int] = []
        for key, run in self._runs(keys):
            inner = self.members(run, depth + 1) if len(run) > 1 else []
            if len(inner) == 1 and isinstance(inner[0], Group):
                members.append(Group(f"{key}.{inner[0].label}", inner[0].members))
            else:
                members.append(Group(str(key), inner) if inner else run[0])
        return self._in_blocks(members)

    def _runs(self, keys: Mapping[int, Hashable]) -> Iterator[tuple[Hashable, list[int]]]:
        """An order in which operators of one key stay together: a key waits until all that it reads is there."""
        readers, waiting, foreign = defaultdict(list), Counter[int](), Counter[Hashable]()
        for place, key in keys.items():
            for source in filter(keys.__contains__, self._reads[place]):
                readers[source].append(place)
                waiting[place] += 1
                foreign[key] += keys[source] != key
        ready: defaultdict[Hashable, list[int]] = defaultdict(list)
        turns: list[tuple[bool, int]] = []

        def release(place: int) -> None:
            heapq.heappush(ready[keys[place]], place)
            heapq.heappush(turns, (foreign[keys[place]] > 0, place))

        for place in [place for place in keys if not waiting[place]]:
            release(place)
        while turns:
            key, run = keys[heapq.heappop(turns)[1]], []
            while ready[key]:
                run.append(heapq.heappop(ready[key]))
                for reader in readers[run[-1]]:
                    waiting[reader] -= 1
                    foreign[keys[reader]] -= keys[reader] != key
                    if not waiting[reader]:
                        release(reader)
                    elif not foreign[keys[reader]] and ready[keys[reader]]:
                        heapq.heappush(turns, (False, ready[keys[reader]][0]))
            if run:
                yield key, run

    def _in_blocks(self, members: list[Group | int]) -> list[Group | int]:
        """First what lies between two places where one tensor is all there is, and then runs of those."""
        if len(members) <= _MOST_SIDE_BY_SIDE:
            return members
        cuts = [place for place, count in enumerate(self._crossing(members)) if count <= 1]
        blocks = [members[start:end] for start, end in itertools.pairwise(cuts)]
        members = [self._joined(self._in_runs(block)) for block in blocks] if len(blocks) > 1 else members
        return self._in_runs(members)

    def _in_runs(self, members: list[Group | int]) -> list[Group | int]:
        """Cut where the fewest tensors cross."""
        while len(members) > _MOST_SIDE_BY_SIDE:
            size = min(max(round(math.sqrt(len(members))), 8), _MOST_SIDE_BY_SIDE * 2 // 3)
            crossing, cuts = self._crossing(members), [0]
            while len(members) - cuts[-1] > size + size // 2:
                aim = cuts[-1] + size
                choices = sorted(range(aim - size // 2, aim + size // 2), key=lambda cut: abs(cut - aim))
                cuts.append(min(choices, key=crossing.__getitem__))
            members = [self._joined(members[start:end]) for start, end in itertools.pairwise([*cuts, len(members)])]
        return members

    def _crossing(self, members: Sequence[Group | int]) -> list[int]:
        """For the gap before each member and after the last, how many operators' results pass through it."""
        owners = {place: number for number, member in enumerate(members) for place in Group("", [member]).operators()}
        readers = defaultdict(set)
        for place, owner in owners.items():
            for source in filter(owners.__contains__, self._reads[place]):
                readers[source].add(owner)
        changes = [0] * (len(members) + 1)
        for source, later in readers.items():
            if len(later) <= _SHARED_BY_ALL:
                changes[owners[source] + 1] += 1
                changes[max(later) + 1] -= 1
        return list(itertools.accumulate(changes))

    def _joined(self, members: list[Group | int]) -> Group | int:
        if len(members) == 1:
            return members[0]
        first, last = self._label(members[0]).split(" to ")[0], self._label(members[-1]).split(" to ")[-1]
        return Group(f"{first} to {last}", members)

    def _label(self, member: Group | int) -> str:
        return member.label if isinstance(member, Group) else shortened((self._paths[member] or [""])[-1], 24)
