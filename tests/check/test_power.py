"""The check beside faults that are planted in conversions."""

import numpy as np
import pytest

from support import graph_of, normal
from support.planted_faults import convert_with_a_fault


def network(b, x):
    x = b.Relu(b.Conv(x, normal(8, 3, 3, 3) / 3, normal(8), pads=(1, 1, 1, 1)))
    y = b.HardSwish(b.Conv(x, normal(8, 1, 3, 3) / 3, normal(8, seed=1), group=8, pads=(1, 1, 1, 1)))
    y = b.Mul(y, b.Sigmoid(b.Conv(b.GlobalAveragePool(y), normal(8, 8, 1, 1), normal(8, seed=2))))
    x = b.MaxPool(b.Add(x, y), kernel_shape=(2, 2), strides=(2, 2))
    return b.Dense(b.Tanh(b.Dense(b.Flatten(x), normal(16, 128) / 20, normal(16))), normal(5, 16), normal(5))


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite"])
@pytest.mark.parametrize("quantized", [False, True], ids=["float", "int8"])
def test_every_fault_that_changes_an_output_is_caught(tmp_path, name, quantized):
    graph, samples = graph_of(network, (1, 3, 8, 8)), normal(16, 3, 8, 8)
    options = {"quantize": "int8", "calibration": samples, "recipe": "minmax"} if quantized else {}
    inputs = [[x[np.newaxis]] for x in samples]
    outcomes = [convert_with_a_fault(graph, tmp_path / name, seed, inputs, **options) for seed in range(25)]
    effective = [outcome for outcome in outcomes if outcome and outcome.changes_an_output]
    assert len(effective) >= 8
    assert [outcome.fault for outcome in effective if not outcome.is_caught] == []
