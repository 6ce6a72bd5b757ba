"""Each rule on a graph that it must rewrite, and on a near miss that it must leave alone."""

import math

import numpy as np
import pytest

from tensorferry.execute.samples import random_samples
from tensorferry.ir import Quantization, Value
from tensorferry.rewrite import apply_rules, rules_in
from tensorferry.rewrite.engine.journal import journal
from tensorferry.rewrite.rules import (
    activations,
    arithmetic,
    identities,
    linear,
    normalization,
    padding,
    quantized,
    resizing,
    shapes,
    shuffles,
)
from tensorferry.rewrite.simplify import simplify

from support import assert_close, evaluate, graph_of, normal, ops
from support.edges import misses_at_edges

RULES = {
    item.name: item
    for item in rules_in(
        activations, arithmetic, identities, linear, normalization, padding, quantized, resizing, shapes, shuffles
    )
}
IMAGE = (2, 4, 6, 6)
W, BIAS, CHANNELS = normal(4, 4, 3, 3), normal(4), normal(4, 1, 1)
FINE, COARSE = Quantization(0.05, 3, np.int8), Quantization(0.2, 0, np.int8)
POOL = {"kernel_shape": (3, 3)}
BORDER = [(0, 0), (0, 0), (1, 1), (0, 1)]


def inner(b, y):
    """`y` as an inner value, since an output needs a node of its own."""
    return b.Sin(y)


def centred(b, x, axes):
    mean = b.ReduceMean(x, axes)
    return mean, b.Sub(x, mean)


def deviation(b, x, axes):
    return b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes), 1e-3))


def layer_norm(b, x, axes, spread_axes):
    difference = centred(b, x, axes)[1]
    return b.Div(difference, deviation(b, difference, spread_axes))


def moments(b, x, gain):
    mean, difference = centred(b, x, [3])
    inverse = b.Reciprocal(deviation(b, difference, [3]))
    factor = b.Mul(inverse, normal(6))
    return b.Add(b.Mul(x, factor), b.Sub(normal(6, seed=1), b.Mul(mean, factor if gain else inverse)))


def tanh_gelu(b, x, cubic):
    curve = b.Tanh(b.Mul(b.Add(x, b.Mul(b.Pow(x, np.float32(3)), cubic)), math.sqrt(2 / math.pi)))
    return b.Mul(b.Mul(x, 0.5), b.Add(curve, 1))


def softmax(b, x, axes):
    powers = b.Exp(x)
    return b.Div(powers, b.ReduceSum(powers, axes))


def rearranged(b, x, cut, perm, shape):
    return b.Reshape(b.Transpose(b.Reshape(x, cut), perm=perm), shape)


def norm(b, x):
    return b.BatchNormalization(x, BIAS, BIAS + 1, BIAS - 1, BIAS**2 + 1)


# For each rule: a function of (b, x, hit), where `hit` is False for the near miss.
CASES = {
    "fuse_clamp": lambda b, x, hit: b.Min(x, 0.5 if hit else CHANNELS),
    "fuse_elu": lambda b, x, hit: b.Where(b.Greater(x, 0 if hit else 1), x, b.Mul(b.Sub(b.Exp(x), 1), 0.7)),
    "fuse_threshold": lambda b, x, hit: b.Where((b.Greater if hit else b.GreaterOrEqual)(x, 0.5), x, 0),
    "fill_with_scalar": lambda b, x, hit: b.Where(b.Greater(x, 0), x, CHANNELS * (not hit)),
    "fuse_prelu": lambda b, x, hit: b.Add(b.Relu(x), b.Mul(b.Clip(x, None, 0 if hit else 1), CHANNELS)),
    "fuse_prelu_from_relus": lambda b, x, hit: b.Sub(b.Relu(x), b.Mul(b.Relu(b.Mul(x, -1 if hit else -2)), CHANNELS)),
    "fuse_prelu_from_abs": lambda b, x, hit: b.Add(b.Relu(x), b.Mul((b.Sub if hit else b.Add)(x, b.Abs(x)), CHANNELS)),
    "fuse_prelu_from_mean": lambda b, x, hit: b.Add(b.Mul(x, 0.6), b.Mul(b.Abs(x), 0.4 if hit else 0.5)),
    "fuse_prelu_from_max": lambda b, x, hit: b.Max(b.Mul(x, 0.2 if hit else 1.2), x),
    "prelu_as_leaky_relu": lambda b, x, hit: b.PRelu(x, [0.1] if hit else CHANNELS),
    "leaky_relu_as_relu": lambda b, x, hit: b.LeakyRelu(x, alpha=0.0 if hit else 0.01),
    "fuse_hard_swish": lambda b, x, hit: b.Mul(b.HardSigmoid(x, alpha=1 / 6 if hit else 0.2), x),
    "fuse_hard_sigmoid": lambda b, x, hit: b.Div(b.Clip(b.Add(x, 3), 0, 6), 6 if hit else 5),
    "fuse_hard_sigmoid_from_line": lambda b, x, hit: b.Clip(b.Add(b.Mul(x, 0.2), 0.5), 0, 1 if hit else 2),
    "fuse_sigmoid": lambda b, x, hit: b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1 if hit else 2)),
    "fuse_swish": lambda b, x, hit: b.Mul(x, b.Sigmoid(x if hit else b.Abs(x))),
    "fuse_mish": lambda b, x, hit: b.Mul(x, b.Tanh((b.Softplus if hit else b.Softsign)(x))),
    "fuse_gelu": lambda b, x, hit: b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5 if hit else 1.4)), 1)), 0.5),
    "fuse_gelu_tanh": lambda b, x, hit: tanh_gelu(b, x, 0.044715 if hit else 0.05),
    "fuse_softmax": lambda b, x, hit: softmax(b, x, [1] if hit else [1, 2]),
    "drop_softmax_shift": lambda b, x, hit: b.Softmax(b.Sub(x, b.ReduceMax(x, [3 if hit else 2]))),
    "merge_affine": lambda b, x, hit: b.Add(b.Mul(b.Sub(x, 1) if hit else x, 3), 2),
    "merge_powers": lambda b, x, hit: b.Pow(b.Pow(x, np.float32(2)), np.float32(2 if hit else 0.5)),
    "power_as_root": lambda b, x, hit: b.Pow(b.Abs(x), np.float32(0.5 if hit else 0.6)),
    "reciprocal_as_division": lambda b, x, hit: b.Mul(x, b.Reciprocal(b.Exp(x if hit else b.ReduceMean(x, [1])))),
    "negation_as_subtraction": lambda b, x, hit: (b.Add if hit else b.Mul)(b.Exp(x), b.Neg(x)),
    "drop_identity": lambda b, x, hit: inner(b, b.Identity(x)) if hit else b.Identity(x),
    "drop_dropout": lambda b, x, hit: inner(b, b.Dropout(x, np.float32(0), np.array(not hit))),
    "drop_cast": lambda b, x, hit: inner(b, b.Cast(x, to=1 if hit else 11)),
    "merge_casts": lambda b, x, hit: inner(b, b.cast(b.cast(x, "float64" if hit else "int32"), "float32")),
    "drop_neutral_operand": lambda b, x, hit: inner(
        b, b.Add(b.ReduceMax(x, [1]), np.zeros((1 if hit else 4, 1, 6), "f"))
    ),
    "drop_double_negation": lambda b, x, hit: inner(b, b.Neg((b.Neg if hit else b.Abs)(x))),
    "drop_lone_operand": lambda b, x, hit: inner(b, b.Sum(*[x] * (1 if hit else 3))),
    "sum_as_add": lambda b, x, hit: b.Sum(*[x] * (2 if hit else 3)),
    "drop_same_shape": lambda b, x, hit: inner(b, b.Reshape(x, [2, 4, 6, 6] if hit else [4, 2, 6, 6])),
    "drop_transpose": lambda b, x, hit: inner(b, b.Transpose(x, perm=(0, 1, 2, 3) if hit else (0, 1, 3, 2))),
    "drop_whole_slice": lambda b, x, hit: inner(
        b, b.Slice(x, [0], [99], [1]) if hit else b.Slice(x, [-1], [-99], [1], [-1])
    ),
    "drop_no_growth": lambda b, x, hit: inner(b, b.Pad(x, [0] * 8 if hit else [0, 0, 0, 1, 0, 0, 0, -1])),
    "drop_unit_pool": lambda b, x, hit: inner(b, b.MaxPool(x, kernel_shape=(1, 1), strides=(1, 1 if hit else 2))),
    "resize_as_standard": lambda b, x, hit: b.Resize2D(
        x,
        np.array([8 if hit else 41, 12]),
        mode="nearest",
        coordinate_transformation_mode="half_pixel",
    ),
    "drop_unit_resize": lambda b, x, hit: inner(b, b.Resize(x, None, np.float32([1, 1, 1, 1 if hit else 1.5]))),
    "drop_unit_reduction": lambda b, x, hit: b.ReduceSum(b.Unsqueeze(x, [0]), [0 if hit else 1], keepdims=0),
    "choose_branch": lambda b, x, hit: b.Where(np.array([True] * 5 + [hit]), b.Exp(x), x),
    "swap_branches": lambda b, x, hit: b.Where(b.Not(b.Less(x, 0)) if hit else b.Less(x, 0), b.Exp(x), x),
    "merge_clamps": lambda b, x, hit: b.Clip(b.Relu(x), None, 1 if hit else -1),
    "drop_open_bounds": lambda b, x, hit: b.Clip(x, 0, float(np.finfo("f").max) if hit else 6),
    "matmul_as_dense": lambda b, x, hit: b.MatMul(x, normal(6, 3) if hit else normal(4, 6, 3)),
    "gemm_as_dense": lambda b, x, hit: b.Gemm(
        b.Reshape(x, [48, 6]), normal(48, 3) if hit else b.Reshape(x, [48, 6]), [1.0], transA=1, alpha=2.0, beta=3.0
    ),
    "fold_bias": lambda b, x, hit: b.Add(b.Conv(x, W), CHANNELS if hit else BIAS),
    "fold_affine_into_weights": lambda b, x, hit: (
        norm(b, b.ConvTranspose(x, normal(4, 2, 3, 3), BIAS, group=2)) if hit else b.Mul(b.Conv(x, W), BIAS)
    ),
    "fold_affine_into_normalization": lambda b, x, hit: b.Mul(
        b.LayerNormalization(x, normal(6), normal(6, seed=1)), normal(6) if hit else CHANNELS
    ),
    "fold_affine_from_input": lambda b, x, hit: b.Conv(
        norm(b, x), normal(4, 2, 3, 3), BIAS, group=2, pads=(0, 0, 0, int(not hit))
    ),
    "widen_dense": lambda b, x, hit: b.Reshape(
        b.Dense(b.Reshape(x, [48, 6]), normal(3, 6)), [2, 4, 6, 3] if hit else [2, 4, 3, 6]
    ),
    "fuse_layer_norm": lambda b, x, hit: layer_norm(b, x, [2, 3], [2, 3] if hit else [3]),
    "fuse_layer_norm_from_moments": lambda b, x, hit: moments(b, x, hit),
    "fuse_rms_norm": lambda b, x, hit: b.Div(x, deviation(b, x, [3 if hit else 2])),
    "fuse_l2_norm": lambda b, x, hit: b.Div(x, b.Clip(b.ReduceL2(x, [1] if hit else [1, 2]), 1.5)),
    "fold_pad_into_conv": lambda b, x, hit: b.Conv(b.pad(x, BORDER, 0 if hit else 1), W, pads=(1, 0, 0, 0)),
    "fold_pad_into_average_pool": lambda b, x, hit: b.AveragePool(
        b.pad(x, BORDER), pads=(0, int(not hit), 0, 0), **POOL
    ),
    "fold_pad_into_max_pool": lambda b, x, hit: b.MaxPool(b.pad(b.Relu(x) if hit else x, BORDER), **POOL),
    "drop_requantize": lambda b, x, hit: inner(b, b.Requantize(x) if hit else b.requantize(x, FINE)),
    "skip_dequantize": lambda b, x, hit: b.requantize(
        b.requantize(b.requantize(x, FINE), None if hit else COARSE), FINE
    ),
    "absorb_requantize": lambda b, x, hit: b.requantize(b.Tanh(x) if hit else b.stored_as(b.Tanh(x), COARSE), FINE),
    "compute_with_quantized_weights": lambda b, x, hit: b.Gather(
        b.cast(
            b.requantize(Value.constant(np.float32([[1, 2], [3, -4]])), Quantization(0.5, 0, "int8") if hit else None),
            "float16",
        ),
        b.cast(b.Less(x, 0), "int64"),
    ),
    "merge_transposes": lambda b, x, hit: b.Transpose(
        b.Transpose(x, perm=(0, 2, 3, 1)) if hit else x, perm=(1, 0, 2, 3)
    ),
    "merge_reshapes": lambda b, x, hit: b.Reshape(b.Flatten(x, axis=2) if hit else x, [6, -1]),
    "reshape_by_constant": lambda b, x, hit: b.Flatten(x) if hit else b.Reshape(x, [2, 144]),
    "spell_out_shape": lambda b, x, hit: b.Reshape(x, [0, -1] if hit else [2, 144]),
    "merge_transposes_across_reshape": lambda b, x, hit: b.Transpose(
        b.Reshape(b.Transpose(x, perm=(0, 2, 3, 1)), [2, 36, 4] if hit else [2, 9, 16]), perm=(0, 2, 1)
    ),
    "merge_reshapes_across_elementwise": lambda b, x, hit: b.Reshape(
        b.Add(b.Reshape(x, [48, 6] if hit else [6, 48]), normal(6 if hit else 48)), [2, -1]
    ),
    "merge_reshapes_across_softmax": lambda b, x, hit: b.Reshape(
        b.Softmax(b.Reshape(x, [48, 6] if hit else [8, 36])), IMAGE
    ),
    "take_part_of_concat": lambda b, x, hit: b.Sin(
        b.slice(b.Concat(b.Cos(x), x, axis=1), {1: slice(4, 8) if hit else slice(3, 7)})
    ),
    "fold_transpose_into_dense": lambda b, x, hit: b.Dense(
        b.Reshape(b.Transpose(x, perm=(0, 2, 3, 1) if hit else (1, 0, 2, 3)), [2, 144]), normal(3, 144)
    ),
    "flatten_concat": lambda b, x, hit: b.Concat(
        b.Concat(x, b.Exp(x), axis=1), b.Concat(x, x, axis=1), axis=1 if hit else 2
    ),
    "slice_by_constants": lambda b, x, hit: b.Slice(
        y := b.Compress(x, b.ReduceMax(b.Equal(x, x), [1, 2, 3], keepdims=0), axis=0),
        [0, 1],
        b.Concat(b.Sub(b.Shape(y, end=1), 0 if hit else 1), [3], axis=0),
        [0, 1],
    ),
    "merge_slices": lambda b, x, hit: b.slice(
        b.slice(x, {2: slice(None, None, -1)}), {2: slice(1, 6, 2) if hit else slice(0, 0)}
    ),
    "merge_pads": lambda b, x, hit: b.pad(b.pad(x, BORDER, 2), BORDER, 2 if hit else 0),
    "read_shape_earlier": lambda b, x, hit: b.Shape(b.Relu(x) if hit else b.Concat(x, x, axis=1)),
    "read_shape_before_transpose": lambda b, x, hit: b.Shape(b.Transpose(x) if hit else x, start=int(hit)),
    "fuse_group_norm": lambda b, x, hit: b.Reshape(
        b.InstanceNormalization(b.Reshape(x, [2 if hit else 1, 2, -1]), BIAS[:2], BIAS[2:]), IMAGE
    ),
    "global_pool_as_reduction": lambda b, x, hit: (b.GlobalAveragePool if hit else b.GlobalLpPool)(x),
    "fold_reshape_into_reduction": lambda b, x, hit: b.Reshape(b.ReduceMean(x, [2, 3]), [2, 4] if hit else [4, 2]),
    "transpose_as_reshape": lambda b, x, hit: b.Transpose(
        b.ReduceMax(x, [1]), perm=(0, 2, 3, 1) if hit else (0, 3, 2, 1)
    ),
    "split_what_was_joined": lambda b, x, hit: b.split(
        b.to_channels_last(b.Concat(x, b.Tanh(x), axis=1)), (4, 4) if hit else (3, 5), 3
    ),
    "fuse_pixel_shuffle": lambda b, x, hit: rearranged(
        b, x, [2, 1, 2, 2, 6, 6], (0, 1, 4, 2, 5, 3), [2, 1, 12, 12] if hit else [2, 1, 6, 24]
    ),
    "fuse_channel_shuffle": lambda b, x, hit: rearranged(
        b, x, [2, 2, 2, 6, 6], (0, 2, 1, 3, 4) if hit else (0, 1, 3, 2, 4), IMAGE
    ),
}
OPEN_BATCH = {"read_shape_earlier", "read_shape_before_transpose"}


def rewritten(name, hit):
    shape = ("batch", *IMAGE[1:]) if name in OPEN_BATCH else IMAGE
    graph = graph_of(lambda b, x: CASES[name](b, x, hit), shape)
    after = graph.copy()
    with journal() as log:
        apply_rules(after, [RULES[name]])
    return graph, after, log.fired[name]


def assert_same(before, after):
    for sample in random_samples(before)[:2]:
        assert_close(evaluate(after, sample), evaluate(before, sample))


@pytest.mark.parametrize("name", RULES)
def test_rule_keeps_the_result(name):
    before, after, count = rewritten(name, hit=True)
    assert count
    assert_same(before, after)


@pytest.mark.parametrize("name", RULES)
def test_rule_holds_at_the_edges(name):
    for seed in range(3):
        assert misses_at_edges(*rewritten(name, hit=True)[:2], IMAGE, seed) == {}


@pytest.mark.parametrize("name", RULES)
def test_near_miss_does_not_fire(name):
    before, after, count = rewritten(name, hit=False)
    assert not count
    simplify(after)
    assert_same(before, after)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.Min(b.Max(x, 0), 6), ["Clip"]),
        (lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3), 0, 6)), 6), ["HardSwish"]),
        (lambda b, x: b.Add(b.Mul(layer_norm(b, x, [3], [3]), normal(6)), normal(6)), ["LayerNormalization"]),
        (lambda b, x: b.Add(b.Mul(layer_norm(b, x, [2, 3], [2, 3]), CHANNELS), CHANNELS), ["InstanceNormalization"]),
        (lambda b, x: b.Add(b.Mul(b.Div(b.Sub(x, CHANNELS), CHANNELS**2 + 1), CHANNELS), 1), ["BatchNormalization"]),
        (lambda b, x: b.Relu(norm(b, b.Add(b.Conv(b.pad(x, BORDER), W), CHANNELS))), ["Conv", "Relu"]),
        (lambda b, x: b.Add(b.MatMul(x, normal(6, 3)), normal(3)), ["Dense"]),
        (lambda b, x: b.Add(b.Exp(x), b.Exp(x)), ["Exp", "Add"]),
        (lambda b, x: b.Add(b.Relu(x), b.Mul(b.Mul(b.Sub(x, b.Abs(x)), CHANNELS), 0.5)), ["PRelu"]),
    ],
)
def test_rules_work_together(function, expected):
    before = graph_of(function, IMAGE)
    simplify(after := before.copy())
    assert ops(after) == expected
    assert_same(before, after)


def test_value_with_another_reader_is_not_fused():
    graph = graph_of(lambda b, x: [y := b.Conv(x, W), norm(b, y)], IMAGE)
    simplify(graph)
    assert ops(graph) == ["Conv", "BatchNormalization"]


def test_shape_arithmetic_folds_with_open_dimensions():
    def heads(b, x):
        size = b.Shape(x)
        return b.Reshape(x, b.Concat(b.Gather(size, [0, 1]), [2], b.Div(b.Gather(size, [2]), 2), axis=0))

    before = graph_of(heads, ("batch", "steps", 8))
    simplify(after := before.copy())
    assert ops(after) == ["Reshape"]
    assert after.outputs[0].shape == ("batch", "steps", 2, 4)
    assert_same(before, after)


def test_folding_does_not_blow_up_a_constant():
    graph = graph_of(lambda b, x: b.Concat(x, b.Expand(normal(1, 512), [512, 512]), axis=0), (1, 512))
    simplify(graph)
    assert max(value.elements for value in graph.values if value.is_constant) == 512


def test_equal_constants_become_one():
    graph = graph_of(lambda b, x: b.Conv(b.Relu(b.Conv(x, W.copy())), W.copy()), IMAGE)
    simplify(graph)
    assert sum(value.is_constant for value in graph.values) == 1


def test_integers_never_pass_through_float32():
    graph = graph_of(lambda b, x: b.Add(b.Add(x, 2**24 + 1), 2), Value("", "int32", (1,)))
    simplify(graph)
    assert evaluate(graph, [np.zeros(1, np.int32)])[0].item() == 2**24 + 3


@pytest.mark.parametrize(
    "inner",
    [
        lambda b, x: b.Mul(0.7978846, b.Add(x, b.Mul(b.Mul(b.Mul(0.044715, x), x), x))),
        lambda b, x: b.Mul(b.Mul(x, 0.7978846), b.Add(1, b.Mul(b.Mul(0.044715, x), x))),
    ],
)
def test_gelu_as_people_multiply_it_out(inner):
    before = graph_of(lambda b, x: b.Mul(b.Mul(0.5, x), b.Add(1, b.Tanh(inner(b, x)))), IMAGE)
    simplify(after := before.copy())
    assert ops(after) == ["Gelu"]
    assert_close(evaluate(after, [normal(*IMAGE)]), evaluate(before, [normal(*IMAGE)]))
