"""The memory planner."""

import itertools

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.plan.arena import Buffer, pack

from support import graph_of, normal
from support.c_code import RandomLayers, assert_matches_executor


def arena_of(graph, folder):
    return assert_matches_executor(graph, folder, calls=1).facts["arena_bytes"]


@pytest.mark.parametrize("seed", range(20))
def test_buffers_in_use_together_overlap_only_as_allowed(seed):
    random, buffers = np.random.default_rng(seed), []
    for time in range(30):
        new = Buffer(time, int(random.integers(1, 500)), time, time + int(random.choice([1, 1, 1, 3, 9])))
        new.gaps = {
            old: int(random.integers(-20, 200)) for old in buffers if old.last == time and random.random() < 0.7
        }
        buffers.append(new)
    size, offsets = pack(buffers, 8)
    assert all(offsets[b.owner] % 8 == 0 and 0 <= offsets[b.owner] <= size - b.size for b in buffers)
    for old, new in itertools.combinations(buffers, 2):
        ahead = offsets[old.owner] - offsets[new.owner]
        assert old.last < new.first or ahead <= -old.size or ahead >= min(new.size, new.gaps.get(old, new.size))


def test_element_wise_operators_and_reshapes_need_no_second_buffer(tmp_path):
    graph = graph_of(lambda b, x: b.Exp(b.Reshape(b.Sin(b.Cos(x)), [10, 100])), (1000,))
    assert arena_of(graph, tmp_path) == 4000


def test_slices_and_a_concat_are_views(tmp_path):
    def halves(b, x):
        return b.Concat(b.Sin(b.slice(x, {0: slice(5, None)})), b.Cos(b.slice(x, {0: slice(5)})), axis=0)

    assert arena_of(graph_of(halves, (10, 100)), tmp_path) <= 8000
    assert "copy" not in (tmp_path / "net.c").read_text()


def test_a_convolution_overlaps_its_input(tmp_path):
    def block(b, x):
        return b.to_channels_last(b.Conv(b.to_channels_first(x), normal(8, 8, 3, 3), pads=(1, 1, 1, 1)))

    assert arena_of(graph_of(block, (1, 32, 32, 8)), tmp_path) < 1.1 * 4 * 32 * 32 * 8


def test_the_order_lowers_the_peak(tmp_path):
    """Depth first, the wide result of the first branch would wait while the second needs its own."""

    def branches(b, x):
        waiting = b.Dense(x, normal(1000, 4))
        return b.Add(waiting, b.Dense(b.Tanh(b.Dense(x, normal(1000, 4, seed=1))), normal(1, 1000) / 30))

    assert arena_of(graph_of(branches, (1, 4)), tmp_path) < 4200


@pytest.mark.parametrize("cpu", ["portable", "native"])
@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_of_views_and_overlaps(seed, cpu, tmp_path):
    layers = RandomLayers(seed, quantized=False)
    b, values = layers.b, [layers.input(4, 8), layers.input(4, 8)]
    for _ in range(40):
        x, y = (layers.pick(*values[-4:]) for _ in range(2))
        joined, start = b.Concat(x, y, axis=0), layers.pick(0, 1, 4)
        choices = (b.Tanh(x), b.Sub(x, y), b.Mul(x, b.slice(y, {0: slice(1, 2)})), b.Reshape(b.Transpose(x), [4, 8]))
        windows = (b.slice(whole, {0: slice(start, start + 4)}) for whole in (joined, b.Sin(joined)))
        values.append(layers.pick(*choices, *windows))
    assert_matches_executor(layers.graph([values[-1], values[-2], values[20], values[0]]), tmp_path, cpu)


def test_an_arena_beyond_what_an_int_can_index_is_refused(tmp_path):
    graph = graph_of(lambda b, x: b.Add(x, b.Transpose(x)), (1, 30000))
    with pytest.raises(tensorferry.UnsupportedError, match="bytes of RAM"):
        tensorferry.save(graph, tmp_path / "net.c", verify=False)
