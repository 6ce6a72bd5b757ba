"""int8 in ONNX Runtime, whose products of uint8 by int8 saturate on x86 without VNNI."""

import platform
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorferry
from tensorferry import VerificationError
from tensorferry.formats.onnx import runner
from tensorferry.ir import Value

from support import assert_close, evaluate, graph_of, need_program, normal, onnx_model, run_onnx

OPTION = "session.x64quantprecision"
WEIGHTS = np.sign(normal(32, 32))
SAMPLES = np.abs(normal(40, 4, 32))
MODELS = {
    "dense": lambda b, x: b.Dense(x, WEIGHTS),
    "tied weights": lambda b, x: b.Dense(b.Relu(b.Dense(x, w := Value.constant(WEIGHTS))), w),
    "equal scales": lambda b, x: b.Dense(b.Relu(b.Dense(x, WEIGHTS)), -WEIGHTS),
    "two activations": lambda b, x: b.Add(b.MatMul(b.Relu(b.Dense(x, WEIGHTS[:4])), x), x),
}


def names_the_option(conversion):
    return OPTION in str(conversion)


@pytest.mark.parametrize("io_type", ["float32", "int8"])
@pytest.mark.parametrize("name", MODELS)
def test_int8_is_right_with_the_option_that_the_summary_names(name, io_type, tmp_path):
    source = graph_of(MODELS[name], (1, 4, 32))
    done = tensorferry.save(source, tmp_path / "net.onnx", quantize="int8", calibration=SAMPLES, io_type=io_type)
    assert names_the_option(done) == (name != "tied weights")
    (x,), (y,) = done.graph.inputs, done.graph.outputs
    (got,), (expected,) = run_onnx(tmp_path / "net.onnx", [x.to_stored(SAMPLES[:1])]), evaluate(source, [SAMPLES[:1]])
    assert np.abs(y.to_real(got) - expected).max() < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize("scheme", ["uint8", "int16x8", "dynamic", "float16"])
def test_other_schemes_need_no_option(scheme, tmp_path):
    source = graph_of(MODELS["equal scales"], (1, 4, 32))
    assert not names_the_option(tensorferry.save(source, tmp_path / "net.onnx", quantize=scheme, calibration=SAMPLES))


def test_tied_integer_products_load_with_the_option(tmp_path):
    text = """
    <ir_version: 8, opset_import: ["" : 17]>
    net (uint8[2, 32] a, uint8[2, 32] b) => (int32[2, 32] y, int32[2, 32] z) {
        y = MatMulInteger(a, w, "", zero)
        z = MatMulInteger(b, w, "", zero)
    }"""
    w, x = np.int8(127 * WEIGHTS), np.full((2, 32), 255, np.uint8)
    source = onnx_model(tmp_path / "source.onnx", text, w=w, zero=np.int8(0))
    done = tensorferry.convert(source, tmp_path / "net.onnx")
    assert names_the_option(done)
    written = onnx.load(tmp_path / "net.onnx").graph.node
    assert len({name for node in written for name in node.input[1::2]}) == 4
    for results in (run_onnx(tmp_path / "net.onnx", [x, x]), evaluate(done.reference, [x, x])):
        np.testing.assert_array_equal(results, [x.astype(np.int32) @ w] * 2)


@pytest.mark.parametrize("zero", [np.uint8(128), np.int8(0)], ids=["uint8", "int8"])
def test_a_saturating_source_is_no_fault_of_the_reader(zero, tmp_path):
    text = """
    <ir_version: 8, opset_import: ["" : 17]>
    net (float[1, 32, 2, 2] x) => (float[1, 32, 2, 2] y) {
        q = QuantizeLinear(x, fine, zero)
        c = QLinearConv(q, fine, zero, w, fine, none, coarse, zero)
        y = DequantizeLinear(c, coarse, zero)
    }"""
    scales = {"fine": np.float32(0.01), "coarse": np.float32(0.2)}
    w = np.int8(127 * WEIGHTS).reshape(32, 32, 1, 1)
    source = onnx_model(tmp_path / "net.onnx", text, w=w, zero=zero, none=np.int8(0), **scales)
    check = tensorferry.convert(source, tmp_path / "net.tflite").verification
    assert (check.status, check.source_runtime[:12]) == ("passed", "ONNX Runtime")


def test_a_default_session_that_goes_wrong_fails_the_check(tmp_path, monkeypatch):
    tensorferry.save(graph_of(lambda b, x: b.Cos(x), (1, 8)), tmp_path / "other.onnx")
    opened = runner.open_default_session
    monkeypatch.setattr(runner, "open_default_session", lambda path, **how: opened(tmp_path / "other.onnx", **how))
    with pytest.raises(VerificationError, match="default session"):
        tensorferry.save(graph_of(lambda b, x: b.Sin(x), (1, 8)), tmp_path / "net.onnx")


def test_large_tied_integers_stay_untied_when_equal_weights_are_shared(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20]> net (uint8[2, 80] a, uint8[2, 80] c)
        => (int32[2, 80] y, int32[2, 80] z) { y = MatMulInteger(a, w)  z = MatMulInteger(c, w) }"""
    random = np.random.default_rng(0)
    w, x = random.integers(-127, 128, (80, 80), np.int8), random.integers(0, 256, (2, 80), np.uint8)
    tensorferry.convert(onnx_model(tmp_path / "tied.onnx", text, w=w), tmp_path / "result.onnx")
    assert_close(run_onnx(tmp_path / "result.onnx", [x, x]), [x.astype(np.int32) @ w] * 2)


WITHOUT_VNNI = """
import sys, numpy as np, onnxruntime
for path in sys.argv[1:]:
    session = onnxruntime.InferenceSession(path)
    np.save(path, session.run(None, {"x0": np.load("x.npy")})[0])
"""


def test_int8_for_the_runtime_is_right_in_a_default_session_without_vnni(tmp_path):
    emulator = need_program("qemu-x86_64") if platform.machine() == "x86_64" else pytest.skip("this Python is no x86")
    sources = {name: graph_of(model, (1, 4, 32)) for name, model in MODELS.items()}
    samples = np.minimum(2 * SAMPLES, 1)
    int8 = {"quantize": "int8", "calibration": samples}
    tensorferry.save(sources["dense"], tmp_path / "plain", target_format="onnx", **int8)
    for name, source in sources.items():
        done = tensorferry.save(source, tmp_path / name, target_format="onnx", runtime="onnxruntime", **int8)
        assert not names_the_option(done)
    np.save(tmp_path / "x.npy", samples[:1])
    subprocess.run(
        [emulator, "-cpu", "Haswell", sys.executable, "-c", WITHOUT_VNNI, "plain", *sources],
        cwd=tmp_path,
        check=True,
        stderr=subprocess.DEVNULL,
    )

    def is_right(name, source):
        (expected,) = evaluate(source, [samples[:1]])
        return np.abs(np.load(tmp_path / f"{name}.npy") - expected).max() < 0.05 * np.abs(expected).max()

    assert not is_right("plain", sources["dense"])
    assert [name for name, source in sources.items() if not is_right(name, source)] == []


def test_plain_integer_products_and_float_layers_need_no_option_for_the_runtime(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20]>
        net (uint8[2, 32] a) => (int32[2, 32] y) { y = MatMulInteger(a, w) }"""
    w, x = np.int8(127 * WEIGHTS), np.full((2, 32), 255, np.uint8)
    done = tensorferry.convert(onnx_model(tmp_path / "a.onnx", text, w=w), tmp_path / "b.onnx", runtime="onnxruntime")
    assert_close(onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, {"a": x}), [x.astype(np.int32) @ w])
    assert not names_the_option(done)

    def three_layers(b, x):
        first = b.Relu(b.Dense(x, WEIGHTS))
        b.name = "kept"
        second = b.Dense(first, -WEIGHTS)
        b.name = "last"
        return b.Dense(second, WEIGHTS.T)

    options = {"quantize": "int8", "calibration": SAMPLES, "keep_float": ["kept"], "runtime": "onnxruntime"}
    assert not names_the_option(tensorferry.save(graph_of(three_layers, (1, 4, 32)), tmp_path / "c.onnx", **options))
