"""`--raw-input`, judged by the source in ONNX Runtime on pixels that the test normalizes itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tensorferry
from tensorferry.execute.floating import FloatExecutor
from tensorferry.rewrite.pixels import interface

from support import assert_close, command, graph_of, need_program, normal, run_micro, run_onnx, run_tflite, tflite_ops

MEAN, STD = (123.675, 116.28, 103.53), (58.4, 57.1, 57.4)
FLAGS = {"mean": MEAN, "std": STD, "bgr": True}
ARGUMENTS = ("--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD)), "--bgr")
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 3, 6, 6), np.uint8)


def conv(b, x, pad=1):
    return b.Conv(x, normal(4, x.size(1), 3, 3), normal(4), pads=(pad,) * 4)


MODELS = {
    "padded": conv,
    "unpadded": lambda b, x: conv(b, x, 0),
    "rescaled again": lambda b, x: conv(b, b.Add(b.Mul(x, 0.5), 0.3)),
    "shortcut": lambda b, x: b.Concat(conv(b, x), x, axis=1),
    "mirrored": lambda b, x: conv(b, b.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="reflect"), 0),
    "channels flipped": lambda b, x: conv(b, b.slice(x, {1: slice(None, None, -1), 2: slice(1, None)})),
    "pooled first": lambda b, x: conv(b, b.MaxPool(x, kernel_shape=(2, 2))),
}


def normalized(pixels, mean=MEAN, std=STD, bgr=True):
    ordered = pixels[:, ::-1] if bgr else pixels
    return ((ordered - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))).astype(np.float32)


def source_in(folder, function=conv, shape=(1, 3, 6, 6)):
    tensorferry.save(graph_of(function, shape), folder / "source.onnx", verify=False)
    return folder / "source.onnx"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("suffix", "run"), [(".onnx", run_onnx), (".tflite", run_tflite)])
def test_float_model_takes_pixels(tmp_path, name, suffix, run):
    source, written = source_in(tmp_path, MODELS[name]), tmp_path / f"raw{suffix}"
    conversion = tensorferry.convert(source, written, raw_input=True, **FLAGS)
    assert conversion.verification.source_runtime
    assert conversion.verification.method == "end to end"
    assert_close(run(written, [PIXELS[:1]]), run_onnx(source, [normalized(PIXELS[:1])]))


@pytest.mark.parametrize("name", MODELS)
def test_int8_model_has_no_floats(tmp_path, name):
    source, written = source_in(tmp_path, MODELS[name]), tmp_path / "raw.tflite"
    options = {"quantize": "int8", "calibration": PIXELS, "io_type": "int8", "recipe": "minmax", "layout": "nhwc"}
    conversion = tensorferry.convert(source, written, raw_input=True, **options, **FLAGS)
    assert not {"CAST", "DEQUANTIZE"} & set(tflite_ops(written))
    assert [conversion.inputs[0][key] for key in ("dtype", "scale", "zero_point")] == ["uint8", 1, 0]
    (got,) = run_tflite(written, [PIXELS[:1].transpose(0, 2, 3, 1)])
    real = conversion.graph.outputs[0].to_real(got).transpose(0, 3, 1, 2)
    assert_close([real], run_onnx(source, [normalized(PIXELS[:1])]), 0.03)


@settings(max_examples=8)
@given(st.lists(st.floats(-20, 300) | st.sampled_from([0, 127.5, 128, 255]), min_size=3, max_size=3), st.booleans())
def test_nothing_is_rounded_before_the_first_layer(tmp_path_factory, mean, is_uniform):
    """Though the calibration samples are dark, and whatever the mean."""
    folder, mean = tmp_path_factory.mktemp("exact"), mean[:1] if is_uniform else mean
    options = {"raw_input": True, "mean": mean, "std": STD, "verify": False, "recipe": "minmax"}
    graph = tensorferry.save(
        graph_of(conv, (1, 3, 6, 6)), folder / "raw.onnx", quantize="int8", calibration=PIXELS // 4, **options
    ).graph
    entering = next(node for node in graph.nodes if node.op == "Conv").inputs[0]
    every = np.resize(np.array([0, 255, 1, 254, 127, 128, 77], np.float32), (1, 3, 6, 6))
    (seen,) = FloatExecutor(graph.extract(graph.inputs, [entering])).evaluate([every])
    assert np.ptp(seen[:, :3] - every) == 0
    assert not seen[:, 3:].size or np.ptp(seen[:, 3:]) == 0


def test_the_borders_of_an_int8_model_are_as_exact_as_its_middle(tmp_path):
    """An image at its mean is zero throughout, so a pad of any other number would show."""
    source, written = source_in(tmp_path), tmp_path / "raw.onnx"
    near = PIXELS % 3 + np.array([99, 119, 139], np.uint8).reshape(3, 1, 1)
    flags = {"mean": (100.5, 120.5, 140.5), "std": 1, "bgr": False}
    tensorferry.convert(source, written, raw_input=True, quantize="int16", calibration=near, **flags)
    assert_close(run_onnx(written, [near[:1]]), run_onnx(source, [normalized(near[:1], **flags)]), 1e-3)


@pytest.mark.parametrize("quantizing", [{}, {"quantize": "int8", "calibration": PIXELS, "recipe": "minmax"}])
def test_c_takes_rows_of_pixels(tmp_path, quantizing):
    need_program("cc")
    source = source_in(tmp_path)
    conversion = tensorferry.convert(source, tmp_path / "net.c", raw_input=True, rows=True, **quantizing, **FLAGS)
    assert conversion.verification.target_runtime
    assert "uint8_t *net_row" in (tmp_path / "net.h").read_text()
    assert not any("stays whole" in note for note in conversion.notes)


@pytest.mark.parametrize(
    ("flags", "ops"),
    [({"std": 255}, ["QUANTIZE", "CONV_2D"]), ({"std": 255, "bgr": True}, ["QUANTIZE", "CONV_2D", "CONV_2D"])],
)
def test_a_quantized_source_keeps_its_integers(tmp_path, flags, ops):
    source, written = tmp_path / "int8.tflite", tmp_path / "raw.tflite"
    options = {"quantize": "int8", "io_type": "int8", "layout": "nhwc", "recipe": "minmax", "verify": False}
    tensorferry.convert(source_in(tmp_path), source, calibration=PIXELS, std=255, **options)
    tensorferry.convert(source, written, raw_input=True, **flags)
    pixels = PIXELS[:1].transpose(0, 2, 3, 1)
    stored = (pixels[..., :: -1 if "bgr" in flags else 1] - 128.0).astype(np.int8)
    assert tflite_ops(written) == ops
    assert_close(run_tflite(written, [pixels], reference=True), run_tflite(source, [stored], reference=True))


@pytest.mark.parametrize("quantizing", [{}, {"quantize": "int8", "calibration": PIXELS, "recipe": "minmax"}])
def test_tflite_micro_takes_pixels(tmp_path, quantizing):
    source, written = source_in(tmp_path), tmp_path / "raw.tflite"
    tensorferry.convert(source, written, raw_input=True, runtime="micro", verify=False, **quantizing, **FLAGS)
    assert_close(run_micro(written, [PIXELS[:1]]), run_onnx(source, [normalized(PIXELS[:1])]), 0.03)


def test_the_check_catches_a_wrong_normalization(tmp_path, monkeypatch):
    right = interface._factors
    monkeypatch.setattr(interface, "_factors", lambda slot: (right(slot)[0] + 1, right(slot)[1]))
    with pytest.raises(tensorferry.VerificationError):
        tensorferry.convert(source_in(tmp_path), tmp_path / "raw.onnx", raw_input=True, **FLAGS)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_other_commands_know_what_the_file_applies(tmp_path, suffix):
    source = source_in(tmp_path, lambda b, x: b.ReduceMean(conv(b, x), [2, 3], keepdims=0))
    written, data = tmp_path / f"raw{suffix}", tmp_path / "data.npz"
    Image.fromarray(PIXELS[0].transpose(1, 2, 0)).save(tmp_path / "photo.png")
    made = command("convert", source, written, "--raw-input", *ARGUMENTS, "--check-data", tmp_path / "photo.png")
    assert made.status == 0
    expected = np.concatenate([run_onnx(source, [normalized(x[None])])[0] for x in PIXELS])
    np.savez(data, x=PIXELS, y=expected.argmax(1))
    for flags in ((), ARGUMENTS):
        (output,) = command("run", written, "--data", tmp_path / "photo.png", *flags, "--json").json["outputs"]
        np.testing.assert_allclose(output["values"], expected[:1], atol=1e-4)
        scores = command("evaluate", source, written, "--data", data, *flags, "--json").json["models"]
        assert [score["top1"] for score in scores] == [1, 1]
        for pair in ((source, written), (written, source)):
            assert command("compare", *pair, *flags, "--json").json["outputs"][0]["error"] < 1e-4
    assert "applies --mean 123.675" in command("run", written, "--data", data, "--std", "255").err
    assert "already" in command("convert", written, tmp_path / "twice.onnx", "--raw-input", "--std", "255").err


@pytest.mark.parametrize(
    ("destination", "flags", "reason"),
    [
        ("net.onnx", ["--mean", "1"], "--mean needs --quantize or --raw-input"),
        ("net.onnx", ["--raw-input", "--mean", "1,2"], "--mean has 2 numbers"),
        ("net.onnx", ["--raw-input", "--std", "0"], "--std cannot be 0"),
        ("net.prototxt", ["--raw-input"], "uint8"),
    ],
)
def test_refusals(tmp_path, destination, flags, reason):
    assert reason in command("convert", source_in(tmp_path), tmp_path / destination, *flags).err


def test_calibration_data_must_be_pixels(tmp_path):
    with pytest.raises(tensorferry.TensorferryError, match="no uint8"):
        tensorferry.convert(
            source_in(tmp_path), tmp_path / "raw.onnx", raw_input=True, quantize="int8", calibration=PIXELS / 255
        )
