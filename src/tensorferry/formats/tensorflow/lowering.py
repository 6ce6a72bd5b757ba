"""From the simplified graph to one whose every node TensorFlow runs on a CPU."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tensorflow.writes import writes
from tensorferry.ir import Graph
from tensorferry.rewrite.lower.indices import wrap_indices
from tensorferry.rewrite.lower.legalize import lower_to_channels_last


def lower_for_tensorflow(graph: Graph) -> None:
    if graph.state:
        raise UnsupportedError("the model keeps state between calls, which a frozen TensorFlow graph cannot")
    if integers := [value for value in (*graph.inputs, *graph.outputs) if value.quant]:
        raise UnsupportedError(
            f"'{integers[0].label}' is quantized, and TensorFlow has no such tensors", hint="add --io-type float32"
        )
    wrap_indices(graph)
    lower_to_channels_last(graph, writes.is_legal)
    writes.require_legal(graph)
    if graph.is_quantized:
        graph.notes.append("TensorFlow computes in float: weights are dequantized, and FakeQuant nodes do the rounding")
