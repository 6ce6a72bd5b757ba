"""Nested, shared and sequential models in each kind of file, their names, and the published architectures."""

import warnings

import numpy as np
import pytest

import tensorferry

from support import assert_close, command, normal, run_onnx, tflite_ops
from support.keras_models import (
    assert_converts,
    build,
    check,
    framework,
    layer,
    network,
    predict,
    randomize,
    save,
    write_h5,
)

FILES = pytest.mark.parametrize(("version", "suffix"), [(2, ".h5"), (2, ".keras"), (3, ".h5"), (3, ".keras")])


def trunk(keras, name="trunk"):
    layers = keras.layers
    stack = [layers.Dense(4, name="first"), layers.BatchNormalization(), layers.Dense(4, name="last")]
    return keras.Sequential([keras.Input((4,)), *stack], name=name)


@FILES
def test_nested_and_shared(tmp_path, version, suffix):
    keras = framework(version)
    shared, inner, x = keras.layers.Dense(4), trunk(keras), keras.Input((4,))
    inner.layers[0].trainable = False
    middle = keras.Model(x, [inner(shared(x)), keras.layers.Dense(4)(x)])
    if (version, suffix) == (2, ".h5"):
        shared = keras.layers.Dense(4)  # That file would lose the outer calls of a layer that is in two models.

    def outer(a, b):
        steps = keras.layers.TimeDistributed(trunk(keras, "each_step"))(keras.layers.RepeatVector(2)(a))
        return [*middle(shared(a)), middle(shared(shared(b)))[0], steps]

    check(keras, tmp_path / f"m{suffix}", outer, (4,), (4,), targets=())


@FILES
def test_sublayers_get_their_own_weights(tmp_path, version, suffix):
    keras = framework(version)
    layers = keras.layers

    def model(x):
        stacked = layers.RNN([layers.SimpleRNNCell(4), layers.GRUCell(2)])
        return [layers.MultiHeadAttention(2, 2)(x, x), layers.Bidirectional(layers.GRU(2))(x), stacked(x)]

    check(keras, tmp_path / f"m{suffix}", model, (3, 4), targets=())


@FILES
def test_a_sequential_that_was_built_by_a_call(tmp_path, version, suffix):
    keras, x = framework(version), normal(2, 4)
    model = keras.Sequential([keras.layers.Dense(3), keras.layers.Dropout(0.5), keras.layers.Dense(2)])
    model.build((None, 4))
    assert_converts(save(model, tmp_path / f"m{suffix}"), [x], predict(model, [x]), targets=())


@pytest.mark.parametrize("version", [2, 3])
def test_dictionaries_of_inputs_and_outputs(tmp_path, version):
    keras = framework(version)
    inputs = {name: keras.Input((3,), name=name) for name in ("b", "a")}
    outputs = {
        "z": keras.layers.Subtract(name="z")(list(inputs.values())),
        "y": keras.layers.Dense(2, name="y")(inputs["a"]),
    }
    model, arrays = keras.Model(inputs, outputs), [normal(2, 3), normal(2, 3, seed=1)]
    path = save(model, tmp_path / "m.keras")
    assert_converts(path, arrays, predict(model, arrays), targets=())
    graph = tensorferry.load(path)
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["a", "b", "y", "z"]


def test_renamed_layers_of_a_nested_model_get_their_weights_by_position(tmp_path):
    keras = framework(2)
    inner = trunk(keras)
    inner.layers[0].trainable = False
    for number, item in enumerate(inner.layers):
        item._name = f"renamed_{number}"
    check(keras, tmp_path / "m.h5", inner, (4,), targets=())


def test_cutting_at_the_names_of_nested_layers(tmp_path):
    keras = framework(3)
    inner = trunk(keras)
    model, (x,) = build(keras, lambda x: keras.layers.Dense(2)(inner(x)), (4,))
    cut = tensorferry.convert(
        save(model, tmp_path / "m.keras"), tmp_path / "m.onnx", inputs="first", outputs="trunk/last"
    )
    assert [value.name for value in (*cut.graph.inputs, *cut.graph.outputs)] == ["trunk/first", "trunk/last"]
    assert_close(run_onnx(tmp_path / "m.onnx", [x]), [inner.layers[2](inner.layers[1](x))])


def test_a_folder_and_sharded_weights(tmp_path):
    keras = framework(3)
    model, inputs = build(keras, trunk(keras), (4,))
    model.save(tmp_path / "folder", zipped=False)
    assert_converts(tmp_path / "folder", inputs, predict(model, inputs), targets=())
    (tmp_path / "folder/model.weights.h5").unlink()
    model.save_weights(tmp_path / "folder/model.weights.json", max_shard_size=1e-7)
    assert_converts(tmp_path / "folder", inputs, predict(model, inputs), targets=())


@pytest.mark.parametrize("version", [2, 3])
def test_mixed_precision_is_computed_in_float32(tmp_path, version):
    keras = framework(version)
    half, full = keras.layers.Dense(3, dtype="mixed_float16"), keras.layers.Softmax(dtype="float32")
    check(keras, tmp_path / "m.h5", lambda x: full(half(x)), (4,), targets=(), tolerance=2e-3)


def test_keras_2_0_defaults_and_theano_kernels(tmp_path):
    """Its Sequential is a bare list, its hard sigmoid is steeper, and Theano mirrors kernels."""
    first = layer("Conv1D", "conv", batch_input_shape=[None, 3, 1], use_bias=False, activation="hard_sigmoid")
    kernel = np.array([1, 0], np.float32).reshape(2, 1, 1)
    config = {"class_name": "Sequential", "config": [first]}
    path = write_h5(tmp_path / "m.h5", config, {"conv": {"conv/kernel": kernel}}, "2.0.2", "theano")
    x = normal(1, 3, 1)
    assert_converts(path, [x], [np.clip(0.2 * x[:, 1:] + 0.5, 0, 1)])
    assert tensorferry.load(path).inputs[0].name == "conv_input"


@pytest.mark.parametrize(("version", "family"), [(2, "MobileNet"), (3, "MobileNetV3Small")])
def test_applications(tmp_path, version, family):
    keras, x = framework(version), normal(1, 32, 32, 3)
    with warnings.catch_warnings(action="ignore"):
        model = getattr(keras.applications, family)((32, 32, 3), alpha=0.25, include_top=False, weights=None)
    assert_converts(save(randomize(model), tmp_path / "m.h5"), [x], predict(model, [x]))
    assert not {"TRANSPOSE", "SHAPE"} & set(tflite_ops(tmp_path / "out.tflite"))


@pytest.mark.parametrize(("version", "suffix"), [(2, ".h5"), (3, ".keras")])
def test_verifying_with_keras_itself(tmp_path, version, suffix):
    keras = framework(version)
    stack = [keras.layers.GRU(4, stateful=True), trunk(keras)]
    model = randomize(keras.Sequential([keras.Input((3, 2), batch_size=1), *stack]))
    path = save(model, tmp_path / f"m{suffix}")
    found = command("convert", path, tmp_path / "m.tflite", "--verify-with", "tensorflow", "--json").json[
        "verification"
    ]
    assert (found["status"], found["source_runtime"][:7]) == ("passed", f"Keras {version}")


@pytest.mark.parametrize(
    "hidden",
    [
        layer("Lambda", "code", ["dense"], function=["4wEAAAA=", None, None]),
        layer("Dense", "code", ["dense"], kernel_initializer={"module": "keras.utils", "class_name": "get_file"}),
    ],
)
def test_verifying_never_loads_code_even_where_the_model_is_cut(tmp_path, hidden):
    config = network((2,), layer("Dense", "dense", ["x"], use_bias=False), hidden)
    config["config"]["output_layers"].append(["dense", 0, 0])
    path = write_h5(tmp_path / "m.h5", config, {"dense": {"kernel": normal(2, 2)}})
    result = command("convert", path, tmp_path / "m.onnx", "--outputs", "dense", "--verify-with", "tensorflow")
    assert result.status == 1
    assert "would run the code of" in result.err
