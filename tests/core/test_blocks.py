"""Weights with a scale for each block."""

import numpy as np
import pytest

import tensorferry
from tensorferry import Quantization, Value

from support import assert_close, graph_of, normal, run_onnx, run_tflite


@pytest.mark.parametrize("depth", [32, 20], ids=["whole blocks", "a short block"])
def test_blocks_are_kept_where_the_target_has_them(tmp_path, depth):
    random, blocks = np.random.default_rng(0), -(-depth // 8)
    scales, zeros = random.uniform(0.01, 0.1, (5, blocks)).astype(np.float32), random.integers(-9, 9, (5, blocks))
    integers = random.integers(-100, 100, (5, depth)).astype(np.int8)
    w = Value.constant(integers, quant=Quantization(scales, zeros, "int8", 1, block_size=8))
    graph, x = graph_of(lambda b, x: b.Dense(x, w), (2, depth)), normal(2, depth)
    real = (integers - zeros.repeat(8, 1)[:, :depth]) * scales.repeat(8, 1)[:, :depth]
    expected = [(x @ real.T).astype(np.float32)]

    tensorferry.save(graph, tmp_path / "net.onnx")
    assert_close(run_onnx(tmp_path / "net.onnx", [x]), expected)
    read = tensorferry.convert(tmp_path / "net.onnx", tmp_path / "again.onnx").graph
    assert [value.quant.block_size for value in read.values if value.quant] == [8]

    conversion = tensorferry.convert(tmp_path / "net.onnx", tmp_path / "net.tflite")
    assert any("become floats on every call" in note for note in conversion.notes)
    assert_close(run_tflite(tmp_path / "net.tflite", [x]), expected)
