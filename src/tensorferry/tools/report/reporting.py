"""`--report`: a result as a page."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorferry.codegen.board.profile import timed_layers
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
from tensorferry.tools.inspect.memory import arena_map, program_of
from tensorferry.tools.inspect.timings import read_timings
from tensorferry.tools.models import Model
from tensorferry.tools.report import Page, render
from tensorferry.tools.report.runtimes import refusals

if TYPE_CHECKING:
    from tensorferry.codegen.plan.program import Program


def check_name(path: Path) -> None:
    """This also keeps a slip of the hand from overwriting a model."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"the report's name must end in .html, which {path.name} does not")


def report(
    result: Conversion | Inspection | Comparison, destination: StrPath, *, timings: StrPath | None = None
) -> None:
    """Write one HTML page that needs no other file and no network.

    `timings` is for a conversion with `profile=True`: a log with the profile that its code printed.
    """
    check_name(Path(destination))
    if timings and not (isinstance(result, Conversion) and result.graph.lineage):
        raise UsageError("timings= is for a conversion with profile=True", hint="inspect() takes it too")
    if isinstance(result, Inspection):
        page = _inspected(result)
    elif isinstance(result, Comparison):
        page = _compared(result)
    else:
        page = _converted(result, timings)
    with staged(Path(destination)) as staging:
        staging.write_text(render(page), encoding="utf-8", errors="replace")


def _add_memory(page: Page, graph: Graph, program: Program | None = None, facts: Mapping[str, Any] = {}) -> None:
    if all(isinstance(dim, int) for value in graph.inputs for dim in (value.dims or ("", ""))[1:]):
        page.memory, page.fusion = arena_map(graph, program), facts.get("fusion")


def _add_runtimes(page: Page, runtimes: Mapping[str, Any], written: Graph | None = None) -> None:
    """They speak of the tensors of the graph that was `written`, if that is not the one on the page."""
    places = {tensor["name"]: place for place, entry in enumerate(page.operators) for tensor in entry["outputs"]}
    if written:
        layers = {entry["name"]: place for place, entry in enumerate(page.operators)}
        places = {y.name: layers[node.name] for node in written.nodes if node.name in layers for y in node.outputs}
    page.runtimes = refusals(runtimes, places)


def _inspected(inspection: Inspection) -> Page:
    page, graph = Page(Path(inspection.path).name, inspection.rows(), inspection.operators), inspection.graph
    facts = inspection.target or {}
    if graph:
        _add_memory(page, graph, program_of(graph, facts), facts)
    if "runtimes" in facts and not inspection.runtimes:
        _add_runtimes(page, facts["runtimes"], graph)
    else:
        _add_runtimes(page, inspection.runtimes)
    if timings := inspection._timings:
        page.timings, page.timed_places = timings, timings.places_among(page.operators)
    return page


def _add_timings(page: Page, program: Program, log: StrPath) -> None:
    assert program.graph.lineage
    timings = read_timings(log, program.graph.lineage.digest)
    printed = timings.printout.cpu, [layer for layer, _ in timings.printout.layers]
    if printed != (program.processor.name, list(timed_layers(program).values())):
        hint = "convert with the flags that its code was written with, or give it to `inspect`"
        raise TensorferryError(f"the profile in {log} is of this model, but of other code", hint=hint)
    page.timings, page.timed_places = timings, timings.places_among(page.operators)
    page.rows += [timings.row(), *(("note", note) for note in timings.notes)]


def _compared(comparison: Comparison) -> Page:
    graph = with_batch_of_one(comparison.graphs[0]).copy()
    simplify(graph)
    title = " and ".join(Path(model["path"]).name for model in comparison.models)
    page = Page(title, comparison.rows(), list_nodes(graph), {f.match.ours.label: f for f in comparison.findings})
    _add_memory(page, graph)
    return page


def _converted(conversion: Conversion, timings: StrPath | None) -> Page:
    written, cpu = conversion.target, conversion.facts.get("cpu")
    title = " to ".join(Path(file.path).name for file in (conversion.source, written) if file)
    lines = [line.partition("  ") for line in str(conversion).splitlines()]
    page = Page(title, [(label, text.strip()) for label, _, text in lines], list_nodes(conversion.graph))
    page.sides = ("source", "result")
    program = program_of(conversion.graph, conversion.facts)
    _add_memory(page, conversion.graph, program, conversion.facts)
    _add_runtimes(page, conversion.facts.get("runtimes", {}))
    if program and timings:
        _add_timings(page, program, timings)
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
