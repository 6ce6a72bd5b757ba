import sys

import numpy as np
import pytest
from hypothesis import given, settings

import tensorferry
from tensorferry.errors import UnsupportedError
from tensorferry.ir import Quantization, Value

from support import assert_close, command, evaluate, graph_of, normal
from support.caffe_models import caffe_types, layers_of, run_opencv
from support.cnn import cnn
from support.float_graphs import IMAGE, ON_AN_IMAGE, branching_graphs, windowed_graphs

pytest.importorskip("cv2")


def check(graph, folder):
    """Write the graph, and run the file in OpenCV."""
    path, inputs = folder / "net.prototxt", [normal(*value.shape) for value in graph.inputs]
    tensorferry.save(graph, path, verify=False)
    expected, got = evaluate(graph, inputs), run_opencv(path, inputs, [value.name for value in graph.outputs])
    assert_close([y.reshape(want.shape) for y, want in zip(got, expected, strict=True)], expected)
    return path


@pytest.mark.parametrize("name", ON_AN_IMAGE)
def test_operator(tmp_path, name):
    graph = graph_of(ON_AN_IMAGE[name], IMAGE)
    path, x = check(graph, tmp_path), normal(*IMAGE)
    read_back = tensorferry.load(path, outputs=[value.name for value in graph.outputs])
    assert_close(evaluate(read_back, [x]), evaluate(graph, [x]))


@settings(max_examples=120)
@given(windowed_graphs())
def test_any_window(tmp_path_factory, graph):
    check(graph, tmp_path_factory.mktemp("window"))


@settings(max_examples=80)
@given(branching_graphs())
def test_any_wiring(tmp_path_factory, graph):
    check(graph, tmp_path_factory.mktemp("wiring"))


def _norm(b, x):
    return b.BatchNormalization(x, normal(4), normal(4, seed=1), normal(4, seed=2), normal(4) ** 2)


@pytest.mark.parametrize(
    ("function", "types"),
    [
        (_norm, ["BatchNorm", "Scale"]),
        (lambda b, x: b.Add(b.Mul(x, 3), normal(4, 1, 1)), ["Scale"]),
        (lambda b, x: b.Add(b.MatMul(b.Flatten(x), normal(120, 3)), normal(3)), ["InnerProduct"]),
        (lambda b, x: b.Pow(b.Add(b.Mul(x, 0.5), 9), 1.5), ["Power"]),
        (lambda b, x: b.Pow(b.Div(b.Sub(x, 1), 2), 2), ["Power"]),
        (lambda b, x: b.Exp(b.Mul(b.Add(x, 2), 0.5)), ["Exp"]),
        (lambda b, x: b.Where(b.Greater(x, 0), x, b.Mul(b.Sub(b.Exp(x), 1), 0.7)), ["ELU"]),
        (lambda b, x: b.Conv(x, normal(2, 4, 3, 3), strides=(2, 2), auto_pad="SAME_UPPER"), ["Convolution"]),
        (lambda b, x: b.MaxPool(x, kernel_shape=(3, 3), strides=(2, 2), ceil_mode=1), ["Pooling"]),
        (ON_AN_IMAGE["gate"], ["Pooling", "Sigmoid", "Reshape", "Scale"]),
        (ON_AN_IMAGE["repetition"], ["Deconvolution"]),
    ],
)
def test_idiom(tmp_path, function, types):
    assert caffe_types(check(graph_of(function, IMAGE), tmp_path)) == types


def test_a_step_is_a_threshold_layer(tmp_path):
    graph = graph_of(lambda b, x: b.Where(b.Greater(x, 0.4), np.float32(1), np.float32(0)), IMAGE)
    done = tensorferry.save(graph, tmp_path / "net.prototxt")
    assert [item.get("threshold_param") for item in layers_of(tmp_path / "net.prototxt")] == [{"threshold": 0.4}]
    assert done.verification.target_runtime.startswith("OpenCV")


def test_activations_work_in_place_but_leave_shared_blobs_alone(tmp_path):
    def network(b, x):
        shared = b.Conv(b.Relu(b.Conv(x, normal(4, 4, 1, 1))), normal(4, 4, 3, 3))
        return b.Mul(b.Relu(shared), shared)

    layers = layers_of(check(graph_of(network, IMAGE), tmp_path))
    assert [item["bottom"] == item["top"] for item in layers if item["type"] == "ReLU"] == [True, False]


def test_images_become_nchw_and_the_summary_says_so(tmp_path):
    graph = graph_of(lambda b, x: b.to_channels_last(b.Conv(b.to_channels_first(x), normal(2, 3, 1, 1))), (1, 5, 4, 3))
    tensorferry.save(graph, tmp_path / "net.tflite")
    summary = command("convert", tmp_path / "net.tflite", tmp_path / "net.prototxt", "--json").json
    assert [item["perm"] for item in (*summary["inputs"], *summary["outputs"])] == [[0, 3, 1, 2]] * 2
    assert "NCHW" in str(summary["notes"])
    assert caffe_types(tmp_path / "net.prototxt") == ["Convolution"]


def test_names_stay_text(tmp_path):
    graph = graph_of(lambda b, x: b.Relu(x), IMAGE)
    graph.outputs[0].name = name = 'é" } layer { type: "Python" #\n\\'
    assert tensorferry.save(graph, tmp_path / "net.prototxt").verification.status == "passed"
    assert caffe_types(tmp_path / "net.prototxt") == ["ReLU"]
    assert tensorferry.load(tmp_path / "net.prototxt").outputs[0].name == name


def test_a_constant_output(tmp_path):
    check(graph_of(lambda b, x: [b.Relu(x), Value.constant(normal(1, 2, 8))], IMAGE), tmp_path)


def test_all_that_is_in_the_way_is_listed(tmp_path):
    graph = graph_of(lambda b, x: [b.Sin(x), b.ArgMax(x), b.Where(b.Greater(x, 0), b.Log(x), x)], IMAGE)
    with pytest.raises(UnsupportedError, match=r"(?s)Sin.*ArgMax.*Where"):
        tensorferry.save(graph, tmp_path / "net.prototxt")
    assert not list(tmp_path.iterdir())


def test_quantized_weights_become_floats_and_activations_are_refused(tmp_path):
    quant = Quantization(0.1, 0, np.int8)
    w = Value.constant(quant.quantize(normal(3, 5)), quant=quant)
    check(graph_of(lambda b, x: b.Dense(x, w), IMAGE), tmp_path)
    with pytest.raises(UnsupportedError, match="quantized"):
        tensorferry.save(graph_of(lambda b, x: b.requantize(x, quant), IMAGE), tmp_path / "net.prototxt")


def test_without_opencv_the_file_is_read_back(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    verification = tensorferry.convert(cnn(tmp_path), tmp_path / "net.caffemodel").verification
    assert (verification.status, verification.target_runtime) == ("passed", None)
    assert "tensorferry[caffe]" in str(verification.notes)
