"""Small float models to quantize, and fixed-point files evaluated on integers alone."""

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from tensorferry.execute.floating import FloatExecutor

from support import graph_of, normal


def decibels(exact, approximate):
    exact, approximate = np.asarray(exact, np.float64), np.asarray(approximate, np.float64)
    return 10 * np.log10((exact**2).sum() / max(((exact - approximate) ** 2).sum(), 1e-30))


def images(count, channels=3, size=8, seed=0):
    """Smooth, like photographs, and of different contrast."""
    rng = np.random.default_rng(seed)
    walk = rng.standard_normal((count, channels, size, size)).cumsum(2).cumsum(3) / size
    return (walk * rng.uniform(0.5, 1.5, (count, 1, 1, 1))).astype(np.float32)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.prod(shape[1:])) ** np.float32(0.5)


def conv(b, name, x, filters, kernel=3, group=1, gains=1, **attrs):
    b.name, seed = name, sum(name.encode())
    w, bias = weights(filters, x.shape[1] // group, kernel, kernel, seed=seed), normal(filters, seed=seed) / 4
    gains = np.broadcast_to(np.float32(gains), filters)
    w, bias = w * gains[:, None, None, None], bias * gains
    return b.Conv(x, w, bias, group=group, **{"pads": (kernel // 2,) * 4, **attrs})


def dense(b, name, x, units):
    b.name = name
    return b.Dense(x, weights(units, x.shape[-1], seed=sum(name.encode())), normal(units) / 4)


def classifier(b, x):
    stem = b.Relu(conv(b, "stem", x, 8))
    branch = conv(b, "pointwise", b.Clip(conv(b, "depthwise", stem, 8, group=8), 0, 6), 8, 1)
    b.name = "sum"
    y = b.MaxPool(b.Relu(b.Add(stem, branch)), kernel_shape=(2, 2), strides=(2, 2))
    y = b.Relu(conv(b, "last", y, 16))
    b.name = "pool"
    logits = dense(b, "logits", b.Flatten(b.AveragePool(y, kernel_shape=(4, 4))), 5)
    b.name = "softmax"
    return b.Softmax(logits)


def image_model(function=classifier, batch=1):
    return graph_of(function, (batch, 3, 8, 8))


def outputs_of(graph, samples, place=0):
    executor = FloatExecutor(graph)
    return np.concatenate([executor.evaluate([x[None]])[place] for x in samples])


def _windows(x, kernel, strides):
    return sliding_window_view(x, kernel, (2, 3))[:, :, :: strides[0], :: strides[1]]


def _accumulator(op, attrs, take):
    x = take()
    if "Add" in op:
        other = take()
        return x * take() + other * take()
    if "Dense" in op:
        return x.reshape(len(x), -1) @ take().T + take()
    fill = take() if "InputConv" in op else 0
    w, bias, pads = take(), take(), take()
    rows = _windows(np.pad(x - fill, pads.reshape(2, 4).T) + fill, w.shape[2:], attrs["strides"])
    if "Depthwise" in op:
        return np.einsum("nchwij,cij->nchw", rows, w[:, 0]) + bias[:, None, None]
    return np.einsum("nchwij,ocij->nohw", rows, w) + bias[:, None, None]


def _fused(op, attrs, operands):
    def take():
        return operands.pop(0).astype(np.int64)

    total = _accumulator(op, attrs, take)
    if "MaxPool" in op:
        widths = [(0, 0), (0, 0), *np.reshape(attrs["pool_pads"], (2, 2)).T]
        padded = np.pad(total, widths, constant_values=-(2**31))
        total = _windows(padded, attrs["pool_size"], attrs["pool_strides"]).max((4, 5))
    total = np.clip(total, 0, take() if "Clipped" in op else None) if "ReLU" in op else total
    total = total.sum((2, 3), keepdims=True) if "GlobalAvgPool" in op else total
    if "Scaled" not in op:
        return total
    product = total if "Add" in op else total * take()
    shift = np.log2(operands.pop()).astype(np.int64)
    right = np.maximum(shift, 0)
    return np.clip(((product << (right - shift)) + (1 << right >> 1)) >> right, -128, 127)


def evaluate_on_integers(model, x):
    """The result of each fused layer by name, from the names of the types and without the file's functions."""
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    arrays[model.graph.input[0].name], results = x, {}
    for node in model.graph.node:
        if not node.domain or node.op_type == "Dequantizer":
            continue
        operands = [arrays[name] for name in node.input]
        attrs = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        if node.op_type == "InputQuantizer":
            real, limits = operands[0].transpose(attrs["perm"]), np.iinfo(operands[2].dtype)
            step, zero = (item.reshape(-1, *[1] * (real.ndim - 2)) for item in operands[1:])
            result = np.clip(np.rint(real / step).astype(np.int64) + zero, limits.min, limits.max)
        elif node.op_type == "QuantizedConcat":
            result = np.concatenate(operands, 1)
        else:
            result = _fused(node.op_type, attrs, operands)
        arrays[node.output[0]] = results[node.output[0]] = result
    return results


def differing_integers(path, samples):
    """How many of the fused layers' results differ between ONNX Runtime and integers, and how many there are."""
    import onnxruntime

    model = onnx.load(path)
    expected = [evaluate_on_integers(model, x[None]) for x in samples]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in expected[0])
    session, pairs = onnxruntime.InferenceSession(model.SerializeToString()), []
    for x, layers in zip(samples, expected, strict=True):
        pairs += zip(layers.values(), session.run(list(layers), {model.graph.input[0].name: x[None]}), strict=True)
    return sum(int((a != z).sum()) for a, z in pairs), sum(a.size for a, _ in pairs)
