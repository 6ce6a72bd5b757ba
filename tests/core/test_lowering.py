"""What the one lowering sequence owes to every target."""

import math

import numpy as np
import pytest

import tensorferry

from support import assert_close, graph_of, normal, onnx_model, run_onnx, run_tflite
from support.c_code import load_compiled


def test_a_negative_index_inside_a_branch_is_wrapped(tmp_path):
    source = onnx_model(
        tmp_path / "source.onnx",
        """<ir_version: 10, opset_import: ["" : 21]>
        net (float[5] x, int64[2] at, bool flag) => (float[2] y) {
            y = If (flag) <
                then_branch = yes () => (float[2] a) { a = Gather (x, at) },
                else_branch = no () => (float[2] b) { n = Neg (x)  b = Gather (n, at) }>
        }""",
    )
    tensorferry.convert(source, tmp_path / "net.tflite")
    inputs = [normal(5), np.array([-1, 2]), np.array(True)]
    assert_close(run_tflite(tmp_path / "net.tflite", inputs), run_onnx(source, inputs))


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite", "net.c"])
def test_small_numbers_keep_their_digits(tmp_path, name):
    x = np.float32([1e-20, -3e-9, 1e-4, 0.5, 3])
    conversion = tensorferry.save(graph_of(lambda b, x: [b.Log1p(x), b.Expm1(x)], x.shape), tmp_path / name)
    if name == "net.c":
        got = load_compiled(conversion).run([x])
    else:
        got = (run_onnx if name == "net.onnx" else run_tflite)(tmp_path / name, [x])
    np.testing.assert_allclose(got, [list(map(function, x)) for function in (math.log1p, math.expm1)], rtol=1e-5)


@pytest.mark.parametrize("cpu", ["portable", "cortex-m4"])
@pytest.mark.parametrize(
    "layer",
    [
        lambda b, x: b.Relu(b.ConvTranspose(x, normal(4, 3, 3, 3), normal(3), strides=(2, 2), pads=(1, 1, 1, 1))),
        lambda b, x: b.Relu(b.Conv(x, normal(6, 2, 3, 3), normal(6), group=2)),
    ],
    ids=["transposed", "grouped"],
)
def test_a_decomposed_convolution_stays_in_int8_with_its_activation(tmp_path, layer, cpu):
    options = {"quantize": "int8", "io_type": "int8", "calibration": normal(8, 4, 6, 6), "cpu": cpu}
    conversion = tensorferry.save(graph_of(layer, (1, 4, 6, 6)), tmp_path / "net.c", **options)
    assert all(node.output.quant for node in conversion.graph.nodes)
