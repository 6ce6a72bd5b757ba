"""The kernels of recurrent layers: equal to the integer executor, which is close to ONNX Runtime."""

import numpy as np
import pytest

from tensorferry.codegen.select.processors import processor_named
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer import IntegerExecutor, runs_on_integers
from tensorferry.ir import Quantization, Value

from support import graph_of, need_program, ops
from support.c_code import SANITIZERS, WARNINGS, assert_matches_executor, random_inputs
from support.recurrent import RandomLoops

BUILDS = [
    ("portable", "gcc", ""),
    ("avx2", "gcc", ""),
    ("avx512-vnni", "gcc", ""),
    ("neon", "gcc", ""),
    ("cortex-m4", "arm-none-eabi-gcc", ""),
    ("cortex-m7", "clang-19", "-O0"),
    ("cortex-m55", "arm-none-eabi-gcc", "-O0"),
    ("cortex-m55", "clang-19", ""),
]


def use(cpu, compiler, options, monkeypatch):
    if cpu.startswith("avx") and not processor_named(cpu).is_native:
        pytest.skip(f"this processor cannot run {cpu}")
    need_program(compiler)
    monkeypatch.setenv("CC", f"{compiler} {WARNINGS} {options}")


@pytest.mark.parametrize("build", BUILDS, ids=" ".join)
def test_random_integer_layers(build, tmp_path, monkeypatch):
    use(*build, monkeypatch)
    graph = RandomLoops(BUILDS.index(build)).each(rnn=1, gru=2, lstm=2)
    conversion = assert_matches_executor(graph, tmp_path, build[0], calls=2, extremes=3)
    assert (sorted(ops(conversion.graph)), conversion.notes) == (["GRU", "GRU", "LSTM", "LSTM", "RNN"], [])


@pytest.mark.parametrize("build", BUILDS[:4], ids=" ".join)
def test_random_float_layers(build, tmp_path, monkeypatch):
    use(*build, monkeypatch)
    graph = RandomLoops(BUILDS.index(build), quantized=False).each(rnn=1, gru=2, lstm=1)
    assert "Dense" not in ops(assert_matches_executor(graph, tmp_path, build[0], calls=1).graph)


def test_integer_layers_under_the_sanitizers(tmp_path, monkeypatch):
    use("portable", "gcc", SANITIZERS, monkeypatch)
    assert_matches_executor(RandomLoops(1).each(gru=1, lstm=1), tmp_path, calls=1, extremes=3)


@pytest.mark.parametrize("seed", range(10))
def test_the_integer_executor_follows_onnx_runtime(seed):
    graph = RandomLoops(seed, reaches=(4, 4, 300)).each(rnn=2, gru=3, lstm=3)
    assert all(map(runs_on_integers, graph.nodes))
    inputs, unrounded = random_inputs(graph), graph.copy()
    for y in unrounded.outputs:
        y.quant = None
    results = zip(IntegerExecutor(graph).run(inputs), FloatExecutor(unrounded).run(inputs), strict=True)
    for y, (ours, exact) in zip(graph.outputs, results, strict=True):
        bound = 1.01 * float(y.quant.scale) + 2e-3 * np.abs(exact).max(initial=0.1)
        expected = y.to_real(y.to_stored(exact))
        np.testing.assert_allclose(y.to_real(ours), expected, rtol=0, atol=bound, err_msg=str(y.producer.attrs))


def at_the_limit(weight, depth):
    """Rows of equal weights, by turns negated, under inputs of which the greatest bring each sum to about 1."""
    rows = np.outer([1, -1, -1, 1], np.full(depth, weight)).clip(-128, 127).astype(np.int8)[None]
    w = Value.constant(rows, quant=Quantization(1 / 127 / depth, 0, "int8"))
    r = Value.constant(np.zeros((1, 4, 4), np.int8), quant=w.quant)
    unit = Quantization(2**-15, 0, "int16")
    return graph_of(
        lambda b, x: b.stored_as(b.RNN(x, w, r, hidden_size=4), unit), Value(shape=(2, 1, depth), quant=unit)
    )


@pytest.mark.parametrize(("weight", "depth"), [(127, 516), (-128, 511)])
def test_sums_that_just_fit(weight, depth, tmp_path):
    assert not assert_matches_executor(at_the_limit(weight, depth), tmp_path, "cortex-m4", calls=1, extremes=2).notes


def test_a_layer_whose_sums_could_overflow_runs_in_float(tmp_path):
    (note,) = assert_matches_executor(at_the_limit(127, 517), tmp_path, calls=0, extremes=2).notes
    assert note.endswith("run in float: 1 RNN")
