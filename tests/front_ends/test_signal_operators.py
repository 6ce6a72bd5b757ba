"""Frames and Spectrum beside NumPy, in the graph and in each target."""

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import InvalidModelError
from tensorferry.ir.facts import axes, macs
from tensorferry.ir.semantics.axes import kept, mixed, windowed

from support import assert_close, evaluate, graph_of, normal, onnx_ops, run_onnx, run_tflite, tflite_ops
from support.front_ends import log_mel

PARTS = {"real": np.real, "imaginary": np.imag, "magnitude": np.abs, "power": lambda z: np.abs(z) ** 2}


@pytest.mark.parametrize("samples", [23, "samples"])
@pytest.mark.parametrize(("length", "hop"), [(6, 4), (5, 2), (3, 6), (4, 4), (23, 1)])
def test_frames(length, hop, samples):
    graph, x = graph_of(lambda b, x: b.Frames(x, axis=1, length=length, hop=hop), (2, samples, 3)), normal(2, 23, 3)
    expected = np.lib.stride_tricks.sliding_window_view(x, length, 1)[:, ::hop].swapaxes(2, 3)
    assert_close(evaluate(graph, [x]), [expected], 0)
    assert axes(graph.nodes[0]) == [kept(0), windowed(1, length, hop), kept(3)]


def test_a_short_signal_has_no_frames():
    assert graph_of(lambda b, x: b.Frames(x, axis=1, length=6, hop=4), (2, 5)).outputs[0].shape == (2, 0, 6)


@pytest.mark.parametrize("samples", [12, "samples"])
@pytest.mark.parametrize("length", [1, 2, 8, 9, 12, 16, 20])
def test_spectrum(length, samples):
    graph = graph_of(lambda b, x: [b.Spectrum(x, length=length, part=part) for part in PARTS], (2, 3, samples))
    x = normal(2, 3, 12)
    assert_close(evaluate(graph, [x]), [part(np.fft.rfft(x, length)).astype("f") for part in PARTS.values()], 2e-6)
    assert axes(graph.nodes[0]) == [kept(0), kept(1), mixed(2)]


def test_spectrum_costs_what_a_fast_transform_does():
    assert macs(graph_of(lambda b, x: b.Spectrum(x, length=512, part="real"), (3, 400)).nodes[0]) == 3 * 512 * 9


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.Frames(x, axis=0, length=4, hop=0),
        lambda b, x: b.Spectrum(x, length=0, part="real"),
        lambda b, x: b.Spectrum(x, length=8, part="phase"),
    ],
)
def test_senseless_attributes(build):
    with pytest.raises(InvalidModelError):
        graph_of(build, (8,))


@pytest.mark.parametrize(
    ("points", "opset", "has_dft"),
    [(64, None, True), (64, 17, True), (64, 21, True), (64, 13, False), (60, None, False)],
)
def test_onnx_has_a_dft_where_that_is_accurate(tmp_path, points, opset, has_dft):
    graph, x = graph_of(lambda b, x: log_mel(b, x, points=points), ("batch", "samples")), normal(2, 200)
    tensorferry.save(graph, tmp_path / "net.onnx", opset=opset, verify=False)
    assert ("DFT" in onnx_ops(tmp_path / "net.onnx")) == has_dft
    assert_close(run_onnx(tmp_path / "net.onnx", [x]), evaluate(graph, [x]))


@pytest.mark.parametrize(
    ("points", "runtime", "has_fft"),
    [(64, None, True), (60, None, False), (64, "micro", False), (64, "xnnpack", False)],
)
def test_tflite_has_a_transform_where_the_runtime_does(tmp_path, points, runtime, has_fft):
    graph, x = graph_of(lambda b, x: log_mel(b, x, points=points), (1, 200)), normal(1, 200)
    tensorferry.save(graph, tmp_path / "net.tflite", runtime=runtime)
    assert ("RFFT2D" in tflite_ops(tmp_path / "net.tflite")) == has_fft
    assert_close(run_tflite(tmp_path / "net.tflite", [x]), evaluate(graph, [x]))
