"""Long recurrent layers as WHILE, in LiteRT and TFLite Micro against ONNX Runtime."""

import numpy as np
import pytest

import tensorferry
from tensorferry.formats.tflite.writes import loops
from tensorferry.ir import Builder, Graph

from support import assert_close, evaluate, normal, run_micro, run_onnx, run_tflite, tflite_ops
from support.recurrent_files import Layer, random_layer
from support.runtimes import outside_xnnpack


def converted(layer, folder, **options):
    source, path = layer.save(folder / "source.onnx"), folder / "net.tflite"
    return source, path, tensorferry.convert(source, path, **options)


@pytest.mark.parametrize("seed", range(36))
def test_random_layers_of_any_length_and_batch(seed, tmp_path):
    layer = random_layer(seed, is_open=True)
    source, path, done = converted(layer, tmp_path)
    assert done.verification.status == "passed"
    assert tflite_ops(path).count("WHILE") == 1 + (layer.attrs["direction"] == "bidirectional")
    for inputs in (layer.inputs(50, 3), layer.inputs(1, 1)):
        expected = run_onnx(source, inputs)
        assert_close(run_tflite(path, inputs, calls=2), expected)
        assert_close(evaluate(done.graph, inputs), expected)


@pytest.mark.parametrize("runtime", [None, "micro"])
@pytest.mark.parametrize("seed", range(9))
def test_random_layers_run_in_micro(seed, runtime, tmp_path):
    layer = random_layer(seed, is_open=runtime is None)
    if layer.steps == "steps":
        layer.batch = 1  # A Reshape with two open sizes computes in int64.
    source, path, done = converted(layer, tmp_path, runtime=runtime, verify=False)
    assert "WHILE" in tflite_ops(path)
    assert done.to_json()["runtimes"]["micro"]["ok"]
    inputs = layer.inputs(1, 1)
    assert_close(run_micro(path, inputs, calls=2, outputs=len(layer.results)), run_onnx(source, inputs))


@pytest.mark.parametrize(("steps", "is_loop"), [(32, False), (33, True), (5000, True)])
def test_only_long_layers_are_loops(steps, is_loop, tmp_path):
    layer = Layer("RNN", steps, results=("h",))
    source, path, _ = converted(layer, tmp_path)
    assert ("WHILE" in tflite_ops(path)) == is_loop
    assert_close(run_tflite(path, layer.inputs()), run_onnx(source, layer.inputs()))


@pytest.mark.parametrize("steps", [5, 40])
def test_a_sequence_of_no_steps_ends_in_zeros(steps, tmp_path):
    layer = Layer("GRU", steps, 2, optional=("lengths", "h0"))
    source, path, _ = converted(layer, tmp_path)
    x, _, start = layer.inputs()
    inputs = [x, np.int32([0, 3]), start]
    assert_close(run_tflite(path, inputs), run_onnx(source, inputs))


def test_the_summary_says_that_a_delegate_gets_it_unrolled(tmp_path):
    layer = Layer("RNN")
    _, path, done = converted(layer, tmp_path)
    assert not done.to_json()["runtimes"]["xnnpack"]["ok"]
    assert "--runtime xnnpack or gpu would unroll" in str(done)
    _, path, done = converted(layer, tmp_path, runtime="xnnpack")
    assert outside_xnnpack(path) == []


def test_xnnpack_gets_a_loop_where_the_length_is_open(tmp_path):
    layer = Layer(steps="steps", units=32)
    size = converted(layer, tmp_path)[1].stat().st_size
    source, path, _ = converted(layer, tmp_path, runtime="xnnpack")
    assert path.stat().st_size < 1.1 * size
    assert_close(run_tflite(path, layer.inputs()), run_onnx(source, layer.inputs()))


@pytest.mark.parametrize(("scheme", "bytes_each"), [(None, 4), ("float16", 2), ("dynamic", 1), ("int4-weights", 1)])
def test_the_weights_are_stored_once_and_small(scheme, bytes_each, tmp_path):
    layer = Layer(steps="steps", features=128, units=128)
    source, path, _ = converted(layer, tmp_path, quantize=scheme)
    assert 1 < path.stat().st_size / (bytes_each * 8 * 128 * 128) < 1.2
    assert_close(run_tflite(path, layer.inputs()), run_onnx(source, layer.inputs()), 0.03 if scheme else 1e-4)


def test_int8_leaves_an_open_length_in_float(tmp_path):
    layer = Layer("GRU", "steps")
    source, path, done = converted(layer, tmp_path, quantize="int8", calibration=normal(8, 20, 1, 5))
    assert "leaves these in float: 1 GRU" in str(done)
    assert_close(run_tflite(path, layer.inputs()), run_onnx(source, layer.inputs()), 0.05)


def test_state_is_carried_through_a_loop(tmp_path):
    layer = Layer(optional=("bias", "h0", "c0"), results=("y", "h", "c"))
    source, path, _ = converted(layer, tmp_path, state={"h0": "h", "c0": "c"})
    x, zeros = layer.inputs()[0], np.zeros((1, 1, 6), np.float32)
    expected = run_onnx(source, [x, *run_onnx(source, [x, zeros, zeros])[1:]])[:1]
    for run in (run_tflite, run_micro):
        assert_close(run(path, [x], calls=2), expected)


@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_loop_is_read_back(batch, tmp_path):
    layer = Layer("RNN", 33, batch, attrs={"direction": "bidirectional"})
    source, path, _ = converted(layer, tmp_path)
    for name, run in (("back.onnx", run_onnx), ("back.tflite", run_tflite)):
        tensorferry.convert(path, tmp_path / name)
        assert_close(run(tmp_path / name, layer.inputs()), run_onnx(source, layer.inputs()))
    assert tensorferry.inspect(path).parameters >= 2 * 6 * (5 + 6)


def test_an_open_length_is_read_back_once_it_is_fixed(tmp_path):
    layer = Layer(steps="steps")
    source, path, _ = converted(layer, tmp_path)
    with pytest.raises(tensorferry.UnsupportedError, match="--inputs"):
        tensorferry.convert(path, tmp_path / "back.onnx")
    tensorferry.convert(path, tmp_path / "back.onnx", inputs="x=4x1x5")
    assert_close(run_onnx(tmp_path / "back.onnx", layer.inputs(4)), run_onnx(source, layer.inputs(4)))


def test_the_check_runs_an_open_length_for_many_steps(tmp_path, monkeypatch):
    """Although time is the first axis, which is otherwise tried as a batch of one or two."""
    right = loops._condition

    def stopping_early(node, carried):
        graph, b = right(node, carried), Builder()
        return Graph(graph.inputs, [b.Less(graph.inputs[0], b.Min(graph.inputs[1], 8))])

    monkeypatch.setattr(loops, "_condition", stopping_early)
    with pytest.raises(tensorferry.VerificationError, match="TFLite writer"):
        converted(Layer(steps="steps", batch="batch"), tmp_path)
