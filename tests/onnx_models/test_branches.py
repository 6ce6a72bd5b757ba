"""Models whose path depends on an input, and inputs that are given one value for good."""

import numpy as np
import pytest

import tensorferry

from support import assert_close, command, normal, onnx_model, onnx_ops, run_onnx, run_tflite

X, W = normal(2, 6), normal(6, 6)
TEXT = """<ir_version: 8, opset_import: ["": 16]>
detector (int64 rate, float[2, 6] x) => (float[2, n] y) {{
    is_fast = Equal (rate, fast)
    y = If (is_fast) <
        then_branch = a () => (float[2, 6] t) <float k = {{3}}> {{ m = MatMul (x, w) t = Mul (m, k) }},
        else_branch = b () => (float[] e) {{ e = {otherwise} }}
    >
}}"""


def detector(folder, otherwise="Tanh (x)"):
    return onnx_model(folder / "source.onnx", TEXT.format(otherwise=otherwise), fast=np.int64(16000), w=W)


@pytest.mark.parametrize("rate", [16000, 8000])
@pytest.mark.parametrize("otherwise", ["Tanh (x)", "Concat <axis = 1> (x, x)"])
def test_both_branches_reach_tflite(tmp_path, rate, otherwise):
    source, inputs = detector(tmp_path, otherwise), [np.array(rate), X]
    tensorferry.convert(source, tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", inputs), run_onnx(source, inputs))


def test_the_check_takes_the_branch_that_a_number_names(tmp_path):
    conversion = tensorferry.convert(detector(tmp_path), tmp_path / "net.onnx")
    assert {int(rate) == 16000 for rate, _ in conversion.samples} == {True, False}
    assert "If" in onnx_ops(tmp_path / "net.onnx")


def test_a_constant_settles_branches_of_different_ranks(tmp_path):
    source = detector(tmp_path, "ReduceMax <keepdims = 0> (x)")
    refused = command("convert", source, tmp_path / "net.tflite")
    assert refused.status == 1 and "--constant" in refused.err
    summary = command("convert", source, tmp_path / "net.tflite", "--constant", "rate=16000", "--json").json
    assert [entry["name"] for entry in summary["inputs"]] == ["x"]
    assert summary["verification"]["source_runtime"].startswith("ONNX Runtime")
    assert_close(run_tflite(tmp_path / "net.tflite", [X]), [3 * X @ W])


def test_an_inner_tensor_can_be_constant(tmp_path):
    tensorferry.convert(detector(tmp_path), tmp_path / "net.tflite", constants={"is_fast": False}, outputs="y")
    assert_close(run_tflite(tmp_path / "net.tflite", [X]), [np.tanh(X)])


@pytest.mark.parametrize("given", ["rate", "rate=fast", "rate=0.5", "rate=[1,2]", "x=[1,2]", 'rate="1"', "rate=null"])
def test_a_constant_that_does_not_fit(tmp_path, given):
    assert command("convert", detector(tmp_path), tmp_path / "net.onnx", "--constant", given).status == 2
