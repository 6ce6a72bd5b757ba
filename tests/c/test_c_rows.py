"""Kernels compute any range of their rows, and read no more than their footprints say."""

from dataclasses import replace

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.select.processors import processor_named
from tensorferry.codegen.select.steps import Step
from tensorferry.codegen.select.table import KernelTable
from tensorferry.execute.floating import FloatExecutor

from support import graph_of, normal
from support.c_code import RandomLayers, assert_matches_executor, load_compiled, random_inputs

LAYERS = {"conv": 4, "depthwise": 3, "dense": 2, "pool": 2, "arithmetic": 3, "mean": 2, "softmax": 1, "matmul": 1}
CPUS = [(cpu, quantized) for cpu in ("portable", "avx2") for quantized in (True, False)]
CPUS += [("cortex-m4", True), ("cortex-m55", True)]


def halves(call):
    cut = len(call.rows) // 2 // call.grain * call.grain
    return [replace(call, rows=rows) for rows in (call.rows[:cut], call.rows[cut:]) if rows]


@pytest.fixture
def divide(monkeypatch):
    """Replaces each call by others. Their order is free, so no output may overlap an input."""

    def patch(calls_for):
        whole = KernelTable.step
        monkeypatch.setattr(
            KernelTable,
            "step",
            lambda table, node, **how: Step(
                [part for call in whole(table, node, **how).calls for part in calls_for(call)]
            ),
        )

    return patch


def other_layers(b, x, image):
    y = b.Relu(b.Conv(b.to_channels_first(image), normal(32, 32, 3, 3) / 17, pads=(1, 1, 1, 1)))
    return [
        b.to_channels_last(y),
        b.Resize2D(x, np.array([7, 9]), mode="linear", coordinate_transformation_mode="half_pixel"),
        b.Transpose(x, perm=(2, 0, 3, 1)),
        b.Pad(x, [0, 1, 0, 0, 0, 2, 1, 0]),
        b.Gather(x, [2, 0], axis=2),
        b.Where(b.Greater(x, 0), b.Sigmoid(x), normal(6)),
        b.cast(b.Round(x), "int32"),
        b.ReduceMax(x, [2]),
        b.ArgMax(x, axis=2),
        *b.add("TopK", [x, [2]], {"axis": 2}, 2),
        b.to_channels_last(b.LRN(b.to_channels_first(x), size=3)),
    ]


@pytest.mark.parametrize(("cpu", "quantized"), CPUS)
def test_two_ranges_in_reverse_order_give_the_whole(cpu, quantized, divide, tmp_path):
    divide(lambda call: halves(call)[::-1])
    assert_matches_executor(RandomLayers(5, quantized).each(**LAYERS, activation=1), tmp_path, cpu, calls=1)


@pytest.mark.parametrize("cpu", ["portable", "avx2"])
def test_two_ranges_of_the_other_kernels(cpu, divide, tmp_path):
    divide(lambda call: halves(call)[::-1])
    assert_matches_executor(graph_of(other_layers, (2, 4, 5, 6), (2, 22, 24, 32)), tmp_path, cpu, calls=1)
    assert cpu == "portable" or "winograd" in (tmp_path / "net.c").read_text()


@pytest.mark.parametrize("cpu", ["portable", "avx2"])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "pool", "activation"])
def test_a_range_writes_its_own_rows_from_its_footprint_alone(cpu, kind, divide, tmp_path):
    layers = RandomLayers(2, quantized=False)
    graph = layers.graph([getattr(layers, kind)(layers.input(1, 24, 9, 16))])
    lowered = tensorferry.save(graph, tmp_path / "net.c", cpu=cpu, verify=False).graph
    step, (x,) = processor_named(cpu).table.step(lowered.nodes[0]), random_inputs(graph)
    (expected,), (call,) = FloatExecutor(graph).run([x]), step.calls
    first = halves(call)[1].rows.start * expected.size // len(call.rows)
    read = step.footprints[lowered.inputs[0]].reads(range(first, expected.size))
    x.flat[: read.start] = x.flat[read.stop :] = np.nan

    divide(lambda call: halves(call)[1:])
    conversion = tensorferry.save(graph, tmp_path / "net.c", cpu=cpu, verify=False)
    got = load_compiled(conversion, cpu).run([x])[0].reshape(-1)
    assert np.isnan(got[:first]).all()  # As the harness fills the arena.
    np.testing.assert_allclose(got[first:], expected.flat[first:], atol=1e-4)
