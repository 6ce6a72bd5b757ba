import numpy as np
import onnx
import pytest

import tensorferry
from tensorferry.formats.onnx import storage

from support import assert_close, evaluate, graph_of, normal, onnx_ops, run_onnx


def block(b, x):
    y = b.Gelu(b.LayerNormalization(b.HardSwish(x), normal(6)))
    halves = b.add("Split", [b.Softmax(y, axis=1)], {"axis": 2, "num_outputs": 2}, 2)
    return b.ReduceSum(b.Resize(b.Mul(*halves), None, np.float32([1, 1, 2, 2])), [1])


@pytest.mark.parametrize(
    ("function", "opset"),
    [
        (lambda b, x: b.ReduceMean(x, [1]), 13),
        (lambda b, x: b.HardSwish(x), 14),
        (lambda b, x: b.LayerNormalization(x, normal(6)), 17),
        (block, 20),
        (lambda b, x: b.Swish(x), 13),
    ],
)
def test_lowest_opset_that_has_every_operator(function, opset, tmp_path):
    conversion = tensorferry.save(graph_of(function, (2, 3, 4, 6)), tmp_path / "net.onnx")
    assert conversion.to_json()["opset"] == onnx.load(tmp_path / "net.onnx").opset_import[0].version == opset


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 18, 21, 23])
def test_asked_opset_decomposes_what_it_lacks(opset, tmp_path):
    graph, x = graph_of(block, (2, 3, 4, 6)), normal(2, 3, 4, 6)
    tensorferry.save(graph, tmp_path / "net.onnx", opset=opset)
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    assert ("Gelu" in onnx_ops(tmp_path / "net.onnx")) == (opset >= 20)
    assert_close(run_onnx(tmp_path / "net.onnx", [x]), evaluate(graph, [x]))


def test_dilated_same_convolution_with_open_sizes_loads(tmp_path):
    graph = graph_of(
        lambda b, x: b.Conv(x, normal(2, 3, 3, 3), strides=(2, 2), dilations=(2, 2), auto_pad="SAME_UPPER"),
        (1, 3, "h", "w"),
    )
    tensorferry.save(graph, tmp_path / "net.onnx")
    assert run_onnx(tmp_path / "net.onnx", [normal(1, 3, 9, 8)])[0].shape == (1, 2, 5, 4)


def test_model_above_the_message_limit_uses_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_MESSAGE_BYTES", 1000)
    tensorferry.save(graph_of(lambda b, x: b.MatMul(x, normal(64, 32)), (2, 64)), tmp_path / "net.onnx")
    assert (tmp_path / "net.onnx.data").stat().st_size == 64 * 32 * 4
    assert_close(run_onnx(tmp_path / "net.onnx", [normal(2, 64)]), [normal(2, 64) @ normal(64, 32)])
