"""The rules that make an integer graph of trained ranges: each keeps the numbers, and leaves a near miss alone."""

import numpy as np
import pytest

from tensorferry.ir import Quantization, Value
from tensorferry.rewrite import apply_rules
from tensorferry.rewrite.rules.rescaling_pools import rescaling_pool
from tensorferry.rewrite.rules.trained_ranges import fold_affine_into_scales, round_before_concat

from support import assert_close, evaluate, graph_of, normal, ops

COARSE, FINE = Quantization(0.03, -5, np.int8), Quantization(0.0123, 3, np.int8)
IMAGE = (1, 3, 4, 4)


def rewritten(rule, function):
    graph = graph_of(lambda b, x: b.Abs(function(b, b.requantize(x, COARSE))), IMAGE)
    before = evaluate(graph, [normal(*IMAGE)])
    apply_rules(graph, [rule])
    assert_close(evaluate(graph, [normal(*IMAGE)]), before)
    return ops(graph)[1:-1]


@pytest.mark.parametrize(
    ("lowest", "zero_point", "left"),
    [(-127, 0, ["Conv"]), (-128, 0, ["Conv", "Mul"]), (-127, 4, ["Conv", "Mul"])],
)
def test_a_factor_moves_into_the_scales_if_the_integers_can_change_sign(lowest, zero_point, left):
    integers = np.int8([[lowest, 3, 90], [7, -8, 127]]).reshape(2, 3, 1, 1)
    w = Value.constant(integers, quant=Quantization(0.01, zero_point, np.int8))
    factors = np.float32([-2, 0.5]).reshape(2, 1, 1)
    assert rewritten(fold_affine_into_scales, lambda b, x: b.Mul(b.Conv(x, w, normal(2)), factors)) == left


def test_the_range_of_a_concat_moves_only_to_parts_that_have_none():
    found = rewritten(round_before_concat, lambda b, x: b.stored_as(b.Concat(x, b.Tanh(x), axis=1), FINE))
    assert found == ["Tanh", "Requantize", "Concat"]
    assert rewritten(round_before_concat, lambda b, x: b.Concat(x, b.Tanh(x), axis=1)) == ["Tanh", "Concat"]


@pytest.mark.parametrize(
    ("size", "pad", "result", "left"),
    [(4, 0, FINE, "ReduceMean"), (3, 0, FINE, "Conv"), (3, 1, FINE, "AveragePool"), (3, 0, COARSE, "AveragePool")],
)
def test_an_unpadded_pool_that_changes_its_scale(size, pad, result, left):
    def pool(b, x):
        return b.stored_as(b.AveragePool(x, kernel_shape=(size, size), pads=[pad] * 4), result)

    assert rewritten(rescaling_pool, pool) == [left]
