"""Each decomposition against ONNX Runtime's own kernel for the operator that it spells out."""

import itertools

import numpy as np
import pytest

from tensorferry.execute.samples import random_samples
from tensorferry.rewrite import apply_rules
from tensorferry.rewrite.decompositions import decompositions
from tensorferry.rewrite.engine.journal import journal

from support import assert_close, evaluate, graph_of, normal
from support.edges import misses_at_edges

RULES = {item.name: item for item in decompositions()}
IMAGE, OPEN = (2, 4, 6, 7), ("batch", 4, "height", "width")
W, VECTOR, POSITIVE = normal(6, 4, 3, 2), normal(4), normal(4) ** 2 + 0.5
POOL = {"kernel_shape": (3, 2), "strides": (2, 2)}
INDICES = np.array([[[[3, -1], [0, 2]]]])


def unary(*names, **attrs):
    return [lambda b, x, name=name: b.add(name, [x], attrs)[0] for name in names]


def bounded(*names):
    return [lambda b, x, name=name: b.add(name, [b.Mul(b.Sin(x), 0.9)])[0] for name in names]


def integers(b, x, dtype="int32"):
    return b.cast(b.Mul(b.Abs(x) if dtype == "uint8" else x, 5), dtype)


def six_axes(b, x):
    return b.Reshape(x, [2, 2, 2, 2, 3, 7])


def recurrent(op, gates, *extra, directions=1, **attrs):
    def build(b, x):
        weights = [normal(directions, gates * 3, size) / 2 for size in (7, 3)]
        operands = [b.Reshape(x, [8, 6, 7]), *weights, normal(directions, gates * 6), *extra]
        return b.add(op, operands, {"hidden_size": 3, **attrs}, 2 + (op == "LSTM"))

    return build


def resize(scales, roi=None, **attrs):
    return lambda b, x: b.Resize(x, roi, np.float32(scales), **attrs)


LENGTHS, START = np.int32([8, 3, 1, 5, 8, 2]), normal(2, 6, 3)
CASES = {
    "compute_in_float32": [
        lambda b, x, dtype=dtype: b.cast(b.Neg(b.cast(x, dtype)), "float32") for dtype in ("float16", "float64")
    ],
    "compute_in_int32": [lambda b, x: b.Max(integers(b, x, "int8"), 2)],
    "elementwise_on_fewer_axes": [lambda b, x: b.Add(six_axes(b, x), normal(2, 1, 1, 3, 7))],
    "axis_operator_on_fewer_axes": [
        lambda b, x: b.Softmax(six_axes(b, x), axis=2),
        lambda b, x: b.ArgMax(six_axes(b, x), axis=4, keepdims=0),
    ],
    "reduction_on_fewer_axes": [lambda b, x: b.ReduceSum(six_axes(b, x), [1, 2, 5], keepdims=0)],
    "border_on_fewer_axes": [
        lambda b, x: b.pad(six_axes(b, x), [(0, 1), *[(0, 0)] * 4, (2, 0)]),
        lambda b, x: b.slice(six_axes(b, x), {4: slice(1, None)}),
    ],
    "transpose_on_fewer_axes": [
        lambda b, x: b.Transpose(six_axes(b, x)),
        lambda b, x: b.Transpose(six_axes(b, x), perm=(3, 4, 5, 0, 1, 2)),
    ],
    "matmul_on_fewer_axes": [lambda b, x: b.MatMul(six_axes(b, x), normal(2, 2, 7, 3))],
    "dense_on_fewer_axes": [lambda b, x: b.Dense(six_axes(b, x), normal(4, 7), normal(4))],
    "gather_on_fewer_axes": [lambda b, x: b.Gather(six_axes(b, x), [[1, 0], [-1, 1]], axis=3)],
    "repeat_on_fewer_axes": [
        lambda b, x: b.Tile(six_axes(b, x), [2, 1, 1, 3, 1, 2]),
        lambda b, x: b.Expand(b.Unsqueeze(x, [2]), [2, 1, 1, 3, 1, 1]),
    ],
    "relu_as_max": unary("Relu"),
    "clip_as_min_max": [lambda b, x: b.Clip(x, -0.5, 2), lambda b, x: b.Clip(x, None, 2)],
    "leaky_relu_as_max": unary("LeakyRelu") + unary("LeakyRelu", alpha=2.0),
    "prelu_as_relu": [lambda b, x: b.PRelu(x, normal(7))],
    "elu_as_exp": unary("Elu", alpha=0.3),
    "selu_as_elu": unary("Selu"),
    "celu_as_elu": unary("Celu", alpha=2.0),
    "threshold_as_select": unary("ThresholdedRelu"),
    "hard_sigmoid_as_clip": unary("HardSigmoid"),
    "hard_swish_as_gate": unary("HardSwish"),
    "gelu_as_gate": unary("Gelu") + unary("Gelu", approximate="tanh"),
    "softplus_as_log": unary("Softplus"),
    "mish_as_gate": unary("Mish"),
    "softsign_as_division": unary("Softsign"),
    "tanh_as_sigmoid": unary("Tanh"),
    "sigmoid_as_exp": unary("Sigmoid"),
    "softmax_on_last_axis": unary("Softmax", "LogSoftmax", axis=1),
    "softmax_as_exp": unary("Softmax", "LogSoftmax", axis=1),
    "hardmax_as_arg_max": unary("Hardmax", axis=2),
    "variadic_as_pairs": [
        lambda b, x, name=name: b.add(name, [x, b.Sin(x), normal(7)])[0] for name in ("Max", "Mean", "Sum")
    ],
    "neg_as_mul": unary("Neg"),
    "abs_as_max": unary("Abs"),
    "reciprocal_as_div": unary("Reciprocal"),
    "div_as_mul": [lambda b, x: b.Div(x, normal(7))],
    "power_of_a_constant_as_exp": [lambda b, x: b.Pow(np.float32([0.5, 2, 3, 10]).reshape(4, 1, 1), x)],
    "pow_as_mul": [
        lambda b, x: b.Pow(x, np.float32(3)),
        lambda b, x: b.Pow(x, np.arange(7)),
        lambda b, x: b.Pow(integers(b, x, "int64"), np.arange(7)),
        lambda b, x: b.Pow(
            integers(b, b.Mul(b.Sin(x), 0.79), "int64"), integers(b, b.Abs(b.Mul(b.Cos(x), 4)), "int64")
        ),
    ],
    "sign_as_comparisons": unary("Sign"),
    "ceil_as_floor": unary("Ceil"),
    "tan_as_ratio": bounded("Tan"),
    "arcsine_as_atan": bounded("Asin", "Acos"),
    "hyperbolic_as_exp": unary("Sinh", "Cosh"),
    "area_function_as_log": [*unary("Asinh"), *bounded("Atanh"), lambda b, x: b.Acosh(b.Add(b.Abs(x), 1))],
    "erf_as_series": unary("Erf"),
    "truncated_mod": [lambda b, x: b.Mod(x, -0.75, fmod=1), lambda b, x: b.Mod(integers(b, x), 3, fmod=1)],
    "xor_as_and_or": [lambda b, x: b.Xor(b.Less(x, 0.5), b.Less(b.Abs(x), 1))],
    "is_nan_as_comparison": [lambda b, x: b.IsNaN(b.Sqrt(x))],
    "is_inf_as_comparison": [lambda b, x: b.IsInf(b.Div(x, b.Floor(x)), detect_negative=0)],
    "dequantize_as_arithmetic": [
        lambda b, x: b.DequantizeLinear(integers(b, x, "int8"), POSITIVE, np.int8([1, 2, 3, 4]))
    ],
    "quantize_as_arithmetic": [lambda b, x: b.QuantizeLinear(x, POSITIVE / 50, np.uint8([1, 20, 130, 240]))],
    "dynamic_quantize_as_arithmetic": [lambda b, x: b.add("DynamicQuantizeLinear", [x], {}, 3)],
    "conv_1d_as_2d": [lambda b, x: b.Conv(b.Reshape(x, [2, 4, 42]), W[..., 0], strides=[2], pads=[2, 1])],
    "conv_with_explicit_padding": [lambda b, x: b.Conv(x, W, pads=(2, 0, 1, 1))],
    "conv_with_computed_padding": [
        lambda b, x, mode=mode: b.Conv(x, W, strides=(2, 3), auto_pad=mode) for mode in ("SAME_UPPER", "SAME_LOWER")
    ],
    "grouped_conv_as_concat": [lambda b, x: b.Conv(x, normal(6, 2, 3, 3), normal(6), group=2)],
    "dilation_into_kernel": [lambda b, x: b.Conv(x, W, dilations=(2, 3))],
    "conv_transpose_with_cropping": [
        lambda b, x: b.ConvTranspose2D(
            x, normal(3, 3, 2, 7), normal(3), strides=(2, 3), pads=(1, 1, 2, 0), output_padding=(1, 2)
        )
    ],
    "conv_transpose_as_conv": [
        lambda b, x: b.ConvTranspose(
            x,
            normal(4, 3, 3, 2),
            normal(6),
            group=2,
            strides=(2, 3),
            dilations=(2, 1),
            pads=(1, 3, 0, 2),
            output_padding=(1, 0),
        )
    ],
    "conv_integer_as_float": [
        lambda b, x: b.ConvInteger(integers(b, x, "uint8"), (W * 9 + 50).astype("uint8"), np.uint8(3), np.uint8(7))
    ],
    "gather_as_slices": [lambda b, x: b.Gather(x, [[1, 2], [-1, 0]], axis=2), lambda b, x: b.Gather(x, -1, axis=1)],
    "gather_elements_as_gather": [lambda b, x: b.GatherElements(x, INDICES, axis=2)],
    "gather_nd_as_gather": [lambda b, x: b.GatherND(x, [[[1, -1]], [[3, 2]]], batch_dims=1)],
    "scatter_as_select": [
        *(
            lambda b, x, how=how: b.ScatterElements(x, INDICES, normal(1, 1, 2, 2), axis=2, reduction=how)
            for how in ("none", "add", "mul", "max")
        ),
        lambda b, x: b.ScatterND(x, b.Reshape(b.ArgMax(b.ReduceSum(x, [1, 2, 3])), [1, 1]), normal(1, 4, 6, 7)),
    ],
    "one_hot_as_comparison": [lambda b, x: b.OneHot(integers(b, x, "int64"), np.int64(4), np.float32([2, 5]), axis=1)],
    "triangle_as_select": [lambda b, x: b.Trilu(x, np.int64(-1), upper=0)],
    "eye_as_comparison": [lambda b, x: b.EyeLike(b.Flatten(x, axis=3), k=1)],
    "reverse_sequence_as_gather": [lambda b, x: b.ReverseSequence(x, [3, 4], batch_axis=0, time_axis=1)],
    "compress_as_gather": [lambda b, x: b.Compress(x, [True, False, True], axis=1)],
    "reshape_by_computed_shape": [lambda b, x: b.Unsqueeze(x, [0]), lambda b, x: b.Flatten(x, axis=3)],
    "reshape_without_copies": [lambda b, x: b.Reshape(x, [0, 0, -1])],
    "shape_as_slice": [lambda b, x: b.Shape(x, start=1, end=-1)],
    "size_as_product": unary("Size"),
    "spectrum_as_products": [
        lambda b, x, part=part: b.Spectrum(x, length=8, part=part) for part in ("real", "imaginary", "magnitude")
    ],
    "split_as_slices": [lambda b, x: b.split(x, [1, 3], 1)],
    "expand_as_tile": [lambda b, x: b.Expand(b.ReduceMax(x, [1]), [3, 1, 5, 1, 1])],
    "expand_as_broadcast": [lambda b, x: b.Expand(b.ReduceMax(x, [2]), b.Shape(x))],
    "tile_as_concat": [lambda b, x: b.Tile(x, [1, 2, 1, 3])],
    "negative_pad_as_slice": [lambda b, x: b.Pad(x, [0, -1, 2, 0, 0, 1, -2, 0])],
    "pad_as_concat": [
        lambda b, x, mode=mode: b.Pad(x, [0, 0, 2, 1, 0, 3, 0, 2], 1.5, mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    ],
    "pixel_order_into_weights": [
        lambda b, x: b.DepthToSpace(b.Conv(x, normal(8, 4, 1, 1), normal(8)), blocksize=2, mode="CRD")
    ],
    "pixel_order_as_shuffle": [
        lambda b, x: b.DepthToSpace(b.Concat(x, b.Sin(x), b.Cos(x), axis=1), blocksize=2, mode="CRD")
    ],
    "depth_to_space_as_transpose": [
        *unary("DepthToSpace", blocksize=2),
        lambda b, x: b.DepthToSpace2D(b.Reshape(x, [2, 3, 7, 8]), blocksize=2),
    ],
    "space_to_depth_as_transpose": [
        lambda b, x, name=name: b.add(name, [b.Reshape(x, [7, 2, 4, 6])], {"blocksize": 2})[0]
        for name in ("SpaceToDepth", "SpaceToDepth2D")
    ],
    "stepped_slice_as_gather": [lambda b, x: b.slice(x, {1: slice(1, 3), 3: slice(None, None, -2)})],
    "batch_norm_as_affine": [lambda b, x: b.BatchNormalization(x, VECTOR, VECTOR + 1, VECTOR - 1, POSITIVE)],
    "instance_norm_as_moments": [lambda b, x: b.InstanceNormalization(x, VECTOR, POSITIVE)],
    "group_norm_as_moments": [lambda b, x: b.GroupNormalization(x, VECTOR, POSITIVE, num_groups=2)],
    "layer_norm_as_moments": [
        lambda b, x: b.add("LayerNormalization", [x, normal(6, 7), normal(6, 7)], {"axis": 2}, 3)
    ],
    "lp_norm_as_division": unary("LpNormalization", axis=1, p=1) + unary("LpNormalization"),
    "lrn_as_sums": unary("LRN", size=3, alpha=0.5),
    "max_pool_with_indices": [
        lambda b, x, order=order: b.add("MaxPool", [x], {**POOL, "pads": (1, 0, 1, 1), "storage_order": order}, 2)
        for order in (0, 1)
    ],
    "max_pool_with_explicit_padding": unary("MaxPool", pads=(2, 0, 1, 1), **POOL),
    "average_pool_with_explicit_padding": [
        *unary("AveragePool", pads=(2, 0, 1, 1), **POOL),
        *unary("AveragePool", pads=(1, 0, 1, 0), ceil_mode=1, count_include_pad=1, **POOL),
    ],
    "lp_pool_as_average": unary("LpPool", p=3, pads=(1, 1, 0, 0), **POOL),
    "global_lp_pool_as_sum": unary("GlobalLpPool", p=3),
    "pool_as_slices": unary("MaxPool", "AveragePool", dilations=(2, 3), **POOL),
    "gemm_as_matmul": [
        lambda b, x: b.Gemm(b.Flatten(x, axis=3), normal(3, 48), normal(3), transA=1, transB=1, alpha=2.0, beta=0.5)
    ],
    "matmul_of_vectors": [lambda b, x: b.MatMul(x, normal(7)), lambda b, x: b.MatMul(normal(6), x)],
    "integer_matmul_as_sum": [lambda b, x: b.MatMul(integers(b, x), np.arange(14, dtype="int32").reshape(7, 2))],
    "matmul_integer_as_matmul": [
        lambda b, x: b.MatMulInteger(
            integers(b, x, "uint8"), np.arange(14, dtype="uint8").reshape(7, 2), np.uint8(3), np.uint8(5)
        )
    ],
    "einsum_as_matmul": [
        lambda b, x: b.Einsum(x, b.Sin(x), equation="bhqd,bhkd->bhqk"),
        lambda b, x: b.Einsum(x, normal(7, 3, 2), normal(3), equation="...i,ijk,j"),
        lambda b, x: b.Einsum(b.Reshape(x, [4, 21, 4]), equation="iji->j"),
    ],
    "unroll_recurrent": [
        recurrent("RNN", 1, direction="reverse", activations=["Relu"]),
        recurrent("GRU", 3),
        recurrent("GRU", 3, LENGTHS, START, directions=2, direction="bidirectional", linear_before_reset=1),
        recurrent(
            "LSTM", 4, activations=["HardSigmoid", "Tanh", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]
        ),
        recurrent("LSTM", 4, LENGTHS, START, START + 1, normal(2, 9), directions=2, direction="bidirectional"),
        recurrent("LSTM", 4, input_forget=1, clip=0.8),
    ],
    "reduce_nothing": [lambda b, x: b.ReduceSum(b.Gather(x, np.zeros(0, np.int64), axis=1), [1])],
    "reduction_as_sum": [
        *unary("ReduceL1", "ReduceL2", "ReduceSumSquare"),
        lambda b, x: b.ReduceLogSum(b.Exp(x), [1], keepdims=0),
    ],
    "log_sum_exp_as_sum": [lambda b, x: b.ReduceLogSumExp(x, [1, 3], keepdims=0)],
    "reduce_no_axis": [lambda b, x: b.Sin(b.ReduceSum(x, noop_with_empty_axes=1))],
    "reduction_keeping_axes": [lambda b, x: b.ReduceMax(x, [1, 3], keepdims=0)],
    "last_arg_max_as_first": [lambda b, x: b.ArgMax(b.Floor(x), axis=2, select_last_index=1)],
    "arg_max_by_comparison": [
        lambda b, x: b.ArgMax(integers(b, x, "int64"), axis=2, keepdims=0),
        lambda b, x: b.ArgMin(integers(b, x, "int64"), axis=1, select_last_index=1),
    ],
    "complement_as_subtraction": [lambda b, x: b.BitwiseNot(integers(b, x))],
    "divide_by_refinement": [
        lambda b, x: b.Mod(
            b.Div(b.Mul(integers(b, x, "int64"), 3**30), np.array([1, -1, 2, 7, -10, 2**33 + 1, 3**31])), 999
        ),
    ],
    "mean_as_sum": [lambda b, x: b.ReduceMean(x, [1, 2])],
    "top_k_on_last_axis": [lambda b, x: b.add("TopK", [x, [2]], {"axis": 1}, 2)],
    "smallest_as_largest": [lambda b, x: b.add("TopK", [x, [2]], {"largest": 0}, 2)],
    "cumulative_sum_as_product": [lambda b, x: b.CumSum(b.cast(integers(b, x), "float32"), 1, exclusive=1, reverse=1)],
    "cumulative_sum_by_doubling": [
        lambda b, x: b.CumSum(x, 1, exclusive=1, reverse=1),
        lambda b, x: b.CumSum(x, -1),
        lambda b, x: b.CumSum(integers(b, x), 2, exclusive=1),
    ],
    "resize_without_axes": [resize([2, 1.5], axes=[3, 2])],
    "resize_with_channels_first": [resize([1, 2, 2, 1], mode="linear")],
    "nearest_as_gathers": [
        lambda b, x, mode=mode: b.Resize2D(x, np.array([9, 4]), mode="nearest", coordinate_transformation_mode=mode)
        for mode in ("asymmetric", "half_pixel", "align_corners")
    ],
    "resize_as_gathers": [
        resize([1, 1, 1.5, 0.6], nearest_mode="ceil"),
        resize([1, 1, 2, 3], mode="cubic", exclude_outside=1),
        resize([1, 1, 0.5, 0.4], mode="linear", antialias=1),
        resize([1, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners"),
    ],
    "grid_sample_as_gathers": [
        lambda b, x, mode=mode, padding=padding: b.GridSample(
            x, normal(2, 3, 5, 2), mode=mode, padding_mode=padding, align_corners=int(mode == "linear")
        )
        for mode in ("linear", "nearest")
        for padding in ("zeros", "border", "reflection")
    ],
    "expand_operator": unary("Swish"),
    "inline_function": unary("Shrink"),
    "store_filled_tensor": [lambda b, x: b.Add(b.ReduceMax(x), b.Expand(normal(100), [100, 100]))],
}
WITH_OPEN_SIZES = {
    "conv_with_computed_padding",
    "expand_as_broadcast",
    "gather_elements_as_gather",
    "reshape_by_computed_shape",
    "shape_as_slice",
    "size_as_product",
}
# Edges outside of the operator's own domain.
OUTSIDE = {
    # A weight of zero times infinity; and a window that is all masked has no index.
    **dict.fromkeys(
        ("dilation_into_kernel", "grid_sample_as_gathers", "resize_as_gathers", "unroll_recurrent"), ("masked",)
    ),
    **dict.fromkeys(("dynamic_quantize_as_arithmetic", "max_pool_with_indices"), ("masked",)),
    # Every bin sums all the samples, so infinities of both signs meet.
    "spectrum_as_products": ("masked",),
    # The cases' own casts and powers overflow.
    **dict.fromkeys(("compute_in_float32", "integer_matmul_as_sum"), ("huge", "masked")),
    # The last bit of the dividend is worth more than the divisor.
    "truncated_mod": ("huge",),
    **dict.fromkeys(("arg_max_by_comparison", "complement_as_subtraction", "divide_by_refinement"), ("huge", "masked")),
    "pow_as_mul": ("far from zero", "huge", "large", "masked"),
}


def test_only_sizes_are_narrowed_to_int32():
    def halves(b, x):
        return [b.Div(b.Add(b.Shape(x), 1), 2), b.Div(b.cast(x, "int64"), 2)]

    graph = graph_of(halves, OPEN)
    apply_rules(graph, (), repairs=[RULES["compute_in_int32"]], is_legal=lambda node: node.output.dtype != "int64")
    assert sorted(node.output.dtype.name for node in graph.nodes if node.op == "Div") == ["int32", "int64"]


each_decomposition = pytest.mark.parametrize(
    "name", sorted(RULES.keys() - {"unroll_control_flow"})
)  # See test_control_flow.py.


def decomposed(name):
    for function in CASES[name]:
        before = graph_of(function, OPEN if name in WITH_OPEN_SIZES else IMAGE)
        after = before.copy()
        original = set(after.nodes)
        with journal() as log:
            apply_rules(after, (), repairs=[RULES[name]], is_legal=lambda node, original=original: node not in original)
        assert log.fired[name]
        yield before, after


@each_decomposition
def test_decomposition_holds_at_the_edges(name):
    for (before, after), seed in itertools.product(decomposed(name), range(3)):
        assert (
            misses_at_edges(before, after, IMAGE, seed, 1e-3 if "float32" in name else 1e-4, OUTSIDE.get(name, ()))
            == {}
        )


@each_decomposition
def test_decomposition_keeps_the_result(name):
    for before, after in decomposed(name):
        for sample in random_samples(before, open_size=9):
            assert_close(evaluate(after, sample), evaluate(before, sample), 1e-3 if "float32" in name else 1e-4)
