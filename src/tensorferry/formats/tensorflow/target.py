"""What TensorFlow on a CPU asks of a graph."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tensorflow.writes import writes
from tensorferry.formats.writing.target import Target
from tensorferry.ir import Graph
from tensorferry.rewrite.lower.indices import wrap_indices


def _require_float_boundary(graph: Graph) -> None:
    if integers := [value for value in (*graph.inputs, *graph.outputs) if value.quant]:
        raise UnsupportedError(
            f"'{integers[0].label}' is quantized, and TensorFlow has no such tensors", hint="add --io-type float32"
        )


def _note_simulation(graph: Graph) -> None:
    if graph.is_quantized:
        graph.notes.append("TensorFlow computes in float: weights are dequantized, and FakeQuant nodes do the rounding")


TARGET = Target(
    writes,
    is_channels_last=True,
    keeps_state=False,
    wrap_indices=wrap_indices,
    requirements=[_require_float_boundary],
    finish=[_note_simulation],
)
