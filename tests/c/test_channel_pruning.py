"""The removal of dead channels."""

import numpy as np
import pytest

import tensorferry
from tensorferry.execute.integer import IntegerExecutor
from tensorferry.ir import Value
from tensorferry.rewrite.pruning import prune_channels

from support import assert_close, evaluate, graph_of, normal
from support.c_code import RandomLayers, assert_matches_executor, random_inputs


def pruned_shapes(function):
    graph = graph_of(function, (1, 3, 5, 5))
    before = evaluate(graph, [normal(1, 3, 5, 5)])
    prune_channels(graph)
    assert_close(evaluate(graph, [normal(1, 3, 5, 5)]), before)
    return [node.inputs[1].shape[:2] for node in graph.nodes if node.op in ("Conv", "Dense")]


def first_layer(b, x):
    """Channel 0 is always 0 and channel 1 always 2."""
    w = normal(4, 3, 1, 1) * np.float32([0, 0, 1, 1]).reshape(4, 1, 1, 1)
    return b.Relu(b.Conv(x, w, np.float32([-1, 2, 0, 0])))


def test_a_constant_channel_goes_into_the_next_bias():
    assert pruned_shapes(lambda b, x: b.Conv(first_layer(b, x), normal(2, 4, 3, 3))) == [(2, 3), (2, 2)]


def test_padding_keeps_a_constant_that_is_not_zero():
    shapes = pruned_shapes(lambda b, x: b.Conv(first_layer(b, x), normal(2, 4, 3, 3), pads=(1, 1, 1, 1)))
    assert shapes == [(3, 3), (2, 3)]


def test_an_unused_channel_goes_through_a_depthwise_layer_a_pool_and_a_reshape():
    def model(b, x):
        y = b.Conv(b.Conv(x, normal(4, 3, 1, 1)), normal(4, 1, 3, 3), normal(4), group=4)
        return b.Dense(b.Flatten(b.GlobalAveragePool(b.Tanh(y))), normal(2, 4) * np.float32([1, 0, 1, 1]))

    assert pruned_shapes(model) == [(3, 3), (3, 1), (2, 3)]


@pytest.mark.parametrize("sees", [lambda b, y: y, lambda b, y: b.Softmax(y, axis=1), lambda b, y: b.Mul(y, y)])
def test_channels_that_anything_else_sees_stay(sees):
    def model(b, x):
        y = first_layer(b, x)
        return [b.Conv(y, normal(2, 4, 1, 1)), sees(b, y)]

    assert pruned_shapes(model) == [(4, 3), (2, 4)]


class DyingLayers(RandomLayers):
    def channels(self):
        return 12

    def weights(self, x, shape, axis=0, may_have_zero=False):
        w, bias, scale = super().weights(x, shape, axis, may_have_zero)
        stored, biases = w.stored.copy(), bias.stored.copy()
        stored[self.random.random(shape[0]) < 0.2] = 0
        stored[:, self.random.random(shape[1]) < 0.2 * (shape[1] > 1)] = 0
        biases[self.random.random(shape[0]) < 0.2] = self.pick(-(2**30), 2**30 + 5)
        return Value.constant(stored, quant=w.quant), Value.constant(biases, quant=bias.quant), scale


def dying_model(seed):
    layers = DyingLayers(seed)
    x = layers.input(1, 30, 30, 3)
    for layer in (layers.conv, layers.depthwise, layers.conv, layers.pool, layers.conv, layers.conv):
        x = layer(x)
    return layers.graph([x])


@pytest.mark.parametrize("seed", range(12))
def test_integer_results_stay_the_same(seed, tmp_path):
    whole, pruned = (
        tensorferry.save(dying_model(seed), tmp_path / "net.c", prune_channels=asked, verify=False)
        for asked in (False, None)
    )
    assert pruned.facts["constant_bytes"] < whole.facts["constant_bytes"]
    inputs = random_inputs(whole.graph)
    assert_close(IntegerExecutor(pruned.graph).run(inputs), IntegerExecutor(whole.graph).run(inputs))


def test_dead_channels_that_stay_do_not_cost_the_vector_kernels(tmp_path):
    done = assert_matches_executor(dying_model(0), tmp_path, "native", prune_channels=False)
    assert done.facts["cpu"] == "portable" or "conv_s8" not in (tmp_path / "net.c").read_text()


def test_other_targets_prune_when_asked(tmp_path):
    graph = graph_of(lambda b, x: b.Conv(first_layer(b, x), normal(2, 4, 3, 3)), (1, 3, 5, 5))
    assert "prune_channels" not in tensorferry.save(graph, tmp_path / "m.onnx").rules
    assert tensorferry.save(graph, tmp_path / "m.onnx", prune_channels=True).rules["prune_channels"] == 1
