"""Models that come quantized."""

import numpy as np
import pytest

import tensorferry

from support import normal, onnx_model

TEXT = """<ir_version: 8, opset_import: ["": 13]> g (float[1,3,6,6] x) => (float[1,4,4,4] y) {
    q = QuantizeLinear (x, scale, zero)  same = Cast <to = 3> (q)  a = DequantizeLinear (same, scale, zero)
    w = DequantizeLinear <axis = 0> (integers, scales, zeros)
    c = Conv (a, w)
    r = QuantizeLinear (c, wide, zero)  again = Cast <to = 3> (r)  y = DequantizeLinear (again, wide, zero)
}"""


@pytest.fixture
def source(tmp_path):
    integers = np.random.default_rng(0).integers(-127, 128, (4, 3, 3, 3), np.int8)
    weights = {"integers": integers, "scales": np.float32([1, 2, 3, 4]) / 1000, "zeros": np.zeros(4, np.int8)}
    return onnx_model(
        tmp_path / "m.onnx", TEXT, scale=np.float32(0.03), wide=np.float32(0.05), zero=np.int8(0), **weights
    )


def test_pytorchs_casts_leave_a_model_quantized(source, tmp_path):
    graph = tensorferry.convert(source, tmp_path / "net.tflite").graph
    (convolution,) = [node for node in graph.nodes if node.op == "Conv2D"]
    assert convolution.inputs[0].quant and convolution.output.quant


@pytest.mark.parametrize("scheme", [None, "uint8", "int8"])
def test_what_mace_forces_has_a_loss_figure(source, tmp_path, scheme):
    options = {"target_format": "mace", "quantize": scheme, "check_data": normal(5, 3, 6, 6)}
    (note,) = [note for note in tensorferry.convert(source, tmp_path / "net.pb", **options).notes if "SQNR" in note]
    assert note.startswith("warning") and "5 of your samples" in note
    assert 25 < float(note.split("SQNR ")[1].split()[0]) < 60
