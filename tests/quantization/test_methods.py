"""Each method against its definition, and the recipe against plain min/max."""

import tracemalloc

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import tensorferry
from tensorferry.ir import Graph, State, Value
from tensorferry.quantization.calibrate import ranges
from tensorferry.quantization.calibrate.statistics import Extremes, Histogram, by_channel
from tensorferry.quantization.fit import equalization, recipes
from tensorferry.quantization.fit.im2col import patches
from tensorferry.quantization.fit.least_squares import Inputs
from tensorferry.quantization.plan.channels import Channels, is_gate
from tensorferry.quantization.plan.placement import Placement
from tensorferry.quantization.plan.preparation import prepare
from tensorferry.quantization.schemes import SCHEMES

from support import assert_close, evaluate, graph_of, normal
from support.quantization import conv, decibels, dense, image_model, images, outputs_of, weights

INT8 = SCHEMES["int8"]
CALIBRATION, TEST = images(100), images(60, seed=1)


def histogram_of(array, extremes=None):
    histogram = Histogram.between(extremes or Extremes.of(array))
    histogram.count(array)
    return histogram


def quality(graph, scheme="int8", **options):
    quantized = tensorferry.quantize(graph, scheme, calibration=CALIBRATION, **options).graph
    return decibels(outputs_of(graph, TEST), outputs_of(quantized, TEST))


@hypothesis.given(st.integers(1, 19), st.sampled_from([None, 1, 2]))
def test_statistics_of_parts_merge_into_those_of_the_whole(cut, axis):
    x = np.maximum(normal(20, 3, 5), -0.5) * (normal(20, 3, 5, seed=1) > 0)
    whole, first, second = (by_channel(part, axis) for part in (x, x[:cut], x[cut:]))
    extremes = Extremes.of(second) + Extremes.of(first)
    merged = histogram_of(first, extremes) + histogram_of(second, extremes)
    assert extremes.range() == (x.min(), x.max())
    assert np.array_equal(merged.counts, histogram_of(whole).counts)
    assert (merged.counts.sum(), merged.zeros) == (x.size, (x == 0).sum())


def test_mse_range_is_as_good_as_a_search_on_the_numbers(rng):
    x = rng.laplace(size=200_000).astype(np.float32)

    def error(low, high):
        quant = INT8.activations.spanning(low, high)
        return np.mean((quant.dequantize(quant.quantize(x)) - x) ** 2)

    best = min(error(x.min() * a, x.max() * z) for a in np.linspace(0.6, 1, 7) for z in np.linspace(0.6, 1, 7))
    assert error(*ranges.mse_range(histogram_of(by_channel(x, None)), 1.0, INT8.activations)) < 1.03 * best


def test_percentile_range_leaves_out_a_spike(rng):
    x = np.append(rng.uniform(-1, 2, 300_000), 40).astype(np.float32)
    found = ranges.percentile_range(histogram_of(by_channel(x, None)), 1.0, INT8.activations)
    assert found == pytest.approx((-1, 2), abs=0.03)


def test_logit_range_drops_what_softmax_ignores(rng):
    logits = np.hstack([rng.normal(5, 2, (500, 3)), rng.uniform(-90, -20, (500, 7))])
    low, high = ranges.logit_range(logits, (logits.min(), logits.max()), INT8.activations)
    assert low > -12
    assert high > 0.9 * logits.max()


@hypothesis.given(
    st.integers(1, 2), st.integers(1, 2), st.sampled_from([1, 2, 4]), st.integers(1, 2), st.integers(0, 2)
)
def test_patches_times_weights_are_the_convolution(stride, dilation, group, rank, pad):
    x, w = normal(2, 4, *[7] * rank), normal(4, 4 // group, *(3, 2)[:rank])
    window = {"strides": (stride, 1)[:rank], "dilations": (dilation,) * rank, "pads": (pad,) * rank + (1,) * rank}
    graph = graph_of(lambda b, x: b.Conv(x, w, group=group, **window), x.shape)
    rows, _ = patches(graph.nodes[0], [x], [x])
    got = (w.reshape(group, 4 // group, -1) @ rows.mT).reshape(4, -1)
    assert_close([np.sort(got)], [np.sort(evaluate(graph, [x])[0].swapaxes(0, 1).reshape(4, -1))])


@pytest.mark.parametrize("width", [24, 1200])
def test_compensated_rounding_beats_the_nearest_integers_on_other_rows(width):
    mixing = normal(6, width)
    rows, others = (normal(1, 2000, 6, seed=seed) @ mixing + normal(1, 2000, width, seed=seed) / 4 for seed in (1, 2))
    w = normal(1, 5, width) * 2
    fitted = Inputs(rows, rows).integers(w, np.float32(1), (-7, 7))
    assert np.array_equal(fitted, np.clip(np.rint(fitted), -7, 7))
    assert decibels(others @ w.mT, others @ fitted.mT) > decibels(others @ w.mT, others @ np.rint(w).mT) + 5


def test_a_bias_before_a_relu_makes_up_for_what_noise_adds_after_it():
    exact, w, bias = normal(1, 20_000, 8), weights(1, 4, 8) * 2, np.full(4, -1.5, np.float32)
    inputs = Inputs(exact, exact + normal(1, 20_000, 8, seed=1) / 2)

    def error(tried):
        return np.square(np.maximum(inputs.rounded @ w.mT + tried, 0) - np.maximum(exact @ w.mT + bias, 0)).mean()

    best = min(error(bias + shift) for shift in np.linspace(-1, 1, 41))
    assert error(inputs.corrected(bias, w, w, (0, np.inf))) < 1.02 * best < 0.8 * error(inputs.corrected(bias, w, w))


def test_noise_that_no_weights_can_undo_leaves_them_alone():
    rounded, w = normal(1, 400, 40), normal(1, 6, 40)
    inputs = Inputs(rounded + normal(1, 400, 40, seed=1) / 10, rounded)
    assert decibels(w, inputs.refitted(w)) > 45
    assert decibels(w * 1.1, Inputs(rounded * 1.1, rounded).refitted(w)) > 35


_STEPS = {
    "relu": lambda b, x, n: b.Relu(x),
    "conv": lambda b, x, n: conv(b, f"conv{n}", x, 4),
    "depthwise": lambda b, x, n: conv(b, f"depthwise{n}", x, x.shape[1], group=x.shape[1]),
    "groups": lambda b, x, n: conv(b, f"groups{n}", x, 4, group=2),
    "residual": lambda b, x, n: b.Sub(x, conv(b, f"residual{n}", x, x.shape[1])),
    "concat": lambda b, x, n: b.Concat(conv(b, f"left{n}", x, 2), x, axis=1),
    "stack": lambda b, x, n: b.Concat(conv(b, f"top{n}", x, x.shape[1]), x, axis=2),
    "gate": lambda b, x, n: b.Mul(x, b.Sigmoid(conv(b, f"gate{n}", x, x.shape[1]))),
    "square": lambda b, x, n: b.Mul(x, x),
    "product": lambda b, x, n: b.Mul(x, b.Relu(x)),
    "shift": lambda b, x, n: b.Add(b.Relu(x), 0.5),
    "hard-swish": lambda b, x, n: b.HardSwish(x),
    "silu": lambda b, x, n: b.Mul(x, b.Sigmoid(x)),
    "relu6": lambda b, x, n: b.Clip(b.Mul(x, 8), 0, 6),
    "tanh": lambda b, x, n: b.Tanh(x),
    "pool": lambda b, x, n: b.MaxPool(x, kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
    "pad": lambda b, x, n: b.pad(x, [(0, 0), (2, 0), (1, 0), (0, 0)]),
    "fill": lambda b, x, n: b.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)], 1.0),
    "reverse": lambda b, x, n: b.slice(x, {1: slice(None, None, -1)}),
    "turn": lambda b, x, n: b.Transpose(x, perm=(0, 3, 2, 1)) if x.shape[3] % 2 == 0 else x,
    "fold": lambda b, x, n: b.Reshape(x, [1, 2, -1, x.shape[3]]),
    "mean": lambda b, x, n: b.Add(x, b.ReduceMean(x, [2, 3])),
}


@hypothesis.settings(max_examples=80)
@hypothesis.given(st.lists(st.sampled_from(sorted(_STEPS)), max_size=5), st.booleans())
def test_any_factors_leave_the_float_model_what_it_is(steps, channels_last):
    def model(b, x):
        y = conv(b, "first", x, 4)
        for number, step in enumerate(steps):
            y = _STEPS[step](b, y, number)
        return dense(b, "out", b.Flatten(b.to_channels_last(y) if channels_last else y), 3)

    graph = prepare(image_model(model), INT8)
    channels = Channels(Placement(graph, INT8, {}), may_restore=is_gate)
    factors = np.append(1, np.exp(normal(channels.count - 1)))
    seen = {value.name: Extremes(np.float32([-1]), np.float32([1])) for value in graph.values}
    changed = equalization.equalized(graph, channels, factors, seen).graph
    assert_close(evaluate(changed, [TEST[:1]]), evaluate(graph, [TEST[:1]]))


def _uneven(b, x, activation="relu"):
    gains = np.geomspace(0.02, 1, 8).astype(np.float32)
    y = _STEPS[activation](b, conv(b, "uneven", x, 8, gains=gains), 0)
    b.name = "reader"
    return b.Conv(y, weights(4, 8, 1, 1) / gains[:, None, None])


@pytest.mark.parametrize(
    ("scheme", "activation"), [("int8", "relu"), ("int8", "hard-swish"), ("int8", "silu"), ("uint8", "relu")]
)
def test_equalization_rescues_narrow_channels(scheme, activation):
    graph = image_model(lambda b, x: _uneven(b, x, activation))
    assert quality(graph, scheme) > quality(graph, scheme, equalize=False) + 4


def test_an_equalized_tensor_does_not_keep_the_name_of_the_source():
    source = image_model(_uneven).with_origins()
    name = source.nodes[1].output.label
    labels = {value.label for value in tensorferry.quantize(source, calibration=CALIBRATION).graph.values}
    assert name not in labels
    assert f"{name}/equalized" in labels


@pytest.mark.parametrize(("scheme", "gain"), [("int8", 1), ("uint8", 1), ("int4", 6)])
def test_the_default_beats_every_plain_recipe(scheme, gain):
    graph = image_model(lambda b, x: conv(b, "third", b.Relu(conv(b, "second", b.Relu(conv(b, "first", x, 8)), 8)), 4))
    plain = max(quality(graph, scheme, recipe=recipe) for recipe in ("minmax", "percentile", "mse"))
    assert quality(graph, scheme) > plain + gain


def test_a_recipe_that_goes_wrong_gives_way_to_min_max(monkeypatch):
    def spoil(assembly, samples):
        w = next(node for node in assembly.graph.nodes if node.op == "Conv").inputs[1]
        w.data = w.stored // 2

    monkeypatch.setattr(recipes, "fit_weights", spoil)
    assert quality(image_model()) == quality(image_model(), recipe="minmax")


def test_the_input_spans_all_samples_and_a_fifth_is_held_out():
    simulation = tensorferry.quantize(image_model(), calibration=CALIBRATION)
    assert simulation.graph.nodes[0].output.quant.scale == pytest.approx(np.ptp(CALIBRATION) / 255)
    assert (simulation.report["samples"], simulation.report["held_out"]) == (100, 20)


def test_memory_does_not_grow_with_the_samples():
    graph = graph_of(lambda b, x: dense(b, "out", b.Relu(dense(b, "hidden", x, 256)), 4), (1, 16))

    def peak(count):
        tracemalloc.start()
        tensorferry.quantize(graph, calibration=(normal(100, 16, seed=seed) for seed in range(count // 100)))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    few = peak(600)
    assert peak(3000) < few + 2**19


def test_a_cluster_gives_the_same_file(tmp_path):
    pytest.importorskip("distributed")
    for name, cluster in (("here", None), ("there", "local")):
        path = tmp_path / name / "model.tflite"
        tensorferry.save(image_model(), path, quantize="int8", calibration=images(300), cluster=cluster)
    assert (tmp_path / "here/model.tflite").read_bytes() == (tmp_path / "there/model.tflite").read_bytes()


def test_state_is_carried_through_calibration_and_kept_as_integers():
    total = Value("total", shape=(1, 4))
    step = graph_of(lambda b, x: b.Add(dense(b, "in", x, 4), b.Mul(total, 0.9)), (1, 6))
    graph = Graph(step.inputs, [], [State(total, step.outputs[0], np.zeros((1, 4), np.float32))])
    graph.set_outputs(step.outputs)
    signal = normal(200, 6) + 2
    quantized = tensorferry.quantize(graph, calibration=signal).graph
    assert quantized.state[0].value.quant == quantized.state[0].updated.quant is not None
    assert decibels(outputs_of(graph, signal[:60]), outputs_of(quantized, signal[:60])) > 28


def test_rows_of_a_skip_connection_lie_where_the_results_do():
    x, w = normal(1, 4, 5, 5), normal(6, 2, 3, 3)
    graph = graph_of(lambda b, x: b.Conv(x, w, group=2, strides=(2, 1)), x.shape)
    (y,) = evaluate(graph, [x])
    rows, _, results = patches(graph.nodes[0], [x], [x], [y])
    assert_close([rows @ w.reshape(2, 3, -1).mT], [results])
    assert patches(graph.nodes[0], [x], [x], [y[:, :, :1]]) is None
