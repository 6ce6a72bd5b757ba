"""Weights of 4 bits stay packed."""

import numpy as np
import pytest

import tensorferry
from tensorferry.ir import Value

from support import graph_of, normal
from support.c_code import RandomLayers, assert_matches_executor


class FourBitLayers(RandomLayers):
    def weights(self, x, shape, axis=0, may_have_zero=True):
        w, bias, scale = super().weights(x, shape, axis, may_have_zero=False)
        return Value.constant(w.stored >> 4, quant=w.quant.changed(bits=4)), bias, scale / 16


@pytest.mark.parametrize("cpu", ["portable", "native", "cortex-m4", "cortex-m55"])
def test_random_layers(cpu, tmp_path):
    assert_matches_executor(FourBitLayers(1).each(conv=10, dense=8, depthwise=2, transposed=1), tmp_path, cpu)


def convolutions(b, x):
    x = b.Relu(b.Conv(b.to_channels_first(x), normal(32, 16, 3, 3) / 12))
    return b.Dense(b.reshape(b.to_channels_last(x), (1, 36 * 32)), normal(10, 36 * 32) / 30)


@pytest.mark.parametrize("cpu", ["portable", "cortex-m4", "cortex-m55"])
def test_they_take_half_the_flash_also_from_a_tflite_file(cpu, tmp_path):
    graph, sizes = graph_of(convolutions, (1, 8, 8, 16)), {}
    options = {"calibration": np.random.default_rng(0).random((16, 8, 8, 16), np.float32), "recipe": "minmax"}
    for scheme in ("int8", "int4"):
        conversion = tensorferry.save(graph, tmp_path / "net.c", cpu=cpu, quantize=scheme, **options)
        sizes[scheme] = conversion.facts["constant_bytes"]
    tensorferry.save(graph, tmp_path / "net.tflite", quantize="int4", **options)
    converted = tensorferry.convert(tmp_path / "net.tflite", tmp_path / "net.c", cpu=cpu)
    assert converted.facts["constant_bytes"] == sizes["int4"] < 0.55 * sizes["int8"]


def test_a_processor_that_unpacks_them_says_so(tmp_path):
    conversion = tensorferry.save(FourBitLayers(0).each(conv=1), tmp_path / "net.c", cpu="neon", verify=False)
    assert any("a byte for each 4-bit weight" in note for note in conversion.notes)
