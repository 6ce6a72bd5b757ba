"""ONNX's transforms and windows, beside ONNX Runtime."""

import itertools

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import InvalidModelError, UnsupportedError

from support import assert_close, normal, onnx_model, onnx_ops, ops, run_onnx
from support.front_ends import TARGETS, assert_converts, assert_keeps_time, simplified


def model(folder, shape, body, opset=20, outputs="y", **constants):
    sizes, results = ",".join(map(str, shape)), ", ".join(f"float[] {name}" for name in outputs.split())
    text = f'<ir_version: 9, opset_import: ["": {opset}]> main (float[{sizes}] x) => ({results}) {{ {body} }}'
    return onnx_model(folder / "source.onnx", text, **constants)


def check(source, shape, targets=TARGETS):
    x = normal(*shape)
    assert_converts(source, [x], run_onnx(source, [x]), targets)


@pytest.mark.parametrize(
    ("shape", "operands", "onesided"),
    [
        ((2, 70, 1), "window", 1),
        ((2, 70), "window, length", 1),
        ((2, 70, 1), ", length", 0),
        ((2, 70, 2), ", length", 0),
    ],
)
@pytest.mark.parametrize("length", [16, 15])
def test_stft(tmp_path, shape, operands, onesided, length):
    body = f"y = STFT<onesided = {onesided}>(x, hop, {operands})"
    check(model(tmp_path, shape, body, 17, hop=6, window=normal(length), length=length), shape)


def test_stft_of_a_complex_signal_with_a_window(tmp_path):
    """Beside NumPy, as the specification has it."""
    source = model(tmp_path, (2, 40, 2), "y = STFT<onesided = 0>(x, hop, window)", hop=6, window=normal(16))
    x = normal(2, 40, 2)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0] + 1j * x[..., 1], 16, 1)[:, ::6]
    z = np.fft.fft(frames * normal(16))
    assert_converts(source, [x], [np.stack([z.real, z.imag], -1).astype(np.float32)])


@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 1, 0)])
def test_dft(tmp_path, parts, inverse, onesided):
    operands = [f"{length}, {axis}" for length, axis in itertools.product(("", "short", "long"), ("first", "last"))]
    call = f"DFT<inverse = {inverse}, onesided = {onesided}>"
    body = "\n".join(f"y{place} = {call}(x{each})" for place, each in enumerate(["", *(f", {o}" for o in operands)]))
    shape, outputs = (2, 9, 6, parts), " ".join(f"y{place}" for place in range(7))
    check(model(tmp_path, shape, body, outputs=outputs, short=5, long=16, first=1, last=-2), shape)


@pytest.mark.parametrize("operands", ["x", "x, odd"])
def test_inverse_of_a_one_sided_dft(tmp_path, operands):
    check(model(tmp_path, (2, 9, 2), f"y = DFT<inverse = 1, onesided = 1>({operands})", odd=17), (2, 9, 2))


def test_an_inverse_whose_bins_do_not_fit_is_refused(tmp_path):
    """ONNX Runtime does not cut or pad them as NumPy does."""
    source = model(tmp_path, (2, 9, 2), "y = DFT<inverse = 1, onesided = 1>(x, length)", length=8)
    with pytest.raises(UnsupportedError, match="DFT"):
        tensorferry.convert(source, tmp_path / "out.tflite")


def test_dft_of_opset_17_is_on_the_second_axis(tmp_path):
    body = "y = DFT(x) z = DFT<axis = 2, onesided = 1>(x, length)"
    check(model(tmp_path, (2, 8, 6, 1), body, 17, "y z", length=8), (2, 8, 6, 1), (*TARGETS, "micro"))


@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(tmp_path, periodic):
    names = ("Blackman", "Hamming", "Hann")
    body = "\n".join(f"w{n} = {n}Window<periodic = {periodic}>(size) {n} = Mul(x, w{n})" for n in names)
    check(model(tmp_path, (5001,), body, outputs=" ".join(names), size=5001), (5001,), ["tflite"])


@pytest.mark.parametrize(("bands", "length", "rate"), [(40, 512, 16000), (30, 64, 16000), (80, 400, 22050)])
def test_mel_weights(tmp_path, bands, length, rate):
    body, shape = "w = MelWeightMatrix(bands, length, rate, low, high) y = MatMul(x, w)", (3, length // 2 + 1)
    edges = {"low": np.float32(20), "high": np.float32(7600)}
    source = model(tmp_path, shape, body, bands=bands, length=length, rate=rate, **edges)
    assert ops(simplified(source)) == ["Dense"]
    check(source, shape, ["c"])


def test_power_spectrogram_keeps_time(tmp_path):
    body = """z = STFT(x, hop, window)
    t = Transpose<perm = [0, 2, 1, 3]>(z)
    s = Mul(t, t)
    y = ReduceSum<keepdims = 0>(s, last)"""
    graph = simplified(model(tmp_path, ("batch", "samples", 1), body, hop=6, window=normal(16), last=[-1]))
    assert ops(graph).count("Spectrum") == 1
    assert_keeps_time(graph, 16, 6)


def test_a_length_that_is_open_stays_in_onnx(tmp_path):
    source, x = model(tmp_path, (2, "samples", 1), "y = DFT(x)"), normal(2, 8, 1)
    tensorferry.convert(source, tmp_path / "out.onnx")
    assert onnx_ops(tmp_path / "out.onnx") == ["DFT"]
    assert_close(run_onnx(tmp_path / "out.onnx", [x]), run_onnx(source, [x]))
    with pytest.raises(UnsupportedError, match="DFT"):
        tensorferry.convert(source, tmp_path / "out.tflite")


def test_a_complex_signal_has_no_one_sided_spectrum(tmp_path):
    with pytest.raises(InvalidModelError, match="real numbers"):
        tensorferry.load(model(tmp_path, (1, 40, 2), "y = STFT(x, hop, window)", hop=6, window=normal(16)))
