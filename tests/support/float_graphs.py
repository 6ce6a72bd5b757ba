"""Float graphs that a writer with few operators must spell in its own, and random ones."""

import numpy as np
from hypothesis import strategies as st

from support import graph_of, normal

IMAGE = (2, 4, 6, 5)


def _resize(scale, mode, coordinates):
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    return lambda b, x: b.Resize(x, None, np.float32([1, 1, scale, scale]), **attrs)


def _lstm(b, x):
    steps = b.reshape(x, (4, 2, 30))
    return b.add("LSTM", [steps, normal(1, 12, 30) / 4, normal(1, 12, 3)], {"hidden_size": 3})[0]


def _reverse_gru(b, x):
    operands = [b.reshape(x, (4, 2, 30)), normal(1, 9, 30) / 4, normal(1, 9, 3)]
    return b.add("GRU", operands, {"hidden_size": 3, "direction": "reverse"})[0]


ON_AN_IMAGE = {
    **{op: lambda b, x, op=op: b.add(op, [x]) for op in ("Abs", "Erf", "Gelu", "HardSwish", "Mish", "Selu", "Sign")},
    "softplus of large numbers": lambda b, x: b.Softplus(b.Mul(x, 100)),
    "elu": lambda b, x: b.Elu(x, alpha=0.3),
    "threshold": lambda b, x: b.ThresholdedRelu(x, alpha=0.2),
    "select": lambda b, x: b.Where(b.LessOrEqual(x, 0.1), b.Exp(b.Mul(x, 100 / 9)), b.Neg(x)),
    "clip": lambda b, x: b.Clip(x, -0.5, 0.25),
    "far bound": lambda b, x: b.Clip(x, -3e38, 1),
    "prelu": lambda b, x: b.PRelu(x, normal(4, 1, 1)),
    "prelu by column": lambda b, x: b.PRelu(x, normal(5)),
    "scale by row": lambda b, x: b.Mul(b.Conv(x, normal(6, 4, 1, 1)), normal(6, 1)),
    "constant first": lambda b, x: b.Div(normal(6, 5), b.Add(b.Abs(x), 1)),
    "gate": lambda b, x: b.Mul(x, b.Sigmoid(b.GlobalAveragePool(x))),
    "gate by pixel": lambda b, x: b.Mul(b.ReduceMax(x, [1]), x),
    "both broadcast": lambda b, x: b.Min(b.ReduceSum(x, [0, 2]), b.ReduceMin(x, [3])),
    "lower rank": lambda b, x: b.Sub(x, b.ReduceMean(x, [0, 1, 2], keepdims=0)),
    "vectors": lambda b, x: b.Softmax(b.Concat(b.ReduceMean(x, [0, 1, 2], keepdims=0), normal(2), axis=0)),
    "layer norm": lambda b, x: b.LayerNormalization(x, normal(5), normal(5, seed=1)),
    "instance norm": lambda b, x: b.InstanceNormalization(x, normal(4), normal(4, seed=1)),
    "lrn": lambda b, x: b.LRN(x, size=3, alpha=0.5, bias=2.0),
    "softmax": lambda b, x: b.Softmax(x, axis=2),
    "dense": lambda b, x: b.Dense(x, normal(3, 5), normal(3)),
    "attention": lambda b, x: b.MatMul(x, b.Transpose(x, perm=(0, 1, 3, 2))),
    "constant on the left": lambda b, x: b.MatMul(normal(3, 6), x),
    "signal": lambda b, x: b.Conv(b.reshape(x, (2, 4, 30)), normal(3, 4, 3), pads=(2, 0), strides=(2,)),
    **{f"{mode} padding": lambda b, x, mode=mode: b.pad(x, [(0, 0), (0, 0), (2, 1), (0, 3)], mode=mode)
       for mode in ("constant", "edge", "reflect", "symmetric", "wrap")},
    "padded channels": lambda b, x: b.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], 1.5),
    "slices": lambda b, x: b.slice(x, {1: slice(1, 3), 2: slice(None, None, -1), 3: slice(1, None, 2)}),
    "parts": lambda b, x: b.split(x, [1, 2, 1], 1)[:2],
    "gather": lambda b, x: b.Gather(x, [[5, 0, 3], [1, -1, 1]], axis=2),
    "tile": lambda b, x: b.Tile(x, [1, 2, 1, 3]),
    "shuffle": lambda b, x: b.ChannelShuffle(x, axis=1, groups=2),
    **{mode: lambda b, x, mode=mode: b.DepthToSpace(b.Concat(x, b.Neg(x), axis=1), blocksize=2, mode=mode)
       for mode in ("CRD", "DCR")},
    "space to depth": lambda b, x: b.SpaceToDepth(b.slice(x, {3: slice(4)}), blocksize=2),
    "repetition": _resize(2, "nearest", "asymmetric"),
    "nearest": _resize(1.5, "nearest", "asymmetric"),
    "bilinear": _resize(2, "linear", "half_pixel"),
    "corners": _resize(0.6, "linear", "align_corners"),
    "lstm": _lstm,
    "reverse gru": _reverse_gru,
    "the input itself": lambda b, x: x,
}  # fmt: skip


def _pair(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


@st.composite
def windowed_graphs(draw):
    """A convolution, a transposed one or a pooling, with any geometry."""
    op = draw(st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]))
    kernel, strides = draw(_pair(1, 4)), draw(_pair(1, 3))
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    attrs, weights = {"strides": strides, "pads": pads}, []
    if op.endswith("Pool"):
        attrs |= {"kernel_shape": kernel, "ceil_mode": draw(st.integers(0, 1))}
        attrs |= {"count_include_pad": draw(st.integers(0, 1 - attrs["ceil_mode"]))} if op == "AveragePool" else {}
    else:
        group, each = draw(st.sampled_from([1, 2, 4])), draw(st.integers(1, 2))
        attrs |= {"group": group, "dilations": draw(_pair(1, 2))}
        leading = (group * each, 4 // group) if op == "Conv" else (4, each)
        weights = [normal(*leading, *kernel), normal(group * each)]
        if op == "ConvTranspose":
            attrs["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in strides]
    return graph_of(lambda b, x: b.add(op, [x, *weights], attrs), (2, 4, *draw(_pair(7, 10))))


_STEPS = [
    lambda b, x, y, n: b.Conv(x, normal(4, 4, 3, 3, seed=n) / 6, normal(4), pads=(1,) * 4),
    lambda b, x, y, n: b.Conv(x, normal(4, 1, 3, 3, seed=n) / 3, pads=(1,) * 4, group=4),
    lambda b, x, y, n: b.Conv(b.Concat(x, y, axis=1), normal(4, 8, 1, 1, seed=n) / 3),
    lambda b, x, y, n: b.Add(b.Mul(x, normal(4, 1, 1, seed=n)), normal(4, 1, 1)),
    lambda b, x, y, n: b.Add(b.Mul(x, 0.5), 0.25),
    lambda b, x, y, n: b.Add(x, y),
    lambda b, x, y, n: b.Sub(x, y),
    lambda b, x, y, n: b.Max(x, y),
    lambda b, x, y, n: b.Mul(x, b.Sigmoid(y)),
    lambda b, x, y, n: b.Mul(x, b.Tanh(b.GlobalAveragePool(y))),
    lambda b, x, y, n: b.Relu(x),
    lambda b, x, y, n: b.Clip(x, 0, 6),
    lambda b, x, y, n: b.PRelu(x, normal(4, 1, 1, seed=n)),
    lambda b, x, y, n: b.Concat(b.slice(x, {1: slice(3)}), b.slice(y, {1: slice(3, None)}), axis=1),
]


@st.composite
def branching_graphs(draw):
    """Layers that runtimes fuse or run in place, wired at random."""

    def build(b, x):
        values = [x]
        for n in range(draw(st.integers(2, 9))):
            operands = draw(st.sampled_from(values[::-1][:2])), draw(st.sampled_from(values))
            values.append(draw(st.sampled_from(_STEPS))(b, *operands, n))
        return list(dict.fromkeys([values[-1], draw(st.sampled_from(values[:0:-1]))]))

    return graph_of(build, (draw(st.integers(1, 2)), 4, 5, 6))
