"""`--fused-lstm`, in LiteRT and TFLite Micro against ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tensorferry
from tensorferry.formats.tflite.engines import litert

from support import assert_close, command, evaluate, graph_of, normal, run_micro, run_onnx, run_tflite, tflite_ops
from support.recurrent_files import Layer
from support.runtimes import need_runtime, run_in

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
WITH_STATE = {"optional": ("bias", "h0", "c0"), "results": ("y", "h", "c")}


def fused(layer, folder, **options):
    source, path = layer.save(folder / "source.onnx"), folder / "net.tflite"
    return source, path, tensorferry.convert(source, path, fused_lstm=True, **options)


def decibels(got, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(got - expected).sum())


def plain_layer(seed):
    rng = np.random.default_rng(seed)
    sizes = map(int, rng.integers(1, (40, 4, 9, 9)))
    attrs = {"direction": ("forward", "reverse", "bidirectional")[seed % 3]}
    results = (("y",), ("h",), ("y", "h"))[rng.integers(3)]
    return Layer("LSTM", *sizes, ("bias",)[: rng.integers(2)], results=results, attrs=attrs, seed=seed)


@pytest.mark.parametrize("seed", range(9))
def test_random_layers(seed, tmp_path):
    layer = plain_layer(seed)
    source, path, done = fused(layer, tmp_path)
    assert tflite_ops(path).count(FUSED) == 1 + (layer.attrs["direction"] == "bidirectional")
    assert "must reset" in str(done)
    expected = run_onnx(source, layer.inputs())
    assert_close(run_tflite(path, layer.inputs()), expected)
    assert_close(run_micro(path, layer.inputs(), outputs=len(expected)), expected)
    assert_close(evaluate(done.graph, layer.inputs()), expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_layers_in_int8(seed, tmp_path):
    layer, runtime = plain_layer(seed), "micro" if seed < 2 else None
    need_runtime(runtime)
    samples = [layer.inputs(seed=number)[0] for number in range(1, 41)]
    source, path, done = fused(layer, tmp_path, quantize="int8", io_type="int8", calibration=samples, runtime=runtime)
    assert FUSED in tflite_ops(path)
    assert "DEQUANTIZE" not in tflite_ops(path)
    for engine in ("micro", "xnnpack"):
        pairs = [(run_in(engine, done, [x])[0], run_onnx(source, [x])[0]) for x in samples[:8]]
        measured = decibels(*map(np.array, zip(*pairs, strict=True)))
        assert measured > max(27, done.to_json()["quantization"]["sqnr_db"] - 4)


def test_an_open_length_is_calibrated_on_whole_sequences(tmp_path):
    layer = Layer(steps="steps", batch="batch", results=("y",))
    samples = [layer.inputs(30, 1, seed)[0] for seed in range(20)]
    source, path, done = fused(layer, tmp_path, quantize="int8", calibration=samples)
    assert done.to_json()["quantization"]["samples"] == len(samples)
    inputs = layer.inputs(50, 1)
    assert decibels(run_tflite(path, inputs)[0], run_onnx(source, inputs)[0]) > 27


def test_the_state_stays_until_it_is_reset(tmp_path):
    layer = Layer(steps=4, results=("y",))
    source, path, _ = fused(layer, tmp_path)
    (x,), lite = layer.inputs(), Interpreter(str(path))
    call = lite.get_signature_runner()
    twice = run_onnx(Layer(steps=8, results=("y",)).save(tmp_path / "twice.onnx"), [np.vstack([x, x])])[0]
    assert_close([call(x=x)["y"], call(x=x)["y"]], [twice[:4], twice[4:]])
    lite.reset_all_variables()
    assert_close([call(x=x)["y"]], run_onnx(source, [x]))


def test_the_check_fails_without_the_reset(tmp_path, monkeypatch):
    monkeypatch.setattr(litert, "needs_reset", lambda graph: False)
    with pytest.raises(tensorferry.VerificationError):
        fused(Layer(), tmp_path)


def test_the_batch_is_fixed_and_the_length_stays_open(tmp_path):
    layer = Layer(steps="steps", batch="batch")
    source, path, done = fused(layer, tmp_path)
    assert "batch size was fixed as 1" in str(done)
    for inputs in (layer.inputs(3, 1), layer.inputs(70, 1)):
        assert_close(run_tflite(path, inputs), run_onnx(source, inputs))


@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("peepholes", {"optional": ("peepholes",)}),
        ("a length for each sequence", {"optional": ("lengths",)}),
        ("neither from zeros", {"optional": ("h0",)}),
        ("neither from zeros", {"optional": ("c0",), "fed": ()}),
        ("weights are computed", {"fed": ("bias",)}),
        ("last cell state", {"results": ("y", "c")}),
        ("clips", {"attrs": {"clip": 0.5}}),
        ("coupled", {"attrs": {"input_forget": 1}}),
        ("activations are", {"attrs": {"activations": ["Sigmoid", "Tanh", "Softsign"]}}),
        ("no layer of the model is an LSTM", {"op": "GRU"}),
    ],
)
def test_what_does_not_fit_is_told_and_still_right(reason, changes, tmp_path):
    layer = Layer(**changes)
    source, path, done = fused(layer, tmp_path)
    assert any(note.startswith("warning") and reason in note for note in done.notes)
    assert FUSED not in tflite_ops(path)
    assert "must reset" not in str(done)
    assert_close(run_tflite(path, layer.inputs(), calls=2), run_onnx(source, layer.inputs()))


@pytest.mark.parametrize("scheme", [None, "int8"])
def test_state_of_the_model_goes_into_the_variables(scheme, tmp_path):
    layer = Layer(steps=3, **WITH_STATE)
    calibration = normal(60, 3, 1, 5) if scheme else None
    source, path, _ = fused(layer, tmp_path, state={"h0": "h", "c0": "c"}, quantize=scheme, calibration=calibration)
    assert FUSED in tflite_ops(path)
    assert "READ_VARIABLE" not in tflite_ops(path)
    x, zeros = normal(60, 3, 1, 5)[0], np.zeros((1, 1, 6), np.float32)
    expected = run_onnx(source, [x, *run_onnx(source, [x, zeros, zeros])[1:]])[:1]
    for run in (run_tflite, run_micro):
        assert_close(run(path, [x], calls=2), expected, 0.03 if scheme else 1e-4)


def test_state_is_not_fused_where_sizes_may_change(tmp_path):
    def layer(b, x, *states):
        return b.add(
            "LSTM",
            [b.transpose(x, (1, 0, 2)), normal(1, 8, 5), normal(1, 8, 2), None, None, *states],
            {"hidden_size": 2},
            3,
        )

    source, path = tmp_path / "source.onnx", tmp_path / "net.tflite"
    tensorferry.save(graph_of(layer, (1, "steps", 5), (1, 1, 2), (1, 1, 2)), source)
    done = tensorferry.convert(source, path, fused_lstm=True, state={"x1": "y1", "x2": "y2"})
    assert "changes size" in str(done)
    assert "WHILE" in tflite_ops(path)


def test_a_streamed_layer_is_fused(tmp_path):
    source, path, _ = fused(Layer(steps=3, results=("y",)), tmp_path, stream="0")
    assert FUSED in tflite_ops(path)
    x = normal(1, 1, 5)
    assert_close(run_micro(path, [x], calls=3), [run_onnx(source, [np.vstack([x] * 3)])[0][2:]])


@pytest.mark.parametrize("scheme", ["float16", "dynamic"])
def test_small_weights(scheme, tmp_path):
    layer = Layer(features=64, units=64)
    size = fused(layer, tmp_path)[1].stat().st_size
    source, path, _ = fused(layer, tmp_path, quantize=scheme)
    assert FUSED in tflite_ops(path)
    assert path.stat().st_size < 0.55 * size
    assert_close(run_tflite(path, layer.inputs()), run_onnx(source, layer.inputs()), 0.02)


def test_the_range_of_the_state_is_not_that_of_its_reader(tmp_path):
    """The next step reads the negative numbers that a ReLU after the layer drops."""
    weights, samples = (normal(1, 32, 5) / 2, normal(1, 32, 8) / 2), normal(40, 12, 1, 5)
    graph = graph_of(lambda b, x: b.Relu(b.add("LSTM", [x, *weights], {"hidden_size": 8})[0]), (12, 1, 5))
    tensorferry.save(graph, tmp_path / "net.tflite", fused_lstm=True, quantize="int8", calibration=samples)
    assert decibels(run_micro(tmp_path / "net.tflite", [samples[0]])[0], evaluate(graph, [samples[0]])[0]) > 25


def test_tensorflows_own_is_quantized_whole(tmp_path):
    source, path = Path(__file__).parent / "cases/fused_lstm/model.tflite", tmp_path / "net.tflite"
    samples = normal(40, *tensorferry.load(source).inputs[0].static_shape[1:])
    tensorferry.convert(source, path, fused_lstm=True, quantize="int8", calibration=samples)
    assert FUSED in tflite_ops(path)
    assert_close(run_micro(path, [samples[:1]], calls=2), run_tflite(source, [samples[:1]], calls=2), 0.05)


@pytest.mark.parametrize(("name", "flags"), [("net.onnx", []), ("net.tflite", ["--runtime", "gpu"])])
def test_other_targets_refuse_the_flag(name, flags, tmp_path):
    done = command("convert", Layer().save(tmp_path / "source.onnx"), tmp_path / name, "--fused-lstm", *flags)
    assert done.status
    assert "--fused-lstm" in done.err


def test_split_refuses_the_flag(tmp_path):
    with pytest.raises(tensorferry.UsageError, match="--fused-lstm"):
        tensorferry.split(Layer().save(tmp_path / "source.onnx"), tmp_path / "parts", target="tflite", fused_lstm=True)


def test_its_encodings_give_the_integer_operator_again(tmp_path):
    layer, encodings = Layer("LSTM", 6, 1, 4, 5, ("bias",)), tmp_path / "encodings.json"
    samples = normal(20, *layer.inputs()[0].shape)
    first = fused(layer, tmp_path, quantize="int8", io_type="int8", calibration=samples, save_encodings=encodings)[2]
    second = fused(layer, tmp_path, io_type="int8", encodings=encodings)[2]
    assert (second.inputs, second.outputs) == (first.inputs, first.outputs)


def test_raising_it_is_told_as_float(tmp_path):
    layer = Layer("LSTM", 6, 1, 4, 5, ("bias",))
    done = fused(layer, tmp_path, quantize="int8", calibration=normal(20, *layer.inputs()[0].shape), min_sqnr=70)[2]
    assert set(done.facts["quantization"]["raised"].values()) == {"float"}
