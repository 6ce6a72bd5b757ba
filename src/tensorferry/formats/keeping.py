"""A model that is written in its own format again keeps every runtime that took it whole."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tensorferry.errors import UnsupportedError
from tensorferry.formats.base import Format
from tensorferry.formats.reading.source import Source
from tensorferry.formats.reading.translation import build_graph
from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.options import FormatOptions
from tensorferry.rewrite.engine.rules import REGISTRY


class Lowered(NamedTuple):
    writer: Format
    graph: Graph
    is_copy: bool = False
    """Whether it has the source's own operators, and nothing was rewritten."""


def lower_keeping_runtimes(
    source: Source | None, writer: Format, options: FormatOptions, lower: Callable[[Format], Graph], path: Path
) -> Lowered:
    """Lowers as usual. If that loses a runtime, it lowers for that one, and failing that it copies the operators."""
    had = (
        [name for name, problems in source.runtime_problems().items() if not problems]
        if source and writer.runtimes
        else []
    )
    had = [name for name in had if name in writer.runtimes and options.runtime in (None, name)]
    if options.quantize or options.io_type:  # That is another model, which others run best in other forms.
        had = [name for name in had if name in writer.strict_runtimes]
    if not source or not had:
        return Lowered(writer, lower(writer))

    def lost(form: Format, graph: Graph) -> list[str]:
        problems = form.runtime_problems(graph)
        return [name for name in had if problems[name]]

    try:
        usual = lower(writer)
    except UnsupportedError:
        if options.runtime and (copied := _copy(source, writer, options, had)):
            return copied
        raise
    if not (missing := lost(writer, usual)):
        return Lowered(writer, usual)
    for name in [] if options.runtime else missing:
        tailored = copy.copy(writer.for_runtime(name, path))
        tailored.needs_fixed_shapes = False
        with contextlib.suppress(UnsupportedError):
            if _interface(graph := lower(tailored)) == _interface(usual) and not lost(tailored, graph):
                graph.notes.append(f"it is written as for --runtime {name}, which takes the source whole")
                return Lowered(tailored, graph)
    usual.notes.append(f"warning: the source is whole in {', '.join(missing)}, and this is not; see --runtime")
    return _copy(source, writer, options, missing) or Lowered(writer, usual)


def _interface(graph: Graph) -> list[tuple[object, ...]]:
    return [(value.name, value.dims, value.stored_dtype, value.quant) for value in (*graph.inputs, *graph.outputs)]


def _copy(source: Source, writer: Format, options: FormatOptions, runtimes: list[str]) -> Lowered | None:
    is_changed = options.quantize or options.io_type or options.layout or options.constants or REGISTRY.user_rules
    if is_changed or options.raw_input or not (verbatim := source.verbatim()):
        return None
    graph = build_graph(verbatim, options)
    if not verbatim.has_stated_sizes(graph):
        return None
    graph.notes.append(f"its operators are copied as they are, since rewriting them would lose {', '.join(runtimes)}")
    assign_names(graph, writer.legal_name)
    return Lowered(writer, graph, is_copy=True)
