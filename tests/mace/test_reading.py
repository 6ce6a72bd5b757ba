import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import TensorferryError

from support import assert_close, evaluate, normal
from support.mace import AUTO, TRANSLATED, assert_gives, edit, net_of, one_operator, set_args

DATA = Path(__file__).parent / "data"
CASE = np.load(DATA / "mace_hand_uint8.npz")


def sample(folder, name):
    for suffix in (".pb", ".data"):
        shutil.copyfile(DATA / f"mace_{name}{suffix}", folder / f"net{suffix}")
    return folder / "net.pb"


@pytest.mark.parametrize(
    ("name", "tolerance"), [("keras_float", 1e-6), ("hand_float", 1e-6), ("hand_uint8", 1.01 / 255)]
)
def test_samples_give_what_the_engine_gave(name, tolerance):
    case = np.load(DATA / f"mace_{name}.npz")
    assert_gives(DATA / f"mace_{name}.pb", [case["input"]], [case["runtime_output"]], tolerance)


def test_uint8_logits_give_the_very_integers_of_the_engine():
    """Its Softmax truncates, where the graph rounds."""
    (logits,) = evaluate(tensorferry.load(DATA / "mace_hand_uint8.pb", outputs="t4"), [CASE["input"]])
    truncated = np.floor(np.exp(logits) / np.exp(logits).sum() * 255)
    np.testing.assert_array_equal(truncated, np.rint(CASE["runtime_output"] * 255))


@pytest.mark.parametrize("name", ["keras_float", "hand_uint8"])
@pytest.mark.parametrize(("target", "file"), [("onnx", "a.onnx"), ("tflite", "a.tflite"), ("mace", "a.pb")])
def test_samples_convert(tmp_path, name, target, file):
    conversion = tensorferry.convert(DATA / f"mace_{name}.pb", tmp_path / file, target_format=target)
    assert conversion.verification.status == "passed" and conversion.inputs[0]["shape"] == [1, 12, 10, 3]


def test_a_bare_net_of_an_old_release(tmp_path):
    path = sample(tmp_path, "hand_float")
    path.write_bytes(net_of(path).SerializeToString())
    case = np.load(DATA / "mace_hand_float.npz")
    assert_close(evaluate(tensorferry.load(path), [case["input"]]), [case["runtime_output"]])


def test_another_input_size(tmp_path):
    graph = tensorferry.load(DATA / "mace_hand_uint8.pb", inputs="1x8x8x3", outputs="t2")
    assert graph.outputs[0].shape == (1, 4, 4, 8)


X = normal(1, 4, 5, 3)
C, W = normal(3), normal(2, 4, 5, 3)
PLANAR = X.transpose(0, 3, 1, 2)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def ints(*numbers):
    return np.int32(numbers)


def pooled(rows, columns):
    return np.array([[X[0, a:b, c:d].mean((0, 1)) for c, d in columns] for a, b in rows])[None]


CASES = {
    "softmax": ("Softmax", (), TRANSLATED, softmax(X, 3)),
    "softmax with an axis takes the width": ("Softmax", (), {**TRANSLATED, "axis": 3}, softmax(X, 2)),
    "flatten": ("Reshape", (), {"data_format": 1, "dim": [0, -1]}, X.reshape(1, -1)),
    "flatten in the runtime's order": ("Reshape", [ints(1, 60)], AUTO, PLANAR.reshape(1, -1)),
    "no data format leaves NCHW": ("Activation", (), {"activation": "TANH"}, np.tanh(PLANAR)),
    "concat": ("Concat", ["x"], TRANSLATED, np.concatenate([X, X], 3)),
    "concat that does not translate": ("Concat", ["x"], AUTO, np.concatenate([X, X], 2)),
    "concat with a constant": ("Concat", [W[:1]], {**TRANSLATED, "axis": 1}, np.concatenate([X, W[:1]], 1)),
    "reduce": ("Reduce", (), {**TRANSLATED, "axis": [1, 2], "reduce_type": 2}, X.max((1, 2))),
    "reduce that does not translate": ("Reduce", (), {**AUTO, "axis": [1], "keepdims": 1}, X.mean(3, keepdims=True)),
    "pooling rounds up": (
        "Pooling",
        (),
        {**AUTO, "kernels": [3, 2], "strides": [2, 2], "padding_values": [0, 0]},
        pooled([(0, 3), (2, 4)], [(0, 2), (2, 4), (4, 5)]),
    ),
    "full padding": (
        "Pooling",
        (),
        {**AUTO, "kernels": [3, 3], "strides": [3, 3], "padding": 2},
        pooled([(0, 2), (2, 4)], [(0, 1), (1, 4), (4, 5)]),
    ),
    "matmul ignores its activation": (
        "MatMul",
        [normal(3, 2), normal(2)],
        {"data_format": 1, "activation": "RELU"},
        X @ normal(3, 2) + normal(2),
    ),
    "fully connected": (
        "FullyConnected",
        [W.transpose(0, 3, 1, 2)],
        {**AUTO, "activation": "SIGMOID"},
        1 / (1 + np.exp(-(X * W).sum((1, 2, 3)).reshape(1, 1, 1, 2))),
    ),
    "deconvolution of TensorFlow's": (
        "Deconv2D",
        [np.eye(3, dtype=np.float32)[:, :, None, None] * np.ones((2, 2), np.float32), ints(1, 7, 10, 3), C],
        {**AUTO, "strides": [2, 2]},
        X.repeat(2, 1).repeat(2, 2)[:, :7] + C,
    ),
    "batch norm": ("BatchNorm", [C, C], {**AUTO, "activation": "RELU"}, np.maximum(X * C + C, 0)),
    "unfolded batch norm": ("BatchNorm", [C, C, C, C * C], AUTO, (X - C) / np.sqrt(C * C + 1e-4) * C + C),
    "bias": ("BiasAdd", [C], AUTO, X + C),
    "each channel": ("Eltwise", [C], {**TRANSLATED, "type": 8}, (X - C) ** 2),
    "vector that does not translate": ("Eltwise", [normal(5)], {**AUTO, "type": 1}, X - normal(5)[:, None]),
    "weighted sum": ("Eltwise", [W[:1]], {**TRANSLATED, "type": 0, "coeff": [2, -3]}, 2 * X - 3 * W[:1]),
    "number on the left": ("Eltwise", (), {**AUTO, "type": 1, "scalar_input": 2, "scalar_input_index": 0}, 2 - X),
    "sum of three": ("AddN", ["x", "x"], AUTO, 3 * X),
    "leaky defaults to no slope": ("Activation", (), {**AUTO, "activation": "LEAKYRELU"}, np.maximum(X, 0)),
    "slice by sizes": (
        "StridedSlice",
        [ints(0, 1, 2, 0), ints(1, 2, -1, 2)],
        {**TRANSLATED, "slice": 1},
        X[:, 1:3, 2:, :2],
    ),
    "slice with masks": (
        "StridedSlice",
        [ints(0, -1, 0), ints(1, 0, 0), ints(1, 1, -2)],
        {"data_format": 1, "shrink_axis_mask": 2, "begin_mask": 4, "end_mask": 4},
        X[:, -1, ::-2],
    ),
    "squeeze": ("Squeeze", (), {"data_format": 1}, X[0]),
    "nearest by scales": (
        "ResizeNearestNeighbor",
        (),
        {**AUTO, "height_scale": 2, "width_scale": 3},
        X.repeat(2, 1).repeat(3, 2),
    ),
    "nearest that prefers floor": (
        "ResizeNearestNeighbor",
        [ints(8, 5)],
        {**AUTO, "nearest_mode": "round_prefer_floor", "coordinate_transformation_mode": 1},
        X[:, [0, 1, 1, 2, 2, 3, 3, 3]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_are_read_as_the_engine_runs_them(tmp_path, name):
    op, operands, args, expected = CASES[name]
    assert_gives(one_operator(tmp_path / "net.pb", op, X.shape, expected.shape, operands, **args), [X], [expected])


def test_uint8_convolutions_ignore_their_activation(tmp_path):
    path = edit(sample(tmp_path, "hand_uint8"), lambda net: set_args(net.op[4], activation="RELU"))
    assert_gives(path, [CASE["input"]], [CASE["runtime_output"]], 1.01 / 255)


def test_a_range_that_is_found_at_run_time_does_not_clip(tmp_path):
    graph = tensorferry.load(
        edit(sample(tmp_path, "hand_uint8"), lambda net: set_args(net.op[0], find_range_every_time=1)), outputs="q"
    )
    assert evaluate(graph, [CASE["input"] * 9])[0].max() > 2 and "new range" in graph.notes[0]


def swap_operators(net):
    net.op.append(net.op[0])
    del net.op[0]


FAULTS = {
    "does not state its runtime": ("hand_float", lambda net: set_args(net, runtime_type=None)),
    "accelerator": ("hand_float", lambda net: set_args(net, runtime_type=3)),
    "twice": ("hand_float", lambda net: net.arg.add(name="runtime_type", i=0)),
    "nothing before it produces": ("hand_float", swap_operators),
    "cannot take NHWC": ("hand_float", lambda net: set_args(net.op[0], data_format=1)),
    "but states 1x6x5x4": ("hand_float", lambda net: set_args(net.op[0], data_format=None)),
    "strides": ("hand_float", lambda net: set_args(net.op[0], strides=None)),
    "both strided and dilated": ("hand_float", lambda net: set_args(net.op[0], dilations=[2, 2])),
    "no value in its field f": ("hand_float", lambda net: net.op[0].arg.add(name="max_limit", i=6)),
    "no value in its field i": ("hand_float", lambda net: net.op[1].arg.add(name="padding")),
    "not understood": ("hand_float", lambda net: set_args(net.op[0], surprise=1)),
    "not supported": ("hand_float", lambda net: setattr(net.op[0], "type", "Surprise")),
    "cut short": ("hand_float", lambda net: setattr(net.tensors[0], "offset", 2**40)),
    "does not fit its shape": ("hand_float", lambda net: net.tensors[0].dims.append(2**40)),
    "must be float": ("hand_uint8", lambda net: setattr(net, "data_type", 2)),
    "without quantize_flag": ("hand_uint8", lambda net: set_args(net, quantize_flag=None)),
    "it takes float32": ("hand_uint8", lambda net: set_args(net.op[1], T=1)),
    "no uint8 kernel": ("hand_uint8", lambda net: setattr(net.op[5], "type", "Activation")),
    "no dilation": ("hand_uint8", lambda net: set_args(net.op[4], dilations=[2, 2])),
    "too fine": ("hand_uint8", lambda net: setattr(net.op[4].quantize_info[0], "scale", 1e-9)),
    "scale of its result": ("hand_uint8", lambda net: net.op[1].ClearField("quantize_info")),
    "result is float": ("hand_uint8", lambda net: net.op[6].ClearField("output_type")),
}


@pytest.mark.parametrize("words", FAULTS)
def test_what_stops_the_engine_is_refused(tmp_path, words):
    name, change = FAULTS[words]
    with pytest.raises(TensorferryError, match=words):
        tensorferry.load(edit(sample(tmp_path, name), change))


def test_missing_weights(tmp_path):
    path = sample(tmp_path, "hand_float")
    path.with_suffix(".data").unlink()
    with pytest.raises(TensorferryError, match=r"net\.data is missing"):
        tensorferry.load(path)


def test_weights_cannot_be_a_link_out_of_the_folder(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    shutil.copy(sample(tmp_path, "hand_float"), inner)
    (inner / "net.data").symlink_to(tmp_path / "net.data")
    with pytest.raises(TensorferryError, match="outside its folder"):
        tensorferry.load(inner / "net.pb")


def test_the_weights_of_the_source_are_not_overwritten(tmp_path):
    with pytest.raises(TensorferryError, match="part of the source"):
        tensorferry.convert(sample(tmp_path, "hand_float"), tmp_path / "net.mace", target_format="mace")


@pytest.mark.parametrize("name", ["keras_float", "hand_uint8"])
def test_damage_gives_a_clear_error(tmp_path, rng, name):
    path = sample(tmp_path, name)
    data = path.read_bytes()
    for size in rng.integers(0, len(data) - 50, 20):
        path.write_bytes(data[:size])
        with pytest.raises(TensorferryError):
            tensorferry.load(path, source_format="mace")
    for _ in range(300):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(0, len(data))] = rng.integers(0, 128)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(TensorferryError):
            tensorferry.load(path, source_format="mace")
