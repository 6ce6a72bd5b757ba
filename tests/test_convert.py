import subprocess
import sys

import numpy as np
import pytest

import tensorferry

from support import assert_close, command, evaluate, normal, run_micro, run_onnx, run_tflite, tflite_ops
from support.cnn import cnn


def test_pytorch_style_cnn_keeps_only_its_input_transpose(tmp_path):
    source, written, x = cnn(tmp_path), tmp_path / "cnn.tflite", normal(2, 3, 8, 8)
    tensorferry.convert(source, written)
    assert tflite_ops(written) == ["TRANSPOSE", "CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]
    assert_close(run_tflite(written, [x]), run_onnx(source, [x]))


def test_layout_removes_the_input_transpose(tmp_path):
    source, written, x = cnn(tmp_path), tmp_path / "cnn.tflite", normal(2, 3, 8, 8)
    (image,) = tensorferry.convert(source, written, layout="nhwc").inputs
    assert image == {"name": "image", "shape": [None, 8, 8, 3], "dtype": "float32", "perm": [0, 2, 3, 1]}
    assert "TRANSPOSE" not in tflite_ops(written)
    assert_close(run_tflite(written, [x.transpose(image["perm"]).copy()]), run_onnx(source, [x]))


def test_summary_and_json(tmp_path):
    source = cnn(tmp_path)
    lines = command("convert", source, tmp_path / "cnn.tflite").out.splitlines()
    assert [line.split()[0] for line in lines] == ["read", "wrote", "input", "output", "runtimes", "checked", "error"]
    told = command("convert", source, tmp_path / "cnn.tflite", "--json", "--inputs", "2x3x8x8").json
    assert told["outputs"] == [{"name": "scores", "shape": [2, 5], "dtype": "float32"}]
    assert told["verification"]["target_runtime"].startswith("LiteRT")
    assert told["target"]["bytes"] == (tmp_path / "cnn.tflite").stat().st_size


def test_cut_at_inner_tensors(tmp_path):
    source, x = cnn(tmp_path), normal(1, 3, 8, 8)
    head = tensorferry.convert(source, tmp_path / "head.onnx", outputs="pool:0,conv")
    tail = tensorferry.convert(source, tmp_path / "tail.tflite", inputs="pool")
    assert [entry["name"] for entry in head.outputs] == ["pool", "conv"]
    assert tail.inputs == [{"name": "pool", "shape": [None, 4, 4, 4], "dtype": "float32"}]
    assert_close(run_tflite(tmp_path / "tail.tflite", run_onnx(tmp_path / "head.onnx", [x])[:1]), run_onnx(source, [x]))


@pytest.mark.parametrize("io_type", ["int8", "uint8", "float32"])
def test_io_type(io_type, tmp_path):
    source, samples, written = cnn(tmp_path), normal(40, 3, 8, 8), tmp_path / "cnn.tflite"
    conversion = tensorferry.convert(source, written, quantize="int8", calibration=samples, io_type=io_type)
    assert [entry["dtype"] for entry in (*conversion.inputs, *conversion.outputs)] == [io_type] * 2
    (image,), (scores,) = conversion.graph.inputs, conversion.graph.outputs
    got = scores.to_real(run_micro(written, [image.to_stored(samples[:1])])[0])
    assert_close([got], run_onnx(source, [samples[:1]]), 0.05)
    back = tensorferry.convert(written, tmp_path / "float.onnx", io_type="float32")
    assert back.inputs[0]["dtype"] == "float32"


def test_verbose_lists_rules_and_a_rule_can_be_skipped(tmp_path):
    source = cnn(tmp_path)
    assert "1 fold_affine_into_weights" in command("convert", source, tmp_path / "a.onnx", "-v").out
    kept = tensorferry.convert(source, tmp_path / "b.onnx", skip_rules=["fold_affine_into_weights"]).graph
    assert "BatchNormalization" in [node.op for node in kept.nodes]


def test_graph_queries(tmp_path):
    graph = tensorferry.load(cnn(tmp_path))
    conv = graph["conv"].producer
    assert (conv.op, list(conv.weights), [node.op for node in conv.output.consumers]) == (
        "Conv",
        ["weight"],
        ["BatchNormalization"],
    )
    assert [node.op for node in graph.between(["norm"], ["flat"])] == ["Relu", "MaxPool", "Flatten"]
    part, x = graph.extract(["norm"], ["relu"]), normal(1, 4, 8, 8)
    assert_close(evaluate(part, [x]), [np.maximum(x, 0)])


def test_formats_lists_every_format():
    listed = {entry["name"]: entry for entry in command("formats", "--json").json["formats"]}
    assert listed.keys() == {
        "c",
        "caffe",
        "ffmpeg",
        "graphdef",
        "keras",
        "pt2",
        "mace",
        "nnef",
        "onnx",
        "savedmodel",
        "tfjs",
        "tflite",
        "wasm",
    }
    assert listed["onnx"]["runtime"].startswith("onnxruntime") and not listed["keras"]["write"]


def modules_after(*arguments):
    script = "import sys; from tensorferry.cli import app; app.run(sys.argv[1:]); print(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_start_up_imports_only_what_the_job_needs(tmp_path):
    assert not modules_after("convert", "--help") & {"numpy", "onnx", "h5py"}
    unneeded = {"h5py", "ai_edge_litert", "PIL", "jinja2", "tqdm", "tensorflow", "dask", "cv2"}
    assert not modules_after("convert", cnn(tmp_path), tmp_path / "net.onnx") & unneeded
