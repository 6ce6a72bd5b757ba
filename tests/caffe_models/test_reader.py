import json
import random
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.caffe import prototxt
from tensorferry.formats.io.wire import bytes_header, varint

from support import assert_close, command, evaluate, normal, run_onnx
from support.caffe_models import caffe_model, layer, run_opencv

RECORDED = np.load(Path(__file__).with_name("bvlc_layers.npz"))
BVLC, NUMBERS = json.loads(RECORDED["index"].tobytes()), RECORDED["numbers"]
IMAGE = (2, 4, 5, 6)


@pytest.mark.parametrize("name", BVLC)
def test_layer_as_bvlc_caffe_ran_it(tmp_path, name):
    case = BVLC[name]
    inputs, outputs = ([NUMBERS[a:z].reshape(shape) for a, z, shape in case[side]] for side in ("inputs", "outputs"))
    (tmp_path / "net.caffemodel").write_bytes(bytes.fromhex(case["weights"]))
    source = caffe_model(tmp_path, case["text"])
    assert_close(evaluate(tensorferry.load(source), inputs), outputs)
    # Where OpenCV differs from Caffe, it must not be the judge.
    assert tensorferry.convert(source, tmp_path / "net.onnx").verification.status == "passed"


PRIORS = "min_size: [3, 6] max_size: [5, 9] aspect_ratio: [2, 3, 2] variance: [0.1, 0.1, 0.2, 0.2]"


@pytest.mark.parametrize(
    ("kind", "parameters", "shapes", "weights"),
    [
        ("Permute", "permute_param { order: [0, 2, 3, 1] }", [IMAGE], []),
        ("Normalize", "norm_param { across_spatial: false channel_shared: false }", [IMAGE], [normal(4)]),
        ("Normalize", "norm_param { eps: 0.5 }", [IMAGE], [normal(1)]),
        ("Interp", "interp_param { zoom_factor: 3 }", [IMAGE], []),
        ("Interp", "interp_param { height: 3 width: 11 }", [IMAGE], []),
        ("ReLU6", "", [IMAGE], []),
        ("Mish", "", [IMAGE], []),
        ("Swish", "", [IMAGE], []),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [(1, 6, 2, 2)], []),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 ceil_mode: false }", [IMAGE], []),
        ("PriorBox", f"prior_box_param {{ {PRIORS} clip: true }}", [IMAGE, (2, 3, 20, 30)], []),
        (
            "PriorBox",
            "prior_box_param { min_size: 4 aspect_ratio: 2 flip: false clip: false step: 8 variance: 1 }",
            [IMAGE] * 2,
            [],
        ),
        (
            "ConvolutionDepthwise",
            "convolution_param { num_output: 4 group: 4 kernel_size: 3 }",
            [IMAGE],
            [normal(4, 1, 3, 3), normal(4)],
        ),
    ],
)
def test_addition_as_opencv_runs_it(tmp_path, kind, parameters, shapes, weights):
    text = layer(kind, parameters, [f"x{n}" for n in range(len(shapes))])
    path, inputs = (
        caffe_model(tmp_path, text, *shapes, y0=weights),
        [normal(*s, seed=n) * 4 for n, s in enumerate(shapes)],
    )
    assert_close(evaluate(tensorferry.load(path), inputs), run_opencv(path, inputs))
    assert tensorferry.convert(path, tmp_path / "net.onnx").verification.status == "passed"


def test_priors_are_not_clipped_by_default(tmp_path):
    pytest.importorskip("cv2")
    text = layer("PriorBox", "prior_box_param { min_size: 4 step: 8 }", ["x0", "x1"])
    path = caffe_model(tmp_path, text, IMAGE, IMAGE)
    assert evaluate(tensorferry.load(path), [normal(*IMAGE)] * 2)[0].max() > 1
    assert tensorferry.convert(path, tmp_path / "net.onnx").verification.source_runtime.startswith("OpenCV")


@pytest.mark.parametrize(
    ("kind", "parameters", "expected"),
    [
        ("Upsample", "upsample_param { scale: 3 }", lambda x: x.repeat(3, 2).repeat(3, 3)),
        ("Permute", "permute_param { order: 0 order: 2 }", lambda x: x.swapaxes(1, 2)),
        ("Clip", "clip_param { min: -0.5 max: 1 }", lambda x: x.clip(-0.5, 1)),
        ("Swish", "swish_param { beta: 2 }", lambda x: x / (1 + np.exp(-2 * x))),
        ("ReLU6", "relu6_param { negative_slope: 0.1 }", lambda x: np.minimum(np.maximum(x, x / 10), 6)),
        ("Interp", "interp_param { shrink_factor: 2 pad_end: -1 }", lambda x: x[:, :, [0, 3]][..., 0:5:2]),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 round_mode: FLOOR }", lambda x: x[:, :, ::2, ::2]),
    ],
)
def test_what_neither_judge_has(tmp_path, kind, parameters, expected):
    x = normal(*IMAGE) * 4
    tensorferry.convert(caffe_model(tmp_path, layer(kind, parameters), IMAGE), tmp_path / "net.onnx")
    assert_close(run_onnx(tmp_path / "net.onnx", [x]), [expected(x)])


def test_axpy(tmp_path):
    inputs = [normal(2, 4, 1, 1), normal(*IMAGE), normal(*IMAGE, seed=1)]
    path = caffe_model(tmp_path, layer("Axpy", bottoms=["x0", "x1", "x2"]), *(x.shape for x in inputs))
    assert_close(evaluate(tensorferry.load(path), inputs), [inputs[0] * inputs[1] + inputs[2]])


def test_segnet_puts_maxima_back(tmp_path):
    pool = 'layer { type: "Pooling" bottom: "x0" top: ["p", "mask"] pooling_param { kernel_size: 2 stride: 2 } }'
    x = normal(1, 2, 4, 6)
    (y,) = evaluate(tensorferry.load(caffe_model(tmp_path, pool + layer("Upsample", "", ["p", "mask"]), x.shape)), [x])
    largest = x.reshape(1, 2, 2, 2, 3, 2).max(axis=(3, 5)).repeat(2, 2).repeat(2, 3)
    assert_close([y], [np.where(x == largest, x, 0)])


def test_a_bilinear_filler_stands_in_for_weights(tmp_path):
    fields = 'num_output: 1 kernel_size: 4 stride: 2 pad: 1 bias_term: false weight_filler { type: "bilinear" }'
    graph = tensorferry.load(
        caffe_model(tmp_path, layer("Deconvolution", f"convolution_param {{ {fields} }}"), (1, 1, 3, 2))
    )
    (y,) = evaluate(graph, [np.float32([[[[0, 4]] * 3]])])
    assert y[0, 0, 2].tolist() == [0, 1, 3, 3]
    assert "fillers" in str(graph.notes)


TRAINING = """
layer { name: "train" type: "Data" top: "data" top: "label" include { phase: TRAIN } }
layer { name: "test" type: "Data" top: "data" top: "label" include { phase: TEST } data_param { source: "db" } }
layer { name: "noise" type: "Python" bottom: "data" top: "data" exclude { phase: TEST } }
layer { name: "staged" type: "Exp" bottom: "data" top: "data" include { stage: "other" } }
layer { name: "centre" type: "Power" bottom: "data" top: "data" power_param { shift: -1 } }
layer { name: "a" type: "Scale" bottom: "data" top: "a" param { name: "shared" lr_mult: 1 } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Scale" bottom: "a" top: "b" param { name: "shared" } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "b" bottom: "label" top: "accuracy" }
"""


def test_a_training_net_is_read_as_it_is_tested(tmp_path):
    path, x, gain = caffe_model(tmp_path, TRAINING, a=[normal(3)]), normal(2, 3), normal(3)
    assert "--inputs" in command("convert", path, tmp_path / "net.onnx").err
    graph = tensorferry.load(path, inputs="2x3")
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["data", "b"]
    assert_close(evaluate(graph, [x]), [np.maximum((x - 1) * gain, 0) * gain])
    assert_close(evaluate(tensorferry.load(path, inputs="2x3", outputs="a"), [x]), [np.maximum((x - 1) * gain, 0)])


def test_v1_text_and_weights(tmp_path):
    def field(number, payload):
        return bytes_header(number, len(payload)) + payload

    w, x = normal(2, 12), normal(1, 3, 2, 2)
    blob = b"".join(varint(n << 3) + varint(size) for n, size in enumerate((1, 1, 2, 12), 1)) + field(5, w.tobytes())
    (tmp_path / "other.bin").write_bytes(field(2, field(4, b"fc") + field(6, blob)))
    text = """input: "x" input_dim: 1 input_dim: 3 input_dim: 2 input_dim: 2
    layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1
             inner_product_param { num_output: 2 bias_term: false } }
    layers { name: "act" type: TANH bottom: "y" top: "y" }"""
    path = caffe_model(tmp_path, text)
    assert "add --weights" in command("convert", path, tmp_path / "net.onnx").err
    assert_close(
        evaluate(tensorferry.load(path, weights=tmp_path / "other.bin"), [x]), [np.tanh(x.reshape(1, 12) @ w.T)]
    )


def test_a_detection_head_can_be_cut_off(tmp_path):
    text = layer("Flatten", top="loc") + layer("Softmax", bottoms=["loc"], top="conf")
    text += layer("PriorBox", "prior_box_param { min_size: 2 }", ["x0", "x0"], "priors")
    text += layer(
        "DetectionOutput", "detection_output_param { num_classes: 2 nms_param { eta: 0.9 } }", ["loc", "conf", "priors"]
    )
    path = caffe_model(tmp_path, text, IMAGE)
    assert "--outputs loc,conf,priors" in command("convert", path, tmp_path / "net.onnx").err
    done = command("convert", path, tmp_path / "net.onnx", "--outputs", "loc,conf,priors", "--json").json
    assert [item["name"] for item in done["outputs"]] == ["loc", "conf", "priors"]


def test_open_sizes_stay_open(tmp_path):
    text = layer("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }")
    path = caffe_model(tmp_path, text, (-1, 2, -1, -1))
    tensorferry.convert(path, tmp_path / "net.onnx")
    for x in (normal(1, 2, 8, 7), normal(2, 2, 5, 6)):
        assert_close(run_onnx(tmp_path / "net.onnx", [x]), run_opencv(caffe_model(tmp_path, text, x.shape), [x]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("ReLU", "relu_param { threshold: 6 }"), "threshold"),
        (layer("ReLU", "quantization_param { bits: 4 }"), "quantization_param"),
        (layer("Pooling", "pooling_param { kernel_size: 2 pad_l: 1 }"), "pad_l"),
        (layer("Pooling", "pooling_param { kernel_size: 1 stride: 2 }"), "outside the input"),
        (layer("Dropout", "phase: TRAIN"), "at random"),
        (layer("Dropout", "dropout_param { scale_train: false }"), "scale_train"),
        (layer("Python", 'python_param { module: "os" layer: "system" }'), "not supported"),
        ("mystery: 1 " + layer("ReLU"), "mystery"),
    ],
)
def test_nothing_that_matters_is_dropped(tmp_path, text, message):
    with pytest.raises(UnsupportedError, match=message):
        tensorferry.load(caffe_model(tmp_path, text, IMAGE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layer {" * 5000, "nested"),
        ('layer { name: "a', "line 2"),
        ('net: "train.prototxt"', "solver"),
        (layer("ReLU", bottoms=["y0"]), "nothing before"),
        (layer("ReLU") + layer("TanH"), "both"),
        (layer("Scale", "scale_param { axis: 2 }"), "weights are 4, but it needs 5"),
        (layer("Scale", "scale_param { bias_term: true }"), "more than the 1 arrays"),
        (layer("Scale", name="other"), "no weights for it"),
        ('input: "z" input_shape { dim: [99999, 99999, 99999] }' + layer("ReLU"), "GiB"),
    ],
)
def test_damage_is_named(tmp_path, text, message):
    with pytest.raises(InvalidModelError, match=message):
        tensorferry.load(caffe_model(tmp_path, text, IMAGE, y0=[normal(4)]))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1", b"<html>", b"\xa2\x06\x7f"])
def test_weights_that_are_none(tmp_path, content):
    (tmp_path / "net.caffemodel").write_bytes(content)
    with pytest.raises(InvalidModelError, match=r"net\.caffemodel is"):
        tensorferry.load(caffe_model(tmp_path, layer("Scale"), IMAGE))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_as_people_save_it(tmp_path, encoding):
    text = "# é {\r\ninput: 'x'; input_shape: < dim: 0x2, dim: 03 >\r\n"
    text += "layer: [{ type: 'Pow' \"er\" bottom: 'x' top: 'y\\x21' power_param { scale: 2.f shift: -.5e0 } }]"
    (path := tmp_path / "my nét.txt").write_bytes(text.encode(encoding))
    graph, x = tensorferry.load(path), normal(2, 3)
    assert graph.outputs[0].name == "y!"
    assert_close(evaluate(graph, [x]), [2 * x - 0.5])


def test_rendered_text_parses_to_the_same():
    fields = {"a": (1, 2.5, True, 'é"\\\n'), "b": {"c": prototxt.Word("MAX"), "d": {}}}
    assert prototxt.parse(prototxt.render(fields)) == fields


def test_mutated_models_fail_cleanly(tmp_path):
    rng, refused = random.Random(0), 0
    words = ["0", "-1", "7", "1e9", "99999999999", "nan", "true", '"x0"', "MAX", "{}", "[]", "[1, 2, 3]", "}", ""]
    for case in list(BVLC.values()) * 4:
        tokens, weights = case["text"].split(), bytearray.fromhex(case["weights"])
        if rng.random() < 0.2:
            weights[rng.randrange(len(weights))] = rng.randrange(256)
        else:
            tokens[rng.choice([at + 1 for at, token in enumerate(tokens) if token.endswith(":")])] = rng.choice(words)
        (tmp_path / "net.caffemodel").write_bytes(weights)
        try:
            tensorferry.load(caffe_model(tmp_path, " ".join(tokens)))
        except TensorferryError:
            refused += 1
    assert refused > len(BVLC)
