"""Models with recurrent layers, converted to C and judged by their sources' own runtimes."""

from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry import VerificationError
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer import recurrent
from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.graph import State

from support import graph_of, normal, ops
from support.c_code import load_compiled
from support.keras_models import framework, predict, randomize, save
from support.quantization import decibels
from support.recurrent import GATES

STEPS, FEATURES, UNITS = 12, 6, 16


def layer(b, op, x, *states, seed=0, gain=1, sides=1, bias=None, **attrs):
    rows, features = GATES[op] * UNITS, x.size(2)
    w, r = (
        normal(sides, rows, features, seed=seed) / features**0.5,
        gain * normal(sides, rows, UNITS, seed=seed + 1) / 5,
    )
    bias = normal(sides, 2 * rows, seed=seed) / 5 if bias is None else bias
    return b.add(op, [x, w, r, bias, None, *states], {"hidden_size": UNITS, **attrs}, 2 + (op == "LSTM"))


def one_layer(op="LSTM", steps=STEPS, **settings):
    return graph_of(lambda b, x: layer(b, op, x, **settings)[1], (steps, 1, FEATURES))


def quantized(graph, folder, samples=None, **options):
    samples = normal(20, *graph.inputs[0].shape) if samples is None else samples
    return tensorferry.save(graph, folder / "net.c", **{"quantize": "int8", "calibration": samples, **options})


def compiled_results(conversion, samples):
    (x,), y = conversion.graph.inputs, conversion.graph.outputs[0]
    calls = load_compiled(conversion).run_from_start([[x.to_stored(sample)] for sample in samples])
    return np.array([y.to_real(outputs[0]) for outputs in calls])


def decibels_of(conversion, graph, samples):
    source = FloatExecutor(graph)
    return decibels(np.array([source.evaluate([x])[0] for x in samples]), compiled_results(conversion, samples))


def has_floats(conversion):
    return any(value.stored_dtype.kind == "f" for value in conversion.graph.values)


@pytest.mark.parametrize(("scheme", "io_type", "least"), [("int8", "int8", 28), ("int16x8", "int16", 40)])
def test_stacked_bidirectional_layers_stay_loops_on_integers(scheme, io_type, least, tmp_path):
    def stacked(b, x):
        y = layer(b, "LSTM", x, sides=2, direction="bidirectional")[0]
        y = layer(b, "GRU", b.reshape(y, (STEPS, 1, 2 * UNITS)), seed=2, linear_before_reset=1)[1]
        return b.Dense(y, normal(3, UNITS))

    graph = graph_of(stacked, (STEPS, 1, FEATURES))
    conversion = quantized(graph, tmp_path, normal(100, STEPS, 1, FEATURES), quantize=scheme, io_type=io_type)
    assert [op for op in ops(conversion.graph) if op in (*GATES, "Dense")] == ["LSTM", "LSTM", "GRU", "Dense"]
    assert conversion.verification.method.startswith("bit for bit")
    assert not has_floats(conversion)
    assert decibels_of(conversion, graph, normal(20, STEPS, 1, FEATURES, seed=1)) > least


@pytest.mark.parametrize(
    ("direction", "step", "is_last"), [("forward", -1, True), ("reverse", 0, True), ("reverse", -1, False)]
)
def test_only_the_last_step_is_stored_if_no_other_is_read(direction, step, is_last, tmp_path):
    def one_step(b, x):
        y = b.transpose(b.Squeeze(layer(b, "GRU", x, direction=direction)[0], [1]), (1, 0, 2))
        return b.Gather(y, step, axis=1)

    conversion = tensorferry.save(graph_of(one_step, (100, 2, 1)), tmp_path / "net.c")
    assert conversion.verification.status == "passed"
    assert (conversion.facts["arena_bytes"] < 100 * 2 * UNITS * 4) == is_last


def with_packed_state(forget_bias=0):
    """One tensor holds the hidden state and the cell, as in voice detectors."""
    state, bias = Value("state", shape=(2, 1, UNITS)), np.zeros((1, 8 * UNITS), np.float32)
    bias[0, 2 * UNITS : 3 * UNITS] = forget_bias

    def step(b, x):
        _, h, c = layer(b, "LSTM", x, *(b.Unsqueeze(b.Gather(state, i), [0]) for i in range(2)), bias=bias)
        return b.Dense(b.Squeeze(h, [0]), normal(3, UNITS)), b.Concat(h, c, axis=0)

    graph = graph_of(step, (1, 1, FEATURES))
    y, updated = graph.outputs
    graph.set_outputs([])
    return Graph(graph.inputs, [y], [State(state, updated, np.zeros(state.shape, np.float32))])


@pytest.mark.parametrize("forget_bias", [0, 4])
def test_state_between_calls_has_16_bits(forget_bias, tmp_path):
    graph = with_packed_state(forget_bias)
    conversion = quantized(graph, tmp_path, normal(200, 1, 1, FEATURES), io_type="int8")
    assert [entry.value.stored_dtype for entry in conversion.graph.state] == ["int16"]
    assert not has_floats(conversion)
    assert decibels_of(conversion, graph, normal(1000, 1, 1, FEATURES, seed=1)) > 25


def test_an_output_that_is_state_too_has_its_own_range(tmp_path):
    x, h = Value("x", shape=(1, 1, FEATURES)), Value("h", shape=(1, 1, UNITS))
    updated = layer(b := Builder(), "GRU", x, h, bias=np.zeros((1, 6 * UNITS), np.float32))[1]
    graph = Graph([x], [b.Squeeze(updated, [0])], [State(h, updated, np.zeros(h.shape, np.float32))])
    conversion = quantized(graph, tmp_path, normal(200, 1, 1, FEATURES) / 20, io_type="int8")
    assert (conversion.graph.state[0].value.stored_dtype, has_floats(conversion)) == ("int16", False)
    assert decibels_of(conversion, graph, normal(200, 1, 1, FEATURES, seed=1) / 20) > 30


@pytest.mark.parametrize("kind", ["stateful", "masked"])
def test_keras_layers(kind, tmp_path):
    keras = framework(3)
    layers, samples = keras.layers, normal(40, 1, STEPS, FEATURES)
    if kind == "stateful":
        stack = [layers.GRU(9, return_sequences=True, stateful=True, reset_after=False), layers.LSTM(7, stateful=True)]
    else:
        stack = [layers.Masking(), layers.LSTM(7, activation="relu", recurrent_activation="hard_sigmoid")]
        samples[::2, :, [0, 5, 11]] = 0
    model = randomize(keras.Sequential([keras.Input((STEPS, FEATURES), batch_size=1), *stack]))
    save(model, tmp_path / "m.keras")
    conversion = tensorferry.convert(tmp_path / "m.keras", tmp_path / "net.c", quantize="int8", calibration=samples)
    assert "Dense" not in ops(conversion.graph)
    expected = np.array([predict(model, [x])[0] for x in samples[:4]])
    assert decibels(expected, compiled_results(conversion, samples[:4])) > 30


def test_tflites_fused_lstm_keeps_its_clipped_cell(tmp_path):
    source = Path(__file__).parent.parent / "tflite_models" / "cases" / "fused_lstm" / "model.tflite"
    graph = tensorferry.load(source)
    (lstm,) = (node for node in graph.nodes if node.op == "SequenceLSTM")
    lstm.attrs["cell_clip"], samples = 0.25, normal(30, *graph.inputs[0].shape)
    conversion = quantized(graph, tmp_path, samples)
    assert "ClippedLSTM" in ops(conversion.graph)
    assert decibels_of(conversion, graph, samples) > 30 > decibels_of(conversion, tensorferry.load(source), samples)


def test_what_is_unrolled_shares_its_weights(tmp_path):
    def constant_bytes(steps):
        graph = one_layer(steps=steps, activations=["Sigmoid", "LeakyRelu", "Tanh"])
        conversion = quantized(graph, tmp_path, cpu="cortex-m4", recipe="minmax", verify=False)
        assert ops(conversion.graph).count("Dense") == steps
        return conversion.facts["constant_bytes"]

    assert constant_bytes(12) < 1.2 * constant_bytes(5)


def test_uneven_features_are_standardized(tmp_path):
    sizes = np.float32(np.geomspace(0.01, 1000, FEATURES))
    graph, samples = one_layer("GRU"), (normal(20, STEPS, 1, FEATURES) + 1) * sizes
    graph.nodes[0].inputs[1].data = graph.nodes[0].inputs[1].data / sizes
    assert decibels_of(quantized(graph, tmp_path, samples), graph, samples) > 30


def test_a_state_beyond_the_kernels_range_stays_in_float(tmp_path):
    conversion = quantized(one_layer("RNN", gain=8, activations=["Relu"]), tmp_path, recipe="minmax")
    assert "have a state too large for integers" in str(conversion)


def test_the_check_allows_for_a_layer_that_magnifies_rounding(tmp_path):
    conversion = quantized(one_layer("RNN", steps=60, gain=4), tmp_path, recipe="minmax")
    assert conversion.verification.status == "passed"
    assert "far from the float one" in str(conversion)


def test_the_check_sees_a_fault_that_the_kernel_and_the_executor_share(tmp_path, monkeypatch):
    steeper = np.interp(1.02 * np.arange(-256, 257), np.arange(-256, 257), recurrent.LOGISTIC)
    monkeypatch.setattr(recurrent, "LOGISTIC", steeper.astype(np.uint16))
    with pytest.raises(VerificationError, match="does not compute"):
        quantized(one_layer(), tmp_path, recipe="minmax")
