"""What may cross a cut."""

import pytest

import tensorferry

from support import onnx_model

HEAD = '<ir_version: 9, opset_import: ["": 17]> g '


def test_a_size_crosses_the_cut(tmp_path):
    body = """(float[n,4,6] x) => (float[a,b] y) {
        r = Relu(x) s = Shape(r) batch = Slice(s, zero, one) c = Concat<axis=0>(batch, rest) y = Reshape(r, c) }"""
    source = onnx_model(tmp_path / "m.onnx", HEAD + body, zero=[0], one=[1], rest=[-1])
    assert tensorferry.split(source, tmp_path / "parts", at="batch").verification.status == "passed"


def test_an_output_of_a_caffe_part_is_read_inside_it_too(tmp_path):
    pytest.importorskip("cv2")
    body = "(float[1,2,4,4] x) => (float[1,2,4,4] z) { y = Relu(x) s = Sigmoid(y) t = Sin(s) z = Add(t, y) }"
    result = tensorferry.split(onnx_model(tmp_path / "m.onnx", HEAD + body), tmp_path / "parts", target="caffe")
    assert (result.verification.status, len(result.parts[0]["outputs"])) == ("passed", 2)
