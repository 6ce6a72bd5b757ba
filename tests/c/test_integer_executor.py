"""The integer executor beside TFLite Micro itself."""

import numpy as np
import pytest

import tensorferry
from tensorferry.execute.integer import IntegerExecutor
from tensorferry.ir import Quantization, Value

from support import run_micro
from support.c_code import RandomLayers, assert_matches_executor, random_inputs


def assert_identical_to_micro(graph, folder):
    """Both as TFLite has the graph and as C has it."""
    lowered = [tensorferry.save(graph, folder / name, verify=False) for name in ("m.tflite", "m.c")]
    assert not lowered[0].notes and not lowered[1].notes
    inputs = random_inputs(graph)
    expected = run_micro(folder / "m.tflite", inputs, outputs=len(graph.outputs))
    for conversion in lowered:
        for value, ours, theirs in zip(
            conversion.graph.outputs, IntegerExecutor(conversion.graph).run(inputs), expected, strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, f"{value.producer.op} {value.producer.inputs} {value}")


@pytest.mark.parametrize(
    "kind", ["conv", "depthwise", "dense", "transposed", "pool", "arithmetic", "mean", "softmax", "matmul"]
)
def test_random_layers(kind, tmp_path):
    assert_identical_to_micro(RandomLayers(1, like_tflite=True).each(**{kind: 16}), tmp_path)


@pytest.mark.parametrize("op", ["HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"])
def test_tables_on_every_input(op, tmp_path):
    layers, results = RandomLayers(2), []
    for scale in np.geomspace(0.003, 0.8, 16):
        x = layers.input(1, 3000)
        x.quant = layers.quantization(scale)
        results.append(layers.activation(x, op))
    assert_identical_to_micro(layers.graph(results), tmp_path)


def test_prelu_requantize_and_resize(tmp_path):
    layers = RandomLayers(3)
    b, x = layers.b, layers.input(1, 5, 7, 6)
    slope = Value.constant(np.arange(-60, 120, 30, dtype=np.int8), quant=Quantization(0.004, -3, "int8"))
    results = [layers.finish(b.PRelu(x, slope), activation=False)]
    results += [b.requantize(x, Quantization(0.07, 9, dtype)) for dtype in ("int8", "uint8")]
    results.append(b.requantize(x, Quantization(0.001, 0, "int16")))
    for mode in ("linear", "nearest"):
        for sampling in ("asymmetric", "half_pixel", "align_corners"):
            y = b.Resize2D(x, np.array([11, 4]), mode=mode, coordinate_transformation_mode=sampling)
            results.append(b.stored_as(y, x.quant))
    assert_identical_to_micro(layers.graph(results), tmp_path)
    assert_matches_executor(layers.graph(results), tmp_path)


def test_a_float_node_in_a_mixed_graph_runs_in_float_and_is_traced():
    layers = RandomLayers(4)
    b, x = layers.b, layers.input(2, 8)
    root = b.Sqrt(b.Abs(b.requantize(x, None)))
    root.name = "root"
    graph = layers.graph([b.requantize(root, Quantization(0.02, -128, "int8"))])
    inputs = random_inputs(graph)
    trace = IntegerExecutor(graph).trace(inputs)
    np.testing.assert_allclose(trace["root"], np.sqrt(np.abs(x.to_real(inputs[0]))), rtol=1e-6)
    np.testing.assert_array_equal(trace["y0"], graph.outputs[0].to_stored(trace["root"]))
