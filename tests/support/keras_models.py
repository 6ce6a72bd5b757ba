"""Keras models for the tests: built in the real Keras, or written by hand where Keras would not write them."""

import json
import warnings
from typing import NamedTuple

import h5py
import numpy as np
import pytest

import tensorferry

from support import assert_close, normal, run_onnx, run_tflite

SUFFIXES = {2: ".h5", 3: ".keras"}


def framework(version):
    """tf_keras for 2, and keras for 3."""
    pytest.importorskip("tensorflow")
    keras = pytest.importorskip("tf_keras" if version == 2 else "keras")
    keras.utils.set_random_seed(0)
    return keras


class Tokens(NamedTuple):
    """An input of integers below 9, where 0 is padding: at the end, at the start, in the middle, and throughout."""

    steps: int | None = 5

    def sample(self):
        return np.array([[3, 1, 8, 0, 0], [0, 0, 2, 7, 4], [5, 0, 6, 0, 1], [0, 0, 0, 0, 0]], np.int32)


def randomize(model):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(weight.dtype) and not weight.name.partition(":")[0].endswith(("_min", "_max", "mask")):
            numbers = rng.uniform(-0.6, 0.6, weight.shape)
            weight.assign(numbers + 1 if "variance" in weight.name else numbers)
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def build(keras, function, *shapes):
    """The model of `function(*tensors)` with random weights, and inputs for it. An open size is 5 in them."""
    tensors = [keras.Input(tuple(s), dtype="int32" if isinstance(s, Tokens) else None) for s in shapes]
    model = keras.Model(tensors if len(tensors) > 1 else tensors[0], function(*tensors))
    batch = 4 if any(isinstance(shape, Tokens) for shape in shapes) else 2
    inputs = [
        shape.sample() if isinstance(shape, Tokens) else normal(batch, *(size or 5 for size in shape), seed=seed)
        for seed, shape in enumerate(shapes)
    ]
    return randomize(model), inputs


def save(model, path):
    with warnings.catch_warnings(action="ignore"):
        model.save(str(path))
    return path


def predict(model, inputs):
    import tensorflow as tf

    tensors = [tf.constant(x) for x in inputs]
    with warnings.catch_warnings(action="ignore"):
        given = tf.nest.pack_sequence_as(model.input, tensors) if len(tensors) > 1 else tensors[0]
        return [np.asarray(y) for y in tf.nest.flatten(model(given, training=False))]


def assert_converts(path, inputs, expected, targets=("onnx", "tflite"), tolerance=1e-4):
    """ONNX keeps the open sizes, and TFLite gets those of `inputs`."""
    written = tensorferry.convert(path, path.with_name("out.onnx"), verify=False)
    assert_close(run_onnx(path.with_name("out.onnx"), inputs), expected, tolerance)
    if "tflite" in targets:
        shapes = {value.name: x.shape for value, x in zip(written.graph.inputs, inputs, strict=True)}
        tensorferry.convert(path, path.with_name("out.tflite"), inputs=shapes, verify=False)
        assert_close(run_tflite(path.with_name("out.tflite"), inputs), expected, tolerance)


def check(keras, path, function, *shapes, **how):
    """A model computes in ONNX Runtime and LiteRT what it does in Keras."""
    model, inputs = build(keras, function, *shapes)
    assert_converts(save(model, path), inputs, predict(model, inputs), **how)
    return model


def cases(table):
    """Parametrize by version and case. A name that ends in "@2" or "@3" is for that version only."""
    chosen = [(version, name) for name in table for version in (2, 3) if name.partition("@")[2] in ("", str(version))]
    return pytest.mark.parametrize(("version", "name"), chosen)


def layer(kind, name, inputs=(), **config):
    """A layer as Keras 2 describes it, called once on the layers `inputs`."""
    nodes = [[[source, 0, 0, {}] for source in inputs]] if inputs else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": nodes}


def network(shape, *layers, name="model"):
    """A model from the input "x" to the last of `layers`."""
    first = layer("InputLayer", "x", batch_input_shape=[None, *shape], dtype="float32")
    config = {"layers": [first, *layers], "input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Model", "name": name, "config": {"name": name, **config}}


def write_h5(path, config, weights=None, version="2.4.0", backend="tensorflow"):
    """`weights` is {layer: {weight name: array}}."""
    with h5py.File(path, "w") as file:
        text = config if isinstance(config, str) else json.dumps(config)
        file.attrs.update(model_config=text, keras_version=version, backend=backend)
        file.create_group("model_weights").attrs["layer_names"] = list(weights or ())
        for owner, arrays in (weights or {}).items():
            group = file["model_weights"].create_group(owner)
            group.attrs["weight_names"] = list(arrays)
            for name, array in arrays.items():
                group[name] = array
    return path
