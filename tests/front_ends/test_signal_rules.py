"""Each rule for frames and spectra on a graph that it must rewrite, and on a near miss that it must leave alone."""

import numpy as np
import pytest

from tensorferry.rewrite import apply_rules, rules_in
from tensorferry.rewrite.engine.journal import journal
from tensorferry.rewrite.rules import framing, spectra
from tensorferry.rewrite.simplify import simplify

from support import assert_close, evaluate, graph_of, normal, ops

RULES = {item.name: item for item in rules_in(framing, spectra)}
SIGNALS = (2, 3, 24)


def part(b, x, name, length=32):
    return b.Spectrum(x, length=length, part=name)


def squared(b, x):
    return b.Mul(x, x)


def stacked(b, x):
    """As [2, 17, 3, 2], the way that `torch.stft` gives them."""
    return b.Mul(b.transpose(b.stack([part(b, x, "real"), part(b, x, "imaginary")], 3), (0, 2, 1, 3)), 0.5)


def scaled_bins(b, x, name, factors):
    return b.Mul(b.slice(part(b, x, name), {2: slice(6)}), factors)


CASES = {
    "gather_as_frames": lambda b, x, hit: b.Gather(x, np.add.outer([2, 5, 8 if hit else 9], np.arange(4)), axis=2),
    "gather_as_padding_of_frames": lambda b, x, hit: b.Frames(
        b.Gather(x, np.pad(np.arange(24), 3, "reflect" if hit else "symmetric"), axis=2), axis=2, length=6, hop=5
    ),
    "stacked_slices_as_frames": lambda b, x, hit: b.stack(
        [b.slice(x, {2: slice(start, start + 8)}) for start in (0, 8, 16 if hit else 15)], 2
    ),
    "merge_pieces_of_frames": lambda b, x, hit: b.Frames(
        b.reshape(x, (2, 3, 6, 4) if hit else (2, 9, 2, 4)), axis=2, length=2, hop=3
    ),
    "drop_slice_before_frames": lambda b, x, hit: b.Frames(
        b.slice(x, {2: slice(21 if hit else 20)}), axis=2, length=6, hop=5
    ),
    "reshape_as_frames": lambda b, x, hit: part(
        b, b.Mul(b.reshape(x, (2, 3, 3, 8) if hit else (2, 9, 8)), normal(8)), "real"
    ),
    "drop_pad_before_spectrum": lambda b, x, hit: part(
        b, b.pad(x, [(0, 0), (0, 0), (0, 8) if hit else (4, 4)]), "real"
    ),
    "spectrum_before_reshape": lambda b, x, hit: part(b, b.reshape(x, (6, 24) if hit else (12, 12)), "real"),
    "sum_of_squares_as_power": lambda b, x, hit: b.Add(
        squared(b, b.Div(b.Transpose(part(b, x, "imaginary")), 4)),
        b.Pow(b.Div(b.Transpose(part(b, x, "real")), 4 if hit else 2), np.float32(2)),
    ),
    "root_of_power_as_magnitude": lambda b, x, hit: b.Sqrt(b.Mul(part(b, x, "power" if hit else "magnitude"), 3)),
    "square_of_magnitude_as_power": lambda b, x, hit: b.Pow(
        b.Mul(part(b, x, "magnitude"), 3), np.float32(2 if hit else 3)
    ),
    "norm_of_stacked_parts": lambda b, x, hit: b.ReduceL2(stacked(b, x), [3 if hit else 0]),
    "gather_from_stacked_parts": lambda b, x, hit: b.Gather(stacked(b, x), -1, axis=3 if hit else 0),
    "slice_of_stacked_parts": lambda b, x, hit: b.slice(stacked(b, x), {1: slice(2, 9), 3 if hit else 0: slice(1, 2)}),
    "cosine_transform_as_dense": lambda b, x, hit: b.Sub(
        scaled_bins(b, x, "real", normal(6)), scaled_bins(b, x, "imaginary", normal(6, seed=1) if hit else normal(3, 6))
    ),
    "filter_bank_as_dense": lambda b, x, hit: b.MatMul(
        normal(5, 17 if hit else 2), b.transpose(part(b, x, "power"), (0, 2, 1) if hit else (1, 0, 2))
    ),
    "store_filter_bank": lambda b, x, hit: b.MatMul(
        part(b, x, "power", 512) if hit else b.pad(x, [(0, 0), (0, 0), (0, 233)]),
        b.Relu(b.Sub(normal(257, 1), normal(40))),
    ),
}


def rewritten(name, hit):
    before = graph_of(lambda b, x: b.Neg(CASES[name](b, x, hit)), SIGNALS)
    with journal() as log:
        apply_rules(after := before.copy(), [RULES[name]])
    return before, after, log.fired[name]


def assert_same(before, after):
    x = normal(*before.inputs[0].shape)
    assert_close(evaluate(after, [x]), evaluate(before, [x]), 1e-5)


@pytest.mark.parametrize("name", RULES)
def test_rule_keeps_the_result(name):
    before, after, count = rewritten(name, hit=True)
    assert count
    assert_same(before, after)


@pytest.mark.parametrize("name", RULES)
def test_near_miss_does_not_fire(name):
    before, after, count = rewritten(name, hit=False)
    assert not count
    simplify(after)
    assert_same(before, after)


@pytest.mark.parametrize(
    "power",
    [
        lambda b, pairs: b.ReduceSum(squared(b, pairs), [3], keepdims=0),
        lambda b, pairs: b.ReduceSumSquare(pairs, [-1], keepdims=0),
        lambda b, pairs: squared(b, b.ReduceL2(pairs, [3], keepdims=0)),
        lambda b, pairs: b.Add(*(squared(b, b.Gather(pairs, side, axis=3)) for side in (0, 1))),
    ],
)
def test_every_spelling_of_the_power_is_one_transform(power):
    before = graph_of(lambda b, x: power(b, stacked(b, x)), SIGNALS)
    simplify(after := before.copy())
    assert sorted(ops(after)) == ["Mul", "Spectrum", "Transpose"]
    assert_same(before, after)


def test_parts_that_are_needed_anyway_get_no_third_transform():
    def phase_and_power(b, x):
        real, imaginary = part(b, x, "real"), part(b, x, "imaginary")
        return [b.Div(imaginary, real), b.Add(squared(b, real), squared(b, imaginary))]

    simplify(graph := graph_of(phase_and_power, SIGNALS))
    assert ops(graph).count("Spectrum") == 2


def test_a_table_too_large_to_fold_is_recognised():
    before = graph_of(lambda b, x: b.Gather(x, b.Add(np.arange(99)[:, None] * 7, np.arange(100)), axis=1), (1, 790))
    simplify(after := before.copy())
    assert ops(after) == ["Frames"]
    assert_same(before, after)
