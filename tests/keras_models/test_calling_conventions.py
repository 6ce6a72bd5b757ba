"""What Keras does to tensors between layers, beside Keras itself."""

import numpy as np
import pytest

import tensorferry
from tensorferry.extend import find, pattern_from

from support import normal
from support.keras_models import Tokens, assert_converts, build, cases, check, framework, predict, save


def called_by_name(keras, a, b):
    z, y = keras.Input((4,), name="z"), keras.Input((4,), name="y")
    return keras.Model([z, y], keras.layers.Subtract()([z, y]))({"y": a, "z": b})


def conformed(keras, a, b):
    whole = keras.Input((4, 1), dtype="int32")
    return keras.layers.Add()(
        [keras.Model(whole, keras.layers.Rescaling(0.5)(whole))(a * 3), keras.layers.Reshape((4, 1))(b)]
    )


NESTED = {"by name": called_by_name, "conformed": conformed}


@cases(NESTED)
def test_nested_calls(tmp_path, version, name):
    keras = framework(version)
    check(keras, tmp_path / "m.keras", lambda a, b: NESTED[name](keras, a, b), (4,), (4,), targets=())


BEFORE_A_MASKED_MEAN = {
    "Identity": lambda keras, x: keras.layers.Identity()(x),
    "SpectralNormalization@3": lambda keras, x: keras.layers.SpectralNormalization(keras.layers.Dense(3))(x),
    "a cast to the same type@3": lambda keras, x: keras.ops.cast(x, "float32"),
    "a cast there and back@3": lambda keras, x: keras.ops.cast(keras.ops.cast(x * 9, "int32"), "float32"),
}


@cases(BEFORE_A_MASKED_MEAN)
def test_which_layers_pass_a_mask_on(tmp_path, version, name):
    keras = framework(version)

    def model(tokens):
        embedded = keras.layers.Embedding(9, 4, mask_zero=True)(tokens)
        return keras.layers.GlobalAveragePooling1D()(BEFORE_A_MASKED_MEAN[name](keras, embedded))

    built, (tokens,) = build(keras, model, Tokens())
    assert_converts(save(built, tmp_path / "m.keras"), [tokens[:3]], predict(built, [tokens[:3]]), targets=())


ON_INTEGERS = {
    "Average": lambda keras, x: keras.layers.Average()([x, x // 3]),
    "Resizing": lambda keras, x: keras.layers.Resizing(8, 2)(x),
    "resize@3": lambda keras, x: keras.ops.image.resize(x, (8, 2)),
    "counts@3": lambda keras, x: keras.layers.CategoryEncoding(50, "count")(x[..., 0]),
}


@cases(ON_INTEGERS)
def test_integer_tensors(tmp_path, version, name):
    keras = framework(version)
    x = keras.Input((4, 4, 2), dtype="int32")
    model = keras.Model(x, keras.layers.Rescaling(1.0)(ON_INTEGERS[name](keras, x)))
    inputs = [np.random.default_rng(0).integers(0, 50, (2, 4, 4, 2), np.int32)]
    assert_converts(save(model, tmp_path / "m.keras"), inputs, predict(model, inputs), targets=())


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("frozen", ["forward_layer", "backward_layer"])
def test_a_frozen_direction(tmp_path, version, frozen):
    keras = framework(version)
    both = keras.layers.Bidirectional(keras.layers.LSTM(2))
    model, inputs = build(keras, both, (5, 3))
    getattr(both, frozen).trainable = False
    assert_converts(save(model, tmp_path / "m.h5"), inputs, predict(model, inputs), targets=())


def test_a_users_function_with_the_name_of_an_activation_is_refused(tmp_path):
    keras = framework(3)

    def relu(x):
        return 2 * x

    model, _ = build(keras, keras.layers.Dense(2, activation=relu), (3,))
    with pytest.raises(tensorferry.UnsupportedError, match="relu' is custom code"):
        tensorferry.load(save(model, tmp_path / "m.keras"))


def test_a_convolution_keeps_its_name_when_a_batch_norm_is_folded_into_it(tmp_path):
    layers = framework(3).layers

    def model(x):
        for name in ("first", "second"):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, name=name)(x)))
        return x

    graph = tensorferry.load(save(build(framework(3), model, (8, 8, 3))[0], tmp_path / "m.keras"))
    for kept, other in (("first", "second"), ("second", "first")):
        found = tensorferry.quantize(graph, calibration=normal(8, 8, 8, 3), keep_float=[kept]).layers
        assert ("weight" in found[kept].parameters, "weight" in found[other].parameters) == (False, True)


@pytest.mark.parametrize("kind", ["Conv2D", "BatchNormalization"])
def test_a_channels_last_example_is_found_in_itself(tmp_path, kind):
    keras = framework(3)
    layer = keras.layers.Conv2D(4, 3, activation="relu") if kind == "Conv2D" else keras.layers.BatchNormalization()
    path = save(build(keras, layer, (6, 6, 3))[0], tmp_path / "m.keras")
    assert len(find(tensorferry.load(path), pattern_from(path))) == 1
