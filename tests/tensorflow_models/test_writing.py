"""Written GraphDefs and SavedModels, in TensorFlow and read back."""

import os
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format

import tensorferry
from tensorferry import TensorferryError, UnsupportedError
from tensorferry.ir import Quantization, Value

from support import assert_close, command, evaluate, graph_of, normal, onnx_model, run_onnx
from support.tensorflow_models import graph_def_ops, run_graph, tensorflow

NET = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[n, 3, 9, 8] "z/input.1", int64[2] "_picks", float[1] unused)
    => (float[n, 2] "Out put:0", float[n, 4, 5, 4] features) {
    convolved = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> ("z/input.1", w)
    features = Relu(convolved)
    pooled = ReduceMean <axes = [2, 3], keepdims = 0> (features)
    "Out put:0" = Gather <axis = 1> (pooled, "_picks")
}
"""
INPUTS = [normal(2, 3, 9, 8), np.array([-1, 1]), normal(1)]


@pytest.fixture
def net(tmp_path):
    return onnx_model(tmp_path / "net.onnx", NET, w=normal(4, 3, 3, 3))


def test_a_graph_def_has_legal_names_and_its_channels_last(net, tmp_path):
    told = command("convert", net, tmp_path / "net.pb", "--to", "graphdef", "--json").json
    inputs, outputs = ([entry["name"] for entry in told[side]] for side in ("inputs", "outputs"))
    assert (inputs, outputs) == (["z/input.1", "n_picks", "unused"], ["Out_put", "features"])
    assert told["verification"]["status"] == "passed"
    assert_close(run_graph(tmp_path / "net.pb", dict(zip(inputs, INPUTS, strict=True)), outputs), run_onnx(net, INPUTS))
    assert b"NCHW" not in (tmp_path / "net.pb").read_bytes()


def test_a_shortcut_that_gains_channels_runs_as_a_function(tmp_path):
    def block(b, x):
        y = b.to_channels_last(b.Conv(b.to_channels_first(b.Sin(x)), normal(6, 4, 1, 1), normal(6)))
        return b.Relu(b.Add(b.pad(x, [(0, 0), (0, 0), (0, 0), (0, 2)]), y))

    tensorflow()
    tensorferry.save(graph_of(block, (1, 8, 8, 4)), tmp_path / "net.onnx")
    convert = ["convert", tmp_path / "net.onnx", tmp_path / "net", "--to", "savedmodel", "--verify-with", "tensorflow"]
    assert subprocess.run([sys.executable, "-m", "tensorferry", *convert], check=False).returncode == 0


@pytest.mark.parametrize("uses_onednn", ["0", "1"])
def test_grouped_convolutions_run_with_and_without_onednn(uses_onednn, tmp_path):
    def block(b, x):
        y = b.Relu(b.Conv(x, normal(4, 2, 3, 3), normal(4), group=2))
        y = b.Relu(b.Conv(y, normal(4, 1, 3, 3), normal(4), group=4, strides=(2, 1)))
        return b.Conv(y, normal(8, 1, 2, 2), normal(8), group=4, dilations=(2, 2))

    tensorflow()
    tensorferry.save(graph_of(block, (1, 4, 12, 12)), tmp_path / "net.onnx")
    convert = ["convert", tmp_path / "net.onnx", tmp_path / "net", "--to", "savedmodel", "--verify-with", "tensorflow"]
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": uses_onednn}
    assert subprocess.run([sys.executable, "-m", "tensorferry", *convert], env=environment, check=False).returncode == 0


def test_a_graph_def_as_text(net, tmp_path):
    tensorflow()
    assert tensorferry.convert(net, tmp_path / "net.pbtxt", verify_with="tensorflow").verification.status == "passed"
    parsed = text_format.Parse((tmp_path / "net.pbtxt").read_text(), tensorflow().compat.v1.GraphDef())
    assert "Conv2D" in [node.op for node in parsed.node]


def test_a_saved_model_keeps_every_name(net, tmp_path):
    tensorflow()
    done = tensorferry.convert(net, tmp_path / "saved", verify_with="tensorflow")
    assert done.verification.target_runtime.startswith("TensorFlow")
    tf = tensorflow()
    feeds = {name: tf.constant(x) for name, x in zip(("z/input.1", "_picks", "unused"), INPUTS, strict=True)}
    results = (model := tf.saved_model.load(tmp_path / "saved")).signatures["serving_default"](**feeds)
    assert list(model.signatures) == ["serving_default"]
    assert_close([results[key].numpy() for key in ("Out put:0", "features")], run_onnx(net, INPUTS))


def test_only_a_folder_that_we_wrote_is_replaced(net, tmp_path):
    for _ in range(2):
        assert tensorferry.convert(net, tmp_path / "saved").verification.status == "passed"
    (tmp_path / "saved" / "variables" / "variables.index").write_text("trained")
    with pytest.raises(TensorferryError, match="other files"):
        tensorferry.convert(net, tmp_path / "saved")


def test_tensorflow_is_not_imported_and_the_bytes_are_always_the_same(net, tmp_path):
    script = "import sys, tensorferry; tensorferry.convert(*sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, net, tmp_path / seed], check=True, env=environment)
    assert (tmp_path / "1" / "saved_model.pb").read_bytes() == (tmp_path / "2" / "saved_model.pb").read_bytes()


def test_asking_for_tensorflow_without_it_is_an_error(net, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    done = command("convert", net, tmp_path / "saved", "--verify-with", "tensorflow")
    assert (done.status, "TensorFlow is not installed" in done.err) == (1, True)
    assert not (tmp_path / "saved").exists()


def test_quantized_models_are_simulated(tmp_path):
    def model(b, x):
        w = b.requantize(Value.constant(normal(3, 4)), Quantization([0.02, 0.01, 0.03], 0, np.int8, 0))
        y = b.Dense(b.requantize(x, Quantization(0.04, 120, np.uint8)), w)
        return b.stored_as(y, Quantization(0.05, -7, np.int8))

    graph, path = graph_of(model, (2, 4)), tmp_path / "net.pb"
    with pytest.raises(UnsupportedError, match="--io-type float32"):
        tensorferry.save(graph, path, target_format="graphdef")
    tensorferry.save(graph, path, target_format="graphdef", io_type="float32")
    assert graph_def_ops(path).count("FakeQuantWithMinMaxArgs") == 2
    assert_close(run_graph(path, {"x0": (x := normal(2, 4))}, ["y0"]), evaluate(graph, [x]))


def window(rng, rank, kernel):
    pads = [int(rng.integers(size)) for size in kernel * 2]
    return {"strides": rng.integers(1, 4, rank).tolist(), "pads": pads}


@pytest.mark.parametrize("seed", range(18))
def test_random_channels_first_layers(tmp_path, seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    kernel, sizes = rng.integers(1, 4, rank).tolist(), rng.integers(6, 9, rank).tolist()

    def model(b, x):
        dilations = rng.integers(1, 3, rank).tolist()
        return [
            *(
                b.Conv(
                    x,
                    normal(8, 4 // group, *kernel),
                    normal(8),
                    group=group,
                    dilations=dilations,
                    **window(rng, rank, kernel),
                )
                for group in (1, 2, 4)
            ),
            b.ConvTranspose(x, normal(4, 1, *kernel), normal(1), **window(rng, rank, kernel)),
            b.MaxPool(x, kernel_shape=kernel, ceil_mode=seed % 2, **window(rng, rank, kernel)),
            b.AveragePool(x, kernel_shape=kernel, count_include_pad=1 - seed % 2, **window(rng, rank, kernel)),
        ]

    shape = ("n", 4, "rows", "columns") if rank == 2 and seed % 2 == 0 else ("n", 4, *sizes)
    graph, x = graph_of(model, shape), normal(2, 4, *sizes)
    done = tensorferry.save(graph, tmp_path / "net.pb", target_format="graphdef", verify=False)
    assert not done.graph.inputs[0].is_static
    assert_close(run_graph(tmp_path / "net.pb", {"x0": x}, [y.name for y in graph.outputs]), evaluate(graph, [x]))
