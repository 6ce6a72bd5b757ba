import math

import numpy as np
import pytest
from PIL import Image

import tensorferry
from tensorferry.ir import Builder, Graph, State, Value

from support import assert_close, command, normal, onnx_model, run_onnx, run_tflite
from support.analysis import classifier, detector

HEAD = '<ir_version: 8, opset_import: ["": 13]> g '
CORRECT = sum(1 for n in range(150) if n % 10 and n % 3)


@pytest.fixture
def accumulator(tmp_path):
    x, total = Value("x", shape=(1, 3)), Value("total", shape=(1, 3))
    b = Builder()
    y = b.Relu(updated := b.Add(x, total))
    y.name = "y"
    graph = Graph([x], [y], [State(total, updated, np.zeros((1, 3), np.float32))])
    tensorferry.save(graph, path := tmp_path / "accumulator.tflite")
    return path


def test_run_writes_each_kind_of_file(tmp_path, lite, labelled, scores):
    for name in ("out.npz", "out.npy", "out.csv"):
        found = command("run", lite, "--data", labelled, "-o", tmp_path / name, "--json").json
        assert found["runtime"].startswith("LiteRT")
        assert found["outputs"] == [{"name": "scores", "shape": [150, 7], "dtype": "float32"}]
    table = np.loadtxt(tmp_path / "out.csv", np.float32, delimiter=",", skiprows=1)
    assert_close([np.load(tmp_path / "out.npz")["scores"], np.load(tmp_path / "out.npy"), table], [scores] * 3)


def test_run_gives_inner_tensors(net, lite, images):
    found = tensorferry.run(net, images[:5], outputs="c1,r1").arrays
    assert found["c1"].min() < 0
    assert_close([found["r1"]], [np.maximum(found["c1"], 0)])
    assert_close([tensorferry.run(lite, images[:5], outputs="r1").arrays["r1"]], [found["r1"].transpose(0, 2, 3, 1)])


def test_quantized_outputs_are_real_unless_raw(int8):
    stored = np.random.default_rng(0).integers(-128, 128, (1, 12, 12, 3), np.int8)
    (expected,) = run_tflite(int8, [stored])
    assert_close([tensorferry.run(int8, stored, raw=True).arrays["scores"]], [expected])
    assert_close(
        [tensorferry.run(int8, stored).arrays["scores"]], [tensorferry.load(int8).outputs[0].to_real(expected)]
    )


def test_outputs_that_vary_in_shape_stay_apart(tmp_path):
    path, x = detector(tmp_path / "detector.onnx"), normal(4, 3, 16, 16) * np.float32([0, 1, 9, 30]).reshape(4, 1, 1, 1)
    expected = [run_onnx(path, [sample[None]])[0] for sample in x]
    assert len({len(boxes) for boxes in expected}) > 1
    found = tensorferry.run(path, x).arrays
    assert_close([found[f"boxes/{number}"] for number in range(4)], expected)


def test_a_fixed_batch_is_filled_and_the_filling_dropped(tmp_path, labelled, scores):
    path = classifier(tmp_path / "fixed.onnx", batch=4)
    assert_close([tensorferry.run(path, labelled).arrays["scores"]], [scores])
    assert tensorferry.evaluate(path, labelled).top1 == CORRECT / 150


def test_state_is_reset_unless_it_is_to_be_kept(accumulator):
    x = np.ones((300, 3), np.float32)
    assert_close([tensorferry.run(accumulator, x).arrays["y"]], [x])
    assert_close([tensorferry.run(accumulator, x, keep_state=True).arrays["y"]], [x.cumsum(0)])
    data = {"x": np.float32([[9, 0, 0], [0, 1, 0], [0, 0, 1]]), "y": np.arange(3)}
    assert tensorferry.evaluate(accumulator, data).top1 == 1


def test_run_never_overwrites_its_data(tmp_path, net, images):
    np.save(path := tmp_path / "x.npy", images)
    assert command("run", net, "--data", path, "-o", path).status == 1
    assert np.array_equal(np.load(path), images)


def test_evaluate_side_by_side(net, lite, int8, labelled, images):
    found = command("evaluate", net, lite, int8, "--data", labelled, "--json").json
    first, same, quantized = found["models"]
    assert (found["top1"], found["top5"]) == (CORRECT / 150, 0.9)
    assert first["standard_error"] == pytest.approx(math.sqrt(0.6 * 0.4 / 150))
    assert (same["difference"], same["difference_error"]) == (0, 0)
    labels = np.load(labelled)["y"]
    hits = [tensorferry.run(path, images).arrays["scores"].argmax(1) == labels for path in (net, int8)]
    paired = hits[1].astype(int) - hits[0]
    assert quantized["difference"] == pytest.approx(paired.mean())
    assert quantized["difference_error"] == pytest.approx(paired.std() / math.sqrt(150))


def test_evaluate_class_folders(tmp_path):
    text = HEAD + "(float[1,3,4,4] x) => (float[1,3] y) { p = GlobalAveragePool(x) y = Flatten(p) }"
    path = onnx_model(tmp_path / "colour.onnx", text)
    for name in ("blue", "green", "red"):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("RGB", (9, 7), name).save(tmp_path / "data" / name / "1.png")
    assert command("evaluate", path, "--data", tmp_path / "data", "--json").json["top1"] == 1 / 3
    found = command("evaluate", path, "--data", tmp_path / "data", "--bgr", "--std", "255", "--json").json
    assert (found["top1"], found["classes"]) == (1, ["blue", "green", "red"])


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float[1,1]", "y = MatMul(x, w)"),
        ("float[1,1]", "z = MatMul(x, w) y = Sigmoid(z)"),
        ("int64[1]", "y = ArgMax<axis=1, keepdims=0>(x)"),
    ],
)
def test_a_single_score_or_an_index(tmp_path, output, body):
    path = onnx_model(
        tmp_path / "m.onnx", f"{HEAD}(float[1,2] x) => ({output} y) {{ {body} }}", w=np.float32([[-1], [1]])
    )
    data = {"x": np.float32([[0, 0.1], [0.1, 0], [0, 5], [0, 5]]), "y": [1, 0, 1, 0]}
    assert tensorferry.evaluate(path, data).top1 == 0.75


def test_labels_that_cannot_be_right_are_refused(net, images):
    with pytest.raises(tensorferry.TensorferryError, match="no labels"):
        tensorferry.evaluate(net, images)
    with pytest.raises(tensorferry.TensorferryError, match="label 7, and the model has the classes 0 to 6"):
        tensorferry.evaluate(net, {"x": images[:2], "y": [1, 7]})
