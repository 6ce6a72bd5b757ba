"""Attention, normalizations, epilogues and integer weights between floats, beside ONNX Runtime."""

import math

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.run.toolchain import output_of
from tensorferry.codegen.select.processors import processor_named
from tensorferry.codegen.select.vector import bottleneck
from tensorferry.execute.floating import FloatExecutor
from tensorferry.ir import Graph, Quantization, Value

from support import assert_close, graph_of, need_program, normal
from support.c_code import SANITIZERS, WARNINGS, RandomLayers, assert_matches_executor, load_compiled, random_inputs
from support.transformers import encoder_block, random_attention

CPUS = ("portable", "avx2", "avx512-vnni", "neon")
on_each_cpu = pytest.mark.parametrize("cpu", CPUS)


@pytest.fixture(autouse=True)
def strict_compiler(monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS}")


def calls_in(folder):
    return (folder / "net.c").read_text().partition("void net_run(")[2]


def assert_all_close(graph, folder, cpu, samples, tolerance=1e-5, **options):
    conversion = tensorferry.save(graph, folder / "net.c", cpu=cpu, verify=False, **options)
    for inputs, got in zip(samples, load_compiled(conversion, cpu).run_from_start(samples), strict=True):
        assert_close(got, FloatExecutor(graph).run(inputs), tolerance)
    return conversion


@on_each_cpu
def test_random_attention(cpu, tmp_path):
    layers = RandomLayers(CPUS.index(cpu), quantized=False)
    graph = layers.graph([random_attention(layers) for _ in range(7)])
    inputs = [x > -1 if value.dtype == bool else x for value in graph.inputs for x in [normal(*value.shape)]]
    for mask in (x for x in inputs if x.dtype == bool and x.shape[-2] > 1):
        mask[..., 0, :] = False
    assert_all_close(graph, tmp_path, cpu, [inputs])
    assert calls_in(tmp_path).count("attend") == 7


@pytest.mark.parametrize("cpu", ["portable", "native"])
@pytest.mark.parametrize("is_spelled", [False, True])
def test_a_block_copies_nothing_and_holds_few_scores(cpu, is_spelled, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"gcc {SANITIZERS if cpu == 'portable' else '-fsanitize=address --param asan-stack=0'}")
    graph = graph_of(lambda b, x: encoder_block(b, x, heads=2, is_spelled=is_spelled), (1, 301, 24))
    conversion = tensorferry.save(graph, tmp_path / "net.c", cpu=cpu)
    assert conversion.verification.status == "passed"
    assert conversion.facts["arena_bytes"] < 4 * 301 * 301
    assert "copy" not in calls_in(tmp_path) and "transpose" not in calls_in(tmp_path)
    assert cpu == "portable" or not {"map", "combine"} & set(calls_in(tmp_path).replace("_", " ").split())


def test_masks_that_are_added_between_reshapes_are_fused(tmp_path):
    def windows(b, q, k, v):
        scores = b.Add(b.MatMul(b.Mul(q, 0.3), b.transpose(k, (0, 1, 3, 2))), normal(1, 2, 9, 9))
        scores = b.reshape(b.Add(b.reshape(scores, (2, 3, 2, 9, 9)), normal(1, 3, 1, 9, 9)), (6, 2, 9, 9))
        return b.MatMul(b.Softmax(scores), v)

    assert_matches_executor(graph_of(windows, *[(6, 2, 9, 8)] * 3), tmp_path, "native")
    assert "attend" in calls_in(tmp_path)


@pytest.mark.parametrize("near_miss", ["another axis", "scores wanted too", "a mask for each query alone"])
def test_what_only_resembles_attention_stays(near_miss, tmp_path):
    def resembling(b, q, k, v):
        scores = b.MatMul(q, k)
        scores = b.Add(scores, normal(5, 1)) if "mask" in near_miss else scores
        y = b.MatMul(b.Softmax(scores, axis=1 if "axis" in near_miss else 2), v)
        return [y, scores] if "too" in near_miss else y

    assert_matches_executor(graph_of(resembling, *[(2, 5, 5)] * 3), tmp_path, calls=1)
    assert "attend" not in calls_in(tmp_path)


@on_each_cpu
def test_kernels_along_the_last_axis(cpu, tmp_path):
    def along(b, *inputs):
        for x in inputs:
            gain, far = normal(x.size(-1)), b.Add(x, 20)
            yield b.LayerNormalization(far, gain, normal(x.size(-1)))
            yield b.RMSNormalization(x, gain)
            yield from (b.Softmax(b.Mul(x, 10)), b.ReduceMean(x, [-1]), b.transpose(x, (0, 2, 1)))
        yield b.LayerNormalization(inputs[0], normal(*inputs[0].shape[1:]), axis=1)

    graph = graph_of(lambda *given: list(along(*given)), (2, 9, 19), (1, 35, 64), (3, 1, 150))
    assert_matches_executor(graph, tmp_path, cpu, calls=1)


@pytest.mark.parametrize("cpu", CPUS[1:])
def test_vector_functions_over_their_whole_range(cpu, tmp_path):
    def functions(b, x):
        return [b.Gelu(x), b.Gelu(x, approximate="tanh"), b.Swish(x), b.Sigmoid(x), b.Tanh(x)]

    sizes = np.concatenate([np.linspace(0, 15, 3000), np.geomspace(1e-20, 1e10, 300)])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)
    conversion = tensorferry.save(graph_of(functions, x.shape), tmp_path / "net.c", cpu=cpu, verify=False)
    wide = x.astype(np.float64)
    with np.errstate(over="ignore"):
        sigmoid, cubic = 1 / (1 + np.exp(-wide)), (2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3)
    gelu = wide * np.vectorize(math.erfc)(-wide / 2**0.5) / 2
    exact = [gelu, wide * (1 + np.tanh(cubic)) / 2, wide * sigmoid, sigmoid, np.tanh(wide)]
    for got, expected in zip(load_compiled(conversion, cpu).run([x]), exact, strict=True):
        np.testing.assert_allclose(got, expected, rtol=2e-6, atol=3e-7)


@pytest.mark.parametrize("cpu", CPUS[1:])
def test_random_epilogues(cpu, tmp_path):
    layers = RandomLayers(CPUS.index(cpu), quantized=False)
    b, results = layers.b, []
    winograd = lambda: layers._on_image("Conv", layers.input(1, 22, 18, 32), normal(32, 32, 3, 3) / 17, pads=(1,) * 4)  # noqa: E731
    for layer in (*[layers.conv, layers.depthwise, layers.dense] * 2, winograd):
        y = layer()
        y = layers.pick(b.Gelu, b.Swish, b.HardSwish, b.Identity)(y)
        other = layers.pick(layers.input(*y.shape), Value.constant(normal(*y.shape) + 0))
        results.append(layers.finish(layers.pick(b.Add, b.Add, b.Mul)(other, y)))
    x = layers.input(37, 40)
    twice_needed = b.Dense(x, normal(40, 40))
    results += [b.Add(x, b.Dense(x, normal(40, 40) + 1)), b.Tanh(twice_needed), b.Add(twice_needed, x)]
    assert_matches_executor(layers.graph(results), tmp_path, cpu, calls=1)


@pytest.mark.parametrize("cpu", CPUS[1:3])
def test_products_that_outgrow_the_caches(cpu, tmp_path):
    def layers(b, deep, tall):
        return [b.Relu(b.Dense(deep, normal(75, 2101) / 46, normal(75))), b.Gelu(b.Dense(tall, normal(130, 300) / 17))]

    assert_matches_executor(graph_of(layers, (71, 2101), (500, 300)), tmp_path, cpu, calls=1)


def integer_weights(random, shape, bits=8, block=None, has_zeros=False, is_hybrid=True):
    sizes = (shape[0], -(-shape[1] // block)) if block else shape[0]
    scales = random.uniform(0.5, 1.5, sizes) / 2 ** (bits - 2) / np.prod(shape[1:]) ** 0.5
    zeros = random.integers(-3, 4, sizes) * has_zeros
    quant = Quantization(scales, zeros, "int8", int(bool(block)), bits, block_size=block, is_hybrid=is_hybrid)
    return Value.constant(random.integers(*quant.limits, shape, endpoint=True).astype(np.int8), quant=quant)


@on_each_cpu
def test_integer_weights_between_floats_stay_that_size(cpu, tmp_path):
    layers = RandomLayers(CPUS.index(cpu), quantized=False)
    b, random, results, ids = layers.b, layers.random, [], Value("ids", "int64", (2, 3))
    forms = [{}, {"bits": 4}, {"bits": 4, "block": 32}, {"block": 16}, {"bits": 4, "block": 64, "has_zeros": True}]
    for form in (*forms, {"has_zeros": True}, {"is_hybrid": False}):
        depth = layers.pick(128, 256) if "block" in form else layers.pick(125, 256)
        w = integer_weights(random, (layers.pick(61, 128), depth), **form)
        results.append(layers.finish(b.Dense(layers.input(layers.pick(1, 3, 29), depth), w, normal(w.size(0)))))
    for form in forms[:2]:
        w = integer_weights(random, (45, 30, 3, 3), **form)
        results.append(layers._on_image("Conv", layers.input(2, 7, 6, 30), w, pads=(1, 0, 1, 2), strides=(1, 2)))
    results += [b.Gather(integer_weights(random, (50, 80), **form), ids) for form in forms[:3]]
    graph = layers.graph(results)
    graph.inputs.append(ids)
    # Rows of 255 even levels, with both ends among them, lose nothing where a kernel rounds its input.
    inputs = [random.integers(-100, 155, x.shape).astype(np.float32) / 64 for x in graph.inputs[:-1]]
    for x in inputs:
        x[..., :2] = -100 / 64, 154 / 64
    conversion = assert_all_close(graph, tmp_path, cpu, [[*inputs, np.array([[0, 49, -1], [7, 7, 20]])]])
    weights = [value for value in graph.values if value.quant]
    assert conversion.facts["constant_bytes"] < 1.3 * sum(w.elements * w.quant.bits // 8 for w in weights)
    assert not conversion.notes


@pytest.mark.parametrize("cpu", CPUS[1:])
def test_rounding_a_row_keeps_constants_and_nans(cpu, tmp_path):
    w = integer_weights(np.random.default_rng(0), (20, 37))
    graph, x = graph_of(lambda b, x: b.Dense(x, w), (5, 37)), normal(5, 37).copy()
    x[0], x[1], x[2, 36], x[3, 3] = 0, 2.5, np.nan, np.inf
    conversion = tensorferry.save(graph, tmp_path / "net.c", cpu=cpu, verify=False)
    (got,), expected = load_compiled(conversion, cpu).run([x]), x[[0, 1, 4]] @ w.array.T
    np.testing.assert_allclose(got[:2], expected[:2], atol=1e-5)
    assert not np.isfinite(got[2:4]).any()
    assert (np.abs(got[4] - expected[2]) <= np.ptp(x[4]) / 508 * np.abs(w.array).sum(1)).all()


@pytest.mark.parametrize("cpu", ["portable", "native"])
@pytest.mark.parametrize(("scheme", "bytes_a_weight"), [(None, 4), ("dynamic", 1)])
def test_tied_weights_are_stored_once(cpu, scheme, bytes_a_weight, tmp_path):
    b, ids, table = RandomLayers(0).b, Value("ids", "int64", (1, 5)), Value.constant(normal(503, 128))
    graph = Graph([ids], [b.Dense(b.Tanh(b.Gather(table, ids)), table)])
    conversion = tensorferry.save(graph, tmp_path / "net.c", cpu=cpu, **({"quantize": scheme} if scheme else {}))
    assert conversion.verification.status == "passed"
    assert 1 <= conversion.facts["constant_bytes"] / (table.elements * bytes_a_weight) < 1.1


def test_layers_that_share_weights_pack_them_alike(tmp_path):
    w = Value.constant(normal(200, 64))
    graph = graph_of(lambda b, *inputs: [b.Dense(x, w) for x in inputs], (1, 64), (50, 64))
    assert assert_matches_executor(graph, tmp_path, "avx2").facts["constant_bytes"] < 1.1 * 4 * w.elements


def test_an_int8_transformer_on_vectors_rounds_row_by_row(tmp_path):
    graph = graph_of(lambda b, x: encoder_block(b, x, heads=2), (1, 20, 64))
    done = tensorferry.save(graph, tmp_path / "net.c", cpu="avx2", quantize="int8", calibration=normal(8, 20, 64))
    assert done.verification.status == "passed"
    assert calls_in(tmp_path).count("dense_vectors_dynamic") == 4 and "attend" in calls_in(tmp_path)


@on_each_cpu
def test_quantizing_and_gating_bytes(cpu, tmp_path):
    layers = RandomLayers(4)
    b, x, real = layers.b, layers.input(3, 200), Value("real", shape=(77,))
    gate = b.stored_as(b.Sigmoid(x), layers.fixed_quantization("Sigmoid"))
    rounded = b.requantize(real, Quantization(0.25, 3, "int8"))
    graph = layers.graph([b.stored_as(b.Mul(gate, x), layers.quantization()), b.requantize(x, None), rounded])
    graph.inputs.append(real)
    conversion = assert_matches_executor(graph, tmp_path, cpu)
    assert "combine" not in calls_in(tmp_path)
    ties = np.resize(np.float32([0.125, -0.125, 0.375, -0.625, 1e30, -np.inf, np.nan]), 77)
    got = load_compiled(conversion, cpu).run([random_inputs(graph)[0], ties])[2]
    np.testing.assert_array_equal(got, np.resize([4, 2, 5, 0, 127, -128, 3], 77))


@pytest.mark.parametrize("cpu", CPUS[:3])
@pytest.mark.parametrize("scheme", [{}, {"quantize": "int4-weights"}])
def test_it_compiles_as_cpp_in_clang_without_a_warning(cpu, scheme, tmp_path):
    graph = graph_of(lambda b, x: encoder_block(b, x, heads=2), (1, 9, 64))
    tensorferry.save(graph, tmp_path / "net.c", cpu=cpu, verify=False, external_weights=True, threads=2, **scheme)
    compiler = [need_program("clang-19"), "-xc++", "-std=c++11", "-pedantic", *WARNINGS.split(), "-fsyntax-only"]
    assert not output_of([*compiler, *processor_named(cpu).flags, tmp_path / "net.c"])


@pytest.mark.parametrize("is_dense", [True, False])
def test_a_residual_that_is_the_layers_own_input_is_not_written_over(is_dense, tmp_path):
    def residual(b, x):
        if is_dense:
            return b.Add(x, b.Dense(x, normal(16, 16) / 4))
        return b.Add(x, b.to_channels_last(b.Conv(b.to_channels_first(x), normal(16, 16, 3, 3) / 12, pads=(1,) * 4)))

    assert_matches_executor(graph_of(residual, (1, 40, 40, 16)), tmp_path, "avx2", calls=1)


@pytest.mark.parametrize("cpu", CPUS[1:3])
def test_inverted_residuals_that_outgrow_the_cache_hold_only_rows(cpu, tmp_path, monkeypatch):
    def block(b, x, activation, size=3, *, expands=True, projects=True, **window):
        wide = (
            activation(b.Conv(x, normal(45, 12, 1, 1, seed=len(b.created)) / 3, normal(45)))
            if expands
            else b.Tile(x, [1, 3, 1, 1])
        )
        filters, pads = normal(wide.size(1), 1, size, size) / size, (size // 2,) * 4
        y = activation(b.Conv(wide, filters, group=wide.size(1), **{"pads": pads, **window}))
        y = b.Conv(y, normal(12, y.size(1), 1, 1) / 7, normal(12)) if projects else y
        return b.Add(x, y) if x.shape == y.shape else y

    def blocks(b, image):
        x = block(b, b.to_channels_first(image), b.Swish)
        others = [
            block(b, x, b.Relu, 5, strides=(2, 2)),
            block(b, x, b.HardSwish, projects=False, dilations=(2, 1), pads=(3, 1, 0, 1)),
            block(b, x, b.Relu, expands=False),
            block(b, x, b.Relu, 2, strides=(3, 1)),
        ]
        return list(map(b.to_channels_last, others))

    monkeypatch.setattr(bottleneck, "_LARGE", 1000)
    assert_matches_executor(graph_of(blocks, (1, 23, 37, 12)), tmp_path, cpu, calls=1, threads=3)
    assert calls_in(tmp_path).count("bottleneck") == 5 and "dense" not in calls_in(tmp_path)
