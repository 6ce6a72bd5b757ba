"""What an output is taken for, and whether the loss that is told can be believed."""

import numpy as np
import pytest

import tensorferry
from tensorferry.data import open_dataset
from tensorferry.options import DataOptions
from tensorferry.quantization.calibrate.calibration import split_samples
from tensorferry.quantization.judge.loss import Loss, output_loss
from tensorferry.quantization.judge.purposes import Purpose

from support import command, graph_of, normal, run_onnx, run_tflite
from support.quantization import classifier, conv, decibels, dense, image_model, images, outputs_of, weights

CALIBRATION, TEST = images(64), images(200, seed=1)


def _features(b, x):
    return b.Relu(conv(b, "second", b.Relu(conv(b, "first", x, 8)), 8))


def _embedding(b, x):
    return b.LpNormalization(dense(b, "embedding", b.Flatten(_features(b, x)), 16), axis=-1, p=2)


def _score_logits(b, x, gain=200):
    """Few cells fire, and the background lies far below zero."""
    y, b.name = _features(b, x), "scores"
    return b.Conv(y, gain * weights(2, 8, 1, 1), np.full(2, -0.2 * gain, np.float32))


def _detector(b, x):
    y = _features(b, x)
    return [b.Reshape(conv(b, "boxes", y, 4), [1, 4, 64]), b.Reshape(b.Sigmoid(conv(b, "scores", y, 2)), [1, 2, 64])]


MODELS = {
    "classifier": (classifier, ["classes"], "top1_agreement"),
    "embedding": (_embedding, ["embedding"], "cosine"),
    "score logits": (_score_logits, ["scores"], "decision_agreement"),
    "detector": (_detector, ["boxes", "scores"], "decision_agreement"),
    "segmenter": (lambda b, x: b.Softmax(conv(b, "mask", _features(b, x), 4), axis=1), ["mask"], "decision_agreement"),
    "denoiser": (lambda b, x: conv(b, "clean", _features(b, x), 3), ["values"], None),
}
FIGURES = ("top1_agreement", "decision_agreement", "cosine")


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_output_has_its_own_figure(name):
    function, kinds, figure = MODELS[name]
    report = tensorferry.quantize(image_model(function), calibration=CALIBRATION).report
    assert [output["kind"] for output in report["outputs"]] == kinds
    assert [key for key in FIGURES if report[key] is not None] == [figure] * bool(figure)


def test_background_does_not_count_as_agreement():
    exact, got = np.full((2, 1000), -9.0)
    exact[:4], got[2:5] = 1, 1
    assert Purpose("scores", threshold=0.0).agreement(exact, got) == (2, 5)


def test_the_spread_is_that_between_sets_of_samples(rng):
    def loss():
        pairs = [(x, x + 0.01 * rng.lognormal(sigma=0.4) * rng.normal(size=9)) for x in rng.normal(size=(40, 9))]
        return Loss([output_loss("y", Purpose(), pairs)])

    losses = [loss() for _ in range(60)]
    assert np.mean([own.spread for own in losses]) == pytest.approx(np.std([own.sqnr for own in losses]), rel=0.3)


@pytest.mark.parametrize("name", ["classifier", "embedding", "denoiser"])
def test_the_loss_told_is_that_of_the_file_on_new_data(tmp_path, name):
    graph, path = image_model(MODELS[name][0]), tmp_path / "model.tflite"
    told = tensorferry.save(graph, path, quantize="int8", calibration=CALIBRATION).facts["quantization"]
    got = np.concatenate([run_tflite(path, [x[None]])[0] for x in TEST])
    assert told["sqnr_db"] == pytest.approx(decibels(outputs_of(graph, TEST), got), abs=3)


def test_a_detector_is_cross_validated():
    held_out = [
        tensorferry.quantize(image_model(own), calibration=CALIBRATION).report["held_out"]
        for own in (_detector, _embedding)
    ]
    assert held_out == [48, 12]


def test_the_held_out_samples_change_no_weight():
    def model(b, x):
        return conv(b, "last", b.Relu(conv(b, "first", x, 4, gains=[50, 1, 1, 1])), 2)

    graph = image_model(model)
    held_out = list(split_samples(open_dataset(CALIBRATION, graph, DataOptions(), {}))[0].indices)
    samples = np.clip(CALIBRATION, -1, 1)  # The input's range alone rests on all the samples.
    others = samples.copy()
    others[held_out] = np.clip(TEST[: len(held_out)], -1, 1)
    first, second = (tensorferry.quantize(graph, calibration=own) for own in (samples, others))
    assert first.report["sqnr_db"] != second.report["sqnr_db"]
    assert np.array_equal(outputs_of(first.graph, TEST[:5]), outputs_of(second.graph, TEST[:5]))


def test_score_logits_spend_their_steps_near_the_threshold(tmp_path):
    graph, path = image_model(_score_logits), tmp_path / "model.tflite"
    notes = tensorferry.save(graph, path, quantize="int8", calibration=CALIBRATION, io_type="int8").notes
    assert tensorferry.load(path).outputs[0].quant.scale < 0.06
    assert any("clipped to ±6.2" in note for note in notes)


def test_what_may_be_a_spectrogram_in_decibels_is_not_clipped(tmp_path):
    graph, path = image_model(lambda b, x: _score_logits(b, x, gain=15)), tmp_path / "model.onnx"
    tensorferry.save(graph, path, quantize="uint8", calibration=CALIBRATION)
    assert (
        decibels(outputs_of(graph, TEST[:20]), np.concatenate([run_onnx(path, [x[None]])[0] for x in TEST[:20]])) > 30
    )


@pytest.fixture
def embedders(tmp_path):
    graph, paths = image_model(_embedding), [tmp_path / "float.tflite", tmp_path / "int8.tflite"]
    tensorferry.save(graph, paths[0])
    tensorferry.save(graph, paths[1], quantize="int8", calibration=CALIBRATION)
    np.save(tmp_path / "test.npy", TEST[:20])
    return paths


def test_compare_and_evaluate_give_the_cosine_of_embeddings(tmp_path, embedders):
    exact, got = (np.concatenate([run_tflite(path, [x[None]])[0] for x in TEST[:20]]) for path in embedders)
    distance = 1 - np.mean((exact * got).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(got, axis=1))
    arguments = (*embedders, "--data", tmp_path / "test.npy")
    (compared,) = command("compare", *arguments, "--json").json["outputs"]
    (evaluated,) = command("evaluate", *arguments, "--json").json["agreement"][0]["outputs"]
    assert 1 - compared["cosine"] == 1 - evaluated["cosine"] == pytest.approx(distance, rel=0.3)
    assert "top1_agreement" in compared
    for tool in (tensorferry.compare(*embedders, TEST[:5]), tensorferry.evaluate(embedders, TEST[:5])):
        assert "cosine" in str(tool)
        assert "top-1" not in str(tool)


def test_a_warning_names_a_remedy_that_works():
    def model(b, x):
        """Samples differ in size by thousands, which one scale cannot serve and a scale for each row can."""
        return b.LpNormalization(dense(b, "last", b.Relu(dense(b, "first", x, 32)), 16), axis=-1, p=2)

    sizes = np.geomspace(1, 5000, 100, dtype=np.float32)[:, None]
    graph, samples = graph_of(model, (1, 32)), normal(100, 32) * sizes
    simulation = tensorferry.quantize(graph, calibration=samples)
    (warning,) = (note for note in simulation.graph.notes if note.startswith("warning"))
    assert "--quantize dynamic gives about" in warning
    better = tensorferry.quantize(graph, "dynamic", calibration=samples)
    assert better.report["sqnr_db"] > simulation.report["sqnr_db"] + 15
