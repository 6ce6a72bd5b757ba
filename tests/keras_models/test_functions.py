"""TensorFlow's functions in Keras 2, and keras.ops in Keras 3, applied to the tensors of a model."""

import base64

import numpy as np
import pytest

from support import normal
from support.keras_models import assert_converts, check, framework, layer, network, write_h5

IMAGE = (4, 6, 4)


def operators(x, y):
    return [
        x + y,
        2 - x,
        x * np.arange(4, dtype=np.float32),
        1 / (abs(y) + 1),
        x**2,
        -x,
        x // 0.3,
        x % 0.7,
        x > y,
        x <= 0,
    ]


def indexing(x, y):
    return [x[:, 1], x[..., ::-1], x[:, None, 1:3, ..., -1], x[:, -3:, ::2], y[0]]


def unary(module, names, x):
    return [getattr(module, name)(x) for name in names.split()]


def binary(module, names, x, y):
    return [getattr(module, name)(x, y) for name in names.split()]


def reductions(module, names, x):
    hows = ({}, {"axis": 1}, {"axis": [1, -1], "keepdims": True})
    return [getattr(module, name)(x, **how) for name in names.split() for how in hows]


TF = {
    "operators": lambda tf, x, y: [*operators(x, y), (x > 0) & (y > 0), ~(x > 0) | (y > 0)],
    "indexing": lambda tf, x, y: [*indexing(x, y), x[:, : tf.shape(y)[1] - 1]],
    "elementwise": lambda tf, x, y: [
        *unary(tf.math, "abs ceil cos erf exp expm1 floor log_sigmoid round sigmoid sign sin softplus square tanh", x),
        *unary(tf.math, "log log1p reciprocal rsqrt sqrt", tf.abs(x) + 0.1),
        *unary(tf.nn, "elu gelu leaky_relu log_softmax relu relu6 selu silu softmax softsign", x),
        *binary(tf.math, "add atan2 divide_no_nan maximum minimum multiply squared_difference subtract", x, y),
        tf.nn.leaky_relu(x, 0.1),
        tf.nn.softmax(x, 1),
        tf.nn.bias_add(x, [1.0, 2.0, 3.0, 4.0]),
        tf.clip_by_value(x, -0.5, 0.2),
        tf.where(x > 0, x, 0.5),
        tf.cast(x * 3, "int32"),
        tf.add_n([x, y, x]),
        tf.stop_gradient(tf.identity(x)),
    ],
    "reductions": lambda tf, x, y: [
        *reductions(tf.math, "reduce_sum reduce_mean reduce_max reduce_std reduce_logsumexp", x),
        *reductions(tf.math, "reduce_any", x > 2),
        tf.math.l2_normalize(x, -1),
        tf.norm(x, axis=2),
        tf.argmax(x, -1),
        tf.argmin(x, 1, "int32"),
        tf.cumsum(x, 1, reverse=True),
        *tf.math.top_k(x, 2),
        *tf.nn.moments(x, [1, 2]),
        tf.matmul(x, y, transpose_b=True),
        tf.tensordot(x, np.ones((6, 3), np.float32), [[2], [0]]),
    ],
    "movement": lambda tf, x, y: [
        tf.concat([x, y], 2),
        tf.stack([x, y], -1),
        *tf.unstack(x, axis=1)[1:3],
        *tf.split(x, 2, -1),
        *tf.split(x, [1, -1], 2),
        tf.reshape(x, (-1, 8, 12)),
        tf.reshape(x, [tf.shape(x)[0], -1]),
        tf.transpose(x, (0, 2, 3, 1)),
        tf.squeeze(tf.expand_dims(x, 1), 1),
        tf.tile(x, (1, 2, 1, 1)),
        tf.repeat(x, 2, 2),
        tf.reverse(x, [1]),
        tf.roll(x, [1, -2], [1, 2]),
        tf.slice(x, [0, 1, 2, 0], [-1, 2, 3, -1]),
        tf.gather(x, [3, 0], axis=2),
        *(
            tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], mode, 0.5 * (mode == "CONSTANT"))
            for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ),
        tf.one_hot(tf.argmax(x, -1), 5),
        tf.zeros_like(x) + tf.ones(tf.shape(y)),
        tf.range(tf.shape(x)[0]),
    ],
    "images": lambda tf, x, y: [
        tf.image.resize(x, (5, 9)),
        tf.image.resize(x, tf.shape(y)[1:3] * 2, "nearest"),
        tf.image.resize(x, (3, 3), "bicubic", antialias=True),
        tf.compat.v1.image.resize_bilinear(x, (7, 7), align_corners=True),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.nn.max_pool2d(x, 3, 2, "SAME"),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
    ],
}

OPS = {
    "operators": lambda ops, x, y: [*operators(x, y), (x > 0) & (y > 0), ops.cast(x * 3, "int32") * 0.5],
    "indexing": lambda ops, x, y: indexing(x, y),
    "elementwise": lambda ops, x, y: [
        *unary(ops, "abs arctan ceil cos erf exp exp2 floor round sign square tanh trunc stop_gradient", x),
        *unary(ops, "log log1p log2 log10 reciprocal rsqrt sqrt", ops.abs(x) + 0.1),
        *unary(
            ops, "celu elu gelu glu hard_sigmoid hard_silu leaky_relu log_softmax relu6 selu silu softmax squareplus", x
        ),
        *binary(ops, "add arctan2 divide_no_nan hypot maximum minimum not_equal subtract", x, y),
        ops.gelu(x, approximate=False),
        ops.softmax(x, 1),
        ops.round(x, 1),
        ops.clip(x, -0.5, 0.2),
        ops.where(x > 0, x, 0.5),
    ],
    "reductions": lambda ops, x, y: [
        *reductions(ops, "sum mean min var std logsumexp", x),
        *reductions(ops, "all", x > -2),
        ops.normalize(x),
        ops.norm(x, axis=2),
        ops.argmax(x, -1),
        ops.cumsum(x, 1),
        *ops.top_k(x, 2),
        ops.matmul(x, ops.swapaxes(y, 2, 3)),
        ops.einsum("bhwc,bhvc->bwv", x, y),
        ops.dot(x, np.ones((4, 3), np.float32)),
    ],
    "movement": lambda ops, x, y: [
        ops.concatenate([x, y], 2),
        ops.stack([x, y], -1),
        *ops.unstack(x, axis=1)[1:3],
        *ops.split(x, 2, -1),
        *ops.split(x, [1, 4], 2),
        ops.reshape(x, (-1, 8, 12)),
        ops.transpose(x, (0, 2, 3, 1)),
        ops.moveaxis(x, 1, -1),
        ops.squeeze(ops.expand_dims(x, 1), 1),
        ops.tile(x, (2, 1, 1)),
        ops.repeat(x, 2, 2),
        ops.flip(x, 1),
        ops.roll(x, 2, 2),
        ops.take(x, [3, -1], axis=2),
        ops.take_along_axis(x, ops.argmax(y, -1, keepdims=True), -1),
        *(ops.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], mode) for mode in ("constant", "reflect", "symmetric")),
        ops.one_hot(ops.argmax(x, -1), 5),
        ops.zeros_like(x) + ops.full_like(y, 2),
        ops.tril(x),
    ],
    "images": lambda ops, x, y: [
        ops.image.resize(x, (5, 9)),
        ops.image.extract_patches(x, (2, 3)),
        ops.depth_to_space(x, 2),
        ops.max_pool(x, 2),
        ops.average_pool(x, 3, 2, "same"),
    ],
}


@pytest.mark.parametrize("name", TF)
def test_tensorflow_functions(tmp_path, name):
    tf = pytest.importorskip("tensorflow")
    check(framework(2), tmp_path / "m.h5", lambda x, y: TF[name](tf, x, y), IMAGE, IMAGE)


@pytest.mark.parametrize("name", OPS)
def test_keras_ops(tmp_path, name):
    keras = framework(3)
    check(keras, tmp_path / "m.keras", lambda x, y: OPS[name](keras.ops, x, y), IMAGE, IMAGE)


@pytest.mark.parametrize(("version", "suffix"), [(2, ".keras"), (3, ".h5")])
def test_functions_in_the_other_kind_of_file(tmp_path, version, suffix):
    keras = framework(version)
    add = keras.layers.Add()
    check(keras, tmp_path / f"m{suffix}", lambda x, y: [add([x + y, 2 * y]), x[:, 1:, :, 0]], IMAGE, IMAGE)


def test_graph_nodes_of_early_tensorflow_2(tmp_path):
    def node(name, op, inputs, constants, **attrs):
        count = len(inputs) + len(constants)
        definition = {
            "name": op,
            "op": op,
            "input": [f"in{i}" for i in range(count)],
            "attr": {"T": {"type": "DT_FLOAT"}, **attrs},
        }
        return layer("TensorFlowOpLayer", name, inputs, node_def=definition, constants=constants)

    reflect = {"s": base64.b64encode(b"REFLECT").decode()}
    config = network(
        IMAGE,
        node("minus", "Sub", ["x"], {"0": 1.5}),
        node("pad", "MirrorPad", ["minus"], {"1": [[0, 0], [1, 1], [0, 0], [0, 0]]}, mode=reflect),
        node("mean", "Mean", ["pad"], {"1": [1]}, keep_dims={"b": True}),
        node("join", "ConcatV2", ["mean", "x"], {"2": 1}, N={"i": "2"}),
    )
    x = normal(2, *IMAGE)
    mean = np.pad(1.5 - x, [(0, 0), (1, 1), (0, 0), (0, 0)], "reflect").mean(1, keepdims=True)
    assert_converts(write_h5(tmp_path / "m.h5", config, version="2.2.4-tf"), [x], [np.concatenate([mean, x], 1)])
