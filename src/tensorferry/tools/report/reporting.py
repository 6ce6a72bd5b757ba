"""`--report`: a result as a page."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorferry.errors import TensorferryError, UsageError
from tensorferry.formats.registry import format_named
from tensorferry.ir import Graph
from tensorferry.options import FormatOptions, StrPath
from tensorferry.rewrite.input_shapes import with_batch_of_one
from tensorferry.rewrite.simplify import simplify
from tensorferry.staging import staged
from tensorferry.summary import Conversion
from tensorferry.tools.compare.comparison import Comparison, compare_models
from tensorferry.tools.inspect.inspection import Inspection
from tensorferry.tools.inspect.listing import list_nodes
from tensorferry.tools.inspect.memory import arena_map
from tensorferry.tools.models import Model
from tensorferry.tools.report import Page, render


def check_name(path: Path) -> None:
    """This also keeps a slip of the hand from overwriting a model."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"the report's name must end in .html, which {path.name} does not")


def report(result: Conversion | Inspection | Comparison, destination: StrPath) -> None:
    """Write one HTML page that needs no other file and no network."""
    check_name(Path(destination))
    if isinstance(result, Inspection):
        page = Page(Path(result.path).name, result.rows(), result.operators)
        _add_memory(page, result.graph, result.target or {})
    elif isinstance(result, Comparison):
        page = _compared(result)
    else:
        page = _converted(result)
    with staged(Path(destination)) as staging:
        staging.write_text(render(page), encoding="utf-8", errors="replace")


def _add_memory(page: Page, graph: Graph | None, facts: Mapping[str, Any] = {}) -> None:
    if graph and all(isinstance(dim, int) for value in graph.inputs for dim in (value.dims or ("", ""))[1:]):
        page.memory, page.fusion = arena_map(graph, facts), facts.get("fusion")


def _compared(comparison: Comparison) -> Page:
    graph = with_batch_of_one(comparison.graphs[0]).copy()
    simplify(graph)
    title = " and ".join(Path(model["path"]).name for model in comparison.models)
    page = Page(title, comparison.rows(), list_nodes(graph), {f.match.ours.label: f for f in comparison.findings})
    _add_memory(page, graph)
    return page


def _converted(conversion: Conversion) -> Page:
    written, cpu = conversion.target, conversion.facts.get("cpu")
    title = " to ".join(Path(file.path).name for file in (conversion.source, written) if file)
    lines = [line.partition("  ") for line in str(conversion).splitlines()]
    page = Page(title, [(label, text.strip()) for label, _, text in lines], list_nodes(conversion.graph))
    page.sides = ("source", "result")
    _add_memory(page, conversion.graph, conversion.facts)
    if conversion.reference and conversion.samples:
        form, options = format_named(written.format), FormatOptions(cpu=cpu)
        source = Model(form, Path("the source"), conversion.reference.copy(), runs_in_its_own=False)
        result = Model(form, Path(written.path), conversion.graph, options, is_written=True)
        try:
            samples = conversion.samples
            comparison = compare_models(source, result, samples, samples, conversion.verification.inputs)
            page.findings = {finding.match.theirs.label: finding for finding in comparison.findings}
        except TensorferryError as error:
            page.rows.append(("note", f"the layers could not be compared: {error.message}"))
    return page
