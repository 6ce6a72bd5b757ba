"""What Caffe asks of a graph."""

from __future__ import annotations

from collections.abc import Iterator

from tensorferry.errors import UnsupportedError
from tensorferry.formats.caffe import choices, spelling, windows
from tensorferry.formats.caffe.writes import writes
from tensorferry.formats.writing.target import Target
from tensorferry.ir import Builder, Graph
from tensorferry.rewrite import rules_in
from tensorferry.rewrite.decompositions import vectors
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.rules import matrices


def _require_float_inputs(graph: Graph) -> None:
    if others := [f"'{value.label}' is {value.dtype}" for value in graph.inputs if value.dtype != "float32"]:
        raise UnsupportedError("Caffe takes only float32 inputs", problems=others)


@graph_pass
def compute_constant_outputs(graph: Graph) -> Iterator[str]:
    for value in graph.outputs if graph.inputs else ():
        alias = value.produced_by("Identity")
        if alias and alias.inputs[0].is_constant and value.dtype == "float32":
            graph.replace(value, spelling.computed_constant(Builder(alias.name), alias.inputs[0], graph.inputs[0]))
            yield alias.name


TARGET = Target(
    writes,
    rules=rules_in(windows, choices, vectors, spelling, matrices),
    keeps_state=False,
    holds="floats",
    image_layout="nchw",
    requirements=[_require_float_inputs],
    prepare=[compute_constant_outputs],
)
