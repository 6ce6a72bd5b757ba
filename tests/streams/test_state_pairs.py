"""`--state`, judged by ONNX Runtime with the state fed back by hand."""

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import tensorferry
from tensorferry import TensorferryError

from support import onnx_model

FEATURES, UNITS = 8, 16


@pytest.fixture
def model(tmp_path):
    """h_out = tanh(x W + h R), and y = h_out V."""
    random = np.random.default_rng(0)
    shapes = {"W": (FEATURES, UNITS), "R": (UNITS, UNITS), "V": (UNITS, 4)}
    weights = [numpy_helper.from_array(np.float32(random.normal(0, 0.2, s)), name) for name, s in shapes.items()]
    nodes = [
        helper.make_node("MatMul", ["x", "W"], ["new"]),
        helper.make_node("MatMul", ["h", "R"], ["old"]),
        helper.make_node("Add", ["new", "old"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["h_out"]),
        helper.make_node("MatMul", ["h_out", "V"], ["y"]),
    ]
    x, h, y, h_out = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])
        for name, size in (("x", FEATURES), ("h", UNITS), ("y", 4), ("h_out", UNITS))
    )
    graph = helper.make_graph(nodes, "cell", [x, h], [y, h_out], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def signal(calls, seed=1):
    return np.float32(np.random.default_rng(seed).uniform(-1, 1, (calls, FEATURES)))


def streamed(path, frames):
    session, h, results = onnxruntime.InferenceSession(path), np.zeros((1, UNITS), np.float32), []
    for frame in frames:
        y, h = session.run(None, {"x": frame[None], "h": h})
        results.append(y[0])
    return np.array(results)


def streamed_in_litert(path, frames):
    interpreter, results = Interpreter(str(path)), []
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    for frame in frames:
        interpreter.set_tensor(x["index"], frame[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(y["index"])[0])
    return np.array(results)


def test_tflite_keeps_the_state_between_calls(model, tmp_path):
    tensorferry.convert(model, tmp_path / "m.tflite", state="h=h_out")
    frames = signal(20)
    np.testing.assert_allclose(streamed_in_litert(tmp_path / "m.tflite", frames), streamed(model, frames), atol=1e-5)


def test_quantized_state_stays_close_over_a_long_stream(model, tmp_path):
    tensorferry.convert(model, tmp_path / "m.tflite", state="h=h_out", quantize="int8", calibration=signal(300))
    frames = signal(1000, seed=2)
    expected = streamed(model, frames)
    noise = streamed_in_litert(tmp_path / "m.tflite", frames) - expected
    assert 10 * np.log10(np.sum(expected**2) / np.sum(noise**2)) > 28


@pytest.mark.parametrize("target", ["m.c", "out.onnx"])
def test_other_targets_take_the_signal_alone(model, tmp_path, target):
    result = tensorferry.convert(
        model, tmp_path / target, state={"h": "h_out"}, quantize="int8", calibration=signal(99)
    )
    assert len(result.to_json()["state"]) == 1


def test_each_recording_is_one_stream(model, tmp_path):
    (folder := tmp_path / "sound").mkdir()
    recordings = [signal(5), signal(7, seed=2)]
    for number, frames in enumerate(recordings):
        soundfile.write(folder / f"{number}.wav", frames.ravel(), 16000, "FLOAT")
    result = tensorferry.run(model, folder, state="h=h_out")
    expected = np.concatenate([streamed(model, frames) for frames in recordings])
    np.testing.assert_allclose(result.arrays["y"], expected, atol=1e-5)


def test_quantizing_names_pairs_that_look_like_state(model, tmp_path):
    data = {"x": signal(40), "h": np.tile(signal(40, seed=3), 2)}
    result = tensorferry.convert(model, tmp_path / "m.tflite", quantize="int8", calibration=data)
    assert "--state h=h_out" in str(result)


@pytest.mark.parametrize(("pairs", "message"), [("h=y", "cannot take 'y'"), ("g=h_out", "'g'"), ("h", "is no pair")])
def test_pairs_that_cannot_be_are_refused(model, tmp_path, pairs, message):
    with pytest.raises(TensorferryError, match=message):
        tensorferry.convert(model, tmp_path / "m.tflite", state=pairs)


def test_the_loss_counts_how_far_a_slow_state_drifts(tmp_path):
    """Steps that are too small for the state's scale get lost, which takes many calls to show."""
    text = """<ir_version: 8, opset_import: ["": 17]>
    drifting (float[1, 8] x, float[1, 8] h) => (float[1, 8] y, float[1, 8] h_out)
    <float keep = {0.99}, float take = {0.01}>
    { old = Mul(h, keep)  new = Mul(x, take)  h_out = Add(old, new)  y = Neg(h_out) }"""
    model, waves = (
        onnx_model(tmp_path / "m.onnx", text),
        np.float32(np.sin(np.arange(3000)[:, None] / np.arange(40, 48))),
    )
    options = {"state": "h=h_out", "quantize": "int8", "calibration": waves[:400]}
    reported = tensorferry.convert(model, tmp_path / "m.tflite", **options).facts["quantization"]["sqnr_db"]
    expected = tensorferry.run(model, waves, state="h=h_out").arrays["y"]
    noise = streamed_in_litert(tmp_path / "m.tflite", waves) - expected
    assert abs(10 * np.log10(np.sum(expected**2) / np.sum(noise**2)) - reported) < 3
