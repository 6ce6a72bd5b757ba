"""Branches and loops for targets that have none, and inputs that are given one value for good."""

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


LOOPS = {
    "counted": """last, all = Loop (three, , x) <body = step (int64 i, bool c, float[2, 6] h)
        => (bool d, float[] g, float[] s) { d = Identity (c) m = MatMul (h, w) g = Tanh (m)
        k = Cast <to = 1> (i) s = Add (g, k) }>""",
    "ended by its counter": """last, all = Loop (, yes, x) <body = step (int64 i, bool c, float[2, 6] h)
        => (bool d, float[] g, float[] s) { d = Less (i, three) g = Sin (h) s = Neg (h) }>""",
    "scanned": """last, all = Scan <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
        scan_output_axes = [-1], scan_output_directions = [1], body = step (float[2, 6] h, float[2] a, float[6] r)
        => (float[] g, float[] s) { m = Add (h, r) g = Sin (m) s = MatMul (a, g) }> (x, x, w)""",
}


def looping(folder, loop):
    text = f"""<ir_version: 8, opset_import: ["": 16]>
    net (float[2, 6] x) => (float[] y, float[] all) {{ {loop} y = Softmax (last) }}"""
    return onnx_model(folder / "source.onnx", text, three=np.int64(3), yes=np.True_, w=W)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_kept_or_unrolled(tmp_path, name):
    source = looping(tmp_path, LOOPS[name])
    for suffix, run in (("onnx", run_onnx), ("tflite", run_tflite)):
        tensorferry.convert(source, tmp_path / f"net.{suffix}")
        assert_close(run(tmp_path / f"net.{suffix}", [X]), run_onnx(source, [X]))
    assert {"Loop", "Scan"} & set(onnx_ops(tmp_path / "net.onnx"))


@pytest.mark.parametrize("test", ["t = ReduceMax <keepdims = 0> (h) d = Cast <to = 9> (t)", "d = Identity (c)"])
def test_a_loop_without_a_fixed_end_is_refused(tmp_path, test):
    source = looping(tmp_path, LOOPS["ended by its counter"].replace("d = Less (i, three)", test))
    with pytest.raises(tensorferry.UnsupportedError, match="Loop"):
        tensorferry.convert(source, tmp_path / "net.tflite")
