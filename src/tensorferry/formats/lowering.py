"""A graph made ready for a format's writer, with its batch fixed if that is what it takes."""

from __future__ import annotations

from tensorferry.errors import UnknownOperatorError, UnsupportedError
from tensorferry.formats.base import Format
from tensorferry.ir import Graph
from tensorferry.ir.naming import assign_names
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.semantics.registry import is_known
from tensorferry.options import FormatOptions
from tensorferry.rewrite.engine.rules import REGISTRY
from tensorferry.rewrite.input_shapes import has_open_batch, require_fixed_inputs, with_batch_of_one
from tensorferry.rewrite.simplify import simplify


def lower_for(target: Format, graph: Graph, options: FormatOptions) -> Graph:
    """A simplified graph, which is used up, ready to be written. An open batch stays open if the target can do that."""
    if unknown := sorted(op for op in REGISTRY.written_operators if not is_known(op)):
        raise UnknownOperatorError(f"a plugin's writer is wrong: there is no operator {unknown[0]}")
    if target.needs_fixed_shapes:
        graph = _fixed(graph) if has_open_batch(graph) else graph
        require_fixed_inputs(graph, target.title)
    if target.prunes_channels if options.prune_channels is None else options.prune_channels:
        from tensorferry.rewrite.pruning import prune_channels

        prune_channels(graph)
    doubles = _in_float64(graph)
    spare = graph.copy() if has_open_batch(graph) else None
    try:
        try:
            target.lower(graph, options)
        except UnsupportedError as error:
            if spare is None or isinstance(error, UnknownOperatorError):
                raise
            graph = _fixed(spare)
            target.lower(graph, options)
    except UnsupportedError as error:
        if not all(value.is_static for value in graph.inputs) and "--inputs" not in (error.hint or ""):
            error.hint = "; or ".join(filter(None, ("fixing the open sizes with --inputs may help", error.hint)))
        raise
    if doubles and not _in_float64(graph):
        graph.notes.append(f"what the source computes in float64 is computed in float32, as {target.title} needs")
    assign_names(graph, target.legal_name)
    return graph


def _in_float64(graph: Graph) -> bool:
    return any(node.op != "Cast" and node.op not in MOVEMENT and node.output.dtype == "float64" for node in graph.nodes)


def _fixed(graph: Graph) -> Graph:
    fixed = with_batch_of_one(graph)
    simplify(fixed)
    return fixed
