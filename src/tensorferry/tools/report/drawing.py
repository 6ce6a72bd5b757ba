"""The layout of a graph: in rows from the top, with a narrow lane for each tensor that skips a row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorferry.summary import format_tensor
from tensorferry.tools.compare.divergence import Finding
from tensorferry.tools.compare.metrics import format_sqnr
from tensorferry.tools.inspect.listing import Entry

_BOX_WIDTH, _BOX_HEIGHT, _ROW, _GAP = 148, 34, 50, 12
_MOST_DRAWN = 1000
_MOST_LANES = 20_000


@dataclass(eq=False)
class Spot:
    """An operator, an input, or, without a label, a place that an edge passes through."""

    label: str = ""
    detail: str = ""
    kind: str = ""
    tip: str = ""
    parents: list[Spot] = field(default_factory=list)
    row: int = 0
    x: float = 0

    @property
    def width(self) -> int:
        return _BOX_WIDTH if self.label else 4

    @property
    def y(self) -> int:
        return _GAP + self.row * _ROW


class Drawing(NamedTuple):
    spots: list[Spot]
    edges: str
    """An SVG path."""
    width: float
    height: float
    left_out: int
    box_height: int = _BOX_HEIGHT


def draw(operators: Sequence[Entry], findings: Mapping[str, Finding]) -> Drawing:
    drawn = [entry for entry in operators if not all(each.get("constant") for each in entry["outputs"])]
    spots = _spots(drawn[:_MOST_DRAWN], findings)
    rows = defaultdict(list)
    for spot in (*spots, *_lanes(spots)):
        rows[spot.row].append(spot)
    for row in sorted(rows):
        _arrange(rows[row])
    everything = [spot for row in rows.values() for spot in row]
    left = min((spot.x - spot.width / 2 for spot in everything), default=0) - _GAP
    for spot in everything:
        spot.x -= left
    width = max((spot.x + spot.width / 2 for spot in everything), default=0) + _GAP
    edges = " ".join(_edge(parent, spot) for spot in everything for parent in spot.parents)
    return Drawing(spots, edges, width, (max(rows, default=0) + 1) * _ROW + _GAP, max(len(drawn) - _MOST_DRAWN, 0))


def _shape(tensor: Entry) -> str:
    return format_tensor({"name": "", "dtype": tensor["dtype"] or "", "shape": tensor["shape"]}).strip()


def _spots(operators: Sequence[Entry], findings: Mapping[str, Finding]) -> list[Spot]:
    made: dict[str, Spot] = {}
    spots = []
    for entry in _in_order(operators):
        read = [tensor for tensor in entry["inputs"] if not tensor.get("constant")]
        for tensor in read:
            if tensor["name"] not in made:
                made[tensor["name"]] = Spot(tensor["name"], _shape(tensor), "input", tensor["name"])
                spots.append(made[tensor["name"]])
        finding = findings.get(entry["name"])
        problem = entry.get("problem") or (finding.reason if finding else None)
        lines = [entry["name"], problem, f"own SQNR {format_sqnr(finding.own_sqnr)}" if finding else None]
        kind = "bad" if problem else "weighted" if entry["macs"] or entry["parameters"] else "plain"
        parents = list(dict.fromkeys(made[tensor["name"]] for tensor in read))
        spot = Spot(entry["op"], _shape(entry["outputs"][0]), kind, "\n".join(filter(None, lines)), parents)
        spot.row = max((parent.row + 1 for parent in parents), default=0)
        made.update((tensor["name"], spot) for tensor in entry["outputs"])
        spots.append(spot)
    return spots


def _in_order(operators: Sequence[Entry]) -> list[Entry]:
    """A file may list its operators in any order, and a loop among them is cut anywhere."""
    producers = {tensor["name"]: place for place, entry in enumerate(operators) for tensor in entry["outputs"]}
    order, seen = [], set()
    stack = [(place, False) for place in reversed(range(len(operators)))]
    while stack:
        place, is_ready = stack.pop()
        if is_ready:
            order.append(operators[place])
        elif place not in seen:
            seen.add(place)
            names = [tensor["name"] for tensor in operators[place]["inputs"]]
            stack += [(place, True), *((producers[name], False) for name in reversed(names) if name in producers)]
    return order


def _lanes(spots: Sequence[Spot]) -> list[Spot]:
    lanes: dict[tuple[Spot, int], Spot] = {}
    for spot in spots:
        for place, source in enumerate(spot.parents):
            for row in range(source.row + 1, spot.row) if len(lanes) < _MOST_LANES else ():
                spot.parents[place] = lanes.setdefault((source, row), Spot(parents=[spot.parents[place]], row=row))
    return list(lanes.values())


def _arrange(row: list[Spot]) -> None:
    """Each as near as it can be to the middle of what it reads. Neighbours that would overlap move as a block."""
    for spot in row:
        boxes = [parent for parent in spot.parents if parent.label] or spot.parents
        spot.x = sum(parent.x for parent in boxes) / max(len(boxes), 1)
    blocks: list[tuple[float, float, list[Spot]]] = []
    for spot in sorted(row, key=lambda spot: spot.x):
        members = [spot]
        while True:
            width = sum(member.width + _GAP for member in members)
            middle = sum(member.x * (member.width + _GAP) for member in members) / width
            if not blocks or blocks[-1][1] <= middle - width / 2:
                break
            members = blocks.pop()[2] + members
        blocks.append((middle - width / 2, middle + width / 2, members))
    for left, _, members in blocks:
        for member in members:
            member.x, left = left + (member.width + _GAP) / 2, left + member.width + _GAP


def _edge(parent: Spot, spot: Spot) -> str:
    top = parent.y + _BOX_HEIGHT
    middle = (top + spot.y) / 2
    curve = f"M{parent.x:.0f} {top}C{parent.x:.0f} {middle:.0f} {spot.x:.0f} {middle:.0f} {spot.x:.0f} {spot.y}"
    return curve if spot.label else f"{curve}v{_BOX_HEIGHT}"
