"""The models and the data on which quantizers are known to fail."""

import numpy as np
import pytest

import tensorferry

from support import graph_of, normal, run_onnx, run_tflite
from support.quantization import conv, decibels, dense, image_model, images, outputs_of, weights

CALIBRATION, TEST = images(60), images(20, seed=1)


def written_outputs(graph, path, **options):
    conversion = tensorferry.save(graph, path, **{"quantize": "int8", "calibration": CALIBRATION, **options})
    run = run_onnx if path.suffix == ".onnx" else run_tflite
    return conversion, np.concatenate([run(path, [x[None]])[0] for x in TEST])


@pytest.mark.parametrize("recipe", ["best", "minmax"])
@pytest.mark.parametrize("name", ["int8.tflite", "uint8.tflite", "int16x8.tflite", "int4.tflite", "int16.onnx"])
def test_filters_of_zeros_keep_their_bias(tmp_path, name, recipe):
    w, bias = weights(4, 3, 3, 3), np.float32([0.1, 2.5, -1.5, 0])
    w[1], w[2], w[3] = w[1] * 1e-12, 0, 0
    graph = image_model(lambda b, x: b.Conv(x, w, bias))
    _, got = written_outputs(graph, tmp_path / name, quantize=name.partition(".")[0], recipe=recipe)
    np.testing.assert_allclose(got[:, 1:], outputs_of(graph, TEST)[:, 1:], atol=0.05)


@pytest.mark.parametrize("name", ["int8.tflite", "uint8.tflite", "fixed-point.onnx"])
@pytest.mark.parametrize(("gain", "bias"), [(1e-6, 1e4), (0, 3), (0, 0), (1, -1e3)])
def test_a_huge_bias_or_a_dead_layer(tmp_path, name, gain, bias):
    def model(b, x):
        y = b.Relu(b.Conv(x, weights(4, 3, 3, 3) * np.float32(gain), np.full(4, bias, np.float32)))
        return conv(b, "after", y, 2, 1)

    graph = image_model(model)
    _, got = written_outputs(graph, tmp_path / name, quantize=name.partition(".")[0])
    assert decibels(outputs_of(graph, TEST), got) > 30


def test_quiet_bands_survive_a_logarithm(tmp_path):
    def model(b, x):
        bands = b.Conv(x, weights(4, 3, 3, 3) * np.float32([1, 1e-1, 1e-2, 1e-3]).reshape(4, 1, 1, 1))
        return conv(b, "after", b.Log(b.Add(b.Mul(bands, bands), 1e-7)), 2, 1)

    graph = image_model(model)
    conversion, got = written_outputs(graph, tmp_path / "model.tflite")
    assert decibels(outputs_of(graph, TEST), got) > 35
    assert any("lead to a logarithm" in note for note in conversion.notes)


def _detector(b, x):
    boxes, scores = b.Mul(b.Sigmoid(conv(b, "boxes", x, 4)), 320), b.Sigmoid(conv(b, "scores", x, 2))
    b.name = "join"
    return b.Reshape(b.Concat(boxes, scores, axis=1), [1, 6, 64])


def test_scores_survive_beside_boxes(tmp_path):
    graph = image_model(_detector)
    conversion, got = written_outputs(graph, tmp_path / "model.tflite")
    assert decibels(outputs_of(graph, TEST)[:, 4:], got[:, 4:]) > 35
    assert any("'join' joins very different ranges" in note for note in conversion.notes)


def test_an_integer_output_that_would_lose_its_scores_is_refused_with_the_way_to_part_it(tmp_path):
    source, options = tmp_path / "model.onnx", {"quantize": "int8", "calibration": CALIBRATION, "io_type": "int8"}
    tensorferry.save(image_model(_detector), source)
    with pytest.raises(tensorferry.UnsupportedError, match="joins boxes and scores") as refusal:
        tensorferry.convert(source, tmp_path / "model.tflite", **options)
    parts = refusal.value.hint.rpartition("--outputs ")[2].split(",")
    tensorferry.convert(source, tmp_path / "model.tflite", outputs=parts, **options)
    assert tensorferry.load(tmp_path / "model.tflite").outputs[1].quant.scale == 1 / 256


def test_an_inner_concat_of_very_different_ranges_is_evened_out(tmp_path):
    def model(b, x):
        joined = b.Concat(b.Relu(conv(b, "large", x, 4, gains=500)), b.Relu(conv(b, "small", x, 4)), axis=1)
        return b.Conv(joined, weights(4, 8, 1, 1) / np.repeat(np.float32([500, 1]), 4)[:, None, None])

    graph = image_model(model)
    conversion, got = written_outputs(graph, tmp_path / "model.tflite")
    assert decibels(outputs_of(graph, TEST), got) > 25
    assert not conversion.notes


@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_an_attention_mask(masked):
    mask = np.triu(np.full((6, 6), masked, np.float32), 1)
    graph = graph_of(lambda b, x: b.Softmax(b.Add(dense(b, "scores", x, 6), mask)), (1, 6, 5))
    samples = normal(50, 6, 5)
    quantized = tensorferry.quantize(graph, calibration=samples).graph
    assert decibels(outputs_of(graph, samples), outputs_of(quantized, samples)) > 30


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_sample_that_is_not_finite_is_named(number):
    samples = CALIBRATION.copy()
    samples[37, 1, 2, 3] = number
    with pytest.raises(tensorferry.TensorferryError, match=r"37.* NaN or infinity"):
        tensorferry.quantize(image_model(), calibration=samples)


@pytest.mark.parametrize(
    ("samples", "doubt"),
    [
        (normal(20, 3, 16, 16), "look like random noise"),
        (np.zeros((20, 3, 16, 16)), "all the same"),
        (images(1, size=16), "ranges from 1 sample "),
        (images(20, size=16), None),
    ],
)
def test_doubtful_samples_are_told(samples, doubt):
    graph = graph_of(lambda b, x: conv(b, "only", x, 2), (1, 3, 16, 16))
    notes = tensorferry.quantize(graph, calibration=samples).graph.notes
    assert [doubt in note for note in notes] == ([True] if doubt else [])


def test_a_poor_result_is_warned_of():
    simulation = tensorferry.quantize(image_model(_detector), calibration=CALIBRATION, ranges={"x0": (-900, 900)})
    assert simulation.report["sqnr_db"] < 15
    assert "warning: the quantized model is far from the float one" in str(simulation)
