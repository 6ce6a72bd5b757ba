"""Recurrent layers, masks and state, against the real Keras 2 and Keras 3."""

import numpy as np
import onnxruntime
import pytest

import tensorferry

from support import assert_close, normal, onnx_ops, run_tflite, tflite_ops
from support.keras_models import (
    SUFFIXES,
    Tokens,
    assert_converts,
    build,
    cases,
    check,
    framework,
    layer,
    network,
    predict,
    randomize,
    save,
    write_h5,
)

STEPS, ALL = (3, 4), {"return_sequences": True, "return_state": True}
SEQUENCE = {"return_sequences": True}


def embedded(function):
    return lambda L, tokens, *rest: function(L, L.Embedding(9, 4, mask_zero=True)(tokens), *rest)


SEQUENCES = {
    "cells": (
        lambda L, x: [
            *L.LSTM(2, **ALL)(x),
            *L.GRU(2, go_backwards=True, **ALL)(x),
            L.GRU(3, reset_after=False, use_bias=False)(x),
            L.SimpleRNN(2, "relu")(x),
        ],
        (None, 4),
    ),
    "activations": (
        lambda L, x: [
            L.LSTM(2, "linear", "hard_sigmoid")(x),
            L.GRU(2, "softsign", "hard_sigmoid", reset_after=False)(x),
            *(kind(2, "swish", **SEQUENCE)(x) for kind in (L.LSTM, L.GRU, L.SimpleRNN)),
            L.GRU(2, "elu", reset_after=False)(x),
        ],
        STEPS,
    ),
    "initial state": (
        lambda L, x, h: [
            L.LSTM(2)(x, initial_state=[h, h * 2]),
            L.GRU(2, "gelu")(x, initial_state=h),
            *L.Bidirectional(L.GRU(2, **ALL))(x, initial_state=[h, h * 3]),
        ],
        *(STEPS, (2,)),
    ),
    "bidirectional": (
        lambda L, x: [
            *(L.Bidirectional(L.SimpleRNN(2, **SEQUENCE), mode)(x) for mode in ("sum", "mul", "ave")),
            *L.Bidirectional(L.LSTM(2), None)(x),
            L.Bidirectional(L.GRU(2), backward_layer=L.LSTM(3, go_backwards=True))(x),
        ],
        STEPS,
    ),
    "stacked cells": (
        lambda L, x: [L.RNN(L.GRUCell(2))(x), L.RNN([L.LSTMCell(3), L.GRUCell(2), L.LSTMCell(2)], **SEQUENCE)(x)],
        STEPS,
    ),
    "time major@2": (lambda L, x: L.LSTM(2, time_major=True, **SEQUENCE)(x), STEPS),
    "convolutional": (lambda L, x: [*L.ConvLSTM2D(2, 2, **ALL)(x), L.ConvLSTM2D(2, 3, 2, "same")(x)], (3, 5, 4, 2)),
    "masked": (
        embedded(
            lambda L, x: [
                *L.LSTM(2, **ALL)(L.Dropout(0.1)(L.Dense(3)(x))),
                L.GRU(2, go_backwards=True)(L.SimpleRNN(3, **SEQUENCE)(x)),
                L.Bidirectional(L.LSTM(2, **SEQUENCE))(x),
            ]
        ),
        Tokens(None),
    ),
    "masked with a state": (
        embedded(
            lambda L, x, h: [*L.GRU(2, **ALL)(x, initial_state=h), *L.LSTM(2, "elu", **ALL)(x, initial_state=[h, h])]
        ),
        *(Tokens(), (2,)),
    ),
    "mask that ends": (
        embedded(
            lambda L, x: [L.LSTM(2)(L.Conv1D(2, 1)(x)), L.GRU(2)(x * 2), L.GRU(2)(L.TimeDistributed(L.Dense(2))(x))]
        ),
        Tokens(),
    ),
    "merged masks": (
        embedded(
            lambda L, x, y: [
                L.SimpleRNN(2)(merge([x, other]))
                for other, axes in ((y, [-1]), (L.Masking(0.0)(L.ReLU(threshold=0.8)(y)), [-1, 1]))
                for merge in (L.Add(), L.Multiply(), *map(L.Concatenate, axes))
            ]
        ),
        *(Tokens(), (5, 4)),
    ),
    "masking": (
        lambda L, x: [y := L.Masking(0.5)(L.ReLU(0.5)(x + 1)), L.GlobalAveragePooling1D()(y), L.LSTM(2)(y)],
        (8, 2),
    ),
    "masked transformer": (
        embedded(
            lambda L, x: [
                y := L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 3)(x, x)])),
                z := L.MultiHeadAttention(2, 3, dropout=0.1)(y, y, use_causal_mask=True),
                L.SimpleRNN(2)(z),
            ]
        ),
        Tokens(),
    ),
    "masked cross attention": (
        embedded(lambda L, x, y: L.MultiHeadAttention(2, 3, dropout=0.1)(y, x)),
        *(Tokens(), STEPS),
    ),
    "masked attention": (
        embedded(lambda L, x, y: [L.Attention()([x, x]), L.AdditiveAttention()([y, x])]),
        *(Tokens(), STEPS),
    ),
}


@cases(SEQUENCES)
def test_sequences(tmp_path, version, name):
    keras, (function, *shapes) = framework(version), SEQUENCES[name]
    check(keras, tmp_path / f"m{SUFFIXES[version]}", lambda *xs: function(keras.layers, *xs), *shapes)


@pytest.mark.parametrize("version", [2, 3])
def test_masks_pass_through_nested_models(tmp_path, version):
    keras = framework(version)
    layers = keras.layers
    encoder = keras.Sequential(
        [keras.Input((5,), dtype="int32"), layers.Embedding(9, 4, mask_zero=True), layers.Dense(3)]
    )
    decoder = keras.Sequential([keras.Input((5, 3)), layers.Dense(2), layers.GRU(2)])
    check(keras, tmp_path / "m.h5", lambda tokens: decoder(encoder(tokens)), Tokens())


def test_the_length_stays_open_in_tflite(tmp_path):
    keras, path = framework(3), tmp_path / "m.tflite"

    def stacked(layers, x):
        return layers.GRU(2, go_backwards=True)(layers.Bidirectional(layers.LSTM(3, **SEQUENCE))(x))

    model, _ = build(keras, lambda tokens: embedded(stacked)(keras.layers, tokens), Tokens(None))
    tensorferry.convert(save(model, tmp_path / "m.keras"), path)
    assert tflite_ops(path).count("WHILE") == 3
    for shape in ((1, 7), (3, 2)):
        tokens = np.random.default_rng(0).integers(0, 4, shape, np.int32)
        assert_close(run_tflite(path, [tokens]), predict(model, [tokens]))


def test_a_masked_lstm_stays_one_operator(tmp_path):
    keras = framework(3)
    check(
        keras,
        tmp_path / "m.keras",
        lambda x: embedded(lambda L, y: L.LSTM(2)(y))(keras.layers, x),
        Tokens(),
        targets=(),
    )
    assert onnx_ops(tmp_path / "out.onnx").count("LSTM") == 1


@pytest.mark.parametrize(("version", "masks"), [("2.15.0", 2), ("3.15.0", 2), ("3.16.0", 1)])
def test_the_saving_version_decides_whether_a_mask_passes_a_recurrent_layer(tmp_path, version, masks):
    cell = {"kernel": normal(2, 2), "recurrent_kernel": normal(2, 2), "bias": normal(2)}
    config = network(
        (None, 2),
        layer("Masking", "masking", ["x"], trainable=True),
        layer("SimpleRNN", "first", ["masking"], units=2, trainable=True, **SEQUENCE),
        layer("SimpleRNN", "second", ["first"], units=2, trainable=True),
    )
    graph = tensorferry.load(write_h5(tmp_path / "m.h5", config, {"first": cell, "second": cell}, version))
    assert sum(node.op == "RNN" and node.argument(4) is not None for node in graph.nodes) == masks


@pytest.mark.parametrize("kind", ["Maximum", "Minimum"])
def test_an_extreme_leaves_out_what_is_masked(tmp_path, kind):
    keras = framework(3)

    def extreme(layers, y):
        return getattr(layers, kind)()([y, y * 2 + 0.1, layers.Dense(y.shape[-1])(y)])

    check(keras, tmp_path / "m.keras", lambda x: embedded(extreme)(keras.layers, x), Tokens())


@pytest.mark.parametrize("version", [2, 3])
def test_a_nested_model_gives_an_output_and_is_called_again(tmp_path, version):
    keras, x = framework(version), normal(2, 3)
    inner, outer = keras.Input((3,)), keras.Input((3,))
    nested = keras.Model(inner, keras.layers.Dense(3)(inner))
    first = nested(outer)
    model = randomize(keras.Model(outer, [first, keras.layers.ReLU()(nested(first))]))
    assert_converts(save(model, tmp_path / f"m{SUFFIXES[version]}"), [x], predict(model, [x]))


@pytest.mark.parametrize("version", [2, 3])
def test_stateful_layers_carry_their_state(tmp_path, version):
    keras = framework(version)
    layers, x = keras.layers, normal(2, 3, 4)
    stack = [layers.LSTM(3, stateful=True, **SEQUENCE), layers.Bidirectional(layers.GRU(2, stateful=True))]
    model = randomize(keras.Sequential([keras.Input((3, 4), batch_size=2), *stack]))
    path = save(model, tmp_path / f"m{SUFFIXES[version]}")
    for item in stack:
        item.reset_states()
    first, second = predict(model, [x]), predict(model, [x])
    assert np.abs(first[0] - second[0]).max() > 1e-3

    tensorferry.convert(path, tmp_path / "m.tflite")
    assert_close(run_tflite(tmp_path / "m.tflite", [x], calls=2), second)

    assert len(tensorferry.convert(path, tmp_path / "m.onnx").graph.state) == 4
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: x})[:1], first)


def test_a_stateful_layer_with_an_open_batch_is_refused(tmp_path):
    weights = {"rnn": {"kernel": normal(4, 2), "recurrent_kernel": normal(2, 2), "bias": normal(2)}}
    config = network(STEPS, layer("SimpleRNN", "rnn", ["x"], units=2, stateful=True))
    with pytest.raises(tensorferry.UnsupportedError, match="stateful"):
        tensorferry.load(write_h5(tmp_path / "m.h5", config, weights))


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_weights_are_read_as_keras_converts_them(tmp_path, kind, gates):
    keras = framework(2)
    from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

    arrays = {"kernel": normal(4, 3 * gates), "recurrent_kernel": normal(3, 3 * gates), "bias": normal(6 * gates)}
    model, inputs = build(keras, getattr(keras.layers, kind)(3), STEPS)
    model.layers[1].set_weights(preprocess_weights_for_loading(model.layers[1], list(arrays.values())))
    path = write_h5(tmp_path / "m.h5", network(STEPS, layer(f"CuDNN{kind}", "rnn", ["x"], units=3)), {"rnn": arrays})
    assert_converts(path, inputs, predict(model, inputs), targets=())
