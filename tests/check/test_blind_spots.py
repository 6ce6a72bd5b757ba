"""Wrong files that a lax check would pass, and right ones that a strict one would fail."""

import itertools

import numpy as np
import pytest

import tensorferry
from tensorferry import Value, VerificationError
from tensorferry.extend import op, rule, var
from tensorferry.rewrite.engine.rules import REGISTRY

from support import command, graph_of, normal, onnx_model
from support.cnn import cnn


@rule(op.Softsign(var.x))
def halve(b, x):
    return b.Mul(x, 0.5)


@pytest.fixture
def wrong_softsign(monkeypatch):
    monkeypatch.setattr(REGISTRY, "user_rules", [halve])


HIDING = {
    "beside a mask": lambda b, x: b.Add(b.Mul(b.Softsign(x), 2), np.float32([-1e9, *[0] * 7])),
    "beside boxes": lambda b, x: b.Concat(b.Mul(b.Tanh(x), 1e6), b.Softsign(x), axis=1),
    "in tiny numbers": lambda b, x: b.Mul(b.Softsign(x), 1e-9),
    "behind tiny weights": lambda b, x: b.Dense(b.Softsign(x), normal(3, 8) * 1e-10),
}


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite"])
@pytest.mark.parametrize("place", HIDING)
def test_a_fault_is_found(tmp_path, wrong_softsign, place, name):
    graph = graph_of(HIDING[place], (1, 8))
    with pytest.raises(VerificationError):
        tensorferry.save(graph, tmp_path / name)
    assert tensorferry.save(graph, tmp_path / name, skip_rules=["halve"]).verification.status == "passed"


def test_outputs_that_are_all_nan_check_nothing(tmp_path, wrong_softsign):
    graph = graph_of(lambda b, x: b.Softsign(b.Log(b.Sub(x, 200))), (1, 8))
    assert tensorferry.save(graph, tmp_path / "net.onnx").verification.status == "unchecked"
    with pytest.raises(VerificationError):
        tensorferry.save(graph, tmp_path / "net.onnx", check_data=normal(4, 8) + 250)


def test_height_and_width_differ(tmp_path):
    (sample,), *_ = tensorferry.save(graph_of(lambda b, x: b.Relu(x), (1, "h", "w")), tmp_path / "net.onnx").samples
    assert sample.shape[1] != sample.shape[2]


def test_a_mask_is_as_long_as_the_cache_and_the_tokens(tmp_path):
    def masked(b, past, x, mask):
        return b.Add(b.Concat(past, x, axis=1), mask)

    conversion = tensorferry.save(graph_of(masked, (1, "past"), (1, "tokens"), (1, "total")), tmp_path / "net.onnx")
    past, x, mask = conversion.samples[0]
    assert (conversion.verification.status, mask.size) == ("passed", past.size + x.size)


def test_floats_that_are_looked_up_are_whole_and_in_range(tmp_path):
    graph = graph_of(lambda b, x: b.Gather(normal(7, 3), b.cast(x, "int32")), (1, 200))
    assert np.unique(tensorferry.save(graph, tmp_path / "net.tflite").samples[0]).tolist() == list(range(7))


def test_the_users_own_inputs(tmp_path):
    np.save(tmp_path / "own.npy", own := normal(4, 3, 8, 8))
    flags = "--check-data", tmp_path / "own.npy", "--layout", "nhwc", "--std", "2", "--json"
    check = command("convert", cnn(tmp_path), tmp_path / "net.tflite", *flags).json["verification"]
    assert (check["status"], check["samples"], check["inputs"]) == ("passed", 4, "samples of --check-data")
    samples = tensorferry.convert(cnn(tmp_path), tmp_path / "net.onnx", check_data=own, std=2).samples
    assert sorted(np.concatenate([x for (x,) in samples]).flat) == sorted((own / 2).flat)


BOUNDARY = {
    "layout": {"layout": "nhwc"},
    "int8": {"quantize": "int8", "calibration": normal(8, 3, 8, 8)},
    "int8 at the ends": {"quantize": "int8", "calibration": normal(8, 3, 8, 8), "io_type": "int8"},
    "dynamic": {"quantize": "dynamic"},
    "a batch": {"inputs": "image=2x3x8x8"},
    "outputs": {"outputs": "pool"},
}


@pytest.mark.parametrize("pair", list(itertools.combinations(BOUNDARY, 2)), ids=" + ".join)
def test_every_pair_of_changes_to_the_boundary_is_checked(tmp_path, pair):
    options = {**BOUNDARY[pair[1]], **BOUNDARY[pair[0]]}
    assert tensorferry.convert(cnn(tmp_path), tmp_path / "net.tflite", **options).verification.status == "passed"


@pytest.mark.parametrize("batch", [1, "batch"])
def test_an_int8_bilinear_resize_may_place_its_samples_as_tflite_does(batch, tmp_path):
    def resize(b, x):
        return b.Resize(x, None, np.float32([1, 1, 3, 3]), mode="linear", coordinate_transformation_mode="asymmetric")

    graph, samples = graph_of(resize, Value(shape=(batch, 20, 24, 24))), np.sign(normal(8, 20, 24, 24))
    assert tensorferry.save(graph, tmp_path / "net.tflite", quantize="int8", calibration=samples).verification.steps > 1


def test_a_mask_of_minus_infinity_may_become_the_lowest_float(tmp_path):
    graph = graph_of(lambda b, x: b.Add(x, np.float32([0, -np.inf, 0])), Value(shape=(1, 3)))
    assert tensorferry.save(graph, tmp_path / "net.tflite").verification.status == "passed"


def test_a_value_that_an_attribute_cannot_have_is_an_error(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18]> g (float[4] x, int64[2] at, float[2] new) => (float[4] y) {
        y = ScatterElements <reduction = "median"> (x, at, new) }"""
    with pytest.raises(tensorferry.TensorferryError, match="median"):
        tensorferry.convert(onnx_model(tmp_path / "m.onnx", text), tmp_path / "net.tflite", verify=False)


def wrong_only(where):
    """A rule that leaves Sigmoid right except on some inputs."""

    @rule(op.Sigmoid(var.x))
    def wrong_at_an_edge(b, x):
        return b.Add(b.Add(b.Mul(b.Tanh(b.Mul(x, 0.5)), 0.5), 0.5), b.cast(where(b, x), "float32"))

    return wrong_at_an_edge


EDGES = {
    "zeros": ("float32", lambda b, x: b.Equal(b.ReduceMax(b.Abs(x)), 0)),
    "large": ("float32", lambda b, x: b.Greater(x, 40)),
    "all negative": ("float32", lambda b, x: b.Less(b.ReduceMax(x), 0)),
    "integers beyond 1": ("int32", lambda b, x: b.Greater(x, 3)),
    "negative integers": ("int64", lambda b, x: b.Less(x, 0)),
}


@pytest.mark.parametrize("edge", EDGES)
def test_a_fault_at_an_edge_is_found(tmp_path, monkeypatch, edge):
    dtype, where = EDGES[edge]
    monkeypatch.setattr(REGISTRY, "user_rules", [wrong_only(where)])
    graph = graph_of(lambda b, x: b.Sigmoid(b.cast(x, "float32")), Value("", dtype, (1, 64)))
    with pytest.raises(VerificationError, match=r"(?s)wrong_at_an_edge.*zeros, or of large or negative"):
        tensorferry.save(graph, tmp_path / "net.tflite")
    own = (np.arange(128).reshape(2, 64) % 2).astype(dtype)
    assert tensorferry.save(graph, tmp_path / "net.tflite", check_data=own).verification.edge_samples == 0


def test_ties_on_a_frame_of_zeros_are_no_fault(tmp_path):
    def best(b, x):
        return b.add("TopK", [b.Dense(x, normal(40, 8)), [5]], {"largest": 0}, 2)

    assert tensorferry.save(graph_of(best, (1, 8)), tmp_path / "net.tflite").verification.edge_samples == 3


def test_a_large_model_is_checked_on_short_inputs(tmp_path):
    def wide(b, x):
        return b.ReduceMean(b.Tanh(b.Mul(b.Unsqueeze(x, [2]), normal(2**20))), [2], keepdims=0)

    assert tensorferry.save(graph_of(wide, (1, "tokens")), tmp_path / "net.onnx").samples[0][0].shape == (1, 4)


@pytest.mark.parametrize("is_assumed", [True, False])
def test_sizes_that_only_share_a_name(tmp_path, is_assumed):
    body = "size = Shape(b) y = Expand(a, size)" if is_assumed else "y = Concat <axis = 0> (a, b)"
    text = f'<ir_version: 9, opset_import: ["": 18]> g (float[n] a, float[n] b) => (float[m] y) {{ {body} }}'
    notes = tensorferry.convert(onnx_model(tmp_path / "m.onnx", text), tmp_path / "net.tflite").notes
    assert any("the sizes called 'n' in a, b" in note for note in notes) == is_assumed


def test_a_graph_that_we_made_invalid_is_an_error(tmp_path):
    graph = graph_of(lambda b, x: b.Relu(x), (1, 8))
    graph.nodes[0].attrs["unheard_of"] = 1
    with pytest.raises(VerificationError, match="the check cannot run"):
        tensorferry.save(graph, tmp_path / "net.tflite")


def test_an_unknown_operator_does_not_condemn_those_after_it(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18, "mine": 1]> g (float[4] x) => (float[4] y) {
        a = mine.First(x)  b = Relu(a)  c = mine.Second(b)  y = Softmax(c) }"""
    with pytest.raises(tensorferry.UnsupportedError) as caught:
        tensorferry.convert(onnx_model(tmp_path / "m.onnx", text), tmp_path / "net.tflite")
    assert [problem.split()[0] for problem in caught.value.problems] == ["First", "Second"]
