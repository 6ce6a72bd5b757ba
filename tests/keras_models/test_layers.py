"""Layers against the real Keras 2 and Keras 3. Each case is `function(layers, *tensors)` and its input shapes."""

import random

import numpy as np
import pytest

from support.keras_models import SUFFIXES, cases, check, framework

IMAGE, STEPS, VOLUME = (7, 6, 4), (6, 4), (4, 5, 4, 2)
FIRST = {"data_format": "channels_first"}
ACTIVATIONS = "elu exponential gelu hard_sigmoid mish relu selu sigmoid softmax softplus softsign swish tanh".split()  # noqa: SIM905
NEWER_ACTIVATIONS = """celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 soft_shrink
    sparse_plus sparse_sigmoid squareplus tanh_shrink""".split()  # noqa: SIM905
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")


def each(*makers):
    """Several layers side by side on one input."""
    return lambda layers, x: [made(x) for make in makers for made in np.ravel(make(layers))]


LAYERS = {
    "activations": (lambda L, x: [L.Activation(name)(x * 3) for name in ACTIVATIONS], STEPS),
    "newer activations@3": (lambda L, x: [L.Activation(name)(x * 3) for name in NEWER_ACTIVATIONS], STEPS),
    "activation layers": (
        each(
            lambda L: [L.ReLU(0.5), L.ReLU(0.7, 0.1), L.ReLU(0.9, 0.2, 0.3), L.ReLU(None, 0.0, 0.3), L.LeakyReLU()],
            lambda L: [L.ELU(0.6), L.PReLU(), L.PReLU(shared_axes=[1, 2]), L.Softmax(1), L.Softmax([1, 2])],
            lambda L: L.Dense(3, activation=L.LeakyReLU(0.1)),
        ),
        IMAGE,
    ),
    "older layers@2": (
        each(lambda L: [L.ThresholdedReLU(0.3), L.LocallyConnected2D(3, (2, 3), (2, 1)), L.RandomCrop(4, 5)]),
        IMAGE,
    ),
    "locally connected@2": (each(lambda L: L.LocallyConnected1D(3, 2, 2, activation="relu")), STEPS),
    "training only": (
        each(
            lambda L: [L.Dropout(0.5), L.SpatialDropout2D(0.5), L.GaussianNoise(1), L.GaussianDropout(0.2)],
            lambda L: [L.RandomFlip(), L.RandomRotation(0.2), L.RandomZoom(0.2), L.ActivityRegularization(0.1)],
        ),
        IMAGE,
    ),
    "convolution 1d": (
        each(
            lambda L: [L.Conv1D(3, 3, padding="causal", dilation_rate=2), L.Conv1D(4, 2, 2, "same", groups=2)],
            lambda L: [L.DepthwiseConv1D(3, 2, "same", 2), L.SeparableConv1D(3, 2, 2, depth_multiplier=2)],
            lambda L: [
                L.Conv1DTranspose(2, 3, 2, "same", 1),
                L.MaxPooling1D(3, 2, "same"),
                L.AveragePooling1D(3, 1, "same"),
            ],
        ),
        STEPS,
    ),
    "convolution 3d": (
        each(
            lambda L: [L.Conv3D(3, (2, 3, 1), (1, 2, 1), "same"), L.Conv3DTranspose(2, 2, 2), L.MaxPooling3D()],
            lambda L: [L.AveragePooling3D(3, 2, "same"), L.GlobalMaxPooling3D(), L.UpSampling3D((1, 2, 3))],
            lambda L: [L.ZeroPadding3D((1, 0, 2)), L.Cropping3D(((1, 0), (0, 2), (1, 1)))],
        ),
        VOLUME,
    ),
    "open sizes": (
        each(
            lambda L: [L.Conv2D(3, 3, 2, "same"), L.Conv2DTranspose(2, 3, 2, "same"), L.MaxPooling2D(3, 2, "same")],
            lambda L: [L.UpSampling2D(interpolation="bilinear"), L.GlobalAveragePooling2D(), L.Flatten()],
            lambda L: [
                L.Reshape((-1, 2)),
                L.Resizing(3, 4),
                L.GroupNormalization(2),
                L.Conv2D(2, 2, 1, "same", dilation_rate=2),
            ],
        ),
        (None, None, 4),
    ),
    "channels first": (
        each(
            lambda L: [L.Flatten(**FIRST), L.ZeroPadding2D((1, 2), **FIRST), L.Cropping2D(1, **FIRST)],
            lambda L: [L.UpSampling2D(**FIRST), L.GlobalAveragePooling2D(keepdims=True, **FIRST)],
            lambda L: [L.BatchNormalization(1), L.GroupNormalization(7, 1), L.GlobalMaxPooling2D(**FIRST)],
        ),
        IMAGE,
    ),
    "channels first windows@3": (
        each(lambda L: [L.Conv2D(3, 2, 2, "same", **FIRST), L.AveragePooling2D(2, **FIRST), L.Resizing(3, 5, **FIRST)]),
        IMAGE,
    ),
    "adaptive pooling@3": (each(lambda L: [L.AdaptiveAveragePooling2D((3, 4)), L.AdaptiveMaxPooling2D((7, 3))]), IMAGE),
    "reshaping": (
        each(
            lambda L: [L.Permute((2, 1)), L.Reshape((2, -1, 2)), L.ZeroPadding1D((1, 2)), L.Cropping1D((0, 2))],
            lambda L: [L.UpSampling1D(3), L.GlobalMaxPooling1D(keepdims=True), L.Identity()],
        ),
        STEPS,
    ),
    "repeat": (each(lambda L: L.RepeatVector(3)), (4,)),
    "normalization": (
        each(
            lambda L: [L.BatchNormalization(center=False), L.BatchNormalization(2, scale=False, epsilon=0.1)],
            lambda L: [L.LayerNormalization(), L.LayerNormalization([2, 3], scale=False), L.LayerNormalization(1)],
            lambda L: [L.GroupNormalization(2, center=False), L.GroupNormalization(-1), L.UnitNormalization([1, 3])],
        ),
        IMAGE,
    ),
    "older normalization@2": (each(lambda L: [L.BatchNormalization([1, 3]), L.BatchNormalization(renorm=True)]), IMAGE),
    "newer normalization@3": (
        each(
            lambda L: [
                L.RMSNormalization(),
                L.SpectralNormalization(L.Dense(3)),
                L.LayerNormalization(rms_scaling=True),
            ]
        ),
        IMAGE,
    ),
    "preprocessing": (
        each(
            lambda L: [
                L.Rescaling(0.5, -1),
                L.Rescaling([1.0, 2.0, 3.0, 4.0]),
                L.Normalization(),
                L.Normalization(None),
            ],
            lambda L: [L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True), L.Normalization(1)],
            lambda L: [L.CenterCrop(4, 3), L.CenterCrop(9, 4), L.Resizing(4, 9, crop_to_aspect_ratio=True)],
        ),
        IMAGE,
    ),
    "pipeline@3": (each(lambda L: L.Pipeline([L.Rescaling(2.0), L.RandomFlip(), L.Dense(2)])), IMAGE),
    "bins": (
        lambda L, x: [
            bins := L.Discretization([-0.5, 0.0, 0.7])(x),
            *(L.CategoryEncoding(4, mode)(bins) for mode in ("multi_hot", "count")),
        ],
        (5,),
    ),
    "resizing": (
        each(
            lambda L: [L.Resizing(11, 4, method) for method in INTERPOLATIONS],
            lambda L: [L.UpSampling2D((2, 3), interpolation=method) for method in INTERPOLATIONS],
        ),
        IMAGE,
    ),
    "older resizing@2": (each(lambda L: [L.Resizing(3, 8, m) for m in ("area", "gaussian", "mitchellcubic")]), IMAGE),
    "newer resizing@3": (
        each(lambda L: [L.Resizing(3, 4, antialias=True), L.Resizing(4, 9, pad_to_aspect_ratio=True, fill_value=2.0)]),
        IMAGE,
    ),
    "merging": (
        lambda L, x, y, z: [
            *(kind()([x, y, z]) for kind in (L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum)),
            L.Subtract()([x, y]),
            L.Concatenate(1)([x, y]),
        ],
        *(STEPS, STEPS, (4,)),
    ),
    "dot": (
        lambda L, x, y, z: [
            L.Dot(2)([x, x]),
            L.Dot(1, True)([x, x]),
            L.Dot(-1)([y, y]),
            L.Dot((2, 1))([x, y]),
            L.Dot((3, 2))([z, x]),
        ],
        *(STEPS, (4,), IMAGE),
    ),
    "einsum": (
        each(
            lambda L: L.EinsumDense("abc,cd->abd", (None, 3), "relu", "d"),
            lambda L: L.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="de"),
            lambda L: L.EinsumDense("...c,cd->...d", 3),
        ),
        STEPS,
    ),
    "time distributed": (
        each(lambda L: [L.TimeDistributed(inner) for inner in (L.Conv2D(2, 2), L.Flatten(), L.BatchNormalization())]),
        VOLUME,
    ),
    "attention": (
        lambda L, q, v: [
            L.Attention(use_scale=True)([q, v]),
            *L.Attention(True, "concat")([q, v, v * 2], return_attention_scores=True),
            L.AdditiveAttention()([q, q], use_causal_mask=True),
        ],
        *(STEPS, (3, 4)),
    ),
    "multi-head attention": (
        lambda L, q, v: [
            *L.MultiHeadAttention(2, 3, 5, output_shape=(2, 3))(q, v, return_attention_scores=True),
            L.MultiHeadAttention(3, 2, use_bias=False)(query=q, value=q, key=q * 2, use_causal_mask=True),
        ],
        *((None, 4), (3, 2)),
    ),
    "attention over axes": (
        lambda L, x: [L.MultiHeadAttention(2, 3, attention_axes=axes)(x, x) for axes in (None, (1,), (2,))],
        (3, 5, 4),
    ),
    "newer attention@3": (
        lambda L, q, v: [
            L.GroupQueryAttention(3, 4, 2)(q, v),
            L.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(q, q),
        ],
        *(STEPS, (3, 4)),
    ),
}


@cases(LAYERS)
def test_layers(tmp_path, version, name):
    keras, (function, *shapes) = framework(version), LAYERS[name]
    check(keras, tmp_path / f"m{SUFFIXES[version]}", lambda *xs: function(keras.layers, *xs), *shapes)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("seed", range(2))
def test_windows_with_random_settings(tmp_path, version, seed):
    keras, rng = framework(version), random.Random(seed)
    layers = keras.layers

    def pair(high):
        return rng.randint(1, high), rng.randint(1, high)

    def window(is_square=False):
        steps = (rng.randint(1, 3),) * 2 if is_square else pair(3)
        stepping = {"strides": steps} if rng.random() < 0.7 else {"dilation_rate": pair(2)}
        return {
            "kernel_size": pair(4),
            "padding": rng.choice(["same", "valid"]),
            "use_bias": rng.random() < 0.5,
            **stepping,
        }

    def transposed():
        strides, kernel, padding = pair(3), pair(4), rng.choice(["same", "valid"])
        extra = [rng.randrange(step) for step in strides] if padding == "valid" and rng.random() < 0.5 else None
        return layers.Conv2DTranspose(2, kernel, strides, padding, output_padding=extra)

    makers = [
        lambda: layers.Conv2D(3, **window()),
        lambda: layers.DepthwiseConv2D(depth_multiplier=rng.randint(1, 2), **window(True)),
        lambda: layers.SeparableConv2D(3, depth_multiplier=rng.randint(1, 2), **window(True)),
        lambda: rng.choice([layers.MaxPooling2D, layers.AveragePooling2D])(
            pair(4), pair(3), rng.choice(["same", "valid"])
        ),
        transposed,
    ]
    check(keras, tmp_path / "m.h5", lambda x: [make()(x) for make in makers * 4], (9, 8, 2))
