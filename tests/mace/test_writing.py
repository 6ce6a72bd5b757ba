"""Written files are only read back, by the reader that `test_reading.py` holds to the engine's recorded outputs.

The engine runs them too if `mace_run` is on PATH; no registry offers it.
"""

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import UnsupportedError

from support import command, evaluate, graph_of, normal
from support.mace import args_of, assert_gives, mace_ops, net_of

IMAGE = (1, 4, 7, 9)
SLOPES = normal(4, 1, 1)


def check(tmp_path, model, *shapes):
    graph, path = graph_of(model, *shapes), tmp_path / "net.pb"
    conversion = tensorferry.save(graph, path, target_format="mace", verify=False)
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_gives(path, inputs, evaluate(graph, inputs))
    assert not any("perm" in entry for entry in (*conversion.inputs, *conversion.outputs))
    return path


def conv(b, x):
    return b.Conv(x, normal(4, 4, 3, 3) / 6, normal(4), pads=(1, 1, 1, 1))


def resize(mode, transformation, **attrs):
    how = {"mode": mode, "coordinate_transformation_mode": transformation, **attrs}
    return lambda b, x: b.Resize(x, None, None, [1, 4, 16, 14], **how)


ON_IMAGES = {
    "relu6": lambda b, x: b.Clip(x, 0.0, 0.6),
    "clips": lambda b, x: b.Clip(b.Tanh(b.Clip(x, -0.5, 0.7)), None, 0.3),
    "activations": lambda b, x: b.HardSigmoid(b.Elu(b.LeakyRelu(x, alpha=0.3), alpha=0.7), alpha=0.4, beta=0.3),
    "spelled activations": lambda b, x: b.Selu(b.Swish(b.HardSwish(b.Gelu(x)))),
    "functions": lambda b, x: b.Add(b.Sqrt(b.Exp(b.Neg(b.Abs(x)))), b.Mul(b.Sign(x), b.Floor(x))),
    "threshold": lambda b, x: b.ThresholdedRelu(x, alpha=0.4),
    "prelu": lambda b, x: b.PRelu(x, SLOPES),
    "numbers": lambda b, x: b.Pow(b.Div(2.0, b.Sub(3.0, b.Sigmoid(x))), 1.5),
    "each channel": lambda b, x: b.Max(b.Sub(SLOPES, b.Tanh(x)), -SLOPES),
    "each row": lambda b, x: b.Div(b.Tanh(x), normal(7, 1)),
    "squeeze and excite": lambda b, x: b.Mul(b.Sigmoid(b.GlobalAveragePool(x)), x),
    "both broadcast": lambda b, x: b.Sub(b.ReduceMax(x, [2]), b.ReduceMin(x, [3])),
    "fewer axes": lambda b, x: b.Sub(x, b.ReduceSum(x, [0, 1], keepdims=0)),
    "rows left": lambda b, x: b.ReduceMean(x, [3], keepdims=0),
    "concat": lambda b, x: b.Concat(b.Concat(x, b.Abs(x), axis=1), normal(1, 8, 2, 9), axis=2),
    "split": lambda b, x: b.Mul(*b.split(x, [2, 2], 1)),
    "slices": lambda b, x: b.slice(x, {1: slice(1, 3), 2: slice(None, None, -1), 3: slice(1, -1, 3)}),
    "softmax": lambda b, x: b.Softmax(x, axis=1),
    "softmax of rows": lambda b, x: b.LogSoftmax(x, axis=3),
    "pad": lambda b, x: b.pad(x, [(0, 0), (1, 2), (0, 3), (2, 1)], 0.5),
    "mirrors": lambda b, x: b.pad(
        b.pad(x, [(0, 0), (0, 0), (1, 3), (2, 0)], mode="reflect"), [(0, 0), (0, 0), (2, 0), (1, 3)], mode="symmetric"
    ),
    "edge": lambda b, x: b.pad(x, [(0, 0), (0, 0), (1, 3), (2, 0)], mode="edge"),
    "blocks": lambda b, x: b.SpaceToDepth(b.Tanh(b.DepthToSpace(x, blocksize=2, mode="CRD")), blocksize=2),
    "shuffle": lambda b, x: b.ChannelShuffle(b.Tanh(x), axis=1, groups=2),
    "lrn": lambda b, x: b.LRN(x, size=3, alpha=0.5),
    "instance norm": lambda b, x: b.InstanceNormalization(x, normal(4), normal(4)),
    "nearest": resize("nearest", "asymmetric", nearest_mode="floor"),
    "centred nearest": resize("nearest", "half_pixel", nearest_mode="round_prefer_ceil"),
    "bilinear": resize("linear", "half_pixel"),
    "aligned bilinear": resize("linear", "align_corners"),
    "classifier": lambda b, x: b.Softmax(b.Relu(b.Dense(b.Flatten(x), normal(5, 252) / 16, normal(5)))),
    "outputs that are read again": lambda b, x: [b.Flatten(x), x, (y := conv(b, x)), conv(b, conv(b, conv(b, y)))],
}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_operators_on_images_read_back(tmp_path, name):
    check(tmp_path, lambda b, x: ON_IMAGES[name](b, conv(b, x)), IMAGE)


OTHERS = {
    "one column": (lambda b, x: b.Dense(x, normal(1, 6), normal(1)), (3, 6)),
    "vector": (lambda b, x: b.Softmax(b.Dense(x, normal(4, 6), normal(4))), (6,)),
    "signal": (lambda b, x: b.MaxPool(b.Conv(x, normal(2, 3, 3), pads=(2, 0)), kernel_shape=(2,)), (2, 3, 9)),
    "attention": (
        lambda b, q, k: b.MatMul(b.Softmax(b.MatMul(q, k)), b.transpose(k, (0, 1, 3, 2))),
        (2, 3, 4, 5),
        (1, 3, 5, 4),
    ),
    "layer norm": (lambda b, x: b.LayerNormalization(x, normal(6), normal(6)), (2, 3, 6)),
    "padded rows": (lambda b, x: b.pad(x, [(1, 0), (2, 3)], 1.0), (2, 3)),
    "five axes": (lambda b, x: b.Tanh(b.transpose(x, (0, 3, 1, 4, 2))), (2, 3, 2, 4, 5)),
    "no weights": (lambda b, x: b.Identity(x), IMAGE),
    "lstm": (lambda b, x: b.add("LSTM", [x, normal(1, 8, 3), normal(1, 8, 2)], {"hidden_size": 2}, 2), (3, 1, 3)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_operators_on_other_tensors_read_back(tmp_path, name):
    check(tmp_path, *OTHERS[name])


@pytest.mark.parametrize("seed", range(40))
def test_any_window_reads_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    kernel, strides, groups = rng.integers(1, 5, 2), rng.integers(1, 4, 2), int(rng.choice([1, 2, 4]))
    attrs = {"strides": strides.tolist(), "pads": rng.integers(0, np.tile(kernel, 2)).tolist()}

    def model(b, x):
        if seed % 4 == 0:
            extra = rng.integers(0, strides).tolist()
            return b.Relu(b.ConvTranspose(x, normal(4, 2, *kernel), normal(2), output_padding=extra, **attrs))
        if seed % 4 == 1:
            return b.add(rng.choice(["AveragePool", "MaxPool"]), [x], {"kernel_shape": kernel.tolist(), **attrs})[0]
        dilations = rng.integers(1, 3, 2).tolist()
        return b.Relu(b.Conv(x, normal(8, 4 // groups, *kernel), normal(8), group=groups, dilations=dilations, **attrs))

    check(tmp_path, model, (1 + seed % 3, 4, 7, 9))


def test_the_engine_is_left_to_transpose_the_ends(tmp_path):
    net = net_of(check(tmp_path, lambda b, x: b.Add(b.Relu(conv(b, b.Tanh(x))), x), IMAGE))
    assert [op.type for op in net.op] == ["Activation", "Conv2D", "Eltwise"]
    assert [(info.data_format, tuple(info.dims)) for info in (*net.input_info, *net.output_info)] == [(2, IMAGE)] * 2
    assert args_of(net.op[1])["activation"] == "RELU" and net.op[1].output_shape[0].dims == [1, 7, 9, 4]


def test_channels_last_stays(tmp_path):
    path = check(tmp_path, lambda b, x: b.to_channels_last(conv(b, b.to_channels_first(x))), (1, 7, 9, 4))
    assert mace_ops(path) == ["Conv2D"] and net_of(path).input_info[0].data_format == 1


def test_half_weights_are_aligned(tmp_path):
    graph = graph_of(lambda b, x: b.Conv(x, normal(3, 3, 3, 3), normal(3)), (1, 3, 5, 5))
    tensorferry.save(graph, tmp_path / "net.pb", target_format="mace", quantize="float16")
    assert [(t.data_type, t.offset) for t in net_of(tmp_path / "net.pb").tensors] == [(3, 0), (1, 164)]
    assert_gives(tmp_path / "net.pb", [normal(1, 3, 5, 5)], evaluate(graph, [normal(1, 3, 5, 5)]), 2e-3)


def test_every_obstacle_is_listed(tmp_path):
    with pytest.raises(UnsupportedError, match=r"(?s)2 of .*Log.*Sin"):
        tensorferry.save(graph_of(lambda b, x: b.Sin(b.Log(x)), IMAGE), tmp_path / "net.pb", target_format="mace")
    assert not list(tmp_path.iterdir())


def test_without_the_engine_the_file_is_read_back(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    tensorferry.save(graph_of(conv, ("batch", 4, 7, 9)), tmp_path / "net.onnx")
    done = command("convert", tmp_path / "net.onnx", tmp_path / "net.pb", "--to", "mace")
    assert done.status == 0 and all(text in done.out for text in ("net.data", "x0 as NCHW", "only read back"))


def test_an_engine_that_retries_for_ever_is_stopped(tmp_path, monkeypatch):
    program = tmp_path / "mace_run"
    program.write_text("#!/bin/sh\nwhile :; do echo 'E Create engine runtime error, retry ... errcode: 3'; done\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tensorferry.VerificationError, match="errcode: 3"):
        tensorferry.save(graph_of(conv, IMAGE), tmp_path / "net.pb", target_format="mace")


def test_only_the_peak_is_taken_from_the_kernel_for_log_softmax(tmp_path):
    """The engine's kernel takes the logarithm of a softmax, which is 0 for a logit 104 below the largest."""
    operators = net_of(check(tmp_path, lambda b, x: b.LogSoftmax(b.Mul(x, 100)), (2, 8))).op
    (result,) = (op.output[0] for op in operators if op.type == "Softmax")
    assert [op.type for op in operators if result in op.input] == ["Reduce"]
