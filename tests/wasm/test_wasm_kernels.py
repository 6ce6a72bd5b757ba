"""The vector kernels on WebAssembly's primitives, in node beside our executors."""

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.select.wasm import wasm_processor
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer import IntegerExecutor
from tensorferry.formats.wasm.runner import NodeRuntime
from tensorferry.ir import Quantization, Value

from support import assert_close, graph_of, normal
from support.c_code import RandomLayers, extreme_inputs, random_inputs
from support.recurrent import RandomLoops

LAYERS = {"conv": 4, "depthwise": 3, "dense": 2, "pool": 2, "arithmetic": 3, "mean": 1, "activation": 2, "matmul": 1}
kinds = pytest.mark.parametrize("quantized", [True, False], ids=["int8", "float"])


def assert_matches_executor(graph, folder, cpu="simd128", **options):
    written = tensorferry.save(graph, folder / "net.wasm", cpu=cpu, verify=False, **options).graph
    samples = [random_inputs(graph, seed) for seed in range(2)]
    samples += [extreme_inputs(graph, seed) for seed in range(3) if graph.is_quantized]
    judge = IntegerExecutor(written) if graph.is_quantized else FloatExecutor(graph)
    results = NodeRuntime(folder / "net.wasm", written, wasm_processor(cpu)).run_from_start(samples)
    for inputs, got in zip(samples, results, strict=True):
        assert_close(got, judge.run(inputs), 1e-5)


@kinds
def test_random_layers(quantized, tmp_path):
    assert_matches_executor(RandomLayers(21, quantized).each(**LAYERS), tmp_path)


@kinds
def test_recurrent_layers(quantized, tmp_path):
    assert_matches_executor(RandomLoops(2, quantized).each(gru=1, lstm=1), tmp_path)


def test_without_simd(tmp_path):
    assert_matches_executor(RandomLayers(22).each(conv=1, softmax=1), tmp_path, "portable")


def test_every_shift_of_a_channel(tmp_path):
    """Each channel's bias is of the size that its shift leaves in range. Only a ReLU allows a shift of 0."""
    layers, shifts = RandomLayers(0), np.arange(32)
    x = Value("", shape=(64, 2), quant=Quantization(1, 0, "int8"))
    layers.inputs.append(x)

    def dense(shifts, low):
        scales = 0.75 * 2.0**-shifts
        w = Value.constant(np.ones((len(shifts), 2), np.int8), quant=Quantization(scales, 0, "int8", 0))
        sums = np.minimum(2.0**shifts * 6, 2**30 - 2**10) * (-1) ** (shifts * (low < 0))
        bias = Value.constant(sums.astype(np.int32), quant=Quantization(scales, 0, "int32", 0))
        return layers.b.stored_as(layers.b.clamp(layers.b.Dense(x, w, bias), (low, np.inf)), x.quant)

    assert_matches_executor(layers.graph([dense(shifts, 0), dense(shifts[1:], -np.inf)]), tmp_path)


def test_functions_of_libm_are_inside_the_module(tmp_path):
    def functions(b, x):
        return [b.Erf(x), b.Sin(x), b.Atan(x), b.Softplus(x), b.Pow(b.Abs(x), x), b.Mod(x, normal(9), fmod=1)]

    assert_matches_executor(graph_of(functions, (2, 9)), tmp_path)
