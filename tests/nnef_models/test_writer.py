import sys

import numpy as np
import pytest
from hypothesis import given, settings

import tensorferry
from tensorferry.errors import TensorferryError, UnsupportedError
from tensorferry.ir import Builder, Graph, State, Value

from support import assert_close, command, evaluate, graph_of, normal, run_tflite, tflite_ops
from support.cnn import cnn
from support.float_graphs import IMAGE, ON_AN_IMAGE, branching_graphs, windowed_graphs
from support.nnef_models import nnef, nnef_ops, run_khronos, run_tract, tract


def check(graph, folder):
    """Write the graph, and run the folder in tract."""
    path, inputs = folder / "net.nnef", [normal(*value.shape) for value in graph.inputs]
    tensorferry.save(graph, path, verify=False)
    assert_close(run_tract(path, inputs), evaluate(graph, inputs))
    return path


CASES = {
    **ON_AN_IMAGE,
    "ties": lambda b, x: b.Round(b.Mul(b.Floor(b.Mul(x, 4)), 0.5)),
    "one number": lambda b, x: b.ReduceSum(x, keepdims=0),
    "places": lambda b, x: b.ArgMax(x, axis=1, keepdims=0),
    "truth": lambda b, x: b.And(b.Greater(x, 0), normal(5) > 0),
    "infinity": lambda b, x: b.Exp(b.Where(b.Greater(x, 0), -np.inf, x)),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(tmp_path, name):
    graph, x = graph_of(CASES[name], IMAGE), normal(*IMAGE)
    (expected, *_), (got, *_) = evaluate(graph, [x]), evaluate(tensorferry.load(check(graph, tmp_path)), [x])
    assert_close([got.astype(expected.dtype)], [expected])


@settings(max_examples=100)
@given(windowed_graphs())
def test_any_window(tmp_path_factory, graph):
    check(graph, tmp_path_factory.mktemp("window"))


@given(branching_graphs())
def test_any_wiring(tmp_path_factory, graph):
    check(graph, tmp_path_factory.mktemp("wiring"))


def test_a_fused_activation_survives(tmp_path):
    graph = graph_of(lambda b, x, y: b.Relu(b.Add(x, b.Neg(y))), IMAGE, (5,))
    tensorferry.save(graph, tmp_path / "net.tflite")
    assert "RELU" not in tflite_ops(tmp_path / "net.tflite")
    assert nnef_ops(check(tensorferry.load(tmp_path / "net.tflite"), tmp_path))[-1] == "relu"


def test_the_blocks_of_mobilenets(tmp_path):
    def block(b, x):
        wide = b.Clip(b.Conv(x, normal(8, 4, 1, 1), normal(8)), 0, 6)
        mixed = b.HardSwish(b.Conv(wide, normal(8, 1, 5, 5), group=8, strides=(2, 2), auto_pad="SAME_UPPER"))
        return b.Mul(mixed, b.HardSigmoid(b.Conv(b.GlobalAveragePool(mixed), normal(8, 8, 1, 1) / 9), alpha=1 / 6))

    assert "clamp" in nnef_ops(check(graph_of(block, IMAGE), tmp_path))


@pytest.mark.parametrize(
    ("mode", "border"), [("reflect", "reflect"), ("symmetric", "reflect-even"), ("edge", "replicate")]
)
def test_padding_as_a_border(tmp_path, mode, border):
    graph = graph_of(
        lambda b, x: b.Conv(b.pad(x, [(0, 0), (0, 0), (2, 1), (0, 2)], mode=mode), normal(3, 4, 3, 3)), IMAGE
    )
    assert tensorferry.save(graph, tmp_path / "net.nnef", nnef_borders=True).verification.status == "passed"
    parsed = nnef.load_graph(str(tmp_path / "net.nnef"))
    (conv,) = (item for item in parsed.operations if item.name not in ("external", "variable"))
    assert (conv.attribs["border"], conv.attribs["padding"]) == (border, [(2, 1), (0, 2)])


def test_an_embedding_runs_in_the_interpreter(tmp_path):
    graph = graph_of(lambda b, x: b.Clip(b.Gather(normal(7, 3), x), 0, 1), Value("", "int32", (2, 2)))
    x = np.int32([[0, -1], [6, -7]])
    assert "Khronos" in tensorferry.save(graph, tmp_path / "net.nnef").verification.target_runtime
    assert_close(run_khronos(tmp_path / "net.nnef", [x]), [normal(7, 3)[x].clip(0, 1)])


def test_state_is_a_variable_that_is_updated(tmp_path):
    x, kept = Value("x", shape=(1, 3)), Value("kept", shape=(1, 3))
    total = Builder().Add(x, kept)
    graph = Graph([x], [Builder().Tanh(total)], [State(kept, total, normal(1, 3))])
    assert tensorferry.save(graph, tmp_path / "net.nnef").verification.status == "passed"
    assert_close(run_khronos(tmp_path / "net.nnef", [normal(1, 3)]), [np.tanh(2 * normal(1, 3))])
    assert_close([entry.initial for entry in tensorferry.load(tmp_path / "net.nnef").state], [normal(1, 3)])


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_a_quantized_model_comes_back_with_the_same_integers(tmp_path, scheme):
    np.save(tmp_path / "data.npy", normal(16, 3, 8, 8))
    first, middle, last = (tmp_path / name for name in ("first.tflite", "net.nnef", "last.tflite"))
    tensorferry.convert(cnn(tmp_path), first, quantize=scheme, calibration=tmp_path / "data.npy", io_type=scheme)
    tensorferry.convert(first, middle)
    parsed = nnef.load_graph(str(middle))
    nnef.infer_shapes(parsed)
    assert {item.data.dtype.name for item in parsed.tensors.values() if item.data is not None} == {scheme, "int32"}
    tensorferry.convert(middle, last)
    x = np.random.default_rng(0).integers(0, 256, (1, 3, 8, 8)).astype(scheme)
    assert_close(run_tflite(last, [x], reference=True), run_tflite(first, [x], reference=True))


@pytest.mark.parametrize(
    ("name", "legal"), [("a/b:0", "a_b_0"), ("1st", "_1st"), ("graph", "_graph"), ("inference", "_inference")]
)
def test_names(tmp_path, name, legal):
    graph = graph_of(lambda b, x: b.Add(b.Relu(x), x), IMAGE)
    graph.inputs[0].name = name
    assert tensorferry.load(check(graph, tmp_path)).inputs[0].name == legal


def test_an_archive_is_the_same_each_time_and_runs_in_tract(tmp_path):
    source, x = cnn(tmp_path), normal(1, 3, 8, 8)
    for name in ("a.nnef.tgz", "b.nnef.tgz"):
        assert tensorferry.convert(source, tmp_path / name).verification.target_runtime.startswith("tract")
    assert (tmp_path / "a.nnef.tgz").read_bytes() == (tmp_path / "b.nnef.tgz").read_bytes()
    (y,) = tract.nnef().load(str(tmp_path / "a.nnef.tgz")).into_runnable().run([x])
    assert_close([y.to_numpy()], evaluate(tensorferry.load(source), [x]))


def test_only_a_folder_with_nothing_else_is_replaced(tmp_path):
    source, path = cnn(tmp_path), tmp_path / "net.nnef"
    for _ in range(2):
        tensorferry.convert(source, path, verify=False)
    (path / "notes.dat").write_text("mine")
    with pytest.raises(TensorferryError, match="other files"):
        tensorferry.convert(source, path)


def test_all_that_is_in_the_way_is_listed(tmp_path):
    graph = graph_of(lambda b, x: [b.add("TopK", [x, [2]], {}, 2)[0], b.ReduceProd(x, [1])], IMAGE)
    with pytest.raises(UnsupportedError, match=r"(?s)TopK.*ReduceProd"):
        tensorferry.save(graph, tmp_path / "net.nnef")


def test_without_tract_the_folder_is_read_back(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tract", None)
    verification = command("convert", cnn(tmp_path), tmp_path / "net.nnef", "--json").json["verification"]
    assert (verification["status"], verification["target_runtime"]) == ("passed", None)
    assert "tensorferry[nnef]" in str(verification["notes"])


def test_writing_needs_nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nnef", None)
    assert "tensorferry[nnef]" in str(tensorferry.convert(cnn(tmp_path), tmp_path / "net.nnef").verification.notes)
