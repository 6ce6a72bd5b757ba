"""One HTML page: no script, nothing from elsewhere, and every name from a model escaped by the template."""

from __future__ import annotations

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
from tensorferry.tools.report import charts
from tensorferry.tools.report.drawing import draw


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


def render(page: Page) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_finalize
    )
    environment.filters |= {"sqnr": format_sqnr, "bytes": format_bytes, "short": shortened}
    template = environment.from_string((resources.files(__name__) / "page.html").read_text(encoding="utf-8"))
    findings = list(page.findings.values())
    return template.render(
        page=page,
        drawing=draw(page.operators, page.findings),
        errors=charts.errors(findings),
        worst=charts.worst_layers(findings),
        costs=charts.costs(page.operators),
        memory=page.memory and charts.memory(page.memory),
        trade_off=page.memory and page.fusion and charts.trade_off(page.fusion["trade_off"], page.memory.arena.size),
    )


def _finalize(item: object) -> object:
    """Markup, a subclass of str, is what a macro has already escaped."""
    return round(item, 1) if isinstance(item, float) else printable(item) if type(item) is str else item
