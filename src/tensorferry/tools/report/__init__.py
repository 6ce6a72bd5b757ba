"""One HTML page that takes nothing from elsewhere. Names from a model stay text, and no script but ours may run."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from tensorferry.summary import format_bytes
from tensorferry.text import printable, shortened
from tensorferry.tools.compare.divergence import Finding
from tensorferry.tools.compare.metrics import format_sqnr
from tensorferry.tools.inspect.listing import Entry
from tensorferry.tools.inspect.memory import ArenaMap
from tensorferry.tools.inspect.timings import Timings
from tensorferry.tools.report import charts
from tensorferry.tools.report.graph import graph_data
from tensorferry.tools.report.runtimes import Refusal

_SLOWEST_SHOWN = 5


@dataclass
class Page:
    title: str
    rows: list[tuple[str, str]]
    operators: Sequence[Entry]
    findings: Mapping[str, Finding] = field(default_factory=dict)
    """By the name of the operator that each is about."""
    memory: ArenaMap | None = None
    fusion: Mapping[str, Any] | None = None
    """As in `--json`."""
    sides: tuple[str, str] = ("A", "B")
    timings: Timings | None = None
    timed_places: Sequence[int | None] = ()
    """For each layer that was timed, its operator."""
    runtimes: Mapping[str, Sequence[Refusal]] = field(default_factory=dict)


def render(page: Page) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_finalize
    )
    environment.filters |= {"sqnr": format_sqnr, "bytes": format_bytes, "short": shortened}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script, remarks = _read("layout.js") + _read("graph.js"), _remarks(page)
    findings, places = list(page.findings.values()), {entry["name"]: n for n, entry in enumerate(page.operators)}
    timed = list(zip(page.timings.layers, page.timed_places, strict=True)) if page.timings else []
    return environment.from_string(_read("page.html")).render(
        page=page,
        style=_read("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        graph={**graph_data(page.operators, remarks), "hertz": page.timings.printout.hertz if page.timings else 0},
        remarks=remarks,
        times=page.timings and charts.times(timed, page.timings.duration),
        slowest=sorted(timed, key=lambda pair: -pair[0]["ticks"])[:_SLOWEST_SHOWN],
        errors=charts.errors(findings, list(map(places.get, page.findings))),
        worst=charts.worst_layers(findings),
        costs=charts.costs(page.operators),
        memory=page.memory and charts.memory(page.memory),
        trade_off=page.memory and page.fusion and charts.trade_off(page.fusion["trade_off"], page.memory.arena.size),
    )


def _read(name: str) -> str:
    return (resources.files(__name__) / name).read_text(encoding="utf-8")


def _remarks(page: Page) -> list[dict[str, Any]]:
    """What is known of each operator beside what the file says."""
    remarks: list[dict[str, Any]] = []
    for entry in page.operators:
        finding = page.findings.get(entry["name"])
        problem = entry.get("problem") or (finding and finding.reason)
        remarks.append({"problem": printable(problem)} if problem else {})
        remarks[-1] |= {"sqnr": format_sqnr(finding.own_sqnr)} if finding else {}
    for layer, place in zip(page.timings.layers if page.timings else (), page.timed_places, strict=True):
        if place is not None:
            remarks[place]["ticks"] = remarks[place].get("ticks", 0) + layer["ticks"]
    for runtime, refusals in page.runtimes.items():
        for op, reason, tensors in refusals:
            for place in range(len(remarks)) if not op else [place for _, place in tensors if place is not None]:
                remarks[place].setdefault("refusals", {})[runtime] = printable(reason)
    return remarks


def _finalize(item: object) -> object:
    """Markup, a subclass of str, is what a macro has already escaped."""
    return round(item, 1) if isinstance(item, float) else printable(item) if type(item) is str else item
