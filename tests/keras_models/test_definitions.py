"""`--define`, and IntegerLookup."""

import json

import numpy as np
import pytest

import tensorferry

from support import assert_close, command, evaluate, normal, run_onnx, run_tflite
from support.keras_models import SUFFIXES, build, framework, layer, network, predict, save, write_h5

X = normal(2, 3, 4)
LAMBDA = layer("Lambda", "f", ["x"], function="...", arguments={"gain": 3})
MEANINGS = {
    "x/127.5-1": X / 127.5 - 1,
    "-x**2 + 2**-1 * gain": -(X**2) + 1.5,
    "(x - [1, 2, 3, 4]) * (1/255)": (X - [1, 2, 3, 4]) / 255,
    "max(x, 0) + K.max(x, 1, keepdims=True)": np.maximum(X, 0) + X.max(1, keepdims=True),
    "lambda t: tf.clip_by_value(t, -1, 0.5)[..., ::-1]": X.clip(-1, 0.5)[..., ::-1],
    "where(x > 0, sqrt(abs(x)), pi) % 1": np.where(X > 0, np.sqrt(abs(X)), np.pi) % 1,
    "tf.math.l2_normalize(x, axis=-1)": X / np.linalg.norm(X, axis=-1, keepdims=True),
    "concatenate([mean(x, axis=1), x[:, -1, 1:]], -1)": np.concatenate([X.mean(1), X[:, -1, 1:]], -1),
    "tf.cast(x > 0, tf.float32) * leaky_relu(-x, alpha=0.1)": (X > 0) * -0.1 * X,
}


@pytest.fixture
def single(tmp_path):
    return write_h5(tmp_path / "m.h5", network((3, 4), LAMBDA))


@pytest.mark.parametrize("text", MEANINGS)
def test_meanings(single, text):
    assert_close(evaluate(tensorferry.load(single, define={"f": text}), [X]), [MEANINGS[text].astype(np.float32)])


@pytest.mark.parametrize("text", ["x0 - 2*x1", "x[0] - 2*x[1]", "x - 2*y", "lambda a, b: a - 2*b"])
def test_several_inputs_in_a_tfjs_model(tmp_path, text):
    topology = network((3, 4), layer("ReLU", "relu", ["x"]), layer("Lambda", "f", ["x", "relu"]))
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": topology}))
    assert_close(evaluate(tensorferry.load(tmp_path, define=f"f={text}"), [X]), [X - 2 * np.maximum(X, 0)])


def test_the_error_shows_the_flag_and_the_summary_whose_word_it_is(single):
    assert "--define 'f=x/127.5-1'" in command("convert", single, single.with_suffix(".onnx")).err
    assert "your word" in command("convert", single, single.with_suffix(".onnx"), "--define", "f=x/2").out


def test_a_source_is_evaluated_beside_its_result(single):
    tensorferry.convert(single, written := single.with_suffix(".onnx"), define="f=mean(x, axis=1)", verify=False)
    data = {"x": X, "y": X.mean(1).argmax(1)}
    assert [score.top1 for score in tensorferry.evaluate([single, written], data, define="f=mean(x, 1)").scores] == [
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("x/2", "takes a layer"),
        ("g=x", "no layer"),
        ("f=x/", "cannot parse"),
        ("f=x^2", "written **"),
        ("f=print(x)", "no function print"),
        ("f=x.shape", "cannot have x.shape"),
        ("f=[i for i in x]", "cannot have"),
        ("f=x*offset", "unknown name offset"),
        ("f=sum([x, x])", "list of tensors"),
        ("f=1+1", "does not depend"),
        ("f=sum(x, dim=1)", "dim=1 is not understood"),
        ("f=" + "-" * 100 + "x", "nested at most"),
        ("f=" + "x+" * 2000 + "x", "at most 2,000"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(single, given, reason):
    assert reason in command("convert", single, single.with_suffix(".onnx"), "--define", given).err


@pytest.mark.parametrize("version", [2, 3])
def test_nested_and_custom_layers(tmp_path, version):
    keras = framework(version)

    @keras.utils.register_keras_serializable(f"test{version}")
    class Gain(keras.layers.Layer):
        def __init__(self, shift=0.5, **rest):
            super().__init__(**rest)
            self.shift = shift

        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=shape[-1:])

        def call(self, x):
            return x * self.gain + self.shift

        def get_config(self):
            return {**super().get_config(), "shift": self.shift}

    inner = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x / 4, name="quarter")], name="inner")
    model, inputs = build(keras, lambda x: Gain()(keras.layers.Dense(3)(inner(x))), (4,))
    path, written = save(model, tmp_path / f"m{SUFFIXES[version]}"), tmp_path / "m.onnx"
    tensorferry.convert(path, written, define=["quarter=x/4", "Gain=x*w+shift"], verify=False)
    assert_close(run_onnx(written, inputs), predict(model, inputs))
    with pytest.raises(tensorferry.TensorferryError, match="would run the code of"):
        tensorferry.convert(path, written, define=["quarter=x/4", "Gain=x*w+shift"], verify_with="tensorflow")

    path = save(build(keras, Gain(), (4,))[0], path)
    confirmed = tensorferry.convert(path, written, define="Gain=x*w+shift", verify_with="tensorflow")
    assert "Keras has confirmed" in str(confirmed)
    assert "your word" not in str(confirmed)
    with pytest.raises(tensorferry.VerificationError):
        tensorferry.convert(path, written, define="Gain=x*w", verify_with="tensorflow")
    with pytest.raises(tensorferry.TensorferryError, match="uses none"):
        tensorferry.convert(path, written, define="Gain=x+shift")


TOKENS = np.array([[12, 0, 7, 7, -5], [40, 3, 99, -1, 2**40]])
LOOKUPS = [
    {"mask_token": 0, "num_oov_indices": 3},
    {"vocabulary": [-1, *range(120, 2, -3)]},
    {"invert": True, "mask_token": 0, "oov_token": -7},
    {"output_mode": "multi_hot", "mask_token": 7, "vocabulary": [12, 3], "max_tokens": 6, "pad_to_max_tokens": True},
    {"output_mode": "tf_idf", "idf_weights": [0.1, 0.2, 0.4, 0.8]},
    {"output_mode": "tf_idf", "vocabulary": None},
    {"output_mode": "count", "vocabulary": None},
]


@pytest.mark.parametrize("version", [2, 3])
def test_integer_lookups(tmp_path, version):
    keras = framework(version)
    lookups = [keras.layers.IntegerLookup(**{"vocabulary": [12, 3, 7, 40], **options}) for options in LOOKUPS]
    for lookup in lookups[-2:]:
        lookup.adapt(np.array([[7, 7, 3], [12, 7, 12]]))
    x = keras.Input((5,), dtype="int64")
    one_hot = keras.layers.IntegerLookup(vocabulary=[12, 3, 7, 40], output_mode="one_hot")(x[:, :1])
    model = keras.Model(x, [*(lookup(x) for lookup in lookups), one_hot])
    path, expected = save(model, tmp_path / "m.keras"), predict(model, [TOKENS])
    for suffix, run in ((".onnx", run_onnx), (".tflite", run_tflite)):
        tensorferry.convert(path, tmp_path / f"m{suffix}", inputs="2x5", verify=False)
        assert_close(run(tmp_path / f"m{suffix}", [TOKENS]), expected)
