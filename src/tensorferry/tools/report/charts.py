"""The geometry of the charts. The template draws it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array
from tensorferry.summary import format_bytes
from tensorferry.tools.compare.divergence import Finding
from tensorferry.tools.compare.metrics import format_sqnr
from tensorferry.tools.inspect.listing import Entry
from tensorferry.tools.inspect.memory import ArenaMap, owner_name

WIDTH, HEIGHT = 720, 110
_EQUAL_DB = 160
_WORST_SHOWN = 6
_BINS = 48
_WIDEST_BAR = 40
_DOT, _MARGIN, _PLOT_HEIGHT = 7, 28, HEIGHT - 16
"""Of a curve, which has labels below it."""


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    kind: str
    tip: str
    operator: int | None = None
    """The place of the one that a click shows in the graph."""


@dataclass
class Chart:
    boxes: list[Box]
    ticks: list[tuple[float, str]]
    line: list[tuple[float, float]] = field(default_factory=list)
    labels: list[tuple[float, str]] = field(default_factory=list)
    """Along the bottom."""
    width: int = WIDTH
    height: int = HEIGHT


class Histogram(NamedTuple):
    finding: Finding
    outlines: list[str]
    """The points of a polygon for each side."""
    ranges: list[str]


def _bar(place: int, count: int, share: float, kind: str, tip: str, operator: int | None) -> Box:
    step = WIDTH / count
    width, height = min(0.8 * step, _WIDEST_BAR), max(share * HEIGHT, 1 if share else 0)
    return Box((place + 0.5) * step - width / 2, HEIGHT - height, width, height, kind, tip, operator)


def times(layers: Sequence[tuple[Entry, int | None]], duration: Callable[[float], str]) -> Chart:
    most, boxes = max(layer["ticks"] for layer, _ in layers), []
    for place, (layer, operator) in enumerate(layers):
        tip = f"{layer['op']} {layer['name']}: {duration(layer['ticks'])}, {layer['share']:.1%}"
        boxes.append(_bar(place, len(layers), layer["ticks"] / most, "time", tip, operator))
    return Chart(boxes, [(0, duration(most)), (HEIGHT / 2, duration(most / 2)), (HEIGHT, "0")])


def errors(findings: Sequence[Finding], operators: Sequence[int | None]) -> Chart | None:
    """The worse the SQNR, the taller the bar."""
    if not findings:
        return None
    figures = [each.sqnr for finding in findings for each in (finding.own, finding.total) if each]
    finite = [min(figure, _EQUAL_DB) for figure in figures if math.isfinite(figure)] or [_EQUAL_DB]
    best = 20 * math.floor(max(finite) / 20) + 20
    worst = min(20 * math.floor(min(finite) / 20), best - 40)

    def share(decibels: float) -> float:
        return min(max((best - decibels) / (best - worst), 0), 1)

    boxes = []
    for place, finding in enumerate(findings):
        own = finding.own_sqnr
        tip = f"{finding.layers[-1]}: own {format_sqnr(own)}, so far {format_sqnr(finding.total.sqnr)}"
        kind = "bad" if finding.reason else "error"
        boxes.append(_bar(place, len(findings), 0 if own is None else share(own), kind, tip, operators[place]))
    line = [(box.x + box.width / 2, HEIGHT * (1 - share(f.total.sqnr))) for box, f in zip(boxes, findings, strict=True)]
    return Chart(boxes, [(HEIGHT * (1 - share(db)), f"{db} dB") for db in (best, (best + worst) // 2, worst)], line)


def worst_layers(findings: Sequence[Finding]) -> list[Histogram]:
    """Those that diverge, and then those with the lowest SQNR of their own."""
    ranked = sorted(findings, key=lambda finding: (not finding.reason, finding.sqnr))
    return [_histogram(finding) for finding in ranked[:_WORST_SHOWN]]


def _histogram(finding: Finding) -> Histogram:
    sides = [np.concatenate([array.astype(np.float64).ravel() for array in arrays]) for arrays in finding.arrays]
    sides = [side[np.isfinite(side)] if np.isfinite(side).any() else np.zeros(1) for side in sides]
    low, high = min(side.min() for side in sides), max(side.max() for side in sides)
    places = [((side - low) / ((high - low) or 1) * _BINS).astype(int).clip(0, _BINS - 1) for side in sides]
    counts = [np.log1p(np.bincount(side, minlength=_BINS)) for side in places]
    outlines = [_outline(count / np.max(counts)) for count in counts]
    return Histogram(finding, outlines, [f"{side.min():.3g} to {side.max():.3g}" for side in sides])


def _outline(heights: Array) -> str:
    """In a box of 100 by 100."""
    corners = [(100 * (place + side) / _BINS, 100 - 98 * y) for place, y in enumerate(heights) for side in (0, 1)]
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in [(0, 100), *corners, (100, 100)])


def costs(operators: Sequence[Entry]) -> dict[str, Chart]:
    costly = {place: entry for place, entry in enumerate(operators) if entry["macs"] or entry["parameters"]}
    found = {}
    for key, title in (("macs", "MACs"), ("parameters", "parameters")):
        if most := max((entry[key] or 0 for entry in costly.values()), default=0):
            boxes = []
            for place, (operator, entry) in enumerate(costly.items()):
                tip = f"{entry.get('layer') or entry['name']}: {entry[key] or 0:,} {title}"
                boxes.append(_bar(place, len(costly), (entry[key] or 0) / most, key, tip, operator))
            found[title] = Chart(boxes, [(0, _count(most)), (HEIGHT / 2, _count(most / 2)), (HEIGHT, "0")])
    return found


def _count(number: float) -> str:
    power = min(int(math.log10(max(number, 1)) // 3), 3)
    return f"{number / 1000**power:.3g} {' kMG'[power]}".strip()


def memory(plan: ArenaMap) -> Chart:
    """Time runs to the right, and addresses upward."""
    start = min((buffer.first for buffer in plan.buffers), default=0)
    steps = max((buffer.last for buffer in plan.buffers), default=0) + 1 - start
    size, boxes = max(plan.arena.size, 1), []
    for number, buffer in enumerate(plan.buffers):
        offset, life = plan.arena.offsets[buffer.owner], buffer.last + 1 - buffer.first
        tip = f"{owner_name(buffer)}: {format_bytes(buffer.size)} at {offset:,}"
        x, y = WIDTH * (buffer.first - start) / steps, HEIGHT * (1 - (offset + buffer.size) / size)
        boxes.append(Box(x, y, WIDTH * life / steps, HEIGHT * buffer.size / size, f"buffer b{number % 4}", tip))
    return Chart(boxes, [(0, format_bytes(size)), (HEIGHT / 2, format_bytes(size // 2)), (HEIGHT, "0")])


def trade_off(choices: Sequence[Mapping[str, float]], chosen: int) -> Chart:
    """The arena runs to the right, on a logarithmic scale, and the extra work upward."""
    sizes, extra = np.log([choice["arena_bytes"] for choice in choices]), [choice["work"] - 1 for choice in choices]
    most, spread = max(*extra, 0.01), np.ptp(sizes) or 1
    line = [
        (_MARGIN + (WIDTH - 2 * _MARGIN) * float((size - sizes[0]) / spread), _PLOT_HEIGHT * (1 - work / most))
        for size, work in zip(sizes, extra, strict=True)
    ]
    boxes, labels = [], list[tuple[float, str]]()
    for (x, y), choice in zip(line, choices, strict=True):
        size = int(choice["arena_bytes"])
        tip = f"{size:,} bytes for {choice['work'] - 1:+.1%} of work"
        boxes.append(Box(x - _DOT / 2, y - _DOT / 2, _DOT, _DOT, "bad" if size == chosen else "macs", tip))
        labels += [(x, format_bytes(size))] if not labels or x - labels[-1][0] > 2 * _MARGIN else []
    return Chart(boxes, [(0, f"{most:+.1%}"), (_PLOT_HEIGHT, "+0%")], line, labels=labels)
