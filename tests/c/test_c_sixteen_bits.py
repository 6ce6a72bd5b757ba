"""16x8 models: the integer executor and generated C beside TFLite Micro itself."""

import re

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb

import tensorferry
from tensorferry.execute.integer import IntegerExecutor
from tensorferry.ir import Quantization, Value
from tensorferry.rewrite.lower.integers import bias_quantization

from support import blocks, graph_of, need_program, normal, run_micro
from support.c_code import (
    SANITIZERS,
    WARNINGS,
    RandomLayers,
    assert_matches_executor,
    extreme_inputs,
    load_compiled,
    random_inputs,
)
from support.fused_graphs import RandomNetwork

KINDS = ("conv", "depthwise", "dense", "transposed", "pool", "arithmetic", "mean", "softmax", "matmul", "activation")
SAMPLING = {"coordinate_transformation_mode": "half_pixel"}
EVERY_INT16 = np.arange(-(2**15), 2**15, dtype=np.int16)[None]


def micro_layers(seed):
    return RandomLayers(seed, like_tflite=True, wide=True)


def int16(scale):
    return Quantization(scale, 0, "int16")


def assert_identical_to_micro(graph, folder, samples=None, **options):
    """The graph as a TFLite file, and that file as C."""
    assert not tensorferry.save(graph, folder / "m.tflite", runtime="micro", verify=False, **options).notes
    assert_file_runs_as_in_micro(graph, folder, samples)


def assert_file_runs_as_in_micro(graph, folder, samples=None):
    done = tensorferry.convert(folder / "m.tflite", folder / "net.c", verify=False)
    assert not done.notes
    assert_has_no_floats(folder / "net.c")
    samples = samples or [random_inputs(graph), *(extreme_inputs(graph, seed) for seed in range(3))]
    for inputs, compiled in zip(samples, load_compiled(done).run_from_start(samples), strict=True):
        expected = run_micro(folder / "m.tflite", inputs, outputs=len(graph.outputs))
        for results in (IntegerExecutor(done.graph).run(inputs), compiled):
            for value, ours, theirs in zip(done.graph.outputs, results, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, f"{value.producer.op} {value.producer.inputs} {value}")


def assert_has_no_floats(source):
    assert not re.search(r"\b(float|double)\b", re.sub(r"/\*.*?\*/", "", source.read_text(), flags=re.DOTALL))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mean"])
def test_random_layers(kind, tmp_path):
    assert_identical_to_micro(micro_layers(1).each(**{kind: 16}), tmp_path)


@pytest.mark.parametrize(("operator", "scale"), [("MEAN", 0.03), ("SUM", 0.5)])
def test_means_and_sums(operator, scale, tmp_path):
    """The TFLite writer has no SUM of int16, so means are relabelled."""
    layers = micro_layers(1)
    means = [layers.b.ReduceMean(layers.input(2, 5, 9, 19), axes) for axes in 4 * ([1, 2], [3], [1, 3])]
    graph = layers.graph([layers.finish(y, scale, activation=False) for y in means])
    tensorferry.save(graph, tmp_path / "m.tflite", runtime="micro", verify=False)
    model, builder = fb.ModelT.InitFromPackedBuf((tmp_path / "m.tflite").read_bytes()), flatbuffers.Builder()
    (code,) = model.operatorCodes
    code.builtinCode = code.deprecatedBuiltinCode = getattr(fb.BuiltinOperator, operator)
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "m.tflite").write_bytes(builder.Output())
    assert_file_runs_as_in_micro(graph, tmp_path)


def test_an_int32_bias_rounds_as_in_int8(tmp_path):
    layers = micro_layers(2)
    layers.bias_types = ("int32",)
    assert_identical_to_micro(layers.each(conv=8, dense=16), tmp_path, skip_rules=["align_operands"])


@pytest.mark.parametrize("op", ["Abs", "LeakyRelu", "Relu", "Rsqrt", "Sigmoid", "Tanh"])
def test_functions_on_every_input(op, tmp_path):
    layers, results = micro_layers(3), []
    every = np.maximum(EVERY_INT16, 0) if op == "Rsqrt" else EVERY_INT16
    for scale in (2**-13, 2**-12, 1.0005 * 2**-12, 2**-11, *np.geomspace(1e-7, 2, 8)):
        x = layers.input(*every.shape)
        x.quant = int16(scale)
        attrs = {"alpha": layers.pick(0.01, 0.3, -0.25, 1.5)} if op == "LeakyRelu" else {}
        step = (scale**-0.5 / 30_000 if op == "Rsqrt" else scale) * layers.pick(1, *layers.random.uniform(0.3, 3, 3))
        results.append(
            layers.b.stored_as(layers.b.add(op, [x], attrs)[0], layers.fixed_quantization(op) or int16(step))
        )
    assert_identical_to_micro(layers.graph(results), tmp_path, [[every] * len(results)])


def test_softmax_over_all_of_its_tables(tmp_path):
    layers, results = micro_layers(4), []
    for scale, count in ((1e-6, 3000), (2e-5, 2), (1e-4, 2), (1e-4, 5), (3e-4, 17), (0.01, 3), (2, 4)):
        x = layers.input(24_000 // count, count)
        x.quant = int16(scale)
        results.append(layers.softmax(x))
    assert_identical_to_micro(layers.graph(results), tmp_path)


def test_requantizing_clipping_resizing_and_choosing(tmp_path):
    layers = micro_layers(5)
    b, x, narrow = layers.b, layers.input(1, 5, 7, 6), layers.input(1, 300)
    other, narrow.quant = b.requantize(layers.input(1, 5, 7, 6), x.quant), Quantization(0.03, -7, "int8")
    x.quant = other.quant = int16(3e-4)
    results = [b.requantize(x, Quantization(0.07, 9, "int8")), b.requantize(narrow, int16(1e-4))]
    results += [b.Concat(x, other, axis=2), b.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)]), b.transpose(x, (0, 3, 1, 2))]
    for y in (
        b.Max(x, other),
        b.Min(x, other),
        b.clamp(x, (0, 6)),
        b.Resize2D(x, np.array([11, 4]), mode="nearest", **SAMPLING),
    ):
        results.append(b.stored_as(y, x.quant))
    assert_identical_to_micro(layers.graph(results), tmp_path)


def dense_of(layers, weights, factor, bias):
    """Its sums are multiplied by `factor`."""
    x, quant = layers.input(2, weights.shape[1]), Quantization(np.resize(factor, len(weights)), 0, "int8", 0)
    bias = Value.constant(bias, quant=bias_quantization(x.quant, quant, bias.dtype.name))
    return layers.b.stored_as(layers.b.Dense(x, Value.constant(weights.astype(np.int8), quant=quant), bias), x.quant)


def test_sums_beyond_32_bits_and_the_ends_of_the_multipliers(tmp_path):
    layers, signs = micro_layers(6), np.array([[127], [-127], [-128]])
    results = [
        dense_of(layers, signs.repeat(3000, 1), 2e-6, np.array([5, -9, 0])),
        dense_of(layers, signs.repeat(9, 1), [5e-10, 1e-9, 1e-12], np.array([2**45, -(2**44), 2**45])),
        dense_of(layers, signs // 100, [1 - 2**-18, 0.5, 100], np.array([1, 2, 3])),
    ]
    assert_identical_to_micro(layers.graph(results), tmp_path)


@pytest.mark.parametrize("cpu", ["portable", "cortex-m4"])
def test_sums_that_would_overflow_in_tflite_micro_stay_right(cpu, tmp_path):
    layers = micro_layers(7)
    results = [
        dense_of(layers, np.full((2, 3000), 127), 2e-6, np.zeros(2, np.int32)),
        dense_of(layers, np.full((2, 3000), 127), 0.4, np.zeros(2, np.int64)),
    ]
    done = assert_matches_executor(layers.graph(results), tmp_path, cpu, extremes=2)
    within, beyond = IntegerExecutor(done.graph).run(extreme_inputs(done.graph, 1))
    np.testing.assert_allclose(within, 3000 * 127 * 32767 * 2e-6, atol=1)
    np.testing.assert_array_equal(beyond, 32767)


def test_what_tflite_micro_lacks_runs_in_float_with_a_note(tmp_path):
    layers = micro_layers(8)
    b, x, shifted = layers.b, layers.input(1, 4, 5, 3), layers.input(1, 9)
    shifted.quant = Quantization(1e-3, 5, "int16")
    results = [
        b.Resize2D(x, np.array([7, 9]), mode="linear", **SAMPLING),
        b.HardSwish(x),
        b.Sigmoid(x),
        b.Add(shifted, shifted),
    ]
    results.append(b.ReduceMean(layers.input(1, 2**16 + 1), [1]))
    done = tensorferry.save(layers.graph([b.stored_as(y, x.quant) for y in results]), tmp_path / "net.c")
    (note,) = (note for note in done.notes if "run in float" in note)
    assert done.verification.status == "passed"
    assert set(re.findall(r"1 (\w+)", note)) == {"Resize2D", "HardSwish", "Sigmoid", "Add", "ReduceMean"}


@pytest.mark.parametrize(
    ("cpu", "options"), [("portable", SANITIZERS), ("portable", "-O3"), ("native", "-O2"), ("neon-dot", "")]
)
def test_every_kernel(cpu, options, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS} {options}")
    graph = RandomLayers(9, wide=True).each(**dict.fromkeys(KINDS, 4))
    assert not assert_matches_executor(graph, tmp_path, cpu, calls=1, extremes=3).notes


@pytest.mark.parametrize("mixed", [False, True], ids=["16x8", "mixed"])
@pytest.mark.parametrize(
    ("seed", "cpu", "options"),
    [
        *((seed, "portable", SANITIZERS) for seed in (0, 1)),
        *((seed, "portable", "-O2") for seed in (2, 3)),
        (4, "native", "-O2"),
        (5, "cortex-m4", ""),
        (6, "cortex-m55", ""),
    ],
)
def test_fused_networks(seed, cpu, options, mixed, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS} {options}")
    graph = RandomNetwork(seed, wide=True).network(6, mixed)
    fused = assert_matches_executor(graph, tmp_path, cpu, calls=1, extremes=1, max_ram="least", rows=seed % 2 == 0)
    assert fused.facts["fusion"]["groups"] and not any("float" in note for note in fused.notes)


def test_running_totals_are_as_long_as_32_bits_allow(tmp_path):
    layers = micro_layers(10)
    x = layers.input(1, 256, 256, 2)
    pooled = layers._on_image("AveragePool", layers.b.slice(x, {2: slice(255)}), kernel_shape=(256, 255))
    graph = layers.graph([layers.b.stored_as(y, x.quant) for y in (layers.b.ReduceMean(x, [1, 2]), pooled)])
    fused = assert_matches_executor(graph, tmp_path, calls=1, extremes=2, rows=True)
    assert not fused.notes and fused.facts["arena_bytes"] < 8000


def test_a_transformer_that_was_quantized_for_tflite_micro(tmp_path):
    """Its norms have 16 bits, between layers of 8."""
    options = {"quantize": "int8", "calibration": normal(40, 6, 16), "io_type": "int8", "runtime": "micro"}
    graph = graph_of(lambda b, x: b.Add(x, blocks.attention(b, blocks.layer_norm(b, x))), (1, 6, 16))
    quantized = tensorferry.save(graph, tmp_path / "m.tflite", verify=False, **options).graph
    assert any(node.op == "Rsqrt" for node in quantized.nodes)
    assert_file_runs_as_in_micro(quantized, tmp_path)


def classifier():
    def layers(b, x):
        x = b.Relu(b.Conv(x, normal(16, 3, 3, 3) / 5, normal(16)))
        x = b.Sigmoid(b.Conv(x, normal(16, 1, 3, 3) / 3, group=16))
        return b.Softmax(b.Dense(b.Tanh(b.Dense(b.reshape(x, (1, 256)), normal(24, 256) / 9)), normal(5, 24)))

    return graph_of(layers, (1, 3, 8, 8))


def test_quantizing_for_c(tmp_path):
    options = {"calibration": normal(40, 3, 8, 8), "quantize": "int16x8", "io_type": "int16"}
    done = tensorferry.save(classifier(), tmp_path / "net.c", **options)
    assert done.verification.status == "passed" and "int16_t *net_input_0" in (tmp_path / "net.h").read_text()
    assert_has_no_floats(tmp_path / "net.c")


def test_layers_that_are_raised_to_16_bits_stay_on_integers(tmp_path):
    options = {"calibration": normal(40, 3, 8, 8), "quantize": "int4", "io_type": "int16", "min_sqnr": 28}
    done = tensorferry.save(classifier(), tmp_path / "net.c", **options)
    assert done.verification.status == "passed"
    assert {node.output.stored_dtype.name for node in done.graph.nodes if node.weights} == {"int8", "int16"}
    assert_has_no_floats(tmp_path / "net.c")
