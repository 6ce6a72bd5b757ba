"""Each scheme gives what its runtime accepts, and stays close to float there."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import tensorferry
from tensorferry.formats.mace.schemes import MACE_SCHEMES
from tensorferry.ir import Value
from tensorferry.quantization.schemes import SCHEMES

from support import command, graph_of, normal, ops, run_micro, run_onnx, run_tflite, tflite_ops
from support.quantization import conv, decibels, dense, image_model, images, outputs_of, weights

CALIBRATION, TEST = images(60), images(30, seed=1)


@pytest.mark.parametrize(
    ("scheme", "suffix", "least"),
    [
        ("int8", "tflite", 34),
        ("int8", "onnx", 28),
        ("uint8", "tflite", 34),
        ("uint8", "onnx", 34),
        ("int16x8", "tflite", 45),
        ("int16x8", "onnx", 45),
        ("int16", "onnx", 70),
        ("int4", "tflite", 24),
        ("int4", "onnx", 24),
        ("dynamic", "tflite", 36),
        ("dynamic", "onnx", 36),
        ("float16", "tflite", 60),
        ("float16", "onnx", 60),
        ("fixed-point", "onnx", 34),
    ],
)
def test_close_to_float_in_the_real_runtime(tmp_path, scheme, suffix, least):
    graph, path = image_model(), tmp_path / f"model.{suffix}"
    conversion = tensorferry.save(graph, path, quantize=scheme, calibration=CALIBRATION)
    run = run_onnx if suffix == "onnx" else run_tflite
    assert decibels(outputs_of(graph, TEST), np.concatenate([run(path, [x[None]])[0] for x in TEST])) > least
    assert conversion.verification.status == "passed"
    assert conversion.facts["quantization"]["sqnr_db"] > least
    is_told_of_floats = any("in float" in note for note in conversion.notes)
    assert scheme == "fixed-point" or is_told_of_floats == (scheme == "dynamic" and suffix == "onnx")


@pytest.mark.parametrize(
    ("scheme", "activations", "limits", "axis", "bias"),
    [
        ("int8", "int8", (-127, 127), 0, "int32"),
        ("uint8", "uint8", (1, 255), None, "int32"),
        ("int16x8", "int16", (-127, 127), 0, "int64"),
        ("int16", "int16", (-32767, 32767), None, "int32"),
        ("int4", "int8", (-7, 7), 0, "int32"),
    ],
)
def test_types_and_limits(scheme, activations, limits, axis, bias):
    graph = tensorferry.quantize(image_model(), scheme, calibration=CALIBRATION).graph
    for node in (node for node in graph.nodes if node.op in ("Conv", "Dense")):
        x, w, b = node.inputs
        assert (x.quant.dtype, w.quant.axis, b.quant.dtype) == (activations, axis, bias)
        assert limits[0] <= w.stored.min() <= w.stored.max() <= limits[1]
        assert x.quant.is_symmetric or activations != "int16"
        np.testing.assert_allclose(b.quant.scale, x.quant.scale * w.quant.scale, rtol=1e-6)
    assert "ReduceMean" in ops(graph)
    assert not any(value.quant for value in (*graph.inputs, *graph.outputs))


@hypothesis.given(st.sampled_from(["int8", "uint8", "int16"]), st.floats(-1e6, 1e6), st.floats(-1e6, 1e6))
def test_a_grid_holds_its_range_and_zero(scheme, one, other):
    quant, numbers = SCHEMES[scheme].activations.spanning(min(one, other), max(one, other)), np.float32([one, other, 0])
    error = np.abs(quant.dequantize(quant.quantize(numbers)) - numbers)
    assert error.max() <= 0.51 * quant.scale
    assert error[2] == 0


def test_mace_has_its_own_range_arithmetic():
    assert MACE_SCHEMES["int16"].activations.spanning(-1, 2).scale == 2 / 32768
    assert MACE_SCHEMES["int8"].activations.spanning(-1, 1).zero_point == 0
    assert not MACE_SCHEMES["int8"].weights.is_per_channel


def _mobile_block(b, x):
    y = b.Swish(conv(b, "expand", x, 8))
    gate = b.HardSigmoid(conv(b, "excite", b.GlobalAveragePool(y), 8, 1))
    y = b.Clip(conv(b, "odd", b.HardSwish(b.Mul(y, gate)), 4), -0.2, 0.3)
    y = b.AveragePool(y, kernel_shape=(3, 3), pads=(1, 1, 1, 1), count_include_pad=1)
    return b.Concat(y, b.LeakyRelu(conv(b, "side", x, 2), alpha=0.1), axis=1)


def _recurrent(b, x):
    steps = b.Transpose(b.Reshape(x, [1, 6, 32]), perm=(1, 0, 2))
    b.name = "lstm"
    _, last = b.add(
        "LSTM", [steps, weights(16, 32)[None], weights(16, 4)[None], normal(1, 32) / 4], {"hidden_size": 4}, 2
    )
    return b.Reshape(last, [1, 4])


def _attention(b, x):
    tokens = b.Reshape(x, [1, 12, 16])
    q, k, v = (dense(b, name, tokens, 8) for name in ("query", "key", "value"))
    return b.MatMul(b.Softmax(b.Mul(b.MatMul(q, b.Transpose(k, perm=(0, 2, 1))), 0.35)), v)


@pytest.mark.parametrize("function", [None, _mobile_block, _recurrent, _attention])
def test_all_integer_in_tflite_micro(tmp_path, function):
    graph, path = image_model(*filter(None, [function])), tmp_path / "model.tflite"
    written = tensorferry.save(graph, path, quantize="int8", calibration=CALIBRATION, io_type="int8").graph
    assert "DEQUANTIZE" not in tflite_ops(path)
    x, y, samples = written.inputs[0], written.outputs[0], CALIBRATION[:20]
    got = [y.to_real(run_micro(path, [x.to_stored(sample[None])])[0]) for sample in samples]
    assert decibels(outputs_of(graph, samples), np.concatenate(got)) > 24


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_model_in_another_float_type(dtype):
    w, samples = weights(4, 16).astype(dtype), normal(50, 16).astype(dtype)
    simulation = tensorferry.quantize(
        graph_of(lambda b, x: b.Dense(x, w), Value("", dtype, (1, 16))), calibration=samples
    )
    assert next(node for node in simulation.graph.nodes if node.op == "Dense").inputs[1].quant.bits == 8
    (got,) = simulation.run(samples[:1])
    assert (got.dtype, decibels(samples[:1] @ w.T, got) > 30) == (dtype, True)


def test_recurrent_weights_have_their_role():
    layer = tensorferry.quantize(image_model(_recurrent), calibration=CALIBRATION).layers["lstm"]
    assert set(layer.parameters) == {"weight", "recurrent weight", "bias"}
    assert layer.parameters["weight"] != layer.parameters["recurrent weight"]


def test_an_operator_without_a_kernel_stays_float_and_is_named():
    graph = image_model(lambda b, x: conv(b, "after", b.Sin(conv(b, "before", x, 4)), 4))
    simulation = tensorferry.quantize(graph, calibration=CALIBRATION)
    assert "int8 leaves these in float: 1 Sin" in simulation.graph.notes
    assert decibels(outputs_of(graph, TEST), outputs_of(simulation.graph, TEST)) > 25


def test_indices_that_arrive_as_floats_are_not_rounded():
    table = normal(1000, 4)
    graph = graph_of(lambda b, x: dense(b, "out", b.Gather(table, b.cast(b.Add(x, 1), "int64")), 3), (1, 5))
    ids = np.random.default_rng(0).integers(0, 999, (80, 5)).astype(np.float32)
    simulation = tensorferry.quantize(graph, calibration=ids)
    assert decibels(outputs_of(graph, ids), outputs_of(simulation.graph, ids)) > 30


def test_open_sizes_stay_open_and_samples_may_differ_in_size():
    graph = graph_of(lambda b, x: conv(b, "second", b.Relu(conv(b, "first", x, 4)), 2), ("n", 3, "h", "w"))
    samples = [images(1, size=6 + seed % 5, seed=seed) for seed in range(40)]
    simulation, large = tensorferry.quantize(graph, calibration=samples), images(2, size=12)
    assert decibels(outputs_of(graph, large), simulation.run(large)[0]) > 25


def test_float16_leaves_what_would_overflow():
    w = normal(4, 16)
    w[0, 0] = 1e6
    graph = tensorferry.quantize(graph_of(lambda b, x: b.Dense(x, w), (1, 16)), "float16").graph
    assert np.array_equal(graph.nodes[0].inputs[1].array, w)


def test_a_quantized_model_keeps_its_scales_or_is_refused():
    graph = tensorferry.quantize(image_model(), calibration=CALIBRATION).graph
    again = tensorferry.quantize(graph, calibration=TEST * 9).graph
    assert np.array_equal(outputs_of(graph, TEST), outputs_of(again, TEST))
    with pytest.raises(tensorferry.UnsupportedError, match="quantized already"):
        tensorferry.quantize(graph, "uint8", calibration=TEST)


def test_a_model_without_weights():
    graph = graph_of(lambda b, x, y: b.Relu(b.Add(x, y)), Value(shape=(1, 9)), Value(shape=(1, 9)))
    simulation = tensorferry.quantize(graph, calibration={"x0": normal(50, 9), "x1": normal(50, 9, seed=1)})
    assert simulation.report["sqnr_db"] > 30


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--quantize", "int8"], 2, "needs samples"),
        (["--quantize", "int7"], 2, "int7"),
        (["--quantize", "fixed-point"], 1, "cannot hold the scheme"),
        (["--quantize", "float16", "--min-sqnr", "30"], 2, "--min-sqnr does not apply to float16"),
        (["--quantize", "dynamic", "--mean", "3"], 2, "--mean needs --calibration"),
        (["--quantize", "int8", "--recipe", "magic"], 2, "there is no --recipe"),
        (["--keep-float", "stem"], 2, "needs --quantize"),
    ],
)
def test_wrong_pairings(tmp_path, flags, status, message):
    tensorferry.save(image_model(), tmp_path / "model.onnx")
    finished = command("convert", tmp_path / "model.onnx", tmp_path / "out.tflite", *flags)
    assert (finished.status, message in finished.err) == (status, True), finished.err
    assert not (tmp_path / "out.tflite").exists()
