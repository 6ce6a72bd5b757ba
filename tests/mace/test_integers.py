"""Written files are only read back, by the reader that `test_reading.py` holds to the engine's recorded outputs.

The engine runs them too if `mace_run` is on PATH; no registry offers it.
"""

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import UnsupportedError
from tensorferry.formats.mace.integers import weight_quantization
from tensorferry.ir import Quantization, Value

from support import assert_close, evaluate, graph_of, normal, run_tflite
from support.mace import args_of, assert_gives, mace_ops, net_of

SHAPE = (1, 3, 8, 6)
SAMPLES = normal(16, *SHAPE[1:])
X = SAMPLES[:1]


def features(b, x):
    x = b.Relu(b.Conv(x, normal(4, 3, 3, 3) / 5, normal(4) / 4, pads=(1, 1, 1, 1)))
    return b.Clip(b.Conv(x, normal(8, 1, 3, 3) / 3, normal(8) / 4, group=4, pads=(1, 1, 1, 1)), 0.0, 6.0)


def classifier(b, x):
    x = b.Flatten(b.MaxPool(features(b, x), kernel_shape=(2, 2), strides=(2, 2)))
    return b.Softmax(b.Dense(b.Relu(b.Dense(x, normal(7, 96) / 10, normal(7))), normal(5, 7) / 2, normal(5)))


def pooled(b, x):
    return b.Softmax(b.Dense(b.Flatten(b.GlobalAveragePool(features(b, x))), normal(5, 8), normal(5)))


def residual(b, x):
    x = features(b, x)
    return b.Relu(b.Add(x, b.Conv(x, normal(8, 8, 1, 1) / 3)))


def quantized(path, model, scheme="uint8", **options):
    graph = graph_of(model, SHAPE)
    conversion = tensorferry.save(graph, path, target_format="mace", quantize=scheme, calibration=SAMPLES, **options)
    assert conversion.verification.status == "passed"
    return conversion, evaluate(graph, [X])


def test_uint8_uses_only_kernels_that_are_right_everywhere(tmp_path):
    conversion, expected = quantized(path := tmp_path / "net.pb", classifier)
    assert_gives(path, [X], expected, 0.03)
    middle = ["Conv2D", "DepthwiseConv2d", "Pooling", "Conv2D", "Conv2D", "Squeeze", "Softmax"]
    assert mace_ops(path) == ["Quantize", *middle, "Dequantize"]
    net, data = net_of(path), np.fromfile(path.with_suffix(".data"), np.uint8)
    assert all(args_of(op)["T"] == 2 and "activation" not in args_of(op) for op in net.op)
    filters = [tensor for tensor in net.tensors if tensor.data_type == 2]
    assert [tensor.dims for tensor in filters] == [[4, 3, 3, 3], [3, 3, 4, 2], [7, 4, 3, 8], [5, 1, 1, 7]]
    assert all(data[tensor.offset : tensor.offset + tensor.data_size].min() >= 1 for tensor in filters)
    assert net.op[-2].quantize_info[0].scale == np.float32(1 / 255)
    assert not any("requantized" in note for note in conversion.notes)


@pytest.mark.parametrize(
    ("scheme", "number", "depthwise", "tolerance"), [("int8", 8, [2, 4, 3, 3], 0.03), ("int16", 7, [2, 3, 3, 4], 1e-3)]
)
def test_signed_schemas(tmp_path, scheme, number, depthwise, tolerance):
    conversion, expected = quantized(path := tmp_path / "net.pb", classifier, scheme)
    assert_close(evaluate(tensorferry.load(path), [X]), expected, tolerance)
    net = net_of(path)
    assert {args_of(op)["T"] for op in net.op} == {number} and conversion.verification.target_runtime is None
    assert net.tensors[2].dims == depthwise and {tensor.zero_point for tensor in net.tensors} == {0}
    assert net.tensors[0].maxval == -net.tensors[0].minval == pytest.approx(np.abs(normal(4, 3, 3, 3)).max() / 5, 0.5)


MIXED = {
    "mean": pooled,
    "activation": lambda b, x: b.Conv(b.Tanh(features(b, x)), normal(2, 8, 1, 1)),
    "float kernels that need NCHW": lambda b, x: b.ConvTranspose(
        b.PRelu(features(b, x), normal(8, 1, 1)), normal(8, 2, 2, 2), strides=(2, 2)
    ),
    "gate": lambda b, x: b.Mul(y := features(b, x), b.Sigmoid(b.GlobalAveragePool(y))),
    "concat": lambda b, x: b.Concat(features(b, x), x, axis=1),
    "dilation and uneven padding": lambda b, x: b.Conv(x, normal(2, 3, 2, 2), dilations=(2, 2), pads=(2, 0, 0, 1)),
    "padded 1x1": lambda b, x: b.Conv(x, normal(2, 3, 1, 1), pads=(1, 1, 1, 1)),
    "rows": lambda b, x: b.Dense(b.reshape(features(b, x), (1, 16, 24)), normal(3, 24) / 4, normal(3)),
    "blocks": lambda b, x: b.DepthToSpace(features(b, x), blocksize=2),
    "dense only": lambda b, x: b.Dense(b.Flatten(x), normal(3, 144) / 12),
}


@pytest.mark.parametrize("name", MIXED)
def test_uint8_with_other_operators(tmp_path, name):
    _, expected = quantized(path := tmp_path / "net.pb", MIXED[name])
    assert_gives(path, [X], expected, 0.04)


def test_uint8_sums_come_with_a_warning(tmp_path):
    conversion, expected = quantized(path := tmp_path / "net.pb", residual)
    assert_close(evaluate(tensorferry.load(path), [X]), expected, 0.04)
    assert mace_ops(path)[-2:] == ["Eltwise", "Dequantize"] and any("NEON" in note for note in conversion.notes)


@pytest.mark.parametrize("model", [classifier, pooled])
def test_an_int8_tflite_model_keeps_its_ranges(tmp_path, model):
    source, path = tmp_path / "net.tflite", tmp_path / "net.pb"
    lite = tensorferry.save(graph_of(model, SHAPE), source, quantize="int8", calibration=SAMPLES, io_type="int8").graph
    conversion = tensorferry.convert(source, path, target_format="mace")
    (y,) = run_tflite(source, [lite.inputs[0].to_stored(X)])
    assert_gives(path, [X], [lite.outputs[0].to_real(y)], 0.03)
    ranges = {(info.scale, info.zero_point) for op in net_of(path).op for info in op.quantize_info}
    results = [node.output.quant for node in lite.nodes if node.op.endswith("Conv2D")]
    assert {(float(quant.scale), int(quant.zero_point) + 128) for quant in results} <= ranges
    assert all(any(word in note for note in conversion.notes) for word in ("requantized", "exchange floats"))


@pytest.mark.parametrize("scheme", ["uint8", "int8", "int16"])
def test_trained_ranges_serve_any_scheme(tmp_path, scheme):
    def model(b, x):
        return b.Conv(b.Relu(b.Conv(x, normal(4, SHAPE[1], 3, 3), normal(4))), normal(2, 4, 1, 1), normal(2))

    source, path = tmp_path / "net.tflite", tmp_path / "net.pb"
    tensorferry.save(graph_of(model, SHAPE), source, quantize="int8", calibration=SAMPLES)
    graph = tensorferry.convert(source, path, target_format="mace", quantize=scheme).graph
    assert {node.output.stored_dtype.name for node in graph.nodes if node.op == "Conv2D"} == {scheme}
    assert_gives(path, [X], run_tflite(source, [X]), 0.05)


def integer_conv(b, x, result, bounds=(-np.inf, np.inf)):
    w = Value.constant(np.int8([[[[3]], [[-2]], [[1]]]]), quant=Quantization(0.25, 0, np.int8))
    y = b.Conv(b.requantize(x, Quantization(0.03, 0, np.int8)), w)
    return b.requantize(b.stored_as(b.clamp(y, bounds), result), None)


@pytest.mark.parametrize(
    ("result", "bounds", "written"),
    [
        (Quantization(0.02, -128, np.int8), (0, np.inf), ["Conv2D"]),
        (Quantization(0.02, 0, np.int8), (0, np.inf), ["Conv2D", "Concat"]),
        (Quantization(0.02, 0, np.int8), (-0.3, 0.5), ["Conv2D", "Concat", "Concat"]),
        (Quantization(0.02, 0, np.int8), (0.1, 0.5), ["Conv2D", "Dequantize", "Eltwise", "Quantize"]),
        (
            Quantization(0.005, 0, np.int8),
            (-np.inf, np.inf),
            ["Dequantize", "Transpose", "Conv2D", "Transpose", "Quantize"],
        ),
    ],
)
def test_what_the_uint8_convolution_cannot_do_is_done_around_it(tmp_path, result, bounds, written):
    graph, path = graph_of(lambda b, x: integer_conv(b, x, result, bounds), SHAPE), tmp_path / "net.pb"
    tensorferry.save(graph, path, target_format="mace")
    assert mace_ops(path) == ["Quantize", *written, "Dequantize"]
    assert_gives(path, [X], evaluate(graph, [X]), 0.021)


def test_quantized_weights_under_float_kernels_become_floats(tmp_path):
    w = Value.constant(np.arange(27, dtype=np.int8).reshape(1, 3, 3, 3), quant=Quantization(0.1, 2, np.int8))
    graph, path = graph_of(lambda b, x: b.Conv(x, w), SHAPE), tmp_path / "net.pb"
    tensorferry.save(graph, path, target_format="mace")
    assert_gives(path, [X], evaluate(graph, [X]))


def test_integer_ends_are_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="--io-type"):
        quantized(tmp_path / "net.pb", pooled, io_type="uint8")


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"), [("uint8", 3 / 254, 86), ("int8", 2 / 127, 0), ("int16", 2 / 32768, 0)]
)
def test_ranges_of_weights(dtype, scale, zero_point):
    assert weight_quantization(np.float32([-1, 2]), dtype) == Quantization(scale, zero_point, dtype)
