"""What operators say of their axes, beside what changes in their results when one slice of the input does."""

import numpy as np
import pytest

from tensorferry.ir.facts import axes, macs
from tensorferry.ir.semantics.axes import Role

from support import evaluate, graph_of, normal

SHAPE = (2, 4, 7, 6)
CASES = {
    "Relu": (lambda b, x: b.Relu(x), "KKKK"),
    "Add": (lambda b, x: b.Add(x, normal(3, 1, 4, 1, 6)), "KKKK"),
    "Conv": (lambda b, x: b.Conv(x, normal(5, 4, 3, 2), strides=(2, 1), dilations=(1, 2), pads=(1, 0, 1, 2)), "KMWW"),
    "depthwise": (lambda b, x: b.Conv(x, normal(4, 1, 3, 3), group=4), "KKWW"),
    "AveragePool": (lambda b, x: b.AveragePool(x, kernel_shape=(2, 3), strides=(2, 3)), "KKWW"),
    "Conv2D": (lambda b, x: b.Conv2D(x, normal(5, 3, 2, 6), strides=(1, 2), pads=(1, 0, 1, 1)), "KWWM"),
    "ReduceSum": (lambda b, x: b.ReduceSum(x, [1, 2], keepdims=0), "KRRK"),
    "GlobalAveragePool": (lambda b, x: b.GlobalAveragePool(x), "KKRR"),
    "Softmax": (lambda b, x: b.Softmax(x, axis=1), "KMKK"),
    "Transpose": (lambda b, x: b.Transpose(x, perm=(2, 0, 3, 1)), "KKKK"),
    "Reshape": (lambda b, x: b.Reshape(x, [2, 28, 6]), "KMMK"),
    "Pad": (lambda b, x: b.Pad(x, [0, 0, 2, 0, 0, 0, 1, 0]), "KKWK"),
    "Slice": (lambda b, x: b.Slice(x, [1], [7], [2], [2]), "KKWK"),
    "Concat": (lambda b, x: b.Concat(normal(2, 3, 7, 6), x, axis=1), "KWKK"),
    "Frames": (lambda b, x: b.Frames(x, axis=2, length=3, hop=2), "KKWK"),
    "Spectrum": (lambda b, x: b.Spectrum(x, length=8, part="power"), "KKKM"),
    "FramedSpectrum": (lambda b, x: b.FramedSpectrum(x, normal(3), hop=2, length=4, part="real"), "KKKW"),
    "Dense": (lambda b, x: b.Dense(x, normal(3, 6)), "KKKM"),
    "LayerNormalization": (lambda b, x: b.LayerNormalization(x, normal(6)), "KKKM"),
    "Attention": (lambda b, x: b.Attention(x, normal(2, 4, 5, 6), normal(2, 4, 5, 3)), "KKKM"),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_cells_that_read_a_slice_change_with_it(name):
    function, roles = CASES[name]
    graph, x = graph_of(function, SHAPE), normal(*SHAPE)
    node, (before,) = graph.outputs[0].producer, evaluate(graph, [x])
    found = axes(node, node.inputs.index(graph.inputs[0]))
    assert "".join(axis.role.name[0] for axis in found) == roles
    for place, axis in enumerate(found):
        for index in range(SHAPE[place]) if axis.role in (Role.KEPT, Role.WINDOWED) else ():
            moved = x + 9 * np.abs(normal(*SHAPE, seed=1)) * (np.indices(SHAPE)[place] == index)
            changed = np.nonzero(evaluate(graph, [moved.astype(np.float32)])[0] != before)[axis.to]
            assert all(index in axis.cells_read(cell) for cell in set(changed))


def test_attention_costs_its_two_products():
    graph = graph_of(CASES["Attention"][0], SHAPE)
    assert macs(graph.outputs[0].producer) == 2 * 4 * 7 * 5 * (6 + 3)
