"""Random graphs keep their meaning through simplification, the layout pass and each writer."""

import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorferry
from tensorferry.errors import InvalidModelError
from tensorferry.execute.samples import random_samples
from tensorferry.rewrite.layout.images import change_layout
from tensorferry.rewrite.layout.regions import move_transposes
from tensorferry.rewrite.simplify import simplify

from support import assert_close, evaluate, graph_of, ops, run_onnx, run_tflite


def random_step(b, rng, x, others):
    def numbers(*shape):
        return rng.standard_normal(shape).astype(np.float32)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def window():
        size = pick(1, 2, 3)
        return {"kernel_shape": (size, size), "strides": (pick(1, 2),) * 2, "pads": rng.integers(0, size, 4).tolist()}

    def conv():
        groups, attrs = pick(1, x.size(1)), window()
        w = numbers(groups * pick(1, 3), x.size(1) // groups, *attrs["kernel_shape"]) / 3
        return b.Conv(x, w, pick(None, numbers(len(w))), group=groups, dilations=(pick(1, 2),) * 2, **attrs)

    def conv_transpose():
        attrs = window()
        return b.ConvTranspose(x, numbers(x.size(1), 2, *attrs["kernel_shape"]) / 3, numbers(2), **attrs)

    axis, twin = int(rng.integers(1, 4)), pick(*(other for other in others if other.dims == x.dims))
    broadcast = numbers(*(pick(1, x.size(i)) for i in range(pick(1, 2, 3), 4)))
    return pick(
        conv,
        conv,
        conv_transpose,
        lambda: b.MaxPool(x, ceil_mode=pick(0, 1), **window()),
        lambda: b.AveragePool(x, count_include_pad=pick(0, 1), **window()),
        lambda: b.BatchNormalization(x, *(numbers(x.size(1)) ** 2 + 0.5 for _ in range(4))),
        lambda: b.transpose(x, pick((0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2))),
        lambda: b.transpose(x, pick((0, 2, 3, 1), (0, 3, 1, 2))),
        lambda: pick(b.Relu, b.Tanh, b.Sigmoid, b.Neg, b.HardSwish, b.Abs, b.Elu)(x),
        lambda: b.Clip(x, pick(0, -1), pick(1, 6)),
        lambda: pick(b.Add, b.Mul, b.Sub, b.Max, b.PRelu)(x, pick(twin, broadcast)),
        lambda: pick(b.Add, b.Mul, b.Sub)(broadcast, x),
        lambda: b.Concat(x, twin, axis=axis),
        lambda: b.pad(x, [(0, 0), *rng.integers(0, 2, (3, 2)).tolist()], pick(None, 1.0), pick("constant", "edge")),
        lambda: b.slice(x, {axis: pick(slice(None, None, 2), slice(None, None, -1), slice(-2, None))}),
        lambda: pick(b.ReduceMean, b.ReduceMax)(x, pick([axis], [2, 3], [1, 2])),
        lambda: b.Unsqueeze(b.ReduceMean(x, [axis], keepdims=0), [pick(1, 2, 3)]),
        lambda: b.Softmax(x, axis=axis),
        lambda: b.reshape(x, (x.shape[0], *rng.permutation(x.shape[1:]).tolist())),
        lambda: b.MatMul(x, numbers(x.size(3), 3) / 3),
        lambda: b.Resize(x, None, np.float32([1, 1, 2, 2]), mode=pick("nearest", "linear")),
        lambda: pick(*b.add("Split", [b.Concat(x, twin, axis=axis)], {"axis": axis, "num_outputs": 2}, 2)),
    )()


def random_graph(seed):
    rng = np.random.default_rng(seed)

    def build(b, x):
        values = [x]
        while len(values) < 12:
            with contextlib.suppress(InvalidModelError):  # A window may not fit.
                y = random_step(b, rng, values[-1 - int(rng.integers(min(len(values), 2)))], values)
                values += [y] if 0 < y.elements < 4000 and min(y.shape[1:]) > 0 else []
        return [values[-1], values[int(rng.integers(1, 12))]]

    return graph_of(build, ([2, "batch"][seed % 2], 3, 6, 7))


seeds = st.integers(0, 2**32)


def assert_same(before, run):
    sample = random_samples(before)[1]
    assert_close(run(sample), evaluate(before, sample), 2e-4)


@given(seeds)
def test_simplifying_keeps_the_result_and_is_final(seed):
    before = random_graph(seed)
    simplify(after := before.copy())
    assert_same(before, lambda sample: evaluate(after, sample))
    simplify(again := after.copy())
    assert [(node.op, node.attrs) for node in again.nodes] == [(node.op, node.attrs) for node in after.nodes]


@given(seeds)
def test_layout_pass_keeps_the_result(seed):
    before = random_graph(seed)
    move_transposes(after := before.copy())
    assert_same(before, lambda sample: evaluate(after, sample))


@given(seeds, st.sampled_from(["nchw", "nhwc"]))
def test_changing_the_layout_only_transposes_the_boundary(seed, layout):
    before = random_graph(seed)
    change_layout(after := before.with_origins(), layout)
    simplify(after)

    def run(sample):
        results = evaluate(after, [after.inputs[0].origin.from_source(sample[0])])
        return [value.origin.to_source(y) for value, y in zip(after.outputs, results, strict=True)]

    assert_same(before, run)


@settings(max_examples=30)
@given(seeds)
def test_written_files_compute_the_same(tmp_path_factory, seed):
    before, folder = random_graph(seed), tmp_path_factory.mktemp("random")
    for name, run in (("net.onnx", run_onnx), ("net.tflite", run_tflite)):
        tensorferry.save(before, folder / name)
        assert_same(before, lambda sample, name=name, run=run: run(folder / name, sample))


def test_residual_trunk_loses_all_inner_transposes():
    def trunk(b, x):
        for _ in range(3):
            branch = b.to_channels_last(b.Conv(b.to_channels_first(x), np.ones((3, 3, 1, 1), np.float32)))
            x = b.Relu(b.Add(x, branch))
        return x

    simplify(graph := graph_of(trunk, (1, 5, 5, 3)))
    assert ops(graph) == ["Transpose", *["Conv", "Add", "Relu"] * 3, "Transpose"]
