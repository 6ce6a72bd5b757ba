"""The rewriting that spares every runtime some moving of data."""

import numpy as np
import pytest

import tensorferry
from tensorferry.rewrite.arrange import arrange
from tensorferry.rewrite.simplify import simplify

from support import assert_close, evaluate, graph_of, normal, ops, run_tflite, tflite_ops
from support.blocks import attention, conv, dense, layer_norm, shuffle_stage


def arranged(function, *shapes, sizes=None):
    source = graph_of(function, *shapes)
    graph = source.copy()
    simplify(graph)
    arrange(graph)
    inputs = [normal(*((sizes or {}).get(dim, dim) for dim in shape), seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(evaluate(graph, inputs), evaluate(source, inputs))
    return graph


def test_packed_heads_become_three_dense_layers_with_the_scale_inside():
    graph = arranged(attention, (2, 5, 8))
    assert max(value.rank for value in graph.values) == 4
    assert ops(graph).count("Dense") == 4
    assert not {"Gather", "Mul", "Slice"} & set(ops(graph))


def test_heads_that_are_packed_innermost_are_unpacked_too():
    def interleaved(b, x):
        packed = b.transpose(b.reshape(dense(b, x, 24), (1, 5, 2, 3, 4)), (0, 2, 3, 1, 4))
        return [b.Relu(b.Gather(packed, part, axis=2)) for part in range(3)]

    assert ops(arranged(interleaved, (1, 5, 8))).count("Dense") == 3


def test_a_packed_tensor_that_is_also_read_whole_stays():
    def whole_too(b, x):
        packed = b.transpose(b.reshape(dense(b, x, 24), (1, 5, 3, 2, 4)), (2, 0, 3, 1, 4))
        return [b.Relu(packed), *(b.Relu(b.Gather(packed, part)) for part in range(3))]

    assert ops(arranged(whole_too, (1, 5, 8))).count("Dense") == 1


def repeated(b, cache, count):
    batch, heads, length, size = cache.shape
    many = b.Expand(b.Unsqueeze(cache, [2]), b.sizes((batch, heads, count, length, size), cache))
    return b.reshape(many, (batch, heads * count, length, size), cache)


@pytest.mark.parametrize(("tokens", "past"), [(1, 7), (3, 7), ("tokens", "past")])
def test_grouped_heads_share_their_cache(tokens, past):
    def grouped(b, q, k, v):
        scores = b.MatMul(q, b.Mul(b.transpose(repeated(b, k, 3), (0, 1, 3, 2)), 0.5))
        return b.MatMul(b.Softmax(scores), repeated(b, v, 3))

    graph = arranged(grouped, (2, 6, tokens, 4), (2, 2, past, 4), (2, 2, past, 4), sizes={"tokens": 3, "past": 5})
    assert "Expand" not in ops(graph)


def test_heads_that_take_turns_are_not_taken_for_groups():
    graph = arranged(lambda b, q, v: b.MatMul(q, b.Tile(v, [1, 3, 1, 1])), (1, 6, 2, 7), (1, 2, 7, 4))
    assert "Tile" in ops(graph)


def test_a_gain_goes_into_the_dense_layers_that_read_it():
    def readers(b, x, is_added):
        y = layer_norm(b, x)
        return [dense(b, y, 4), b.Add(y, x) if is_added else dense(b, y, 6)]

    for is_added in (False, True):
        graph = arranged(lambda b, x: readers(b, x, is_added), (2, 3, 8))  # noqa: B023
        (norm,) = [node for node in graph.nodes if node.op == "LayerNormalization"]
        assert (norm.inputs[1].array == 1).all()
        assert ("Mul" in ops(graph)) == is_added


@pytest.mark.parametrize("is_by_parity", [False, True])
def test_channel_shuffles_go_into_the_weights(is_by_parity, tmp_path):
    def network(b, x):
        y = shuffle_stage(b, x, is_by_parity)
        return [conv(b, conv(b, y, 32, 3, group=32, strides=(2, 2)), 4), conv(b, b.Relu(y), 6)]

    source, x = graph_of(network, (1, 16, 6, 6)), normal(1, 16, 6, 6)
    tensorferry.save(source, tmp_path / "net.tflite")
    written = tflite_ops(tmp_path / "net.tflite")
    assert (written.count("TRANSPOSE"), written.count("GATHER"), written.count("RESHAPE")) == (3, 0, 0)
    assert_close(run_tflite(tmp_path / "net.tflite", [x]), evaluate(source, [x]))


def test_a_shuffled_output_keeps_its_order():
    assert ops(arranged(shuffle_stage, (1, 16, 3, 3))).count("Gather") == 1


MOVES = [
    lambda b, y, other, random: b.Concat(y, other, axis=1),
    lambda b, y, other, random: b.ChannelShuffle(y, axis=1, groups=2 - y.size(1) % 2),
    lambda b, y, other, random: b.Gather(y, random.permutation(y.size(1))[: max(y.size(1) - 1, 1)], axis=1),
    lambda b, y, other, random: b.slice(y, {1: slice(None, None, 2)}),
    lambda b, y, other, random: conv(b, y, 6, seed=random.integers(99)),
    lambda b, y, other, random: conv(b, y, y.size(1), 3, random.integers(99), group=y.size(1)),
    lambda b, y, other, random: b.Sigmoid(y),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_channel_moves_keep_their_meaning(seed):
    random = np.random.default_rng(seed)

    def network(b, x):
        values, outputs = [x, b.Relu(conv(b, x, 8, seed=seed)), conv(b, x, 4)], []
        for step in range(10):
            y, other = (values[-random.integers(1, 4)] for _ in range(2))
            values.append(MOVES[random.integers(len(MOVES))](b, y, other, random))
            if random.random() < 0.3:
                outputs.append(conv(b, values[-1], 2, seed=step) if random.random() < 0.8 else values[-1])
        return [*outputs, conv(b, values[-1], 3)]

    assert arranged(network, (1, 4, 3, 3)).outputs
