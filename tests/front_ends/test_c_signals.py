"""The C kernels of a front end, and a front end before a quantized network."""

import numpy as np
import pytest

import tensorferry
from tensorferry.ir import Quantization, Value

from support import graph_of, normal, ops
from support.c_code import assert_matches_executor
from support.front_ends import log_mel, triangles


@pytest.mark.parametrize("part", ["real", "imaginary", "magnitude", "power"])
def test_every_radix(tmp_path, part):
    lengths = (2, 4, 6, 8, 10, 16, 36, 50, 64, 120, 400, 480, 512)
    graph = graph_of(lambda b, x: [b.Spectrum(x, length=length, part=part) for length in lengths], (2, 3, 100))
    assert ops(assert_matches_executor(graph, tmp_path).graph).count("FramedSpectrum") == len(lengths)


@pytest.mark.parametrize("length", [15, 28])
def test_other_lengths_are_matrices(tmp_path, length):
    graph = graph_of(lambda b, x: b.Spectrum(x, length=length, part="real"), (3, 15))
    assert ops(assert_matches_executor(graph, tmp_path).graph) == ["Dense"]


@pytest.mark.parametrize(("length", "hop"), [(50, 20), (64, 7), (80, 30), (20, 70)])
@pytest.mark.parametrize("batch", [1, 2])
def test_frames_are_never_held(tmp_path, length, hop, batch):
    graph = graph_of(lambda b, x: log_mel(b, x, length, hop), (batch, 333))
    assert ops(assert_matches_executor(graph, tmp_path).graph) == ["FramedSpectrum", "Dense", "Log"]


@pytest.mark.parametrize(("axis", "window"), [(2, normal(4, 1)), (1, normal(3, 12))])
def test_other_windows_and_axes_are_not_fused(tmp_path, axis, window):
    def transform(b, x):
        frames = b.Frames(b.reshape(x, (1, 12, 12)), axis=axis, length=3, hop=3)
        return b.Spectrum(b.Mul(frames, window), length=16, part="real")

    assert "Frames" in ops(assert_matches_executor(graph_of(transform, (144,)), tmp_path).graph)


@pytest.mark.parametrize("options", [{}, {"max_ram": "least"}])
@pytest.mark.parametrize("quant", [None, Quantization(0.1, 3, np.int8)])
def test_frames_alone(tmp_path, quant, options):
    graph = graph_of(lambda b, x: b.Frames(x, axis=1, length=5, hop=2), Value(shape=(1, 30, 3), quant=quant))
    assert ops(assert_matches_executor(graph, tmp_path, **options).graph) == ["Frames"]


def test_fusing_holds_no_spectrogram(tmp_path):
    graph = graph_of(lambda b, x: log_mel(b, x, 200, 40, 256, bands=8), (1, 4000))
    whole, fused = (assert_matches_executor(graph, tmp_path, **options) for options in ({}, {"max_ram": "least"}))
    assert fused.facts["arena_bytes"] < 96 * 129 * 4 / 2 < whole.facts["arena_bytes"]


BANK = triangles(24, 129) * (np.arange(24) != 5)[:, None]
PRODUCTS = {
    "dense": lambda b, x, w: b.Relu(b.Dense(x, w, normal(24))),
    "matrix first": lambda b, x, w: b.MatMul(w, b.reshape(x, (2, 129, 3))),
}


@pytest.mark.parametrize("cpu", ["portable", "native", "cortex-m4"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_filter_bank_is_stored_as_runs(tmp_path, name, cpu):
    graph = graph_of(lambda b, x: PRODUCTS[name](b, x, BANK), (2, 3, 129))
    assert assert_matches_executor(graph, tmp_path, cpu).facts["constant_bytes"] < BANK.nbytes / 8


def test_scattered_weights_stay_a_matrix(tmp_path):
    scattered = BANK[:, np.random.default_rng(0).permutation(129)]
    graph = graph_of(lambda b, x: b.Dense(x, scattered), (3, 129))
    assert assert_matches_executor(graph, tmp_path).facts["constant_bytes"] >= BANK.nbytes


def emphasized(b, x):
    return b.reshape(b.Conv(b.reshape(x, (1, 1, 400)), np.float32([[[-0.97, 1]]])), (1, 399))


def without_logarithm(b, x):
    frames = b.Frames(b.Mul(x, 3), axis=1, length=64, hop=20)
    return b.Sqrt(b.Dense(b.Spectrum(frames, length=64, part="magnitude"), triangles(16, 33)))


def convolved(b, x):
    parts = [b.Conv(b.reshape(x, (1, 1, 400)), normal(16, 1, 32, seed=seed), strides=[16]) for seed in (0, 1)]
    return b.transpose(b.Sqrt(b.Add(*(b.Mul(part, part) for part in parts))), (0, 2, 1))


def quantized(folder, features, name, scheme):
    def network(b, x):
        return b.Dense(b.Relu(b.Dense(features(b, x), normal(8, 16), normal(8))), normal(3, 8))

    options = {"quantize": scheme, "calibration": normal(16, 400), "recipe": "minmax"}
    return tensorferry.save(graph_of(network, (1, 400)), folder / name, **options)


@pytest.mark.parametrize(("name", "scheme"), [("net.c", "int8"), ("net.tflite", "int16x8"), ("net.onnx", "int8")])
@pytest.mark.parametrize("features", [lambda b, x: log_mel(b, emphasized(b, x)), without_logarithm, convolved])
def test_only_the_network_is_quantized(tmp_path, features, name, scheme):
    conversion = quantized(tmp_path, features, name, scheme)
    weights = [value for value in conversion.graph.values if value.is_constant and value.quant and value.rank > 1]
    assert sorted(value.elements for value in weights) == [3 * 8, 8 * 16]
    assert not any(node.inputs[0].quant for node in conversion.graph.nodes if node.op in ("Frames", "Mul", "Sqrt"))
    assert any("audio front end" in note for note in conversion.graph.notes)


def test_a_transform_inside_a_network_is_no_front_end(tmp_path):
    def features(b, x):
        return b.Spectrum(b.Relu(b.Dense(x, normal(30, 400))), length=30, part="real")

    graph = quantized(tmp_path, features, "net.c", "int8").graph
    assert all(node.inputs[1].quant for node in graph.nodes if node.op == "Dense")
    assert not any("audio front end" in note for note in graph.notes)
