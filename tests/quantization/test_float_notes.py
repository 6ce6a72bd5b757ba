"""A quantized layer that ends up in float is named in the summary, whatever the target."""

import numpy as np
import pytest

import tensorferry
from tensorferry import Quantization

from support import graph_of, normal

BYTES = Quantization(0.05, 0, np.int8)


def in_float(graph, path, **options):
    notes = tensorferry.save(graph, path, verify=False, **options).notes
    return [note.rpartition(": ")[2] for note in notes if "run in float" in note]


@pytest.mark.parametrize(("name", "expected"), [("net.nnef", ["1 Gelu"]), ("net.onnx", []), ("net.tflite", [])])
def test_a_decomposed_layer(tmp_path, name, expected):
    graph = graph_of(lambda b, x: b.requantize(b.stored_as(b.Gelu(b.requantize(x, BYTES)), BYTES), None), (1, 8))
    assert in_float(graph, tmp_path / name) == expected


@pytest.mark.parametrize(("name", "count"), [("net.nnef", 1), ("net.onnx", 1), ("net.c", 0), ("net.tflite", 0)])
def test_weights_whose_kernel_would_round_its_input(tmp_path, name, count):
    dense = graph_of(lambda b, x: b.Dense(x, normal(64, 64)), (1, 64))
    graph = tensorferry.save(dense, tmp_path / "dynamic.tflite", quantize="dynamic").graph
    assert len(in_float(graph, tmp_path / name)) == count


@pytest.mark.parametrize(("name", "count"), [("net.onnx", 0), ("net.tflite", 1), ("net.c", 1)])
def test_a_product_of_integers(tmp_path, name, count):
    def product(b, x):
        return b.MatMulInteger(b.QuantizeLinear(x, np.float32(0.1), np.uint8(9)), np.ones((8, 3), np.uint8))

    assert len(in_float(graph_of(product, (1, 8)), tmp_path / name)) == count
